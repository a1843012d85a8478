"""A sweep as terminal tables, with the answer last."""

import math

from rich.console import Console

from tilespad._support.sweeps import METRICS
from tilespad.reports.common.console import print_table, say
from tilespad.reports.common.wording import (
    Document,
    counted,
    energy_text,
    nonfinite_count,
    size_text,
    time_text,
    title_of,
)
from tilespad.reports.sweep.wording import (
    OBJECTIVE_NAMES,
    SCRATCHPAD_NAMES,
    bottleneck_text,
    limits_text,
    objective_text,
    point_flags,
    ranked,
    settings_text,
    short_keys,
    value_labels,
)

_MOST_ROWS = 32
_EXCERPT_ROWS = 10
_MOST_REASONS = 2
_CELL_WIDTH = 40


def print_sweep(console: Console, sweep: Document) -> None:
    """Every point if they are few; otherwise the best ones and the Pareto front."""
    points = sweep["points"]
    infeasible = [point for point in points if "infeasible" in point]
    count = counted(len(points), "point")
    say(console, f"{title_of(sweep)}: {count}, {len(infeasible):,} infeasible", "bold")
    if len(points) <= _MOST_ROWS:
        _print_points(console, sweep, points)
    elif best := ranked(sweep, points)[:_EXCERPT_ROWS]:
        say(console)
        say(console, f"The best {len(best)} (--csv and --json have all):")
        _print_points(console, sweep, best)
        front = sorted((p for p in points if p.get("pareto")), key=METRICS["cycles"])
        shown = min(len(front), _EXCERPT_ROWS)
        say(console)
        say(console, f"The Pareto front ({shown} of {len(front):,} points):")
        spread = [front[n * (len(front) - 1) // max(1, shown - 1)] for n in range(shown)]
        _print_points(console, sweep, spread)
    say(console)
    for point in infeasible[:_MOST_REASONS]:
        say(
            console,
            f"Infeasible at {settings_text(sweep, point['settings'])}: {point['infeasible']}",
        )
    if len(infeasible) > _MOST_REASONS:
        say(console, f"({len(infeasible) - _MOST_REASONS:,} more reasons are in --csv and --json.)")
    for note in sweep.get("notes", ()):
        say(console, f"Note: {note}")
    for entry in sweep["no_effect"]:
        say(console, entry["message"])
    _print_best(console, sweep, len(infeasible) < len(points))


def _print_points(console: Console, sweep: Document, points: list[Document]) -> None:
    scratchpad = sweep["pareto_over"][2]
    has_error = any("accuracy" in point for point in points)
    has_time = _clocks_differ(sweep)
    headers = [*short_keys(sweep).values(), "cycles", *["time"] * has_time]
    headers += [*["max ULP"] * has_error, "energy", SCRATCHPAD_NAMES[scratchpad], "bottleneck", ""]
    columns = [
        value_labels(key, [point["settings"][key] for point in points], _CELL_WIDTH)
        for key in sweep["vary"]
    ]
    rows = []
    for point, *row in zip(points, *columns, strict=True):
        if "infeasible" in point:
            rows.append([*row, "infeasible"])
            continue
        marks = {
            "best": point == sweep["best"],
            "Pareto": point["pareto"],
            "over limit": not point["within_limits"],
        }
        row += [f"{point['cycles']['total']:,}", *[time_text(point["time_seconds"])] * has_time]
        row += [_error_text(point)] if has_error else []
        row += [energy_text(point["energy_pj"]["total"]), size_text(point[scratchpad])]
        rows.append([*row, bottleneck_text(point), ", ".join(m for m in marks if marks[m])])
    print_table(console, headers, rows, left=(len(headers) - 2, len(headers) - 1))


def _clocks_differ(sweep: Document) -> bool:
    """Then fewer cycles need not be less time."""
    timed = [point for point in sweep["points"] if "cycles" in point and point["cycles"]["total"]]
    periods = [point["time_seconds"] / point["cycles"]["total"] for point in timed]
    return any(not math.isclose(period, periods[0]) for period in periods)


def _error_text(point: Document) -> str:
    if (accuracy := point.get("accuracy")) is None:
        return ""
    wild = nonfinite_count(accuracy)
    return f"{accuracy['max_ulp']:,}" + (f" (+{wild:,} NaN or inf)" if wild else "")


def _print_best(console: Console, sweep: Document, is_any_feasible: bool) -> None:
    best = sweep["best"]
    within = f" with {limits_text(sweep)}" if sweep["limits"] else ""
    if best is None:
        text = f"There is no point{within}." if is_any_feasible else "No point is feasible."
        say(console, text, "bold")
        return
    reached = f"{best['cycles']['total']:,} cycles, {energy_text(best['energy_pj']['total'])}"
    if sweep["objective"] == "energy-delay":
        reached += f", {objective_text(sweep, best)}"
    say(console, f"Best for {OBJECTIVE_NAMES[sweep['objective']]}{within}: {reached}, at", "bold")
    say(console, "  " + point_flags(best["settings"]))
