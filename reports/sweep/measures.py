"""What a sweep's tables and figures can show of a point, and which of that a sweep calls for."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilespad._support.sweeps import METRICS, OBJECTIVES, clocks_differ, has_metric
from tilespad.reports.common.wording import (
    Document,
    area_text,
    energy_text,
    power_text,
    rounded_text,
    size_text,
    time_text,
    told_apart,
)


class Measure(NamedTuple):
    """`text` writes a value to so many digits, with its unit, in ASCII."""

    title: str
    of: Callable[[Document], float]
    text: Callable[..., str]
    is_more_better: bool = False

    def text_at(self, point: Document) -> str:
        """A feasible point's value."""
        return self.text(self.of(point))

    def texts(self, points: Iterable[Document]) -> list[str]:
        """Several points' values, with the digits that tell them apart."""
        return told_apart([self.of(point) for point in points], self.text)


def _in_full(count: float, digits: int = 0) -> str:
    return f"{count:,.0f}"


def _rate_text(rate: float, digits: int = 3) -> str:
    return rounded_text(rate, digits) if rate else "-"


def _runs_per_second(point: Document) -> float:
    return 1 / point["time_seconds"] if point["time_seconds"] else 0


MEASURES = {
    "cycles": Measure("cycles", METRICS["cycles"], _in_full),
    "time_seconds": Measure("time", METRICS["time_seconds"], time_text),
    "runs_per_second": Measure("runs/s", _runs_per_second, _rate_text, True),
    "tokens_per_second": Measure(
        "tokens/s", lambda point: point["tokens_per_second"], _rate_text, True
    ),
    "energy_pj": Measure("energy", METRICS["energy_pj"], energy_text),
    "power_mw": Measure("power", METRICS["power_mw"], power_text),
    "area_mm2": Measure("area", METRICS["area_mm2"], area_text),
    "scratchpad_bytes": Measure("scratchpad", METRICS["scratchpad_bytes"], size_text),
    "scratchpad_peak_bytes": Measure(
        "scratchpad used", METRICS["scratchpad_peak_bytes"], size_text
    ),
    "max_ulp": Measure("largest error of any op (ULP)", METRICS["max_ulp"], _in_full),
}
_SIZING = ("runs_per_second", "power_mw", "area_mm2")


def feasible_points(sweep: Document) -> list[Document]:
    """In the grid's order."""
    return [point for point in sweep["points"] if "cycles" in point]


def pace_of(sweep: Document) -> str:
    """The measure of speed: cycles compare only at one clock."""
    return "time_seconds" if clocks_differ(sweep["points"]) else "cycles"


def has_area_and_power(sweep: Document) -> bool:
    """Sweeps saved by earlier releases have neither."""
    points = feasible_points(sweep)
    return bool(points) and all(has_metric(p, n) for p in points for n in ("area_mm2", "power_mw"))


def is_sizing(sweep: Document) -> bool:
    """Whether the sweep compares chips, or asks about area or power."""
    return has_area_and_power(sweep) and not _asked(sweep).isdisjoint(_SIZING)


def tabled(sweep: Document, *, in_full: bool) -> list[str]:
    """The measures that get a column. A terminal has room only for those that the sweep is about."""
    names = {"cycles", "energy_pj", pace_of(sweep), *_asked(sweep)}
    names |= set(_SIZING if is_sizing(sweep) else ())
    if (points := feasible_points(sweep)) and all("tokens_per_second" in p for p in points):
        names.add("tokens_per_second")
    if in_full:
        names |= {"time_seconds", "runs_per_second", "scratchpad_bytes", "scratchpad_peak_bytes"}
        names |= set(_SIZING if has_area_and_power(sweep) else ())
    return [name for name in MEASURES if name in names and name != "max_ulp"]


def _asked(sweep: Document) -> set[str]:
    """By the objective, the limits, and the front's measure of size."""
    return {*OBJECTIVES[sweep["objective"]].metrics, *sweep["limits"], sweep["pareto_over"][2]}
