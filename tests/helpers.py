"""What tests of several layers share."""

import os
from pathlib import Path

import numpy as np
import pytest

import tilespad
from tilespad.sim.plan.by_op.twins import forget_searches

ROOT = Path(__file__).parent.parent
EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
_FLOAT16_LADDER = np.unique(EVERY_FLOAT16[~np.isnan(EVERY_FLOAT16)])


def reference_path(name):
    """Other projects' data, which is not in this repository. Skips the test without it."""
    path = Path(os.environ.get("TILESPAD_REFERENCE", ROOT.parent / "shared" / "reference")) / name
    if not path.exists():
        pytest.skip(f"needs the reference data {name}; set TILESPAD_REFERENCE to its folder")
    return path


def slow(*cases):
    """Parameters that only `-m slow` runs."""
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def scenario(op, *shapes, dtype="float16", **attributes):
    """One op on seeded tensors x0, x1, ..., giving y."""
    tensors = {f"x{n}": {"shape": list(shape), "dtype": dtype} for n, shape in enumerate(shapes)}
    return {
        "tensors": tensors,
        "ops": [{"op": op, "inputs": list(tensors), "output": "y", **attributes}],
    }


def products(rows, widths):
    """A chain of matmuls with constant weights, from t0 on."""
    tensors, ops = {"t0": {"shape": [rows, widths[0]]}}, []
    for n in range(len(widths) - 1):
        tensors[f"w{n}"] = {"shape": widths[n : n + 2], "constant": True}
        ops.append({"op": "matmul", "inputs": [f"t{n}", f"w{n}"], "output": f"t{n + 1}"})
    return {"tensors": tensors, "ops": ops}


def run_op(op, *arrays, settings=None, hardware=None, values=True, outputs=("y",), **attributes):
    """One op on arrays."""
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    ops = [{"op": op, "inputs": list(inputs), "outputs": list(outputs), **attributes}]
    return tilespad.run({"ops": ops}, hardware, inputs=inputs, settings=settings, values=values)


def document_of(result):
    """`to_dict` without its copy, which costs a small run a tenth of its time."""
    return result._document


def timing(workload, settings=None, hardware=None):
    """The result of a timing-only run, whose searches for the best tile are its own."""
    forget_searches()
    return document_of(tilespad.run(workload, hardware, settings=settings, values=False))


def normal(shape, dtype=np.float16, seed=0, scale=1):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def ulps(found, exact):
    """Distances from the correctly rounded values, by rank among all fp16 numbers."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(exact).astype(np.float16)
    return np.abs(
        np.searchsorted(_FLOAT16_LADDER, found) - np.searchsorted(_FLOAT16_LADDER, rounded)
    )
