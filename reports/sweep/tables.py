"""The table of a sweep's page."""

from typing import Any

from tilespad._support.grids import by_path, chosen
from tilespad.reports.common.tables import (
    PHASE_HEADERS,
    Cell,
    Table,
    count_cell,
    error_cells,
    phase_cells,
)
from tilespad.reports.common.wording import Document, micro
from tilespad.reports.sweep.measures import MEASURES, tabled
from tilespad.reports.sweep.wording import (
    bottleneck_text,
    point_command,
    ranked,
    standing_text,
    value_text,
)

MOST_POINTS = 10_000
DOT = " \u00b7 "


def listed_points(sweep: Document) -> list[int]:
    """The places of the points that a page has: the best first, and the infeasible last."""
    points = sweep["points"]
    places = {id(point): place for place, point in enumerate(points)}
    in_order = ranked(sweep, points) + [point for point in points if "infeasible" in point]
    return [places[id(point)] for point in in_order[:MOST_POINTS]]


def point_name(sweep: Document, point: Document) -> str:
    """Its values, in the order of the varied keys."""
    return DOT.join(value_text(key, chosen(key, point["settings"])) for key in sweep["vary"])


def points_table(sweep: Document, listed: list[int]) -> Table:
    """In the grid's order. Each varied path heads a column, as --set takes it."""
    points, paths = sweep["points"], list(by_path(sweep["vary"]))
    ranks = {place: rank for rank, place in enumerate(listed, 1)}
    places, is_named = sorted(listed), len(paths) > 1
    feasible = [points[place] for place in places if "cycles" in points[place]]
    measures = [MEASURES[name] for name in tabled(sweep, in_full=True) if name != "cycles"]
    texts = zip(*(measure.texts(feasible) for measure in measures), strict=True)
    is_judged = any("accuracy" in point for point in feasible)
    headers = [*["point"] * is_named, *paths, "rank", PHASE_HEADERS[-1]]
    headers += [*(measure.title for measure in measures), *["max ULP", "max abs"] * is_judged]
    headers += [*PHASE_HEADERS[:-1], "bottleneck", "standing", "command"]
    rows = []
    for place in places:
        point, command = points[place], point_command(sweep, points[place])
        row = [Cell(point_name(sweep, point))] * is_named
        row += [_setting_cell(path, point["settings"][path]) for path in paths]
        if "infeasible" in point:
            rows.append([*row, Cell(f"Infeasible: {point['infeasible']}", note=command)])
            continue
        *phases, total = phase_cells(point["cycles"])
        standing = standing_text(sweep, point, "over a limit")
        row += [count_cell(ranks[place]), total]
        row += [Cell(micro(t), m.of(point)) for m, t in zip(measures, next(texts), strict=True)]
        row += error_cells(point.get("accuracy")) if is_judged else ()
        row += [*phases, Cell(bottleneck_text(point)), Cell(standing, ranks[place])]
        rows.append([*row, Cell(command, is_code=True)])
    caption = (
        f"The best {len(listed):,} of {len(points):,} points. The JSON and the CSV have all, and "
        "the others' commands differ from these only in their values."
    ) * (len(listed) < len(points))
    rates = {measure.title for measure in measures if measure.is_more_better}
    least_first = [column for column, header in enumerate(headers) if header not in rates]
    return Table(headers, rows, caption, least_first=least_first, ids=places)


def _setting_cell(key: str, value: Any) -> Cell:
    return Cell(value_text(key, value), value if type(value) in (int, float) else None)
