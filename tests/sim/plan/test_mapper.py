"""What the mapper chooses: beside every other mapping, and for units, parts and objectives."""

import itertools
from contextlib import suppress

import numpy as np
import pytest
from helpers import normal, run_op, scenario, timing

import tilespad
from tilespad.sim.plan.mapping.mapper import Mapper

GRAPH = {"schedule.plan": "graph"}


@pytest.mark.parametrize(
    ("workload", "sizes"),
    [
        (scenario("matmul", (64, 96), (96, 48)), {"m": 64, "n": 48, "k": 96}),
        (
            scenario("conv", (1, 16, 8, 8), (32, 16, 3, 3), padding=1),
            {"out_channels": 32, "out_rows": 8, "in_channels": 16},
        ),
    ],
)
@pytest.mark.slow
def test_no_pinned_mapping_beats_the_mapper_by_2_percent(workload, sizes):
    settings, found = {"hardware.scratchpad.bytes": 16384}, []
    for extents in itertools.product(*((size, size // 2) for size in sizes.values())):
        tile = dict(zip(sizes, extents, strict=True))
        for order in itertools.permutations(name for name in sizes if tile[name] < sizes[name]):
            pins = {"ops.y.schedule.mapping": {"tile": tile, "order": order, "unit": "matrix"}}
            with suppress(tilespad.TilespadError):
                found.append(timing(workload, settings | pins, "edge-npu")["cycles"]["total"])
    assert len(found) >= 8
    assert timing(workload, settings, "edge-npu")["cycles"]["total"] <= 1.02 * min(found)


@pytest.mark.slow
def test_a_short_op_is_fetched_past_a_shared_sram_where_that_is_quicker():
    workload = scenario("matmul", (64, 128), (128, 64))
    workload["tensors"]["x1"]["constant"] = True
    whole = {"ops.y.schedule.mapping.tile": {"m": 64, "n": 64, "k": 128}}
    free, pinned = (timing(workload, settings, "ascend-310") for settings in ({}, whole))
    assert free["cycles"]["total"] <= 1.02 * pinned["cycles"]["total"]
    assert free["memories"]["global"]["written_bytes"] == 0


def test_a_tie_goes_to_less_dram_traffic():
    """The array limits this product, so reloading would hide behind it."""
    settings = {"hardware.scratchpad.bytes": "64 KiB", "hardware.matrix.rows": 8}
    result = timing(scenario("matmul", (256, 64), (64, 256)), settings, "edge-npu")
    assert result["bottleneck"] == "core0.matrix"
    assert result["traffic_bytes"]["read"] == 2 * 2 * 256 * 64


def test_a_depthwise_convolution_takes_the_lanes_three_slots_a_vector():
    workload = scenario("conv", (1, 32, 28, 28), (32, 1, 3, 3), groups=32, padding=1)
    result, products = timing(workload, {}, "edge-npu"), 32 * 28 * 28 * 9
    assert result["ops"][0]["mapping"]["unit"] == "vector"
    assert (result["counters"]["multiply_adds"], result["matrix_utilisation"]) == (products, 0)
    # One slot gathers a tap, and fp32 sums take two of the fp16 lanes'.
    least = 3 * products / 64
    assert least < result["units"]["core0.vector"]["busy_cycles"] < 1.2 * least


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_the_lanes_multiply_add_widens(dtype):
    a = np.full((1, 4096), 100 if dtype == np.int8 else 256, dtype)  # whose square overflows
    b = np.tile(np.array([1, -1], dtype) * a[0, 0], 2048)[:, None].copy()
    b[-1] += 1
    result = run_op("matmul", a, b, schedule={"mapping": {"unit": "vector"}})
    assert result.outputs["y"].item() == a[0, 0]


@pytest.mark.parametrize(
    ("op", "shapes", "exact"),
    [
        ("matmul", [(1, 40_001), (40_001, 16)], np.matmul),
        ("softmax", [(1, 100_003)], lambda x: np.exp(x) / np.exp(x).sum()),
        ("layer_norm", [(1, 100_003)], lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5)),
    ],
)
@pytest.mark.slow
def test_one_long_sum_is_shared_among_the_cores(op, shapes, exact):
    arrays = [normal(shape, np.float32, seed) for seed, shape in enumerate(shapes)]
    one, four = (
        run_op(op, *arrays, hardware="ascend-cloud", settings=GRAPH | {"hardware.cores": cores})
        for cores in (1, 4)
    )
    wanted = exact(*(array.astype(float) for array in arrays))
    np.testing.assert_allclose(four.outputs["y"], wanted, atol=1e-5 * abs(wanted).max())
    assert four.to_dict()["ops"][0]["mapping"]["parts"] == 4
    assert 2 * four.to_dict()["cycles"]["total"] < one.to_dict()["cycles"]["total"]


@pytest.mark.slow
def test_a_sweeps_objective_reaches_the_mapper():
    """A second core is quicker, but reads a factor from the DRAM again."""
    workload, vary = scenario("matmul", (64, 128), (128, 256)), {"schedule.plan": ["graph", "ops"]}
    settings = {"hardware.memory.gigabytes_per_second": 400}
    quick, frugal = (
        tilespad.sweep(
            workload, "ascend-mini", vary=vary, settings=settings, objective=name
        ).to_dict()["points"]
        for name in ("cycles", "energy")
    )
    assert frugal[0]["energy_pj"]["total"] < 0.95 * quick[0]["energy_pj"]["total"]
    assert frugal[0]["cycles"]["total"] > quick[0]["cycles"]["total"]
    assert frugal[1] == quick[1]
    alone = timing(workload, settings | GRAPH | {"schedule.objective": "energy"}, "ascend-mini")
    assert alone["energy_pj"] == frugal[0]["energy_pj"]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_priced_near_what_the_machine_takes(causal, monkeypatch):
    estimates = []

    def price(self, setting, price=Mapper.price):
        estimates.append(price(self, setting))
        return estimates[-1]

    monkeypatch.setattr(Mapper, "price", price)
    workload = scenario("attention", *[(1, 2, 512, 64)] * 3, causal=causal)
    cycles = timing(workload, GRAPH, "edge-npu")["cycles"]["total"]
    assert 0.75 * cycles < estimates[-1].cycles < 1.25 * cycles
