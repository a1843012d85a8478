"""The measures of a sweep's points, which both the sweep and its reports read."""

from collections.abc import Callable
from typing import Any

Point = dict[str, Any]

METRICS: dict[str, Callable[[Point], float]] = {
    "cycles": lambda point: point["cycles"]["total"],
    "time_seconds": lambda point: point["time_seconds"],
    "energy_pj": lambda point: point["energy_pj"]["total"],
    "scratchpad_bytes": lambda point: point["scratchpad_bytes"],
    "scratchpad_peak_bytes": lambda point: point["scratchpad_peak_bytes"],
    "max_ulp": lambda point: point["accuracy"]["max_ulp"],
    "max_abs": lambda point: point["accuracy"]["max_abs"],
}
OBJECTIVES: dict[str, Callable[[Point], float]] = {
    "cycles": METRICS["cycles"],
    "energy": METRICS["energy_pj"],
    "energy-delay": lambda point: point["energy_pj"]["total"] * point["time_seconds"],
}
