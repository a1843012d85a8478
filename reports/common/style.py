"""What all figures share: colours, labels that stay text, and saving."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context, rcdefaults
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tilespad.reports.common.wording import printable, shortened

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PHASE_COLOURS = {"tensor_prep": "#E69F00", "compute": "#0072B2", "finalization": "#009E73"}
WORK_COLOURS = {
    **PHASE_COLOURS,
    "launch": "#000000",
    "fetch": "#117777",
    "load": "#56B4E9",
    "vector": "#D55E00",
    "matrix": "#6B4C9A",
    "store": "#CC79A7",
}
# For series that are not phases, and so keep clear of their colours.
SERIES_COLOURS = ("#D55E00", "#56B4E9", "#6B4C9A", "#CC79A7", "#000000", "#8C6D31", "#999999")
SERIES_MARKERS = "os^Dv<>"
NEUTRAL_COLOUR = "#5B6675"
CONTENT_COLOURS = {"tiles": "#8793A3", "kept": "#E69F00", "fetched": "#2AA5A5"}
# What stands for a colour that a dark page would swallow, or make glare.
_ON_DARK = {
    "#000000": "#D5D9E0",
    "#0072B2": "#3D9BD8",
    "#117777": "#2AA5A5",
    "#5B6675": "#93A0B2",
    "#5C4033": "#B5806A",
    "#6B4C9A": "#A184D6",
    "#BCC3CC": "#525C6A",
    "#E8EAED": "#2C333D",
}
WIDTH_INCHES = 9
_LABEL_WIDTH = 36
_OP_NAME_WIDTH = 44
_LEGEND_CHARACTERS = 115  # in one row, with each entry's mark counted as several
_MOST_VECTOR_MARKS = 2000
# Text stays text in SVG, and publishers refuse the Type 3 fonts that PDFs otherwise get.
_SAVING: Any = {"svg.hashsalt": "tilespad", "svg.fonttype": "none", "pdf.fonttype": 42}


class _Figure(Figure):
    """Jupyter shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", dpi=100)


def new_figure(height_inches: float, title: str = "") -> Figure:
    """A figure that needs no display and no pyplot."""
    figure = _Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")
    if title:
        figure.suptitle(title, fontsize=11)
    return figure


def label(text: object, most: int = _LABEL_WIDTH) -> str:
    """Users' text for a label. An escaped dollar sign cannot start mathtext."""
    return shortened(printable(text), most).replace("$", r"\$")


def row_label(name: str, note: str = "") -> str:
    """Such as an op's name and type."""
    return label(name, _OP_NAME_WIDTH) + f" ({label(note)})" * bool(note)


def page_colour(colour: str) -> str:
    """As CSS that follows the page's theme."""
    return f"light-dark({colour}, {_ON_DARK[colour]})" if colour in _ON_DARK else colour


def tidy(axes: Axes, title: str, x_label: str) -> None:
    """The common look, with counts in k, M and G along x."""
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=" "))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#dddddd", linewidth=0.6)
    axes.set_axisbelow(True)


def count_up_to(axes: Axes, most: float) -> None:
    """An x axis of whole things, which has no tick at a fraction however few they are."""
    axes.set_xlim(0, max(1.0, float(most)))
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Rows 0, 1, ... from the top down."""
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(max(1, len(names)) - 0.4, -0.6)


def legend_below(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """In as few rows as fit."""
    if not entries:
        return
    widths = [len(text) + 7 for _, text in entries]
    fits = sum(widths) <= _LEGEND_CHARACTERS
    legend = figure.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),  # given here, a name that starts with "_" would be dropped
        loc="outside lower center",
        ncols=len(entries) if fits else max(1, _LEGEND_CHARACTERS // max(widths)),
        frameon=False,
        fontsize=9,
        handlelength=1.2,
        columnspacing=1.6,
    )
    for shown, (_, text) in zip(legend.get_texts(), entries, strict=True):
        shown.set_text(text)


@contextmanager
def default_style() -> Iterator[None]:
    """Without the user's matplotlibrc, so that a report depends on its JSON alone."""
    with rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        rcdefaults()
        yield


def rendered(figure: Figure, extension: str, dpi: int = 150) -> bytes:
    """The figure as a file's bytes, without dates or random ids, so that they repeat."""
    metadata: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    file = io.BytesIO()
    with rc_context(_SAVING), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        figure.savefig(file, format=extension, dpi=dpi, metadata=metadata.get(extension))
    return file.getvalue()


def settled(figure: Figure) -> Figure:
    """Laid out once for all formats, with any cloud of marks as an image to bound the file's size."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    for line in (line for axes in figure.axes for line in axes.lines):
        line.set_rasterized(len(line.get_path()) > _MOST_VECTOR_MARKS)
    return figure
