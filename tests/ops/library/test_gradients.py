import numpy as np
import pytest
from helpers import normal, run_op
from hypothesis import given
from hypothesis import strategies as st
from tiled import (
    FLOATS,
    FP32_EPSILON,
    NUMBERS,
    arrays,
    check,
    machines,
    refusal,
    shapes,
    wide,
    wrapped,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:.*(test_|numpy)")
BOTH = ("dx", "dy")


def scattered(op, dz, x, y):
    """Each element of dz, added to the one element of x or y that won there."""
    dz, x, y = wide(dz), wide(x), wide(y)
    sums = [np.zeros(x.size, dz.dtype), np.zeros(y.size, dz.dtype)]
    places = [np.arange(like.size).reshape(like.shape) for like in (x, y)]
    for gradient, a, b, *place in np.broadcast(dz, x, y, *places):
        side = 0 if (a <= b if op == "minimum_grad" else a >= b) else 1
        sums[side][place[side]] += gradient
    return [sums[0].reshape(x.shape), sums[1].reshape(y.shape)]


@given(
    st.data(),
    st.sampled_from(["minimum_grad", "maximum_grad"]),
    shapes(),
    st.sampled_from(NUMBERS),
    st.sampled_from([(0, 1), (0, 1), (0,), (1,)]),
)
def test_any_broadcast(data, op, shape, dtype, sides):
    def operand():
        own = [size if data.draw(st.integers(0, 2)) < 2 else 1 for size in shape]
        dropped = data.draw(st.sampled_from([0, 0, 0, 1, 2, 4]))
        values = data.draw(arrays(tuple(own[dropped:]), dtype))
        return np.asarray(np.round(wide(values)) if dtype in FLOATS else values % 3).astype(dtype)

    dz, x, y = data.draw(arrays(shape, dtype)), operand(), operand()
    machine = data.draw(machines(len(shape)))
    if dtype in FLOATS:
        if machine["hardware"] == "ascend-mini":  # its select keeps only what fp16 holds
            dz = np.asarray(np.round(wide(dz) * 4) / 4).astype(dtype)
        expected = scattered(op, dz, x, y)
        slack = [16 * FP32_EPSILON * size for size in scattered(op, np.asarray(abs(dz)), x, y)]
    else:
        expected, slack = [wrapped(exact, dtype) for exact in scattered(op, dz, x, y)], [0, 0]
    expected, slack = ([both[side] for side in sides] for both in (expected, slack))
    check(op, [dz, x, y], expected, machine, slack, grad_x=0 in sides, grad_y=1 in sides)


@pytest.mark.parametrize("hardware", ["smv", "ascend-mini"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
@pytest.mark.parametrize(
    ("op", "dx", "dy"),
    [
        ("minimum_grad", [[1, 2, 0], [0, 16, 32]], [8, 0, 4]),
        ("maximum_grad", [[0, 2, 4], [8, 16, 0]], [1, 0, 32]),
    ],
)
def test_ties_go_to_x_and_broadcast_axes_are_summed(op, dx, dy, dtype, hardware):
    inputs = [
        np.array(values, dtype)
        for values in ([[1, 2, 4], [8, 16, 32]], [[4, 5, 6], [6, 5, 4]], [5, 5, 5])
    ]
    both = run_op(op, *inputs, hardware=hardware, outputs=BOTH).outputs
    assert (both["dx"].tolist(), both["dy"].tolist()) == (dx, dy)
    assert run_op(op, *inputs, hardware=hardware, grad_y=False).outputs["y"].tolist() == dx
    assert run_op(op, *inputs, hardware=hardware, grad_x=False).outputs["y"].tolist() == dy


def test_sums_run_in_fp32_on_fp16_lanes():
    ones, zero = np.ones(50000, np.float16), np.zeros((), np.float16)
    settings = {"schedule.tile": 16 * 63}
    result = run_op(
        "maximum_grad", ones, zero, -ones, grad_y=False, hardware="ascend-cloud", settings=settings
    )
    assert result.outputs["y"] == np.float16(50000)


def test_equal_shapes_share_their_loads():
    dz, x, y = (normal(4096, seed=seed) for seed in range(3))
    traffic = run_op("minimum_grad", dz, x, y, outputs=BOTH).to_dict()["traffic_bytes"]
    assert traffic == {"read": 3 * 8192, "written": 2 * 8192}


def test_a_narrowed_select_shows_in_the_accuracy():
    dz, x = np.full(16, 1 + 2.0**-12, np.float32), np.zeros(16, np.float32)
    errors = [
        run_op("minimum_grad", dz, x, x, grad_y=False, hardware=hardware).to_dict()["ops"][0]
        for hardware in ("ascend-cloud", "ascend-mini")
    ]
    assert [entry["accuracy"]["max_abs"] for entry in errors] == [0, 2.0**-12]


def test_refusals_say_what_is_accepted():
    x = normal(3)
    assert "at least one" in refusal("minimum_grad", x, x, x, grad_x=False, grad_y=False)
    assert "gives 2 output" in refusal("minimum_grad", x, x, x)
    assert "(dz, x, y)" in refusal("maximum_grad", x, x, outputs=BOTH)
    assert "equal or 1" in refusal("maximum_grad", x, x, normal(2), outputs=BOTH)
    assert "float32" in refusal("maximum_grad", x, x, normal(3, np.float32), outputs=BOTH)
