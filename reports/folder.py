"""The files of a report, by name."""

from tilespad.reports.phases import phases_figure
from tilespad.reports.style import rendered
from tilespad.reports.timeline import timeline_figure
from tilespad.reports.wording import Document


def report_files(result: Document) -> dict[str, bytes]:
    """The figures of one run."""
    figures = {"phases": phases_figure, "timeline": timeline_figure}
    return {f"{name}.png": rendered(draw(result), "png") for name, draw in figures.items()}
