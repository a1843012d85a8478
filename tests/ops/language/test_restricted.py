"""The replacements for what ascend-mini lacks, and what elementwise operators refuse."""

import re
from pathlib import Path

import numpy as np
import pytest
from formulas import COMPARISONS, ON_INTEGERS
from helpers import normal, run_op, ulps

import tilespad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MISSING = "hardware.vector.missing"


def on_mini(op, *arrays, missing=None, **attributes):
    settings = {} if missing is None else {MISSING: missing}
    return run_op(op, *arrays, hardware="ascend-mini", settings=settings, **attributes)


def accuracy(result):
    return result.to_dict()["ops"][0]["accuracy"]


def busy_cycles(result):
    return result.to_dict()["units"]["core0.vector"]["busy_cycles"]


def truncated(x, y):
    """Exact for operands below 2^26, whose quotient float64 cannot round to a whole number."""
    return np.where(y == 0, 0, np.trunc(x.astype(float) / y)).astype(np.int64).astype(x.dtype)


@pytest.mark.parametrize(
    ("op", "dtype", "native", "replacement"),
    [
        ("div", "float16", "div", "reciprocal"),
        ("atan2", "float16", "div", "reciprocal"),
        ("truncate_div", "int32", "div", "ceil"),
        ("minimum_grad", "float32", "less_equal", "max_number"),
        ("maximum_grad", "float32", "less_equal", "max_number"),
    ],
)
def test_replacements_are_explained_and_timed(cli, op, dtype, native, replacement):
    inputs, outputs = (["a", "b", "c"], ["dx", "dy"]) if "grad" in op else (["a", "b"], ["y"])
    tensors = "".join(f"[tensors.{name}]\nshape = [8192]\ndtype = '{dtype}'\n" for name in inputs)
    Path("s.toml").write_text(
        f"{tensors}[[ops]]\nop = '{op}'\ninputs = {inputs}\noutputs = {outputs}\n"
    )

    def program(*more):
        code, out, _ = cli("explain", "s.toml", "--hardware", "ascend-mini", *more)
        assert code == 0
        return set(re.findall(r"[a-z_]+", out.split("Vector program")[1].split("Commands")[0]))

    restricted, complete = program(), program("--set", f"{MISSING}=[]")
    assert native in complete - restricted
    assert replacement in restricted
    cycles = {
        tilespad.run("s.toml", "ascend-mini", settings=s, values=False).to_dict()["cycles"]["total"]
        for s in ({}, {MISSING: []})
    }
    assert len(cycles) == 2


def test_atan2_stays_in_fp32():
    y, x = normal(5000, np.float32, scale=1e6), normal(5000, np.float32, seed=1, scale=1e6)
    exact = np.arctan2(y.astype(float), x.astype(float))
    np.testing.assert_allclose(on_mini("atan2", y, x).outputs["y"], exact, rtol=4e-7)


@pytest.mark.parametrize(("op", "formula"), [("div", np.divide), ("atan2", np.arctan2)])
def test_the_reported_error_is_the_measured_one(op, formula):
    x, y = normal(100_000), normal(100_000, seed=1) + np.float16(5)
    result = on_mini(op, x, y)
    found, exact = result.outputs["y"], formula(x.astype(float), y.astype(float))
    assert accuracy(result)["max_ulp"] == ulps(found, exact).max() == 1
    assert accuracy(result)["max_abs"] == pytest.approx(np.abs(found - exact).max())


def test_a_reciprocal_that_overflows_is_reported():
    result = on_mini("div", np.float16([0, 1e-5]), np.float16([1e-5, 1e-5]))
    np.testing.assert_array_equal(result.outputs["y"], [np.nan, np.inf])
    assert (accuracy(result)["new_nans"], accuracy(result)["new_infs"]) == (1, 1)


@pytest.mark.parametrize("op", ["div", "truncate_div"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_all_pairs_of_bytes_divide_exactly(op, dtype):
    x = np.arange(256).astype(dtype)
    found = on_mini(op, x[:, None], x).outputs["y"]
    assert found[41, 41] == 1
    np.testing.assert_array_equal(found, truncated(x[:, None], x), strict=True)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_division_is_exact_up_to_two_to_the_24(dtype):
    random = np.random.default_rng(0)
    y = (2 ** random.uniform(0, 24, 60_000)).astype(np.int64)
    # Multiples of the divisor and their neighbours are where rounding decides.
    x = np.clip(
        random.integers(0, 2**24, y.size) // y * y + random.integers(-1, 2, y.size), 0, None
    )
    x[:100], y[:100] = 2**24, np.arange(100)
    if dtype[0] != "u":
        x, y = (n * random.choice([-1, 1], n.size) for n in (x, y))
    x, y = x.astype(dtype), y.astype(dtype)
    np.testing.assert_array_equal(on_mini("truncate_div", x, y).outputs["y"], truncated(x, y))


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_larger_integers_lose_only_low_bits_and_say_so(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    numbers = [low, low // 3, low + 1, 0, 1, 3, 41, high // 7, high // 2 + 2, high - 1, high]
    x = np.array(numbers, dtype)
    result = on_mini("div", x[:, None], x)
    exact = [ON_INTEGERS["div"](a, b) for a in numbers for b in numbers]
    errors = [abs(a - b) for a, b in zip(result.outputs["y"].ravel().tolist(), exact, strict=True)]
    assert all(error <= 1 + abs(n) / 2**22 for error, n in zip(errors, exact, strict=True))
    assert accuracy(result)["max_ulp"] == max(errors)
    assert (max(errors) > 0) == (dtype != "int16")


@pytest.mark.parametrize("op", COMPARISONS)
def test_fp32_comparisons_are_right(op):
    sizes = np.float32([0, 2.0**-149, 2.0**-126, 1e-30, 1, 65504, 1e30, np.inf, np.nan])
    sizes = np.concatenate([sizes, np.nextafter(sizes, 0), np.nextafter(sizes, np.inf)])
    x = np.concatenate([sizes, -sizes])
    found = on_mini(op, x[:, None], x).outputs["y"]
    np.testing.assert_array_equal(found, COMPARISONS[op](x[:, None], x))


def test_fp32_select_narrows_and_says_so():
    x = np.float32([1 + 2**-12, 2])
    result = on_mini("where", np.array([True, False]), x, -x)
    assert result.outputs["y"].tolist() == [1, -2]
    assert (accuracy(result)["max_ulp"], accuracy(result)["max_abs"]) == (2**11, 2**-12)
    assert accuracy(on_mini("where", np.array(True), x * 1e5, x))["new_infs"] == 2


@pytest.mark.parametrize(("op", "to_x"), [("minimum_grad", [1, 1, 0]), ("maximum_grad", [0, 1, 1])])
def test_gradients_see_the_least_gap_and_report_the_narrowing(op, to_x):
    dz, x = np.full(3, 1 + 2**-12, np.float32), np.float32([-(2.0**-149), 0, 2.0**-149])
    result = on_mini(op, dz, x, np.zeros(3, np.float32), outputs=("dx", "dy"))
    assert result.outputs["dx"].tolist() == to_x
    assert result.outputs["dy"].tolist() == [1 - n for n in to_x]
    assert accuracy(result)["max_ulp"] == 2**11


WIDE = normal(4096, np.float32)


@pytest.mark.parametrize(
    ("gap", "op", "arrays", "is_exact"),
    [
        ("divide", "div", [normal(4096), normal(4096, seed=1)], False),
        ("integer_divide", "div", [np.full(4096, 2**30 + 41, np.int32), np.int32([1])], False),
        ("float32_compare", "less", [WIDE, WIDE[::-1]], True),
        ("float32_select", "where", [WIDE > 0, WIDE, -WIDE], False),
        ("boolean_reduce", "reduce_all", [WIDE < 3], True),
        ("boolean_reduce", "reduce_any", [WIDE > 3], True),
    ],
)
def test_each_gap_alone_changes_a_result(gap, op, arrays, is_exact):
    native, replaced = (on_mini(op, *arrays, missing=missing) for missing in ([], [gap]))
    assert busy_cycles(replaced) != busy_cycles(native)
    assert np.array_equal(replaced.outputs["y"], native.outputs["y"]) == is_exact
    assert accuracy(native)["max_ulp"] == 0
    assert (accuracy(replaced)["max_ulp"] == 0) == is_exact


@pytest.mark.parametrize(
    ("op", "dtypes", "attributes", "words"),
    [
        ("exp", "int8", {}, ["int8", "float16, bfloat16, float32"]),
        ("add", "bool bool", {}, ["bool", "float16", "uint64"]),
        ("pow", "int8 int8", {}, ["int8", "int32"]),
        ("add", "float16 float32", {}, ["float16", "float32", "cast"]),
        ("where", "int8 int8 int8", {}, ["takes bool"]),
        ("where", "bool int8 uint8", {}, ["int8", "uint8"]),
        ("atan2", "float16", {}, ["(y, x)", "lists 1"]),
        ("tanh", "float16 float16", {}, ["(x)", "lists 2"]),
        ("tanh", "float16", {"alpha": 1}, ["unknown key 'alpha'"]),
        ("elu", "float16", {"alpah": 1}, ["alpah", "alpha"]),
        ("elu", "float16", {"alpha": "big"}, ["alpha", "number"]),
        ("power", "float16", {"exponent": np.nan}, ["exponent", "finite"]),
        ("gelu", "float16", {"approximate": "fast"}, ["none", "tanh"]),
        ("scaled_exp", "float16", {"base": 0}, ["above 0", "-1"]),
        ("scaled_exp", "float64", {"base": -2}, ["above 0", "-1"]),
        ("hard_tanh", "float16", {"min": 2}, ["min", "max"]),
        ("relu", "int8", {"slope": 0.5}, ["slope", "whole", "int8"]),
        ("cast", "float16", {}, ["to"]),
        ("cast", "float16", {"to": "complex"}, ["complex", "bfloat16"]),
    ],
)
def test_refusals_name_the_op_and_what_it_accepts(op, dtypes, attributes, words):
    arrays = [np.ones(4, dtype) for dtype in dtypes.split()]
    with pytest.raises(tilespad.TilespadError) as refusal:
        run_op(op, *arrays, values=False, **attributes)
    assert [word for word in ("op 'y'", *words) if word not in str(refusal.value)] == []
