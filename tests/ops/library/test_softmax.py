import numpy as np
import pytest
from helpers import normal, run_op, ulps
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes


def exact_softmax(x, axis=-1):
    x = x.astype(np.float64)
    return np.exp(x - np.logaddexp.reduce(x, axis, keepdims=True))


@pytest.mark.parametrize("value", [0, 100, -20, 60000])
def test_ten_equal_values_give_ten_tenths(value):
    found = run_op("softmax", np.full((1, 10), value, np.float16)).outputs["y"]
    assert found.tolist() == [[np.float16(0.1)] * 10]


def test_a_row_longer_than_the_scratchpad_is_read_three_times():
    x = normal((2, 40001), scale=3)
    result = run_op("softmax", x)
    assert ulps(result.outputs["y"], exact_softmax(x)).max() <= 1
    padded_bytes = 2 * 40008 * 2
    assert result.to_dict()["traffic_bytes"] == {"read": 3 * padded_bytes, "written": padded_bytes}


def test_a_masked_chunk_does_not_poison_a_long_row():
    x = normal((1, 64))
    x[0, :32] = -np.inf
    found = run_op("softmax", x, settings={"schedule.tile": 16}).outputs["y"]
    assert ulps(found, exact_softmax(x)).max() <= 1


@given(
    shape=array_shapes(max_dims=3, max_side=20),
    axis=st.integers(0, 2),
    scratchpad_bytes=st.sampled_from([96, 256, 32768]),
    buffers=st.integers(1, 2),
    staging=st.sampled_from(["copy", "in-place"]),
)
def test_any_axis_and_tiling(shape, axis, scratchpad_bytes, buffers, staging):
    x, axis = normal(shape, scale=4), axis % len(shape)
    settings = {
        "hardware.scratchpad.bytes": scratchpad_bytes,
        "schedule.buffers": buffers,
        "schedule.staging": staging,
    }
    found = run_op("softmax", x, axis=axis, settings=settings).outputs["y"]
    assert ulps(found, exact_softmax(x, axis)).max() <= 1
