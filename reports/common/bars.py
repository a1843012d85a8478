"""Charts of horizontal bars, which a page draws as text and a paper as a figure."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tilespad.reports.common.style import (
    NEUTRAL_COLOUR,
    PHASE_COLOURS,
    count_up_to,
    label,
    legend_below,
    name_rows,
    new_figure,
    row_label,
    tidy,
)
from tilespad.reports.common.wording import PHASES, Document, spoken

MOST_BARS = 20
_LEAST_LABELLED_SHARE = 0.055


class Bar(NamedTuple):
    """`parts` has its lengths by the legend's names, and `end` the text after it."""

    name: str
    parts: Mapping[str, float]
    end: str
    note: str = ""
    op: int | None = None  # the place of the op that it chooses on a page

    @property
    def length(self) -> float:
        """All parts together."""
        return sum(self.parts.values())


class Bars(NamedTuple):
    """With the scale "share", every bar is a whole."""

    title: str
    rows: Sequence[Bar]
    axis: str
    colours: Mapping[str, str] = {"": NEUTRAL_COLOUR}
    scale: Literal["count", "amount", "share"] = "amount"
    caption: str = ""

    @property
    def longest(self) -> float:
        """Never zero."""
        return max((row.length for row in self.rows), default=0) or 1


def plain_bar(name: str, length: float, end: str, note: str = "", op: int | None = None) -> Bar:
    """Of one part, for a chart without a legend."""
    return Bar(name, {"": length}, end, note, op)


def by_phase(cycles: Document, scale: float = 1) -> dict[str, float]:
    """The parts of a bar."""
    return {spoken(phase): scale * cycles[phase] for phase in PHASES}


def phase_bars(title: str, rows: Sequence[Bar], axis: str, caption: str = "") -> Bars:
    """In the phases' colours."""
    colours = {spoken(phase): colour for phase, colour in PHASE_COLOURS.items()}
    return Bars(title, rows, axis, colours, "count", caption)


def bars_figure(bars: Bars, subject: str = "") -> Figure:
    """The subject, such as a run's title, follows the chart's own."""
    title = bars.title + f": {label(subject, 60)}" * bool(subject)
    title += f"\n{label(bars.caption, 105)}" * bool(bars.caption)
    has_legend, count = len(bars.colours) > 1, len(bars.rows)
    height = 1.2 + 0.1 * has_legend * len(bars.colours) + 0.2 * bool(bars.caption)
    figure = new_figure(height + 0.27 * max(1, count), title)
    axes = figure.subplots()
    left, entries = np.zeros(count), []
    for part, colour in bars.colours.items():
        widths = np.array([row.parts.get(part, 0) for row in bars.rows], float)
        drawn = axes.barh(range(count), widths, 0.7, left, color=colour, label=part)
        entries += [(patch, label(part)) for patch in drawn[:1]]
        left = left + widths
        if bars.scale == "share":
            texts = [f"{w:.0%}" if w >= _LEAST_LABELLED_SHARE else "" for w in widths]
            ink = "white" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.5 else "black"
            axes.bar_label(drawn, texts, label_type="center", fontsize=9, color=ink)
    name_rows(axes, [row_label(row.name, row.note) for row in bars.rows])
    tidy(axes, "", bars.axis)
    if bars.scale == "share":
        axes.set_xlim(0, 1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.bar_label(drawn, [label(row.end) for row in bars.rows], padding=4, fontsize=9)
    if bars.scale == "count":
        count_up_to(axes, 1.2 * bars.longest)
    elif bars.scale == "amount":
        axes.set_xlim(0, 1.3 * bars.longest)
        axes.xaxis.set_major_formatter("{x:g}")
    legend_below(figure, entries * has_legend)
    return figure
