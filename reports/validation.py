"""Predicted against measured cycles, as a table and as a figure."""

from typing import TYPE_CHECKING

from rich.console import Console

from tilespad.reports.common.console import print_table
from tilespad.reports.common.wording import Document

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def print_errors(console: Console, groups: Document) -> None:
    """One line for each group of rows."""
    rows = [
        [name, group["rows"], group["exact_rows"]]
        + [f"{group[f'{key}_error_percent']:.2f}%" for key in ("mean", "p95", "worst")]
        for name, group in groups.items()
    ]
    print_table(console, ["group", "rows", "exact", "mean error", "95% within", "worst"], rows)


def print_calibration(console: Console, calibration: Document) -> None:
    """Each key with its source, then the errors on the fitted and the held-out rows."""
    rows = [[key, found["value"], found["note"]] for key, found in calibration["keys"].items()]
    print_table(console, ["key", "value", "source"], rows, left=(0, 2))
    errors = calibration["errors"]
    print_errors(console, {"fitted rows": errors["fitted"], "held-out rows": errors["held_out"]})


def validation_figure(validation: Document) -> "Figure":
    """The rows around the diagonal, and their errors."""
    from tilespad.reports.common.style import SERIES_COLOURS, SERIES_MARKERS, new_figure

    figure = new_figure(4.2)
    scatter, errors = figure.subplots(1, 2)
    for name, colour, marker in zip(
        validation["groups"], SERIES_COLOURS, SERIES_MARKERS, strict=False
    ):
        rows = [row for row in validation["rows"] if row["group"] == name]
        measured = [row["measured_cycles"] for row in rows]
        predicted = [row["predicted_cycles"] for row in rows]
        percent = [100 * (p / m - 1) for p, m in zip(predicted, measured, strict=True)]
        scatter.scatter(measured, predicted, 14, colour, marker=marker, linewidths=0, label=name)
        errors.scatter(measured, percent, 14, colour, marker=marker, linewidths=0)
    scatter.set(yscale="log", ylabel="predicted (cycles)")
    errors.set(ylabel="error (% of measured)")
    errors.axhline(0, color="#888888", linewidth=0.6, zorder=0)
    for axes in (scatter, errors):
        axes.set(xscale="log", xlabel="measured (cycles)")
        axes.spines[["top", "right"]].set_visible(False)
    scatter.axline((10, 10), (100, 100), color="#888888", linewidth=0.6, zorder=0)
    scatter.legend(frameon=False, markerscale=1.5)
    figure.suptitle("Predicted against measured cycles", fontsize=11)
    return figure
