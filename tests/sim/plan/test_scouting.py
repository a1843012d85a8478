"""Large graphs share their shortlists from run to run, and no result may show it."""

import itertools

import pytest
from helpers import products, timing

import tilespad
from tilespad.sim.plan.mapping import scouting
from tilespad.sim.plan.mapping.shortlist import Shortlister

SPEED, ROWS = "hardware.memory.gigabytes_per_second", "hardware.matrix.rows"
BYTES = "hardware.scratchpad.bytes"


def blocks(activation="relu"):
    """Eight ops, which is too many for a careful search."""
    tensors, ops = {"x0": {"shape": [1, 24, 28, 28]}}, []
    for n in range(4):
        tensors[f"d{n}"] = {"shape": [24, 1, 3, 3], "constant": True}
        tensors[f"p{n}"] = {"shape": [24, 24, 1, 1], "constant": True}
        ops += [
            {
                "op": "conv",
                "inputs": [f"x{n}", f"d{n}"],
                "output": f"a{n}",
                "padding": 1,
                "groups": 24,
            },
            {"op": "conv", "inputs": [f"a{n}", f"p{n}"], "output": f"b{n}"},
            {"op": activation, "inputs": [f"b{n}"], "output": f"x{n + 1}"},
        ]
    return {"tensors": tensors, "ops": ops}


def afresh(*arguments):
    scouting.forget_shortlists()
    return timing(*arguments)


@pytest.fixture
def searches(monkeypatch):
    found = []

    def picks(self, picks=Shortlister.picks):
        found.append(self)
        return picks(self)

    monkeypatch.setattr(Shortlister, "picks", picks)
    scouting.forget_shortlists()
    return found


@pytest.mark.slow
def test_a_sweeps_points_equal_separate_runs():
    vary = {SPEED: [25.6, 1.6], ROWS: [32, 8], BYTES: [2**15, 2**18]}
    scouting.forget_shortlists()
    points = tilespad.sweep(blocks(), "edge-npu", vary=vary, jobs=1).to_dict()["points"]
    assert len({point["cycles"]["total"] for point in points}) > 4
    for point, values in zip(points, itertools.product(*vary.values()), strict=True):
        alone = afresh(blocks(), dict(zip(vary, values, strict=True)), "edge-npu")
        for key in ("cycles", "traffic_bytes", "energy_pj", "scratchpad_peak_bytes"):
            assert point[key] == alone[key]


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        ("gelu", {}),
        ("relu", {SPEED: 3.2}),
        ("relu", {"hardware.sram.global.bytes": "32 KiB"}),
        ("relu", {"hardware.sram.global.bytes_per_cycle": 16}),
        ("relu", {"hardware.host.launch_cycles": 5000}),
        ("relu", {"hardware.vector.lanes": 16}),
        ("relu", {"hardware.matrix.dataflow": "os"}),
        ("relu", {"hardware.dma.setup_cycles": 300}),
        ("relu", {"schedule.buffers": 1}),
    ],
)
def test_a_run_is_the_same_after_one_that_differs_in_a_single_way(activation, settings):
    before = afresh(blocks(), {}, "ascend-310")
    after = timing(blocks(activation), settings, "ascend-310")
    assert after["cycles"] != before["cycles"]
    assert after == afresh(blocks(activation), settings, "ascend-310")


def test_another_bandwidth_needs_no_search_and_another_array_only_some(searches):
    timing(blocks(), {}, "edge-npu")
    first = len(searches)
    timing(blocks(), {SPEED: 51.2}, "edge-npu")
    assert len(searches) == first
    timing(blocks(), {ROWS: 64}, "edge-npu")
    assert first < len(searches) < 2 * first


def test_the_oldest_shortlists_are_forgotten(searches, monkeypatch):
    for name in ("_PICKS", "_PRICES"):
        monkeypatch.setattr(scouting, name, scouting.Recent(1))
    result = timing(blocks(), {}, "edge-npu")
    first = len(searches)
    assert timing(blocks(), {}, "edge-npu") == result
    assert len(searches) == 2 * first


def test_a_starved_op_is_mapped_as_well_in_a_large_graph_as_in_a_small_one():
    """With little room and a slow DRAM, the narrow search alone is a quarter slower."""
    settings = {BYTES: "64 KiB", SPEED: 8}
    six, seven = (
        timing(products(512, [512] * (ops + 1)), settings, "edge-npu")["cycles"]["total"] / ops
        for ops in (6, 7)
    )
    assert seven < 1.03 * six
