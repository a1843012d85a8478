"""The timeline: when each unit was at work, over the whole run and over one op's first tiles."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path

from tilespad.reports.style import (
    WORK_COLOURS,
    count_up_to,
    label,
    legend_below,
    name_rows,
    new_figure,
    tidy,
)
from tilespad.reports.wording import Document, spoken, title_of

_MOST_CORES = 4
_ROW_INCHES = 0.26
_CORE_ROWS = {"load": "dma load", "vector": "vector", "matrix": "matrix", "store": "dma store"}
_LEAST_NAMED_SHARE = 0.012  # of the width, for each character of an op's name
_MOST_DIVIDERS = 40
_SHADES = 32
_LEAST_PARTED_SHARE = 0.006  # of the width: a white edge would wipe out a narrower span
Spans = list[list[int]]
Rows = dict[str, list[tuple[str, Spans]]]


def timeline_figure(result: Document) -> Figure:
    """Paler stretches stand for many spans, and are busy in proportion to their colour."""
    timeline = result["timeline"]
    rows, opening = _rows(timeline["lanes"]), timeline["opening"]
    panels = [rows, _rows(opening["lanes"])] if opening else [rows]
    heights = [len(panel) + 1 for panel in panels]
    cores = result["hardware"]["cores"]
    shown = f" (first {_MOST_CORES} of {cores} cores)" if cores > _MOST_CORES else ""
    title = f"Timeline: {label(title_of(result), 55)}{shown}"
    figure = new_figure(0.6 + 0.9 * len(panels) + _ROW_INCHES * sum(heights), title)
    whole, *rest = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    _draw(whole, rows, 0, result["cycles"]["total"])
    tidy(whole, "", "time (cycles)")
    _name_ops(whole, result)
    if opening:
        _draw(rest[0], panels[1], opening["start"], opening["end"])
        _part_tiles(rest[0], panels[1], opening["start"], opening["end"])
        tidy(rest[0], "", "time since its launch (cycles)")
        rest[0].set_title(f"The first tiles of {label(opening['op'], 70)}", loc="left", fontsize=10)
    kinds = {kind for row in rows.values() for kind, _ in row}
    names = {kind: "host op" if kind == "compute" else spoken(kind) for kind in WORK_COLOURS}
    legend_below(
        figure, [(Patch(color=c), names[k]) for k, c in WORK_COLOURS.items() if k in kinds]
    )
    return figure


def _rows(lanes: dict[str, Spans]) -> Rows:
    host = [(kind, spans) for kind in WORK_COLOURS if (spans := lanes.get(f"host.{kind}"))]
    rows: Rows = {"host": host} if host else {}
    for core in range(_MOST_CORES):
        for kind, name in _CORE_ROWS.items():
            if spans := lanes.get(f"core{core}.{kind}"):
                rows[f"core{core}.{name}"] = [(kind, spans)]
    return rows


def _draw(axes: Axes, rows: Rows, start: int, end: int) -> None:
    """One path for each shade, not for each span, keeps the files small and quick to write."""
    for row, lanes in enumerate(rows.values()):
        top, bottom = row - 0.35, row + 0.35
        for kind, spans in lanes:
            corners: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
            for first, last, busy in spans:
                a, b = float(first - start), float(last - start)
                shade = max(1, round(_SHADES * busy / max(1, last - first)))
                corners[shade] += [(a, top), (b, top), (b, bottom), (a, bottom), (a, top)]
            box = [Path.MOVETO, Path.LINETO, Path.LINETO, Path.LINETO, Path.CLOSEPOLY]
            shapes = PathCollection(
                [Path(points, box * (len(points) // len(box))) for points in corners.values()],
                facecolors=[to_rgba(WORK_COLOURS[kind], shade / _SHADES) for shade in corners],
                linewidths=0,
                snap=False,  # snapping to pixels would drop thin spans or fatten them
            )
            axes.add_collection(shapes, autolim=False)
    name_rows(axes, list(rows))
    count_up_to(axes, end - start)


def _part_tiles(axes: Axes, rows: Rows, start: int, end: int) -> None:
    for row, [(_, spans), *_] in enumerate(rows.values()):
        least = _LEAST_PARTED_SHARE * (end - start)
        ends = [float(last - start) for first, last, _ in spans if last - first >= least]
        axes.vlines(ends, row - 0.35, row + 0.35, color="white", linewidth=0.6)


def _name_ops(axes: Axes, result: Document) -> None:
    """Name the ops that have room for it, above the rows."""
    total = result["cycles"]["total"]
    ops = [op for op in result["ops"] if op["cycles"]["total"]]
    named = False
    for op in ops:
        start, cycles, name = float(op["start_cycle"]), op["cycles"]["total"], label(op["name"])
        if start and len(ops) <= _MOST_DIVIDERS:
            axes.axvline(start, color="#555555", linewidth=0.6, linestyle=":")
        if cycles / total >= _LEAST_NAMED_SHARE * (len(name) + 1) and start < total:
            axes.text(start + cycles / 2, -0.85, name, ha="center", va="center", fontsize=9)
            named = True
    if named:
        axes.set_ylim(top=-1.3)
