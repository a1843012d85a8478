"""The timeline: when each unit was at work, over the whole run and over one op's first tiles."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path

from tilespad.reports.common.style import (
    NEUTRAL_COLOUR,
    WORK_COLOURS,
    count_up_to,
    label,
    legend_below,
    name_rows,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import Document, title_of

_MOST_CORES = 4
_ROW_INCHES = 0.26
_HOST_ROWS = {
    "tensor_prep": "tensor prep",
    "launch": "launch",
    "compute": "op",
    "finalization": "finalization",
}
_CORE_ROWS = {"load": "dma load", "vector": "vector", "matrix": "matrix", "store": "dma store"}
_LEAST_NAMED_SHARE = 0.012  # of the width, for each character of an op's name
_MOST_DIVIDERS = 40
_LEAST_LAUNCH_SHARE = 0.002  # of the run: less would leave a row that looks empty
_BAR_HEIGHT = 0.76
_PALE = 0.18
_LEAST_PARTED_SHARE = 0.006  # of the width: a white edge would wipe out a narrower span
Spans = list[list[int]]
Rows = dict[str, tuple[str, Spans]]  # each name's colour and spans


def timeline_figure(result: Document) -> Figure:
    """A row for each kind of work, so that colours never blend where spans are merged."""
    timeline = result["timeline"]
    rows, opening = _rows(timeline["lanes"]), timeline["opening"]
    launching = sum(busy for _, _, busy in timeline["lanes"].get("host.launch", ()))
    if launching < _LEAST_LAUNCH_SHARE * result["cycles"]["total"]:
        rows.pop("host launch", None)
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
    if any(busy < last - first for _, spans in rows.values() for first, last, busy in spans):
        note = "many short spans: the solid height is the share of the time at work"
        legend_below(figure, [(Patch(color=NEUTRAL_COLOUR, alpha=_PALE, linewidth=0), note)])
    return figure


def _rows(lanes: dict[str, Spans]) -> Rows:
    names = {f"host.{kind}": f"host {name}" for kind, name in _HOST_ROWS.items()}
    for core in range(_MOST_CORES):
        names |= {f"core{core}.{kind}": f"core{core}.{name}" for kind, name in _CORE_ROWS.items()}
    return {
        name: (WORK_COLOURS[lane.partition(".")[2]], spans)
        for lane, name in names.items()
        if (spans := lanes.get(lane))
    }


def _draw(axes: Axes, rows: Rows, start: int, end: int) -> None:
    """Two paths for each row, not one for each span, keep the files small and quick to write."""
    for row, (colour, spans) in enumerate(rows.values()):
        floor = row + _BAR_HEIGHT / 2
        merged = [(a - start, b - start, 1.0) for a, b, busy in spans if busy < b - a]
        filled = [(a - start, b - start, busy / max(1, b - a)) for a, b, busy in spans]
        shapes = PathCollection(
            [_boxes(merged, floor), _boxes(filled, floor)],
            facecolors=[to_rgba(colour, _PALE), colour],
            linewidths=0,
            snap=False,  # snapping to pixels would drop thin spans or fatten them
        )
        axes.add_collection(shapes, autolim=False)
    name_rows(axes, list(rows))
    count_up_to(axes, end - start)


def _boxes(boxes: list[tuple[int, int, float]], floor: float) -> Path:
    corners = [
        (x, floor - _BAR_HEIGHT * height)
        for a, b, share in boxes
        for x, height in ((a, 0), (b, 0), (b, share), (a, share))
    ]
    return Path.make_compound_path_from_polys(np.array(corners, float).reshape(-1, 4, 2))


def _part_tiles(axes: Axes, rows: Rows, start: int, end: int) -> None:
    least = _LEAST_PARTED_SHARE * (end - start)
    for row, (_, spans) in enumerate(rows.values()):
        ends = [float(last - start) for first, last, _ in spans if last - first >= least]
        axes.vlines(
            ends, row - _BAR_HEIGHT / 2, row + _BAR_HEIGHT / 2, color="white", linewidth=0.6
        )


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
