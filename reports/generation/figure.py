"""Decoding against the context, with a line for each batch."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from tilespad.reports.common.style import (
    SERIES_COLOURS,
    SERIES_MARKERS,
    label,
    legend_below,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import Document, title_of

PANELS = (("tokens_per_second", 1, "Tokens a second"), ("joules_per_token", 1e3, "mJ a token"))


def generation_figure(document: Document) -> Figure:
    """Each mark is a simulated step, and the star is the one in the middle of the question."""
    figure = new_figure(4.2, f"Decoding: {label(title_of(document), 80)}")
    steps, asked = document["curves"], document["phases"]["decode"]
    contexts = sorted({step["context"] for step in steps})
    for axes, (key, unit, title) in zip(figure.subplots(1, 2), PANELS, strict=True):
        entries = []
        for n, batch in enumerate(sorted({step["batch"] for step in steps})):
            own = [(step["context"], step[key] * unit) for step in steps if step["batch"] == batch]
            (line,) = axes.plot(
                *zip(*own, strict=True),
                color=SERIES_COLOURS[n],
                marker=SERIES_MARKERS[n],
                markersize=4,
            )
            entries.append((line, f"batch of {batch:,}"))
        (star,) = axes.plot(asked["context"], asked[key] * unit, "k*", markersize=12)
        axes.set_xscale("log")
        tidy(axes, title, "tokens in the cache")
        axes.set_xticks(contexts, [f"{context:,}" for context in contexts])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_ylim(bottom=0)
        axes.grid(axis="y", color="#dddddd", linewidth=0.6)
    legend_below(figure, [*entries, (star, "as asked")])
    return figure
