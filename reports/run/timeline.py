"""The timeline: when each unit was at work, over the whole run and over one op's first tiles."""

import re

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
from tilespad.reports.run.intervals import can_overlap, in_rows, interval_of

_MOST_CORES = 4
_MOST_ROWS = 28
_ROW_INCHES = 0.26
_HOST_ROWS = {
    "tensor_prep": "tensor prep",
    "launch": "launch",
    "compute": "op",
    "finalization": "finalization",
}
_CORE_ROWS = {"load": "dma load", "vector": "vector", "matrix": "matrix", "store": "dma store"}
_LEAST_NAMED_SHARE = 0.012  # of the width, for each character of an op's name
_LEAST_BAND_SHARE = 0.0083  # the same in a band, whose text is smaller
_MOST_DIVIDERS = 40
_MOST_OP_ROWS = 4
_MOST_PARTED_OPS = 200  # more white edges would wipe out the bands
_OP_COLOUR = "#EFE6CF"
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
    op_rows = in_rows(result["ops"])[:_MOST_OP_ROWS]
    heights = [len(panel) + 1 for panel in panels]
    heights[0] += len(op_rows[1:])
    cores = result["hardware"]["cores"]
    shown = f" (first {_MOST_CORES} of {cores} cores)" if cores > _MOST_CORES else ""
    title = f"Timeline: {label(title_of(result), 55)}{shown}"
    figure = new_figure(0.6 + 0.9 * len(panels) + _ROW_INCHES * sum(heights), title)
    whole, *rest = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    _draw(whole, rows, 0, result["cycles"]["total"])
    tidy(whole, "", "time (cycles)")
    _name_ops(whole, op_rows, result)
    if opening:
        _draw(rest[0], panels[1], opening["start"], opening["end"])
        _part_tiles(rest[0], panels[1], opening["start"], opening["end"])
        since = "it began" if can_overlap(result) else "its launch"
        tidy(rest[0], "", f"time since {since} (cycles)")
        names = {op.get("own_name"): op["name"] for op in result["ops"] if "fused_into" not in op}
        name = label(names.get(opening["op"], opening["op"]), 70)
        rest[0].set_title(f"The first tiles of {name}", loc="left", fontsize=10)
    if any(busy < last - first for _, spans in rows.values() for first, last, busy in spans):
        note = "many short spans: the solid height is the share of the time at work"
        legend_below(figure, [(Patch(color=NEUTRAL_COLOUR, alpha=_PALE, linewidth=0), note)])
    return figure


def lane_names(lanes: dict[str, Spans]) -> dict[str, tuple[str, str, int | None]]:
    """For the lanes with work, in the order of their rows: a name, a kind of work, and any core."""
    names: dict[str, tuple[str, str, int | None]] = {
        f"host.{kind}": (f"host {name}", kind, None) for kind, name in _HOST_ROWS.items()
    }
    fetching = [lane for lane in lanes if lane.startswith("sram.") and lane.endswith(".load")]
    for lane in fetching:
        names[lane] = (f"{lane.removesuffix('.load')}.dma load", "fetch", None)
    cores = {int(found[1]) for lane in lanes if (found := re.match(r"core([0-9]{1,9})\.", lane))}
    for core in sorted(cores):
        for kind, name in _CORE_ROWS.items():
            names[f"core{core}.{kind}"] = (f"core{core}.{name}", kind, core)
    return {lane: look for lane, look in names.items() if lanes.get(lane)}


def _rows(lanes: dict[str, Spans]) -> Rows:
    return {
        label(name): (WORK_COLOURS[kind], lanes[lane])
        for lane, (name, kind, core) in list(lane_names(lanes).items())[:_MOST_ROWS]
        if (core or 0) < _MOST_CORES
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


def _name_ops(axes: Axes, op_rows: list[list[Document]], result: Document) -> None:
    """Above the units, with a name where there is room. Ops that may overlap each get a band."""
    total, has_bands = result["cycles"]["total"], can_overlap(result)
    has_dividers = sum(map(len, op_rows)) <= _MOST_DIVIDERS
    points, least = (7.5, _LEAST_BAND_SHARE) if has_bands else (9, _LEAST_NAMED_SHARE)
    for row, ops in enumerate(op_rows):
        y = -1.0 - row if has_bands else -0.85
        intervals = [(float(start), float(end)) for start, end in map(interval_of, ops)]
        if has_bands:
            bands = [(start, end - start) for start, end in intervals]
            extent = (y - _BAR_HEIGHT / 2, _BAR_HEIGHT)
            edge = 0.8 if len(ops) <= _MOST_PARTED_OPS else 0
            axes.broken_barh(bands, extent, facecolor=_OP_COLOUR, edgecolor="white", lw=edge)
            axes.set_ylim(top=y - 0.6)
        for op, (start, end) in zip(ops, intervals, strict=True):
            name = label(op["name"])
            if start and has_dividers and not has_bands:
                axes.axvline(start, color="#555555", linewidth=0.6, linestyle=":")
            if end - start >= least * (len(name) + 1) * total and start < total:
                axes.text((start + end) / 2, y, name, ha="center", va="center", fontsize=points)
                axes.set_ylim(top=y - (0.6 if has_bands else 0.45))
    if has_bands and op_rows:
        names = [text.get_text() for text in axes.get_yticklabels()]
        axes.set_yticks(range(-1, len(names)), ["ops", *names], fontsize=9)
