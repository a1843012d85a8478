"""The files of a report, by name."""

from tilespad.reports.phases import phases_figure
from tilespad.reports.style import rendered
from tilespad.reports.sweep_cycles import cycles_figure
from tilespad.reports.sweep_heatmap import heatmap_figure
from tilespad.reports.sweep_layout import plotted_keys
from tilespad.reports.sweep_tradeoffs import error_figure, pareto_figure
from tilespad.reports.timeline import timeline_figure
from tilespad.reports.wording import Document


def report_files(result: Document) -> dict[str, bytes]:
    """The figures of one run."""
    figures = {"phases": phases_figure, "timeline": timeline_figure}
    return {f"{name}.png": rendered(draw(result), "png") for name, draw in figures.items()}


def sweep_files(sweep: Document) -> dict[str, bytes]:
    """The figures that a sweep has the data for."""
    figures = {"cycles": cycles_figure, "pareto": pareto_figure}
    if len(plotted_keys(sweep)) > 1:
        figures["heatmap"] = heatmap_figure
    if any("accuracy" in point for point in sweep["points"]):
        figures["error"] = error_figure
    return {f"{name}.png": rendered(draw(sweep), "png") for name, draw in figures.items()}
