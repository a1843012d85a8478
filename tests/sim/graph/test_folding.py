from pathlib import Path

import numpy as np
import pytest

import tilespad


def fold(op, dtype, *values, with_values=True, **attributes):
    tensors = {
        f"c{n}": {"values": v, "dtype": dtype, "constant": True} for n, v in enumerate(values)
    }
    ops = [{"op": op, "inputs": list(tensors), "output": "y", **attributes}]
    result = tilespad.run({"tensors": tensors, "ops": ops}, values=with_values)
    return result.to_dict()["ops"][0], result.outputs.get("y")


@pytest.mark.parametrize(
    ("dtype", "a", "b", "total"),
    [
        ("int8", 100, 27, 127),
        ("int8", [[1], [2]], [-128, 5], [[-127, 6], [-126, 7]]),
        ("uint8", 200, 55, 255),
        ("int64", 2**63 - 2, 1, 2**63 - 1),
        ("int64", -(2**63) + 1, -1, -(2**63)),
        ("uint64", 2**64 - 2, 1, 2**64 - 1),
        ("float16", 60000, 5504, 65504),
        ("float16", np.inf, 1, np.inf),
        ("float64", 1e308, 1, 1e308),
    ],
)
def test_a_sum_that_fits_folds_and_costs_nothing(dtype, a, b, total):
    op, y = fold("add", dtype, a, b)
    assert (op["placement"], op["cycles"]["total"], y.dtype.name, y.tolist()) == (
        "folded",
        0,
        dtype,
        total,
    )


@pytest.mark.parametrize("with_values", [True, False])
@pytest.mark.parametrize(
    ("dtype", "a", "b", "total"),
    [
        ("int8", 100, 100, -56),
        ("int32", [1, -(2**31)], -1, [0, 2**31 - 1]),
        ("uint8", 200, 56, 0),
        ("int64", 2**63 - 1, 1, -(2**63)),
        ("uint64", 2**64 - 1, 1, 0),
        ("float16", 60000, 60000, np.inf),
        ("float32", 3e38, 3e38, np.inf),
        ("float64", 1e308, 1e308, np.inf),
    ],
)
def test_a_sum_that_overflows_runs_as_usual(dtype, a, b, total, with_values):
    op, y = fold("add", dtype, a, b, with_values=with_values)
    assert op["placement"] == ("host" if dtype == "float64" else "accelerator")
    assert op["cycles"]["total"] > 0
    assert f"would overflow {dtype}" in op["reason"]
    assert not with_values or y.tolist() == total


@pytest.mark.parametrize(
    ("op", "dtype", "values", "attributes", "folds"),
    [
        ("log", "float16", [0], {}, True),
        ("exp", "float16", [12], {}, False),
        ("neg", "int8", [-128], {}, False),
        ("cast", "float32", [128], {"to": "int8"}, False),
        ("cast", "float32", [127.5], {"to": "int8"}, True),
        ("reduce_sum", "int8", [100, 100], {}, False),
        ("reduce_max", "int8", [100, 100], {}, True),
        ("transpose", "int8", [[1, 2]], {}, True),
        ("softmax", "float16", [1, 2], {}, True),
    ],
)
def test_every_op_folds(op, dtype, values, attributes, folds):
    assert (fold(op, dtype, values, **attributes)[0]["placement"] == "folded") == folds


def test_a_folded_result_is_a_constant():
    tensors = {"c": {"values": [1, 2], "constant": True}, "x": {"values": [10, 20]}}
    ops = [
        {"op": "neg", "inputs": ["c"], "output": "d"},
        {"op": "mul", "inputs": ["c", "d"], "output": "e"},
        {"op": "add", "inputs": ["x", "e"], "output": "y"},
    ]
    result = tilespad.run({"tensors": tensors, "ops": ops})
    assert [op["placement"] for op in result.to_dict()["ops"]] == [
        "folded",
        "folded",
        "accelerator",
    ]
    assert result.to_dict()["cycles"]["tensor_prep"] == 28  # x alone: 16 bytes and one run
    assert result.outputs["y"].tolist() == [9, 16]


def test_explain_says_why_an_op_stayed_unfolded(cli):
    Path("s.toml").write_text(
        "tensors.x = {values = [100], dtype = 'int8', constant = true}\n"
        "ops = [{op = 'add', inputs = ['x', 'x'], output = 'y'}]\n"
    )
    assert "200 would overflow int8" in cli("explain", "s.toml")[1]
