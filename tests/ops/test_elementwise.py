import numpy as np
import pytest
from formulas import BINARY, UNARY, WITH_ATTRIBUTES
from helpers import EVERY_FLOAT16, normal, run_op, ulps
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [(op, {}, formula) for op, formula in UNARY.items()] + WITH_ATTRIBUTES


@pytest.mark.parametrize(("op", "attributes", "formula"), CASES)
def test_every_fp16_input_is_within_one_ulp(op, attributes, formula):
    result = run_op(op, EVERY_FLOAT16, **attributes)
    found, exact = result.outputs["y"], formula(EVERY_FLOAT16.astype(np.float64))
    assert found.dtype == np.float16
    assert np.array_equal(np.isnan(found), np.isnan(exact))
    assert np.array_equal(np.isinf(found), np.isinf(exact.astype(np.float16)))
    worst = ulps(found, exact).max()
    assert worst <= 1
    accuracy = result.to_dict()["ops"][0]["accuracy"]
    assert (accuracy["max_ulp"], accuracy["new_nans"], accuracy["lost_nonfinite"]) == (worst, 0, 0)


@pytest.mark.parametrize(("op", "attributes", "formula"), CASES)
def test_float32_is_close(op, attributes, formula):
    x = np.concatenate([normal(3000, np.float32, scale=scale) for scale in (1e-4, 0.5, 3)])
    exact = formula(x.astype(np.float64))
    np.testing.assert_allclose(
        run_op(op, x, **attributes).outputs["y"], exact, rtol=2e-5, atol=1e-7
    )


@pytest.mark.parametrize("op", UNARY)
def test_fp16_lanes_make_no_new_nan(op):
    result = run_op(op, EVERY_FLOAT16, settings={"hardware.vector.format": "float16"})
    exact = UNARY[op](EVERY_FLOAT16.astype(np.float64))
    assert np.array_equal(np.isnan(result.outputs["y"]), np.isnan(exact))
    assert (
        result.to_dict()["ops"][0]["accuracy"]["max_ulp"]
        == ulps(result.outputs["y"], exact).max()
        < 32
    )


@pytest.mark.parametrize("op", BINARY)
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=11),
    scratchpad_bytes=st.sampled_from([64, 200, 4096]),
    staging=st.sampled_from(["copy", "in-place"]),
    cores=st.integers(1, 3),
)
def test_binary_ops_broadcast(op, shapes, scratchpad_bytes, staging, cores):
    x, y = (normal(shape, seed=n) for n, shape in enumerate(shapes.input_shapes))
    settings = {
        "hardware.scratchpad.bytes": scratchpad_bytes,
        "schedule.staging": staging,
        "hardware.cores": cores,
    }
    found = run_op(op, x, y, settings=settings).outputs["y"]
    assert found.shape == shapes.result_shape
    assert ulps(found, BINARY[op](x.astype(np.float64), y.astype(np.float64))).max() <= 1


@given(
    op=st.sampled_from([*UNARY, *BINARY]),
    rows=st.integers(1, 5),
    columns=st.integers(1, 300),
    tile=st.integers(1, 64).map(lambda n: 8 * n),
    buffers=st.integers(1, 4),
    lanes=st.sampled_from(["float16", "float32"]),
)
def test_bits_do_not_depend_on_the_tiling(op, rows, columns, tile, buffers, lanes):
    random = np.random.default_rng(columns)
    awkward = np.concatenate(
        [EVERY_FLOAT16[::97], np.repeat(np.float16([0, -0.0, np.nan, -np.nan, np.inf]), 60)]
    )
    arrays = [random.choice(awkward, (rows, columns)) for _ in range(1 + (op in BINARY))]
    base = {"hardware.vector.format": lanes}
    whole = run_op(op, *arrays, settings=base).outputs["y"]
    tiled = run_op(
        op, *arrays, settings=base | {"schedule.tile": tile, "schedule.buffers": buffers}
    )
    assert tiled.outputs["y"].tobytes() == whole.tobytes()


def test_the_lookup_table_gives_the_bits_that_computing_does():
    sample = EVERY_FLOAT16[::7]
    computed = run_op("elu", sample, alpha=0.37).outputs["y"]
    looked_up = run_op("elu", np.tile(EVERY_FLOAT16, 2), alpha=0.37).outputs["y"][2**16 :: 7]
    assert looked_up.tobytes() == computed.tobytes()


def test_an_empty_tensor_gives_an_empty_result():
    assert run_op("relu", np.zeros((0, 3), np.float16)).outputs["y"].shape == (0, 3)
