"""What cycles are traded against: energy and scratchpad on the Pareto front, and numerical error."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from tilespad._support.sweeps import METRICS
from tilespad.reports.common.style import SERIES_COLOURS, label, new_figure, tidy
from tilespad.reports.common.wording import Document, size_text
from tilespad.reports.sweep.layout import BEST_MARK, add_legend, set_titles
from tilespad.reports.sweep.wording import SCRATCHPAD_NAMES, settings_text

_FRONT_COLOUR = SERIES_COLOURS[2]
_MOST_NAMED = 6
_LOGARITHMIC_SPREAD = 8
_MOST_TICKS = 8


def pareto_figure(sweep: Document) -> Figure:
    """The front has three measures, so it is drawn from two sides."""
    figure = new_figure(4.4)
    left, right = figure.subplots(1, 2, sharey=True)
    scratchpad = sweep["pareto_over"][2]
    _scatter(left, sweep, METRICS[scratchpad], SCRATCHPAD_NAMES[scratchpad])
    _scatter(right, sweep, lambda point: point["energy_pj"]["total"] * 1e-12, "energy")
    right.xaxis.set_major_formatter(EngFormatter("J"))
    if right.get_xscale() == "linear":
        right.locator_params(axis="x", nbins=5)
    sizes = sorted({float(point[scratchpad]) for point in sweep["points"] if "cycles" in point})
    if left.get_xscale() == "log":
        left.set_xscale("log", base=2)
    if len(sizes) <= _MOST_TICKS and all(b >= 1.4 * a for a, b in pairwise(sizes)):
        left.set_xticks(sizes)
    left.xaxis.set_major_formatter(FuncFormatter(lambda value, _: size_text(value)))
    left.tick_params(axis="x", labelsize=9)
    left.set_ylabel("cycles")
    set_titles(figure, sweep, "Pareto front")
    add_legend(figure)
    return figure


def error_figure(sweep: Document) -> Figure:
    """Cycles against the largest error of any op. Points without an error are left out."""
    sweep = sweep | {"points": [point for point in sweep["points"] if "accuracy" in point]}
    figure = new_figure(4.2)
    axes = figure.subplots()
    _scatter(axes, sweep, METRICS["max_ulp"], "largest error of any op (ULP)", shows_front=False)
    axes.set_ylabel("cycles")
    if axes.get_xscale() == "linear":
        axes.set_xlim(-0.5, max(1.5, axes.get_xlim()[1]))
        axes.locator_params(axis="x", integer=True)
    points = sorted(sweep["points"], key=METRICS["cycles"])
    counted = ("new_nans", "new_infs", "lost_nonfinite")
    if wild := [p for p in points if any(p["accuracy"][name] for name in counted)]:
        spots = [METRICS["max_ulp"](p) for p in wild], [METRICS["cycles"](p) for p in wild]
        axes.plot(*spots, "s", mfc="none", mec="black", ms=11, label="wrong NaNs or infinities")
    least = float("inf")
    named = []  # the fastest point at each accuracy that nothing faster reaches
    for point in points:
        if (error := METRICS["max_ulp"](point)) < least:
            least = error
            named.append(point)
    middle = sum(axes.get_xlim()) / 2
    for point in named[:_MOST_NAMED]:
        x, y = METRICS["max_ulp"](point), METRICS["cycles"](point)
        side = -1 if x > middle else 1
        text = label(settings_text(sweep, point["settings"]), 70)
        align = "right" if side < 0 else "left"
        axes.annotate(
            text, (x, y), (10 * side, 0), textcoords="offset points", ha=align, va="center", size=8
        )
    set_titles(figure, sweep, "Numerical error")
    add_legend(figure)
    return figure


def _scatter(
    axes: Axes,
    sweep: Document,
    measure: Callable[[Document], float],
    x_label: str,
    *,
    shows_front: bool = True,
) -> None:
    points = [point for point in sweep["points"] if "cycles" in point]

    def plot(chosen: list[Document], name: str, **style: Any) -> None:
        if chosen:
            xs, ys = list(map(measure, chosen)), list(map(METRICS["cycles"], chosen))
            axes.plot(xs, ys, label=name, **{"marker": "o", "linestyle": "none", **style})

    kinds = [("dominated", False, "#aaaaaa"), ("Pareto front", True, _FRONT_COLOUR)]
    for name, is_front, colour in kinds if shows_front else [("feasible", None, _FRONT_COLOUR)]:
        kind = [point for point in points if is_front in (None, point["pareto"])]
        plot([p for p in kind if p["within_limits"]], name, color=colour, ms=5)
        over = [p for p in kind if not p["within_limits"]]
        plot(over, f"{name}, over a limit", color=colour, mfc="none", ms=5)
    plot([sweep["best"]] if sweep["best"] in points else [], "best", **BEST_MARK)
    if _is_wide(list(map(measure, points))):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if _is_wide(list(map(METRICS["cycles"], points))):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    tidy(axes, "", x_label)
    axes.grid(axis="y", color="#dddddd", linewidth=0.6)
    axes.yaxis.set_major_formatter(EngFormatter(sep=" "))


def _is_wide(values: list[float]) -> bool:
    return bool(values) and 0 < _LOGARITHMIC_SPREAD * min(values) < max(values)
