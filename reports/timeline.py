"""The timeline: when each unit was at work, over the whole run and over one op's first tiles."""

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tilespad.reports.style import WORK_COLOURS, label, new_figure, tidy
from tilespad.reports.wording import Document, spoken, title_of

_MOST_CORES = 4
_ROW_INCHES = 0.3
_CORE_ROWS = {"load": "dma load", "vector": "vector", "matrix": "matrix", "store": "dma store"}
_LEAST_NAMED_SHARE = 0.012  # of the width, for each character of an op's name
_MOST_DIVIDERS = 40
Rows = dict[str, list[tuple[str, list[list[int]]]]]


def timeline_figure(result: Document) -> Figure:
    """Paler stretches stand for many spans, and are busy in proportion to their colour."""
    timeline = result["timeline"]
    rows, opening = _rows(timeline["lanes"]), timeline["opening"]
    panels = [rows, _rows(opening["lanes"])] if opening else [rows]
    heights = [len(panel) + 1 for panel in panels]
    figure = new_figure(0.5 + 0.9 * len(panels) + _ROW_INCHES * sum(heights))
    whole, *rest = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]

    cores = result["hardware"]["cores"]
    shown = f" (first {_MOST_CORES} of {cores} cores)" if cores > _MOST_CORES else ""
    _draw(whole, rows, 0, result["cycles"]["total"])
    tidy(whole, f"Timeline: {label(title_of(result), 60)}{shown}", "time (cycles)")
    _name_ops(whole, result)
    if opening:
        _draw(rest[0], panels[1], opening["start"], opening["end"], outlined=True)
        tidy(
            rest[0], f"The first tiles of {label(opening['op'])}", "time since its launch (cycles)"
        )
    kinds = {kind for row in rows.values() for kind, _ in row}
    names = {kind: "host op" if kind == "compute" else spoken(kind) for kind in WORK_COLOURS}
    handles = [
        Patch(color=c, label=names[kind]) for kind, c in WORK_COLOURS.items() if kind in kinds
    ]
    if handles:
        figure.legend(
            handles=handles,
            loc="outside lower center",
            ncols=len(handles),
            frameon=False,
            fontsize=9,
        )
    return figure


def _rows(lanes: dict[str, list[list[int]]]) -> Rows:
    host = [
        (lane.split(".")[1], spans) for lane, spans in lanes.items() if lane.startswith("host.")
    ]
    rows: Rows = {"host": host} if host else {}
    for core in range(_MOST_CORES):
        for kind, name in _CORE_ROWS.items():
            if spans := lanes.get(f"core{core}.{kind}"):
                rows[f"core{core}.{name}"] = [(kind, spans)]
    return rows


def _draw(axes: Axes, rows: Rows, start: int, end: int, *, outlined: bool = False) -> None:
    for row, lanes in enumerate(rows.values()):
        for kind, spans in lanes:
            axes.broken_barh(
                [(first - start, last - first) for first, last, _ in spans],
                (row - 0.35, 0.7),
                facecolors=[
                    to_rgba(WORK_COLOURS[kind], busy / max(1, b - a)) for a, b, busy in spans
                ],
                edgecolor="white",
                linewidth=0.6 if outlined else 0,
            )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlim(0, max(1, end - start))


def _name_ops(axes: Axes, result: Document) -> None:
    """Name the ops that have room for it, above the rows."""
    total = result["cycles"]["total"]
    ops = [op for op in result["ops"] if op["cycles"]["total"]]
    named = False
    for op in ops:
        start, cycles, name = op["start_cycle"], op["cycles"]["total"], label(op["name"])
        if start and len(ops) <= _MOST_DIVIDERS:
            axes.axvline(start, color="#555555", linewidth=0.6, linestyle=":")
        if cycles / total >= _LEAST_NAMED_SHARE * (len(name) + 1):
            axes.text(start + cycles / 2, -0.85, name, ha="center", va="center", fontsize=9)
            named = True
    if named:
        axes.set_ylim(top=-1.3)
