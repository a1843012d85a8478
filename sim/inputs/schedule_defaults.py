"""The `[schedule]` tables that hardware carries, and a scenario's own keys laid over them."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from tilespad._support.errors import TilespadError, located
from tilespad._support.schema import checked, lowered, lowered_keys
from tilespad.accel.spec.presets import ScheduleTable
from tilespad.tiling.schedule import Schedule


def schedule_defaults(tables: Iterable[ScheduleTable]) -> dict[str, Any]:
    """The keys that the tables set, checked. They stay as written: "auto" depends on the plan."""
    defaults: dict[str, Any] = {}
    for file, keys in tables:
        path = "schedule" if file else "hardware.schedule"
        with located(str(file)) if file else nullcontext():
            if checked(Schedule, keys, path).interface.tensors:
                raise TilespadError(
                    f"{path}.interface.tensors: tensors belong to a workload; move this to the "
                    "scenario's [schedule]"
                )
            defaults = schedule_over(defaults, keys)
            checked(Schedule, defaults, path)
    return defaults


def without_objective(scenario: Mapping[str, Any]) -> dict[str, Any]:
    """For checking it before its hardware is known, whose plan may be the one that allows an objective."""
    return {
        name: {key: value for key, value in table.items() if lowered(key) != "objective"}
        if lowered(name) == "schedule" and isinstance(table, Mapping)
        else table
        for name, table in scenario.items()
    }


def schedule_over(defaults: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` laid over `defaults`, each of which is a valid schedule alone."""
    own = lowered_keys(keys)
    if "interface" in own:
        sides = own["interface"]
        sides = sides if isinstance(sides, Mapping) else {"inputs": sides, "outputs": sides}
        own["interface"] = defaults.get("interface", {}) | lowered_keys(sides)
    return {**defaults, **own}
