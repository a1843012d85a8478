"""A sweep as terminal tables, with the answer last."""

from rich.console import Console

from tilespad._support.grids import chosen
from tilespad._support.sweeps import METRICS
from tilespad.reports.common.console import print_table, say
from tilespad.reports.common.wording import (
    Document,
    counted,
    nonfinite_count,
    title_of,
)
from tilespad.reports.sweep.answer import reached_text, shortfall_text, verdict_text, warnings_of
from tilespad.reports.sweep.measures import MEASURES, tabled
from tilespad.reports.sweep.wording import (
    bottleneck_text,
    command_note,
    point_command,
    ranked,
    settings_text,
    standing_text,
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
        front = sorted((p for p in points if p.get("pareto")), key=METRICS["time_seconds"])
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
    for warning in warnings_of(sweep):
        say(console, f"Warning: {warning}")
    _print_best(console, sweep)


def _print_points(console: Console, sweep: Document, points: list[Document]) -> None:
    measures = [MEASURES[name] for name in tabled(sweep, in_full=False)]
    has_error = any("accuracy" in point for point in points)
    headers = [*sweep["vary"], *(measure.title for measure in measures)]
    headers += [*["max ULP"] * has_error, "bottleneck", ""]
    columns = [
        value_labels(key, [chosen(key, point["settings"]) for point in points], _CELL_WIDTH)
        for key in sweep["vary"]
    ]
    texts = zip(*(m.texts(p for p in points if "cycles" in p) for m in measures), strict=True)
    rows = []
    for point, *row in zip(points, *columns, strict=True):
        if "infeasible" in point:
            rows.append([*row, "infeasible"])
            continue
        row += next(texts)
        row += [_error_text(point)] if has_error else []
        rows.append([*row, bottleneck_text(point), standing_text(sweep, point, "over limit")])
    print_table(console, headers, rows, left=(len(headers) - 2, len(headers) - 1))


def _error_text(point: Document) -> str:
    if (accuracy := point.get("accuracy")) is None:
        return ""
    wild = nonfinite_count(accuracy)
    return f"{accuracy['max_ulp']:,}" + (f" (+{wild:,} NaN or inf)" if wild else "")


def _print_best(console: Console, sweep: Document) -> None:
    if best := sweep["best"]:
        if note := command_note(sweep):
            say(console, f"Note: {note}")
        say(console, f"{verdict_text(sweep)}: {reached_text(sweep)}, at", "bold")
        say(console, "  " + point_command(sweep, best))
        return
    say(console, f"{verdict_text(sweep)}.", "bold")
    if shortfall := shortfall_text(sweep):
        say(console, shortfall)
