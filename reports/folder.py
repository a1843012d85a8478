"""The files of a report, by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tilespad.reports.catalog import Drawings, comparison_drawings, drawings_of
from tilespad.reports.common.style import default_style, rendered, settled
from tilespad.reports.common.wording import Document
from tilespad.reports.comparison.matching import lettered
from tilespad.reports.every_input import Curve, errors_figure
from tilespad.reports.generation.figure import generation_figure
from tilespad.reports.page import comparison_page, generation_page, page_of

FORMATS = ("png", "svg", "pdf")
_PRINT_DPI = 200


def report_files(document: Document) -> dict[str, bytes]:
    """The page and the figures of a run or a sweep."""
    return _files(drawings_of(document), partial(page_of, document))


def comparison_files(named: Sequence[tuple[str, Document]]) -> dict[str, bytes]:
    """The page and the figures that compare runs with the first."""
    runs = lettered(named)
    return _files(comparison_drawings(runs), partial(comparison_page, runs))


def generation_files(document: Document, results: Mapping[str, Document]) -> dict[str, bytes]:
    """The page and the figure of a prompt and the tokens after it."""
    drawings: Drawings = {"generation": partial(generation_figure, document)}
    return _files(drawings, partial(generation_page, document, results))


def accuracy_files(study: Document, curves: Sequence[Curve]) -> dict[str, bytes]:
    """The figure of kernels' errors against their input."""
    return _figure_files({"accuracy": partial(errors_figure, study, curves)})


def _files(drawings: Drawings, page: Callable[[list[str]], str]) -> dict[str, bytes]:
    return {"index.html": page(list(drawings)).encode(), **_figure_files(drawings)}


def _figure_files(drawings: Drawings) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    with default_style():
        for name, draw in drawings.items():
            figure = settled(draw())
            files |= {f"{name}.{kind}": rendered(figure, kind, _PRINT_DPI) for kind in FORMATS}
    return files
