"""Under plan = "graph", movements become their neighbours' strides, or shuffle whole runs."""

import numpy as np
import pytest
from helpers import EVERY_FLOAT16, normal
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import model, node

import tilespad


def op(kind, inputs, output, **attributes):
    return {"op": kind, "inputs": inputs.split(), "output": output, **attributes}


def cut(name, output, axis, start, end, step=1):
    return op("slice", name, output, starts=[start], ends=[end], axes=[axis], steps=[step])


def run(ops, hardware="edge-npu", settings=None, outputs=("y",), **inputs):
    scenario = {"ops": ops, "outputs": list(outputs), "schedule": {"plan": "graph"}}
    return tilespad.run(scenario, hardware, settings=settings, inputs=inputs)


def whole_numbers(*shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float16)


def placements(result):
    return [entry["placement"] for entry in result.to_dict()["ops"]]


def cycles(result):
    return result.to_dict()["cycles"]["total"]


@pytest.mark.parametrize(
    ("factor", "hardware"),
    [("a", "edge-npu"), pytest.param("b", "ascend-310", marks=pytest.mark.slow)],
)
def test_a_transposed_factor_costs_what_gemms_flag_does(factor, hardware):
    a, b = whole_numbers(48, 48), whole_numbers(48, 48, seed=1)
    product = op("matmul", "a b".replace(factor, "t"), "y")
    result = run([op("transpose", factor, "t"), product], hardware, a=a, b=b)
    flagged = run([op("gemm", "a b", "y", **{f"transpose_{factor}": True})], hardware, a=a, b=b)
    assert cycles(result) == cycles(flagged)
    assert result.to_dict()["ops"][0]["reason"] == "absorbed by the strides of y"
    np.testing.assert_array_equal(result.outputs["y"], a.T @ b if factor == "a" else a @ b.T)


def test_transposes_around_a_convolution_and_its_relu_cost_nothing():
    x, w = whole_numbers(1, 6, 6, 16), whole_numbers(16, 16, 1, 1)
    ops = [
        op("transpose", "x", "a", perm=[0, 3, 1, 2]),
        op("conv", "a w", "b"),
        op("transpose", "b", "c", perm=[0, 2, 3, 1]),
        op("relu", "c", "y"),
    ]
    result = run(ops, x=x, w=w)
    native = run([op("conv", "x w", "c", layout="NHWC"), ops[-1]], x=x, w=w)
    assert cycles(result) == cycles(native)
    np.testing.assert_array_equal(result.outputs["y"], np.maximum(x @ w[:, :, 0, 0].T, 0))


def test_grouped_heads_read_their_shared_keys_where_they_lie():
    q, k = whole_numbers(4, 8, 16), whole_numbers(2, 1, 8, 16, seed=1)
    ops = [
        op("broadcast_to", "k", "e", shape=[2, 2, 8, 16]),
        op("reshape", "e", "r", shape=[4, 8, 16]),
        op("transpose", "r", "t", perm=[0, 2, 1]),
        op("matmul", "q t", "y"),
    ]
    result = run(ops, q=q, k=k)
    assert placements(result) == ["view", "view", "view", "accelerator"]
    assert result.to_dict()["memories"]["dram"]["read_bytes"] == q.nbytes + k.nbytes
    np.testing.assert_array_equal(result.outputs["y"], q @ k[:, 0].repeat(2, 0).swapaxes(1, 2))


def test_an_onnx_split_is_read_in_place():
    x = whole_numbers(8, 128)
    halves = model([node("Split", "x", "a b", axis=1), node("Mul", "a b")], {"x": x})
    result = tilespad.run(halves, "edge-npu", inputs={"x": x})
    assert placements(result) == ["view", "accelerator"]
    np.testing.assert_array_equal(result.outputs["y"], x[:, :64] * x[:, 64:])


def test_only_the_slice_of_a_source_is_read():
    x = whole_numbers(64, 64)
    result = run(
        [op("relu", "z", "h"), cut("x", "s", 0, 8, 12), op("add", "s h", "y")], x=x, z=x[:4]
    )
    assert result.to_dict()["memories"]["dram"]["read_bytes"] == 2 * 4 * 64 * 2
    np.testing.assert_array_equal(result.outputs["y"], x[8:12] + np.maximum(x[:4], 0))


@pytest.mark.parametrize(
    ("value", "own_padding", "placement"),
    [(0, 0, "view"), (-np.inf, 1, "view"), (0, 1, "accelerator")],
)
def test_a_pad_joins_a_window_that_has_no_other_fill(value, own_padding, placement):
    x, pads = whole_numbers(1, 2, 5, 16) - 4, [[0, 0], [0, 0], [1, 0], [0, 2]]
    pool = op("max_pool", "p", "y", kernel=2, stride=1, padding=own_padding)
    result = run([op("pad", "x", "p", pads=pads, value=value), pool], x=x)
    padded = np.pad(x, pads, constant_values=value)
    padded = np.pad(padded, [[0, 0]] * 2 + [[own_padding] * 2] * 2, constant_values=-np.inf)
    assert placements(result)[0] == placement
    expected = sliding_window_view(padded, (2, 2), (2, 3)).max((-1, -2))
    np.testing.assert_array_equal(result.outputs["y"], expected)


def test_branches_write_their_parts_of_one_home_side_by_side():
    x = whole_numbers(2, 512)
    ops = [op("relu", "x", "a"), op("neg", "x", "b"), op("concat", "a b", "c"), op("abs", "c", "y")]
    slow_lanes = {"hardware.vector.interval_cycles.simple": 400}  # so that one core will not do
    result = run(ops, "ascend-310", slow_lanes | {"schedule.tile": 1024}, x=x)
    a, b, joined, _ = result.to_dict()["ops"]
    assert joined["placement"] == "view"
    assert b["start_cycle"] < (a["start_cycle"] + a["span"][1]) / 2
    assert result.to_dict()["memories"]["dram"]["written_bytes"] == 2 * x.nbytes
    np.testing.assert_array_equal(result.outputs["y"], np.vstack([np.maximum(x, 0), np.abs(x)]))


def test_a_concat_copies_only_the_parts_that_were_there_before():
    x = whole_numbers(4, 64)
    result = run([op("neg", "x", "a"), op("concat", "x a", "y")], x=x)
    assert result.to_dict()["ops"][1]["reason"] == "partly absorbed by the strides of a"
    assert result.to_dict()["memories"]["dram"]["written_bytes"] == 2 * x.nbytes
    np.testing.assert_array_equal(result.outputs["y"], np.vstack([x, -x]))


@pytest.mark.parametrize(
    ("settings", "outputs"),
    [
        ({"ops.s.schedule.buffers": 1}, ["y"]),
        ({"ops.y.schedule.staging": "copy"}, ["y"]),
        ({}, ["s", "y"]),
    ],
)
def test_a_movement_stays_for_its_own_schedule_the_host_or_the_caller(settings, outputs):
    x = normal((4, 64))
    result = run([cut("x", "s", 1, 0, 32), op("neg", "s", "y")], "edge-npu", settings, outputs, x=x)
    assert placements(result) == ["accelerator"] * 2
    np.testing.assert_array_equal(result.outputs["y"], -x[:, :32])


@pytest.mark.parametrize(
    ("row", "movement", "moved", "per_element"),
    [
        (70, op("transpose", "x", "y"), lambda x: x.T, 6),  # log2 of 64 lanes
        (70, cut("x", "y", 1, -1, -999, -1), lambda x: x[:, ::-1], 1),
        (70, cut("x", "y", 1, 1, 999, 2), lambda x: x[:, 1::2], 2),
        (70, cut("x", "y", 1, -1, -999, -3), lambda x: x[:, ::-3], 4),
        (5, cut("x", "y", 1, 1, 3), lambda x: x[:, 1:3], 3),  # two of every five
    ],
)
def test_a_remaining_copy_shuffles_runs_and_keeps_every_bit(row, movement, moved, per_element):
    # A third are NaNs.
    x = EVERY_FLOAT16[-45 * 70 :].reshape(-1, row)
    result = run([movement], settings={"hardware.scratchpad.bytes": 4096}, x=x)
    assert result.outputs["y"].tobytes() == moved(x).tobytes()
    assert result.to_dict()["counters"]["vector_operations"] == per_element * moved(x).size
    assert cycles(result) < 2 * moved(x).size  # a descriptor for each takes three cycles or more


def test_an_operand_that_lies_across_the_lanes_is_charged_its_shuffles():
    x = whole_numbers(64, 64)
    result = run([op("transpose", "x", "t"), op("add", "x t", "y")], x=x)
    assert placements(result) == ["view", "accelerator"]
    assert result.to_dict()["counters"]["vector_operations"] == (6 + 1) * x.size
    np.testing.assert_array_equal(result.outputs["y"], x + x.T)
