"""One-input kernels on all 65,536 values of a 16-bit float: their errors, and their cycles."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tilespad._support.errors import TilespadError, located, quoted
from tilespad._support.flags import parsed_value
from tilespad.accel.isa.dtypes import FLOATS, NUMPY, Array, converted, dtype_named
from tilespad.ops.language.patterns import Tensor
from tilespad.ops.library.catalog import operator_named
from tilespad.ops.library.custom import is_its_own_reference
from tilespad.sim.graph.reference import exact_results, exact_values
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.run.accuracy import ulp_distance
from tilespad.sim.run.runner import Options, run_workload

_VALUES = 2**16
_MOST_KERNELS = 8


class Study(NamedTuple):
    """The summary, and for each kernel the arrays that a figure needs."""

    document: dict[str, Any]
    curves: list[dict[str, Array]]


def on_every_input(
    ops: Any, hardware: Any, settings: Mapping[str, Any], dtype: Any, within: Any
) -> Study:
    """Each kernel runs on all values. Only those `within` two bounds are judged."""
    with located("dtype"):
        if (dtype := dtype_named(dtype)) not in ("float16", "bfloat16"):
            raise TilespadError(f"{dtype} is no 16-bit float; use float16 or bfloat16")
    x = np.arange(_VALUES, dtype=np.uint16).view(NUMPY[dtype])
    wide = exact_values(x)
    judged = _judged(wide, within, dtype)
    kernels, curves = [], []
    for text in _listed(ops):
        with located(f"op {quoted(text)}"):
            op = _op(text, dtype)
        workload = open_workload(Request({"ops": [op]}, hardware, settings, {"x": x}))
        outcome = run_workload(workload, Options(accuracy=False))
        result, (node,) = outcome.result, workload.graph.nodes
        if (entry := result["ops"][0])["placement"] != "accelerator":
            raise TilespadError(
                f"{text} does not run on the lanes ({entry['reason']}); choose another dtype or "
                "other hardware"
            )
        (exact,) = exact_results(node.operator, [wide], node.attributes, node.outputs)
        found, exact = outcome.outputs["y"][judged], exact_values(exact[judged])
        with np.errstate(all="ignore"):
            curves.append(curve := _curve(wide[judged], found, exact))
        kernels.append(
            {
                "op": text,
                "vector_cycles_per_element": _vector_cycles(result) / _VALUES,
                "cycles": result["cycles"]["total"],
                **_summary(curve),
                "is_its_own_reference": is_its_own_reference(node.operator),
            }
        )
    document = {
        "hardware": workload.hardware_name,
        "lanes": workload.hardware.vector.lanes,
        "lane_format": workload.hardware.vector.format,
        "dtype": dtype,
        "within": None if within is None else [float(bound) for bound in within],
        "inputs": int(judged.sum()),
        "kernels": kernels,
    }
    return Study(document, curves)


def _listed(ops: Any) -> Sequence[str]:
    names = [ops] if isinstance(ops, str) else ops
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TilespadError(
            f"ops: should be an operator's name or a list of them, not {quoted(ops)}"
        )
    if not 0 < len(names) <= _MOST_KERNELS:
        raise TilespadError(f"ops: name 1 to {_MOST_KERNELS} operators, not {len(names)}")
    return names


def _judged(x: Array, within: Any, dtype: str) -> Array:
    if within is None:
        return np.ones(x.shape, bool)
    is_pair = isinstance(within, list | tuple) and len(within) == 2
    if not is_pair or not all(isinstance(n, Real) and math.isfinite(n) for n in within):
        raise TilespadError(f"within: should be two finite numbers, not {quoted(within)}")
    judged: Array = (within[0] <= x) & (x <= within[1])
    if np.unique(x[judged]).size < 2:
        raise TilespadError(
            f"within: fewer than two {dtype} values lie from {within[0]} to {within[1]}; put the "
            "lower bound first, or widen them"
        )
    return judged


def _op(text: str, dtype: str) -> dict[str, Any]:
    """From NAME:KEY=VALUE:KEY=VALUE."""
    name, *pairs = text.split(":")
    if not all("=" in pair for pair in pairs):
        raise TilespadError("write attributes as in gelu:approximate=tanh")
    given = {key: parsed_value(value) for key, value in (pair.split("=", 1) for pair in pairs)}
    operator = operator_named(name)
    if operator.is_elementwise and len(operator.inputs) == 1:
        attributes = operator.checked_attributes(given)
        lowering = operator.lowered([Tensor("x", (_VALUES,), dtype)], attributes)
        (y, *others) = lowering.outputs
        if not lowering.sees_shapes and not others and y.dtype in FLOATS:
            return given | {"op": name, "name": operator.name, "inputs": ["x"], "output": "y"}
    raise TilespadError(
        "it does not turn each float into one float by itself; use `tilespad run` for its error"
    )


def _curve(x: Array, found: Array, exact: Array) -> dict[str, Array]:
    """Errors are NaN where a side is not finite. Those that differ in that are `is_wrong`."""
    rounded = converted(exact, found.dtype.name)
    y, should_be = exact_values(found), exact_values(rounded)
    is_finite = np.isfinite(y) & np.isfinite(should_be)
    is_same = (y == should_be) | (np.isnan(y) & np.isnan(should_be))
    return {
        "x": x,
        "ulp": np.where(is_finite, ulp_distance(found, rounded), np.nan),
        "absolute": np.where(is_finite, np.abs(y - exact), np.nan),
        "is_wrong": ~is_finite & ~is_same,
    }


def _summary(curve: Mapping[str, Array]) -> dict[str, Any]:
    """Of the finite results. An overflow that the reference shares is no fault."""
    ulp = curve["ulp"]
    has_any = not np.isnan(ulp).all()
    worst = float(curve["x"][np.nanargmax(ulp)]) if has_any else np.nan
    return {
        "max_ulp": int(np.nanmax(ulp)) if has_any else None,
        "max_abs": float(np.nanmax(curve["absolute"])) if has_any else None,
        "mean_ulp": float(np.nanmean(ulp)) if has_any else None,
        "worst_input": worst if np.isfinite(worst) else None,
        "wrong_nonfinite": int(curve["is_wrong"].sum()),
    }


def _vector_cycles(result: Mapping[str, Any]) -> int:
    units = (unit for name, unit in result["units"].items() if name.endswith(".vector"))
    return sum(u["busy_cycles"] + u["stall_cycles"].get("scratchpad_bandwidth", 0) for u in units)
