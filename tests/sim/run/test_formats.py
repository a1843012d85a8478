"""Peaks, utilisation and notes follow the formats that the matrix unit ran."""

import pytest
from helpers import scenario, timing

import tilespad

IN_TURN = {"schedule.plan": "ops"}
SIDE = 64


def product(dtype):
    return scenario("matmul", (SIDE, SIDE), (SIDE, SIDE), dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "rate", "folds", "passes"),
    [
        ("int8", 2, 2, 1),
        ("uint8", 2, 2, 1),
        ("float8_e4m3fn", 2, 2, 1),
        ("float8_e5m2", 2, 2, 1),
        ("float16", 1, 4, 1),
        ("float32", 0.5, 4, 2),
        ("int32", 0.5, 4, 2),
    ],
)
def test_edge_npu_runs_each_format_at_its_rate(dtype, rate, folds, passes):
    result = timing(product(dtype), IN_TURN, "edge-npu")
    busy_cycles = result["units"]["core0.matrix"]["busy_cycles"]
    assert busy_cycles == (folds * SIDE + 3 * 32 - 2) * passes  # docs/model/timing.md
    assert result["peaks"]["multiply_adds_per_cycle_by_format"] == {dtype: 1024 * rate}
    possible = 1024 * max(1, rate) * result["cycles"]["total"]
    assert result["matrix_utilisation"] == pytest.approx(SIDE**3 / possible)
    assert result["notes"] == []


def test_a_mix_of_formats_has_a_roof_for_each():
    workload = product("int8")
    workload["tensors"]["f"] = {"shape": [SIDE, SIDE], "dtype": "float32"}
    workload["ops"].append({"op": "matmul", "inputs": ["f", "f"], "output": "z"})
    run = tilespad.run(workload, "edge-npu", settings=IN_TURN, values=False)
    result = run.to_dict()
    assert result["peaks"]["multiply_adds_per_cycle_by_format"] == {"int8": 2048, "float32": 512}
    least_cycles = SIDE**3 / 2048 + SIDE**3 / 1024
    assert result["matrix_utilisation"] == pytest.approx(least_cycles / result["cycles"]["total"])
    roofs = run.figure("roofline").axes[0].lines[:2]
    assert sorted(roof.get_ydata()[-1] for roof in roofs) == [512, 2048]


@pytest.mark.parametrize(("dtype", "passes"), [("float16", 8), ("bfloat16", 8), ("float32", 16)])
def test_an_integer_array_runs_floats_at_its_float16_rate(dtype, passes):
    matrix = {"hardware.matrix": {"format": "int8", "rates": {"float16": 0.125}}}
    peaks = timing(product(dtype), matrix)["peaks"]
    assert peaks["multiply_adds_per_cycle_by_format"] == {dtype: 256 / passes}


@pytest.mark.parametrize(
    ("hardware", "settings", "dtype", "wider"),
    [
        ("smv", {}, "int8", "float32"),
        ("ascend-mini", {}, "uint8", "float16"),
        ("edge-npu", {"hardware.matrix.rates.fp8": False}, "float8_e4m3fn", "float16"),
    ],
)
def test_widened_factors_get_a_note(hardware, settings, dtype, wider):
    def remarks(settings):
        result = timing(product(dtype), settings, hardware)
        return result["notes"] + [op["reason"] for op in result["ops"] if "reason" in op]

    (note,) = remarks(settings)
    assert note.startswith(f"{dtype} factors are widened to {wider} on the matrix unit")
    mend = {f"hardware.matrix.rates.{dtype}": 2}
    assert remarks(mend) == []
