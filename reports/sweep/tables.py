"""The table of a sweep's page."""

from typing import Any

from tilespad.reports.common.tables import (
    MOST_ROWS,
    PHASE_HEADERS,
    Cell,
    Table,
    energy_cell,
    error_cells,
    phase_cells,
    size_cell,
)
from tilespad.reports.common.wording import Document
from tilespad.reports.sweep.wording import (
    SCRATCHPAD_NAMES,
    bottleneck_text,
    ranked,
    short_keys,
    value_text,
)


def points_table(sweep: Document) -> Table:
    """Every point in the grid's order or, when there are very many, the best ones."""
    points, caption = sweep["points"], ""
    if len(points) > MOST_ROWS:
        caption = (
            f"The best {MOST_ROWS:,} of {len(points):,} points; the JSON and the CSV have all."
        )
        points = (ranked(sweep, points) + [p for p in points if "infeasible" in p])[:MOST_ROWS]
    scratchpad = sweep["pareto_over"][2]
    is_judged = any("accuracy" in point for point in points)
    headers = [*short_keys(sweep).values(), *PHASE_HEADERS, "energy", SCRATCHPAD_NAMES[scratchpad]]
    headers += [*["max ULP", "max abs"] * is_judged, "bottleneck", "standing"]
    rows = []
    for point in points:
        row = [_setting_cell(key, point["settings"][key]) for key in sweep["vary"]]
        if "infeasible" in point:
            rows.append([*row, Cell(f"Infeasible: {point['infeasible']}")])
            continue
        marks = {
            "best": point == sweep["best"],
            "Pareto": point["pareto"],
            "over a limit": not point["within_limits"],
        }
        row += [*phase_cells(point["cycles"]), energy_cell(point["energy_pj"]["total"])]
        row += [
            size_cell(point[scratchpad]),
            *(error_cells(point.get("accuracy")) if is_judged else ()),
        ]
        rows.append([*row, Cell(bottleneck_text(point)), Cell(", ".join(filter(marks.get, marks)))])
    return Table(headers, rows, caption=caption)


def _setting_cell(key: str, value: Any) -> Cell:
    return Cell(value_text(key, value), value if type(value) in (int, float) else None)
