"""What all figures share: colours, labels that stay text, and saving."""

import io
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tilespad.reports.wording import printable, shortened

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PHASE_COLOURS = {"tensor_prep": "#E69F00", "compute": "#0072B2", "finalization": "#009E73"}
WORK_COLOURS = {
    **PHASE_COLOURS,
    "launch": "#000000",
    "load": "#56B4E9",
    "vector": "#D55E00",
    "matrix": "#6B4C9A",
    "store": "#CC79A7",
}
# For series that are not phases, and so keep clear of their colours.
SERIES_COLOURS = ("#D55E00", "#56B4E9", "#6B4C9A", "#CC79A7", "#000000", "#8C6D31", "#999999")
SERIES_MARKERS = "os^Dv<>"
WIDTH_INCHES = 9
_LABEL_WIDTH = 36


def new_figure(height_inches: float) -> Figure:
    """A figure that needs no display and no pyplot."""
    return Figure(figsize=(WIDTH_INCHES, height_inches), layout="constrained")


def label(text: object, most: int = _LABEL_WIDTH) -> str:
    """Users' text for a label. An escaped dollar sign cannot start mathtext."""
    return shortened(printable(text), most).replace("$", r"\$")


def tidy(axes: Axes, title: str, x_label: str) -> None:
    """The common look, with counts in k, M and G along x."""
    axes.set_title(title, loc="left", fontsize=11)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=" "))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#dddddd", linewidth=0.6)
    axes.set_axisbelow(True)


def rendered(figure: Figure, extension: str) -> bytes:
    """The figure as a file's bytes, without dates or random ids, so that they repeat."""
    metadata: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "tilespad"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script the font lacks
        figure.savefig(file, format=extension, dpi=150, metadata=metadata.get(extension))
    return file.getvalue()
