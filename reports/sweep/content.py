"""What the template of a sweep's page is filled with, and the data that its script draws."""

import statistics
from typing import Any

from tilespad._support.sweeps import has_metric
from tilespad.reports.common.bars import Bar, Bars, by_phase, phase_bars
from tilespad.reports.common.style import SERIES_COLOURS, page_colour
from tilespad.reports.common.wording import Document, micro, printable
from tilespad.reports.sweep.layout import places
from tilespad.reports.sweep.measures import MEASURES, feasible_points, pace_of, tabled
from tilespad.reports.sweep.tables import DOT, listed_points, point_name, points_table
from tilespad.reports.sweep.wording import bottleneck_text, command_note, point_command, value_text

_MOST_BARS = 12
# The units that an axis or a filter may count in, the smallest first.
_UNITS: dict[str, dict[str, float]] = {
    "time_seconds": {"ns": 1e-9, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1},
    "energy_pj": {"pJ": 1, "nJ": 1e3, "\u00b5J": 1e6, "mJ": 1e9, "J": 1e12},
    "power_mw": {"mW": 1, "W": 1e3},
    "area_mm2": {"mm\u00b2": 1},
    "scratchpad_bytes": {"KiB": 2**10, "MiB": 2**20},
    "scratchpad_peak_bytes": {"KiB": 2**10, "MiB": 2**20},
}


def sweep_content(sweep: Document) -> dict[str, Any]:
    """By the names that the template uses."""
    listed = listed_points(sweep)
    return {
        "sweep": sweep,
        "points": points_table(sweep, listed),
        "bars": _best_bars(sweep, listed),
        "command_note": command_note(sweep),
        "data": _data(sweep, listed),
    }


def _best_bars(sweep: Document, listed: list[int]) -> Bars:
    pace = MEASURES[pace_of(sweep)]
    shown = {n: sweep["points"][n] for n in listed[:_MOST_BARS] if "cycles" in sweep["points"][n]}
    rows = [
        Bar(
            point_name(sweep, point),
            by_phase(point["cycles"], pace.of(point) / max(1, point["cycles"]["total"])),
            micro(text),
            "" if point["within_limits"] else "over a limit",
            place,
        )
        for (place, point), text in zip(shown.items(), pace.texts(shown.values()), strict=True)
    ]
    caption = f"The best {len(rows)} points, as {DOT.join(sweep['vary'])}"
    return phase_bars(f"{pace.title.capitalize()} by phase", rows, "", caption)


def _data(sweep: Document, listed: list[int]) -> Document:
    points, feasible = [sweep["points"][n] for n in listed], feasible_points(sweep)
    names = tabled(sweep, in_full=True)
    names += ["max_ulp"] * any("accuracy" in point for point in feasible)
    measures = {name: _measure(sweep, name, points) for name in names} if feasible else {}
    # Where the front's measure of size is the same everywhere, it would draw one column.
    across = (n for n in (sweep["pareto_over"][2], "energy_pj") if n in measures)
    x = next((n for n in across if len(set(measures[n]["values"]) - {None}) > 1), "energy_pj")
    return {
        "places": listed,
        "measures": measures,
        "keys": [_key(sweep, key, listed) for key in sweep["vary"]],
        "points": [_point(sweep, point) for point in points],
        "axes": [x, pace_of(sweep)],
        "colours": [page_colour(colour) for colour in SERIES_COLOURS],
    }


def _measure(sweep: Document, name: str, points: list[Document]) -> Document:
    measure = MEASURES[name]
    values = [
        measure.of(p) if "cycles" in p and (name != "max_ulp" or has_metric(p, name)) else None
        for p in points
    ]
    middle = statistics.median([value for value in values if value is not None] or [0])
    units = list(_UNITS.get(name, {"": 1}).items())
    unit, size = [units[0], *(pair for pair in units if pair[1] <= middle)][-1]
    limit = sweep["limits"].get(name)
    return {
        "title": measure.title + f" ({unit})" * bool(unit),
        "values": [None if value is None else value / size for value in values],
        "sign": -1 if measure.is_more_better else 1,
        "limit": None if limit is None else limit / size,
    }


def _key(sweep: Document, key: str, listed: list[int]) -> Document:
    positions = places(sweep, key)
    return {
        "title": printable(key),
        "names": [value_text(key, value) for value in sweep["vary"][key]],
        "values": [positions[n] for n in listed],
    }


def _point(sweep: Document, point: Document) -> Document:
    is_feasible = "cycles" in point
    return {
        "name": point_name(sweep, point),
        "command": point_command(sweep, point),
        "bottleneck": printable(bottleneck_text(point)) if is_feasible else None,
        "infeasible": "" if is_feasible else printable(f"Infeasible: {point['infeasible']}"),
        "isBest": point == sweep["best"],
        "isPareto": is_feasible and point["pareto"],
        "isWithin": is_feasible and point["within_limits"],
    }
