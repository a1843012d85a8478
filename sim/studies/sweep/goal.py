"""What "best" means in a sweep: an objective, under limits."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.schema import lowered, plain
from tilespad._support.sweeps import METRICS, OBJECTIVES, Point
from tilespad.sim.studies.sweep.grid import Grid, flattened
from tilespad.sim.studies.sweep.values import number, quantity

_ERRORS = ("max_ulp", "max_abs")


@dataclass(frozen=True)
class Goal:
    """`limits` has the most allowed of each metric or varied key."""

    objective: str
    limits: dict[str, int | float]

    def allows(self, point: Point) -> bool:
        """Whether a feasible point is within every limit."""
        return all(_measure(name)(point) <= most for name, most in self.limits.items())

    def rank(self, point: Point) -> tuple[float, ...]:
        """Lowest is best. Of equals, the faster wins, then the smaller, then the more frugal."""
        ties = ("cycles", "scratchpad_bytes", "energy_pj", "scratchpad_peak_bytes")
        return OBJECTIVES[self.objective](point), *(METRICS[name](point) for name in ties)


def checked_goal(objective: Any, limits: list[Any], grid: Grid, *, has_accuracy: bool) -> Goal:
    """`limits` are tables, of which a later one wins key by key."""
    name = "cycles" if objective is None else lowered(str(objective)).replace("_", "-")
    if name not in OBJECTIVES:
        raise TilespadError(unknown("objective", objective, OBJECTIVES))
    numeric = [key for key, values in grid.items() if all(type(v) in (int, float) for v in values)]
    known = {lowered(key): key for key in (*METRICS, *numeric)}
    found = {}
    for table in limits:
        if not isinstance(table, Mapping | None):
            raise TilespadError(f"limits: should be a dict by name, not {quoted(table)}")
        for key, most in flattened(table or {}):
            if lowered(key) not in known:
                raise TilespadError(unknown("limit", key, known.values()))
            with located(f"limit {key!r}"):
                if lowered(key) in _ERRORS and not has_accuracy:
                    raise TilespadError("needs the numerical error; add --values, with accuracy on")
                found[known[lowered(key)]] = number(quantity(key, str(plain(most))))
    return Goal(name, found)


def _measure(name: str) -> Callable[[Point], float]:
    def error(point: Point) -> float:
        """A NaN or an overflow is past any limit on the error."""
        if (accuracy := point.get("accuracy")) is None:  # the host only rounds the reference
            return 0
        is_wild = accuracy["new_nans"] or accuracy["new_infs"] or accuracy["lost_nonfinite"]
        return math.inf if is_wild else METRICS[name](point)

    return error if name in _ERRORS else METRICS.get(name, lambda point: point["settings"][name])
