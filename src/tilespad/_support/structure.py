"""What a saved result or sweep holds. Whatever passes here, the reports can read without checking.

Keys that are not listed are let through, so that a later version may add some within a format.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NoReturn

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.sweeps import OBJECTIVES

PHASES = ("tensor_prep", "compute", "finalization")
PLACEMENTS = ("accelerator", "fused", "folded", "view", "host")

_Check = Callable[[Any, str], None]  # a value, and the path to it
_LARGEST = 1e60  # far past any run, yet products and ratios of two stay finite


def check_result(document: dict[str, Any]) -> None:
    """Raise a TilespadError that names the first key at fault."""
    _check_plain(document)
    _RESULT(document, "")
    for phase in PHASES:
        if sum(op["cycles"][phase] for op in document["ops"]) != document["cycles"][phase]:
            _refuse(f"cycles.{phase}", "is not the sum over the ops")


def check_sweep(document: dict[str, Any]) -> None:
    """As `check_result`."""
    _check_plain(document)
    _SWEEP(document, "")
    vary, points = document["vary"], document["points"]
    if not vary or not points or math.prod(map(len, vary.values())) != len(points):
        _refuse("points", "should have one entry for each combination in `vary`")
    for index, values in enumerate(itertools.product(*vary.values())):
        if points[index]["settings"] != dict(zip(vary, values, strict=True)):
            _refuse(f"points[{index}].settings", "do not follow `vary`")
    feasible = [point for point in points if "cycles" in point]
    if len({"accuracy" in point for point in feasible}) > 1:
        _refuse("points", "should all have `accuracy`, or none")
    if document["best"] is not None and document["best"] not in feasible:
        _refuse("best", "is not one of the feasible points")
    if document["pareto_over"][2:] not in (["scratchpad_bytes"], ["scratchpad_peak_bytes"]):
        _refuse("pareto_over", "should end with a measure of the scratchpads")


def _refuse(path: str, problem: str) -> NoReturn:
    raise TilespadError(f"`{path.lstrip('.')[:200]}` {problem}")


def _check_plain(document: dict[str, Any]) -> None:
    """Also in the parts that may hold anything, such as settings."""
    for key, top in document.items():
        level = [top]
        for _ in range(2 * limits.NESTING):
            if any(type(value) is float and not math.isfinite(value) for value in level):
                _refuse(key, "holds a number that is not finite")
            level = [
                item
                for value in level
                if isinstance(value, dict | list)
                for item in (value.values() if isinstance(value, dict) else value)
            ]
        if level:
            _refuse(key, "is nested too deep")


def _leaf(wanted: str, is_valid: Callable[[Any], bool]) -> _Check:
    def check(value: Any, path: str) -> None:
        if not is_valid(value):
            _refuse(path, f"should be {wanted}, not {quoted(value)}")

    return check


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _LARGEST


def _is_rate(value: Any) -> bool:
    return _is_number(value) and 1 / _LARGEST < value < _LARGEST


def _is_span(value: Any) -> bool:
    is_triple = isinstance(value, list) and len(value) == 3 and all(map(_is_count, value))
    return is_triple and value[2] <= value[1] - value[0]


_TEXT = _leaf("text", lambda value: isinstance(value, str))
_FLAG = _leaf("true or false", lambda value: isinstance(value, bool))
_TABLE = _leaf("a table", lambda value: isinstance(value, dict))
_LIST = _leaf("a list", lambda value: isinstance(value, list))
_NUMBER = _leaf("a number", _is_number)
_COUNT = _leaf("a count", _is_count)
_RATE = _leaf("a positive number", _is_rate)
_AMOUNT = _leaf("an amount", lambda value: _is_rate(value) or (_is_number(value) and value == 0))
_ERROR = _leaf("an error's size", lambda v: _is_count(v) or (type(v) is float and v >= 0))
_SPAN = _leaf("[start, end, busy cycles]", _is_span)


def _one_of(*choices: str) -> _Check:
    return _leaf(f"one of {', '.join(choices)}", lambda value: value in choices)


def _or_null(inner: _Check) -> _Check:
    return lambda value, path: None if value is None else inner(value, path)


def _list_of(item: _Check) -> _Check:
    def check(value: Any, path: str) -> None:
        _LIST(value, path)
        for index, entry in enumerate(value):
            item(entry, f"{path}[{index}]")

    return check


def _table(
    required: dict[str, _Check],
    optional: dict[str, _Check] | None = None,
    others: _Check | None = None,
) -> _Check:
    known = required | (optional or {})

    def check(value: Any, path: str) -> None:
        _TABLE(value, path)
        for key in required:
            if key not in value:
                _refuse(f"{path}.{key}", "is missing")
        for key, entry in value.items():
            if inner := known.get(key, others):
                inner(entry, f"{path}.{key}")

    return check


def _counts(*keys: str) -> dict[str, _Check]:
    return dict.fromkeys(keys, _COUNT)


def _cycles(value: Any, path: str) -> None:
    _PHASE_COUNTS(value, path)
    if value["total"] != sum(value[phase] for phase in PHASES):
        _refuse(f"{path}.total", "is not the sum of the phases")


def _energy(value: Any, path: str) -> None:
    _AMOUNTS(value, path)
    if not math.isclose(2 * value["total"], sum(value.values())):
        _refuse(f"{path}.total", "is not the sum of the components")


def _point(value: Any, path: str) -> None:
    _TABLE(value, path)
    (_INFEASIBLE if "infeasible" in value else _FEASIBLE)(value, path)
    if "infeasible" in value and value.keys() & {*_METRICS, "accuracy", "pareto", "within_limits"}:
        _refuse(path, "is infeasible, yet has measurements")


_PHASE_COUNTS = _table(_counts("total", *PHASES))
_AMOUNTS = _table({"total": _AMOUNT}, others=_AMOUNT)
_HEADING = {
    "program": _table({"version": _TEXT}),
    "workload": _TEXT,
    "hardware_name": _TEXT,
}
_METRICS = {
    "cycles": _cycles,
    "time_seconds": _AMOUNT,
    "traffic_bytes": _table(_counts("read", "written")),
    "scratchpad_peak_bytes": _COUNT,
    "energy_pj": _energy,
}
_COUNTERS = _table(_counts("vector_operations", "multiply_adds", "dram_bytes"))
_ACCURACY = _table(
    _counts("max_ulp", "new_nans", "new_infs", "lost_nonfinite") | {"max_abs": _ERROR}
)
_TILES = _table({"count": _COUNT, "shape": _list_of(_COUNT)})
_TENSORS = _list_of(_table({"shape": _list_of(_COUNT), "dtype": _TEXT}))
_LANES = _table({}, others=_list_of(_SPAN))
_OP = _table(
    {
        "name": _TEXT,
        "op": _TEXT,
        "placement": _one_of(*PLACEMENTS),
        "inputs": _TENSORS,
        "outputs": _TENSORS,
        "start_cycle": _COUNT,
        **_METRICS,
        "counters": _COUNTERS,
        "tiles": _TILES,
    },
    {
        "accuracy": _ACCURACY,
        "bottleneck": _TEXT,
        "estimated": _FLAG,
        "fused_into": _TEXT,
        "reason": _TEXT,
        "schedule": _TABLE,
    },
)
_ADVICE = _table(
    {"change": _TEXT, "settings": _TABLE, "cycles": _COUNT, "speedup": _RATE, "energy_pj": _AMOUNT}
)
_RESULT = _table(
    {
        **_HEADING,
        **_METRICS,
        "counters": _COUNTERS,
        "peaks": _table(
            {
                "vector_operations_per_cycle": _AMOUNT,
                "multiply_adds_per_cycle": _AMOUNT,
                "dram_bytes_per_cycle": _RATE,
            }
        ),
        "bottleneck": _TEXT,
        "bottleneck_reason": _TEXT,
        "units": _table(
            {}, others=_table({"busy_cycles": _COUNT, "stall_cycles": _table({}, others=_COUNT)})
        ),
        "ops": _list_of(_OP),
        "hardware": _table(
            {"clock_mhz": _RATE, "cores": _COUNT, "scratchpad": _table(_counts("count", "bytes"))}
        ),
        "schedule": _TABLE,
        "timeline": _table(
            {
                "lanes": _LANES,
                "opening": _or_null(
                    _table({"op": _TEXT, **_counts("start", "end"), "lanes": _LANES})
                ),
            }
        ),
    },
    {"notes": _list_of(_TEXT), "advice": _list_of(_ADVICE), "precision": _or_null(_TEXT)},
)
_INFEASIBLE = _table({"settings": _TABLE, "infeasible": _TEXT})
_FEASIBLE = _table(
    {
        "settings": _TABLE,
        **_METRICS,
        "scratchpad_bytes": _COUNT,
        "bottleneck": _TEXT,
        "pareto": _FLAG,
        "within_limits": _FLAG,
    },
    {"accuracy": _ACCURACY, "tiles": _TILES},
)
_SWEEP = _table(
    {
        **_HEADING,
        "vary": _table({}, others=_LIST),
        "objective": _one_of(*OBJECTIVES),
        "limits": _table({}, others=_NUMBER),
        "best": _or_null(_point),
        "pareto_over": _list_of(_TEXT),
        "no_effect": _list_of(_table({"message": _TEXT})),
        "points": _list_of(_point),
    },
    {"notes": _list_of(_TEXT)},
)
