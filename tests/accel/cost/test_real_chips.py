"""The costs that measurements of real chips showed, worked by hand."""

import numpy as np
import pytest
from helpers import products, scenario, timing

import tilespad
from tilespad.accel.cost.matrix import matrix_cycles
from tilespad.accel.isa.commands import MatrixLoops
from tilespad.accel.spec.presets import resolve_hardware

ARRAY = {"dataflow": "ws", "rows": 16, "cols": 16, "weight_buffers": 2, "format": "float16"}
# 5 x 4 outputs, 32 kernels, 3 channels and 9 taps. Filling and draining take 46 cycles.
LOOPS = MatrixLoops(batch=(), m=(0, 1), n=(2,), depth=(3,), taps=(4,))
TILE = (5, 4, 32, 3, 9)


@pytest.mark.parametrize(
    ("keys", "cycles"),
    [
        ({}, 2 * 2 * 20 + 46),
        ({"packs_taps": False}, 9 * 2 * 20 + 46),
        ({"least_row_elements": 8}, 4 * 40 + 46),
        ({"least_row_elements": 4}, 4 * 20 + 46),
        ({"arrays": 3}, 2 * 20 + 46),
        ({"arrays": 8}, 10 + 46),
        ({"load_rows_per_cycle": 8}, 80 + 2 + 30),
        ({"efficiency": 0.8}, 100 + 46),
        ({"issue_cycles": 7}, 7 + 80 + 46),
        ({"weight_buffers": 1, "efficiency": 0.5}, 4 * (40 + 46)),
        ({"weight_buffers": 1, "dataflow": "mac", "arrays": 2}, 20 * 2 * 9 // 2 + 34),
    ],
)
def test_a_tile_on_the_matrix_unit(keys, cycles):
    matrix = resolve_hardware({"matrix": ARRAY | keys}).matrix
    assert matrix_cycles(matrix, LOOPS, TILE, "float16") == cycles
    assert matrix_cycles(matrix, LOOPS, np.array([TILE] * 2).T, "float16").tolist() == [cycles] * 2


def test_more_arrays_raise_the_peak_and_the_area():
    one, four = (
        timing(scenario("matmul", (8, 8), (8, 8)), {"hardware.matrix.arrays": n}) for n in (1, 4)
    )
    assert four["peaks"]["multiply_adds_per_cycle"] == 4 * one["peaks"]["multiply_adds_per_cycle"]
    assert four["area_mm2"]["matrix"] == pytest.approx(4 * one["area_mm2"]["matrix"], rel=1e-3)


@pytest.mark.parametrize("plan", ["ops", "graph"])
@pytest.mark.parametrize(("keep", "times"), [([], 4), (["x0"], 1)])
def test_factors_are_loaded_for_every_tile_unless_kept(plan, keep, times):
    a, b = np.arange(16 * 32).reshape(16, 32) % 5, np.arange(32 * 64).reshape(32, 64) % 3
    pins = {"tile": {"m": 16, "n": 16, "k": 32}, "keep": keep, "unit": "matrix"}
    workload = scenario("matmul", a.shape, b.shape, schedule={"mapping": pins})
    # With two cores, neither's SRAM is a home for a whole tensor.
    pins["split"] = ["m"] if plan == "graph" else []
    pins["tile"]["m"] = 8 if plan == "graph" else 16
    hardware = {"base": "axi-dma", "cores": 1 + (plan == "graph")}
    result = tilespad.run(
        workload | {"schedule": {"plan": plan, "staging": "in-place"}},
        hardware | {"matrix": {"reloads_factors": True}},
        inputs={"x0": a.astype(np.float16), "x1": b.astype(np.float16)},
    )
    assert (result.outputs["y"] == a @ b).all()
    read_bytes = result.to_dict()["memories"]["dram"]["read_bytes"]
    most = 2 * (times * a.size + hardware["cores"] * b.size)
    assert read_bytes == most if plan == "ops" else read_bytes <= most


@pytest.mark.parametrize(
    ("keys", "cycles"),
    [
        # Two rows of 64 on 8 lanes: 16 vectors and 3 tree steps for each row. See docs/model/timing.md.
        ({}, 16 * 13 + 2 * 2 * 3 + 2 + 30 + 3 * 6),
        ({"reduce_cycles": 5}, 16 * (13 + 2 * 5) + 2 * 2 * 3 + 2 + 30 + 3 * 6),
        # Side by side in 4 lanes each, they take 2 tree steps together.
        ({"sublanes": 2}, 16 * 13 + 2 * 2 + 2 + 30 + 2 * 6),
    ],
)
def test_a_softmax_on_the_vector_unit(keys, cycles):
    result = timing(scenario("softmax", (2, 64)), {"hardware.vector": keys})
    assert result["units"]["core0.vector"]["busy_cycles"] == cycles


@pytest.mark.parametrize(
    ("op", "further"), [("relu", 0), ("reduce_sum", 0), ("rms_norm", 1), ("layer_norm", 2)]
)
def test_each_further_pass_is_paid_with_the_launch(op, further):
    free, paid = (
        timing(scenario(op, (4, 64)), {"hardware.host.pass_cycles": n})["cycles"]["total"]
        for n in (0, 1000)
    )
    assert paid - free == 1000 * further


@pytest.mark.parametrize("plan", ["ops", "graph"])
def test_a_program_starts_once_and_before_any_fetch(plan):
    settings = {"schedule.plan": plan}
    free, paid = (
        timing(products(8, [16] * 4), settings | {"hardware.host.start_cycles": n}, "axi-dma")
        for n in (0, 1000)
    )
    added = [
        a["cycles"]["total"] - b["cycles"]["total"]
        for a, b in zip(paid["ops"], free["ops"], strict=True)
    ]
    assert added == [1000, 0, 0]


def test_products_take_turns_with_transfers_unless_buffers_are_set():
    def buffers(op, *shapes, **schedule):
        workload = scenario(op, *shapes) | {"schedule": {"tile": 256, **schedule}}
        result = timing(workload, {"hardware.matrix.overlaps_transfers": False}, "axi-dma")
        return result["ops"][0]["mapping"]["buffers"]["x0"]

    assert buffers("matmul", (64, 16), (16, 16)) == 1
    assert buffers("matmul", (64, 16), (16, 16), buffers=3) == 3
    assert buffers("relu", (64, 16)) == 2


def test_sublanes_divide_the_lanes():
    with pytest.raises(tilespad.TilespadError, match=r"multiple of vector\.sublanes"):
        resolve_hardware({"base": "tpu-v4", "vector": {"lanes": 100}})
