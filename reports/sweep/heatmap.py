"""The objective over two varied keys."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullLocator

from tilespad._support.sweeps import OBJECTIVES
from tilespad.reports.common.style import WIDTH_INCHES, new_figure
from tilespad.reports.common.wording import Document, micro, told_apart
from tilespad.reports.sweep.layout import (
    BEST_MARK,
    INFEASIBLE_MARK,
    add_legend,
    places,
    plotted_keys,
    set_titles,
    set_value_ticks,
)
from tilespad.reports.sweep.wording import (
    objective_name,
    objective_text,
    ranked,
    short_keys,
)

_MOST_LABELLED = (12, 16)  # columns, rows
_LEAST_SPREAD = 1.05  # so that a trifling difference does not get the whole colour scale


def heatmap_figure(sweep: Document) -> Figure:
    """Needs two keys with several values. A cell shows its best point over any further keys."""
    x_key, y_key, *others = plotted_keys(sweep)
    xs, ys = sweep["vary"][x_key], sweep["vary"][y_key]
    cells: dict[tuple[int, int], list[Document]] = {}
    for x, y, point in zip(
        places(sweep, x_key), places(sweep, y_key), sweep["points"], strict=True
    ):
        cells.setdefault((x, y), []).append(point)
    shown = {cell: found[0] for cell, points in cells.items() if (found := ranked(sweep, points))}
    values = np.full((len(ys), len(xs)), np.nan)
    for (x, y), point in shown.items():
        values[y, x] = OBJECTIVES[sweep["objective"]].of(point)
    positive = values[values > 0]
    least = positive.min() if positive.size else 1
    ratios = np.maximum(values / least, 1)
    most = max(_LEAST_SPREAD, positive.max(initial=least) / least)

    inches = min(5.5, max(1.6, 0.45 * len(ys)))
    figure = new_figure(inches + 1.9)
    axes = figure.subplots()
    colours, scale = colormaps["viridis_r"].with_extremes(bad="#eeeeee"), LogNorm(1, most)
    image = axes.imshow(
        ratios, colours, scale, aspect="auto", origin="lower", interpolation="nearest"
    )
    name = objective_name(sweep)
    bar = figure.colorbar(image, label=f"{name} / least")
    ticks = np.geomspace(1, most, 5)
    bar.set_ticks(list(ticks), labels=[f"{tick:.2f}" for tick in ticks])
    bar.ax.yaxis.set_minor_locator(NullLocator())

    is_labelled = len(xs) <= _MOST_LABELLED[0] and len(ys) <= _MOST_LABELLED[1]
    texts = told_apart([values[y, x] for x, y in shown], partial(objective_text, sweep))
    for ((x, y), point), text in zip(shown.items(), texts, strict=True):
        if is_labelled:
            text = micro(text).removesuffix(" J s")
            ink = "white" if scale(ratios[y, x]) > 0.5 else "black"
            text = text if point["within_limits"] else f"({text})"
            axes.text(
                x,
                y,
                text,
                ha="center",
                va="center",
                fontsize=min(8, 740 / len(xs) / max(map(len, texts))),
                color=ink,
            )
        if point == sweep["best"]:
            frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, color=BEST_MARK["color"], lw=2)
            axes.add_patch(frame).set_clip_on(False)
            axes.plot(x - 0.4 * is_labelled, y + 0.25 * is_labelled, label="best", **BEST_MARK)
    size = 6 if is_labelled else 2
    if missing := [cell for cell in cells if cell not in shown]:
        axes.plot(*zip(*missing, strict=True), label="infeasible", ms=size, **INFEASIBLE_MARK)
    over = [cell for cell, point in shown.items() if not point["within_limits"]]
    if over and not is_labelled:
        axes.plot(
            *zip(*over, strict=True), "o", mfc="white", mec="black", ms=3, label="over a limit"
        )
    set_value_ticks(axes.xaxis, x_key, xs, WIDTH_INCHES - 2.5)
    set_value_ticks(axes.yaxis, y_key, ys, inches)
    axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5))

    notes = ["Values in brackets are over a limit."] if over and is_labelled else []
    if others:
        names = short_keys(sweep)
        notes.insert(0, f"Each cell has its best {', '.join(names[key] for key in others)}.")
    unit = " (J s)" * (sweep["objective"] == "energy-delay")
    set_titles(figure, sweep, name.capitalize() + unit, " ".join(notes))
    add_legend(figure)
    return figure
