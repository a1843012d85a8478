"""Refusing a saved result or sweep that does not fit its structure, with the key at fault."""

import functools
import math
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.grids import points_of
from tilespad._support.structure import (
    FEASIBLE_TAG,
    INFEASIBLE_TAG,
    PHASES,
    FeasiblePoint,
    SavedResult,
    SavedSweep,
    ScratchpadEntry,
)
from tilespad._support.sweeps import OBJECTIVES, is_measurable

_WANTED = {
    "string_type": "text",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
}


def check_result(document: dict[str, Any]) -> None:
    """Raise a TilespadError that names the first key at fault."""
    _check_keys(SavedResult, document)
    for phase in PHASES:
        if sum(op["cycles"][phase] for op in document["ops"]) != document["cycles"][phase]:
            _refuse(f"cycles.{phase}", "is not the sum over the ops")
    for key in ScratchpadEntry.__annotations__:
        if "memories" not in document and key not in document["hardware"]["scratchpad"]:
            _refuse(f"hardware.scratchpad.{key}", "is missing")
    for index, op in enumerate(document["ops"]):
        if "search" in op and "buffers" not in op["tiles"]:
            _refuse(f"ops[{index}].tiles.buffers", "is missing")
    for memory, blocks in document["timeline"].get("contents", {}).items():
        if any(block["op"] >= len(document["ops"]) for block in blocks):
            _refuse(f"timeline.contents.{memory}", "names an op that the run does not have")


def check_sweep(document: dict[str, Any]) -> None:
    """As `check_result`."""
    _check_keys(SavedSweep, document)
    vary, points = document["vary"], document["points"]
    if not vary or not points or math.prod(map(len, vary.values())) != len(points):
        _refuse("points", "should have one entry for each combination in `vary`")
    measurements = FeasiblePoint.__annotations__.keys() - {"settings"}
    for index, settings in enumerate(points_of(vary)):
        if points[index]["settings"] != settings:
            _refuse(f"points[{index}].settings", "do not follow `vary`")
        if "infeasible" in points[index] and points[index].keys() & measurements:
            _refuse(f"points[{index}]", "is infeasible, yet has measurements")
    feasible = [point for point in points if "cycles" in point]
    if document["best"] is not None and document["best"] not in feasible:
        _refuse("best", "is not one of the feasible points")
    for name in (
        *OBJECTIVES[document["objective"]].metrics,
        *document["pareto_over"],
        *document["limits"],
    ):
        if not all(is_measurable(name, point) for point in feasible):
            _refuse("points", f"lack {quoted(name)}, by which the sweep judges them")


# Built on first use, which a run that opens no saved file never pays for.
_adapter = functools.cache(TypeAdapter)


def _check_keys(schema: type, document: dict[str, Any]) -> None:
    _check_plain(document)
    try:
        _adapter(schema).validate_python(document, strict=True)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
        kind, keys = (
            error["type"],
            [k for k in error["loc"] if k not in (FEASIBLE_TAG, INFEASIBLE_TAG)],
        )
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        if kind == "missing":
            _refuse(path, "is missing")
        if kind == "rule":
            _refuse(f"{path}.{error['ctx']['key']}", error["msg"])
        _refuse(path, f"should be {_WANTED.get(kind, error['msg'])}, not {quoted(error['input'])}")


def _refuse(path: str, problem: str) -> NoReturn:
    raise TilespadError(f"`{path.lstrip('.')[:200]}` {problem}") from None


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
