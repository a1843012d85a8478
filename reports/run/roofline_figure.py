"""The roofline for a paper, with the costliest ops named."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tilespad.reports.common.point_names import name_points
from tilespad.reports.common.style import (
    SERIES_COLOURS,
    SERIES_MARKERS,
    label,
    legend_below,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import Document, title_of
from tilespad.reports.run.roofline import Roofline, left_out_text, rooflines_of, series_of


def roofline_figure(result: Document) -> Figure:
    """A panel for each unit that has ops, of which there must be some."""
    rooflines = rooflines_of(result)
    title = f"Roofline: {label(title_of(result), 60)}\n{left_out_text(result, rooflines)}"
    looks = zip(series_of(rooflines), SERIES_COLOURS, SERIES_MARKERS, strict=False)
    styles: dict[str, dict[str, Any]] = {  # hollow, since ops often share a spot
        name: {"color": colour, "marker": marker, "ms": 7, "ls": "none", "mfc": "none", "mew": 1.5}
        for name, colour, marker in looks
    }
    figure = new_figure(4.8, title.rstrip())
    row = figure.subplots(1, len(rooflines), squeeze=False)[0]
    for axes, roofline in zip(row, rooflines, strict=True):
        _draw(axes, roofline, styles)
        names: dict[tuple[float, float], list[str]] = {}
        for point in roofline.points:
            names.setdefault((point.x, point.y), []).append(result["ops"][point.op]["name"])
        texts = {
            spot: label(first, 44) + f" and {len(others)} alike" * bool(others)
            for spot, (first, *others) in names.items()
        }
        name_points(axes, texts, list(names))
    legend_below(figure, [(Line2D([], [], **style), label(n, 50)) for n, style in styles.items()])
    return figure


def _draw(axes: Axes, roofline: Roofline, styles: Mapping[str, dict[str, Any]]) -> None:
    (left, right), bandwidth = roofline.x_range, roofline.bandwidth
    axes.set(xscale="log", yscale="log", xlim=roofline.x_range, ylim=roofline.y_range)
    for roof, formats in roofline.roofs.items():
        corners = [left, roof / bandwidth, right], [left * bandwidth, roof, roof]
        axes.plot(*corners, color="#333333", lw=1.4)
        if len(roofline.roofs) > 1:
            place: dict[str, Any] = {"xytext": (0, 3), "textcoords": "offset points"}
            axes.annotate(label(formats), (right / 1.1, roof), ha="right", fontsize=8, **place)
    for name, style in reversed(list(styles.items())):
        if spots := sorted({(p.x, p.y) for p in roofline.points if p.series == name}):
            axes.plot(*zip(*spots, strict=True), label=name, clip_on=False, zorder=3, **style)
    tidy(axes, "", roofline.x_label)
    axes.set_title(roofline.title, loc="left", fontsize=9)
    axes.set_ylabel(roofline.y_label)
    axes.grid(axis="y", color="#dddddd", linewidth=0.6)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
