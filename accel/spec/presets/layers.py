"""Laying one table of hardware keys over another."""

from collections.abc import Mapping
from typing import Any

from tilespad._support.errors import TilespadError, unknown
from tilespad._support.schema import lowered_keys
from tilespad.accel.spec.hardware import REPLACED_BY_NAMED_SRAMS


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table, and their keys in lower case."""
    result = dict(base)
    for key, value in lowered_keys(changes).items():
        below = _table(result, key)
        result[key] = overlaid(below, value) if isinstance(value, Mapping) else value
    return result


def layered(base: Mapping[str, Any], changes: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """`overlaid`, with the rules for named SRAMs. Messages put `prefix` before each key."""
    changes = overlaid({}, changes)
    result, inherited = overlaid(base, changes), _table(base, "sram")
    for name, table in _table(changes, "sram").items():
        if table is False:
            if name not in inherited:
                problem = unknown("SRAM", name, inherited) if inherited else "the base has none"
                raise TilespadError(
                    f"{prefix}sram.{name}: false removes an SRAM of the base, so mend or drop "
                    f"it; {problem}"
                )
            del result["sram"][name]
    if _per_core_names(base) and (names := _per_core_names(result)):
        for key in REPLACED_BY_NAMED_SRAMS:
            if key in _table(changes, "scratchpad"):
                sizes = " or ".join(f"{prefix}sram.{name}.bytes" for name in names)
                raise TilespadError(
                    f"{prefix}scratchpad.{key}: has no effect, since each core's SRAMs are "
                    f"named; set {sizes} instead"
                )
    return result


def _per_core_names(hardware: Mapping[str, Any]) -> list[str]:
    srams = _table(hardware, "sram").items()
    return [name for name, sram in srams if isinstance(sram, Mapping) and not sram.get("shared")]


def _table(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Empty for anything but a table; the schema reports that later."""
    value = parent.get(key)
    return value if isinstance(value, Mapping) else {}
