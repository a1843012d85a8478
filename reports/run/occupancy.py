"""Scratchpad occupancy: the bytes allocated on one core, over time."""

import numpy as np
from matplotlib.figure import Figure

from tilespad.reports.common.style import (
    NEUTRAL_COLOUR,
    count_up_to,
    label,
    legend_below,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import Document, size_text, title_of

_COLUMNS = 1000


def occupancy_figure(result: Document) -> Figure:
    """An op holds its largest allocation throughout its compute phase."""
    scratchpad, total = result["hardware"]["scratchpad"], result["cycles"]["total"]
    capacity = scratchpad["count"] * scratchpad["bytes"]
    unit, unit_bytes = ("MiB", 2**20) if capacity >= 2**21 else ("KiB", 2**10)
    edges, held = _steps(result)
    figure = new_figure(2.9, f"Scratchpad occupancy: {label(title_of(result), 60)}")
    axes = figure.subplots()
    area = axes.stairs(np.array(held) / unit_bytes, edges, fill=True, color=NEUTRAL_COLOUR, lw=0)
    area.set_snap(False)
    line = axes.axhline(capacity / unit_bytes, color="black", linewidth=1, linestyle="--")
    axes.set_ylim(0, 1.08 * max(capacity, *held, 1) / unit_bytes)
    axes.set_ylabel(f"allocated per core ({unit})")
    count_up_to(axes, total)
    tidy(axes, "", "time (cycles)")
    allocated = f"allocated (peak {size_text(result['scratchpad_peak_bytes'])})"
    room = f"capacity ({scratchpad['count']} \u00d7 {size_text(scratchpad['bytes'])})"
    legend_below(figure, [(area, allocated), (line, room)])
    return figure


def _steps(result: Document) -> tuple[list[float], list[float]]:
    """Exact, unless the ops outnumber the columns; then each column has its largest."""
    total = float(result["cycles"]["total"])
    edges, held = [0.0], []
    for op in result["ops"]:
        if op["scratchpad_peak_bytes"]:
            held += [0.0, float(op["scratchpad_peak_bytes"])]
            start = op["start_cycle"] + op["cycles"]["tensor_prep"]
            edges += [float(start), float(start + op["cycles"]["compute"])]
    if len(held) <= 2 * _COLUMNS or not total:
        return [*edges, total], [*held, 0.0]
    columns = np.zeros(_COLUMNS)
    for first, last, size in zip(edges[1::2], edges[2::2], held[1::2], strict=True):
        covered = columns[int(first / total * _COLUMNS) : int(last / total * _COLUMNS) + 1]
        np.maximum(covered, size, out=covered)
    return list(np.linspace(0, total, _COLUMNS + 1)), list(columns)
