import json

import numpy as np
import pytest
from helpers import normal, reference_path, run_op, ulps
from hypothesis import given
from hypothesis import strategies as st
from tiled import FLOATS, FP32_EPSILON, arrays, check, machines, refusal, shapes, wide

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:.*(test_|numpy)")
EPSILONS = st.sampled_from([1e-5, 0.25])


def lane_epsilon(dtype, machine):
    on_fp16_lanes = dtype == "float16" and machine["hardware"].startswith("ascend")
    return 2.0**-10 if on_fp16_lanes else FP32_EPSILON


@given(st.data(), shapes(min_rank=1), st.sampled_from(FLOATS))
def test_softmax(data, shape, dtype):
    x, machine = data.draw(arrays(shape, dtype)), data.draw(machines(len(shape)))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    powers = np.exp(wide(x))
    expected = powers / powers.sum(axis, keepdims=True)
    expected[np.broadcast_to(np.isposinf(powers).any(axis, keepdims=True), shape)] = np.nan
    # The exponent's rounding grows with its size, and fp16 lanes lose the smallest powers.
    slack = lane_epsilon(dtype, machine) * (expected * (8 - np.log(expected + 1e-30)) + 2.0**-14)
    check("softmax", [x], expected, machine, slack, axis=axis)


@given(st.data(), shapes(min_rank=1), st.sampled_from(FLOATS), st.booleans(), EPSILONS)
def test_layer_and_rms_norm(data, shape, dtype, centred, epsilon):
    x, machine = data.draw(arrays(shape, dtype)), data.draw(machines(len(shape)))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    parameters = [
        data.draw(arrays(data.draw(st.sampled_from([shape[axis:], shape[-1:], ()])), dtype, False))
        for _ in range(data.draw(st.integers(0, 1 + centred)))
    ]
    scale, bias = [*map(wide, parameters), *(1, 0)[len(parameters) :]]
    expected, error = np.empty(shape), np.empty(shape)
    for index in np.ndindex(shape[:axis]) if x.size else ():
        row = wide(x[index])
        spread = np.sqrt((row.var() if centred else np.mean(row**2)) + epsilon)
        expected[index] = (row - row.mean() if centred else row) / spread
        error[index] = np.abs(row[np.isfinite(row)]).max(initial=0) / spread
    slack = 16 * FP32_EPSILON * (error * np.abs(scale) + np.abs(bias))
    op, expected = "layer_norm" if centred else "rms_norm", expected * scale + bias
    check(op, [x, *parameters], expected, machine, slack, axis=axis, epsilon=epsilon)


@given(
    st.data(),
    shapes(min_rank=2),
    st.sampled_from(FLOATS),
    st.sampled_from(["NCHW", "NHWC", "NC1HWC0"]),
    EPSILONS,
)
def test_batch_norm(data, shape, dtype, layout, epsilon):
    if layout == "NC1HWC0":
        shape = (*(min(size, 3) for size in (*shape, 1, 2)[:4]), 16)
    channels = {"NCHW": shape[1], "NHWC": shape[-1], "NC1HWC0": shape[1] * 16}[layout]
    x, machine = data.draw(arrays(shape, dtype)), data.draw(machines(len(shape)))
    scale, bias, mean, variance = (data.draw(arrays(channels, dtype, False)) for _ in range(4))
    variance = abs(variance) + variance.dtype.type(0.125)
    expected, slack = np.empty(shape), np.empty(shape)
    for c in range(channels):
        at = {"NCHW": np.s_[:, c], "NHWC": np.s_[..., c], "NC1HWC0": np.s_[:, c // 16, ..., c % 16]}
        unit = (wide(x[at[layout]]) - float(mean[c])) / (float(variance[c]) + epsilon) ** 0.5
        expected[at[layout]] = unit * float(scale[c]) + float(bias[c])
        slack[at[layout]] = 4 * lane_epsilon(dtype, machine) * np.abs(unit * float(scale[c])) + 1e-7
    inputs = [x, scale, bias, mean, variance]
    check("batch_norm", inputs, expected, machine, slack, layout=layout, epsilon=epsilon)


def test_every_smaug_batch_norm_case():
    table = json.loads(reference_path("smaug/tiling-cases.json").read_text())
    cases = [c for c in table["cases"] + table["upstream_failures"] if c["op"] == "batch_norm"]
    assert len(cases) == 15
    for case in cases:
        shape = case.get("input_shape") or case["input_shapes"]["inputs"]
        # A prime number of distinct pixels keeps the reference cheap, and lines up with no tile.
        pixels = np.arange(np.prod(shape[:-1])).reshape(shape[:-1]) % 61
        distinct = normal((61, shape[-1]))
        scale, bias, mean, variance = (normal(shape[-1], seed=seed) for seed in range(1, 5))
        variance = abs(variance)
        exact = (wide(distinct) - mean) * scale / np.sqrt(wide(variance) + 1e-5) + bias
        found = run_op(
            "batch_norm",
            *(distinct[pixels], scale, bias, mean, variance),
            layout="NHWC",
            settings={"hardware.scratchpad.bytes": case["spad_bytes"]},
        ).outputs["y"]
        first = found.reshape(-1, shape[-1])[:61]
        np.testing.assert_allclose(first, exact[: len(first)], rtol=2.0**-10, atol=2e-6)
        assert np.array_equal(found.view(np.uint16), first.view(np.uint16)[pixels])


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_squares_do_not_overflow_fp16_lanes(op):
    x = np.array([[30000, -30000] * 8], np.float16)
    assert run_op(op, x, hardware="ascend-cloud").outputs["y"].tolist() == [[1, -1] * 8]


def test_a_large_mean_does_not_cancel_the_variance():
    x = np.array([[4097, 4095] * 50], np.float32)
    assert run_op("layer_norm", x, epsilon=0).outputs["y"].tolist() == [[1, -1] * 50]


@pytest.mark.parametrize(("op", "passes"), [("layer_norm", 3), ("rms_norm", 2)])
def test_a_row_longer_than_the_scratchpad_is_read_once_for_each_pass(op, passes):
    x = np.tile(np.array([3, -3], np.float16), (2, 20000))
    result = run_op(op, x)
    assert ulps(result.outputs["y"], x / 3).max() == 0
    assert result.to_dict()["traffic_bytes"] == {"read": passes * x.nbytes, "written": x.nbytes}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "accepted"),
    [
        ("softmax", [()], {}, "a scalar has no axes"),
        ("layer_norm", [(2, 3)], {"axis": -3}, "use -2 to 1"),
        ("layer_norm", [(2, 3), (2,)], {}, "sizes must be equal or 1"),
        ("layer_norm", [(3,), (2, 3)], {}, "broadcast to the input's shape [3]"),
        ("rms_norm", [(2, 3)], {"epsilon": -1}, "greater than or equal to 0"),
        ("rms_norm", [(3,)] * 3, {}, "(x, [scale])"),
        ("batch_norm", [(3,)] * 5, {}, "rank 2 or more"),
        ("batch_norm", [(1, 2, 3), *[(3,)] * 4], {}, "2 channels in NCHW"),
        ("batch_norm", [(1, 3), *[(3,)] * 4], {"layout": "CHWN"}, "NCHW"),
        ("batch_norm", [(1, 3), *[(3,)] * 4], {"layout": "NC1HWC0"}, "rank 5"),
    ],
)
def test_refusals_say_what_is_accepted(op, inputs, attributes, accepted):
    assert accepted in refusal(op, *map(normal, inputs), **attributes)
