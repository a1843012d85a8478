"""Occupancy: the bytes allocated in each on-chip memory, over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tilespad.reports.common.style import (
    NEUTRAL_COLOUR,
    count_up_to,
    label,
    legend_below,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import Document, size_text, title_of
from tilespad.reports.run.memories import Levels, Memory, occupied_srams

_COLUMNS = 1000
_MOST_PANELS = 6
_LEAST_SHOWN_SHARE = 0.1  # of the capacity: an emptier memory would be a sliver under its line


def occupancy_figure(result: Document) -> Figure:
    """A panel for each memory that is used, of which there must be some."""
    memories = occupied_srams(result)
    title = f"On-chip memory in use: {label(title_of(result), 60)}"
    if len(memories) > _MOST_PANELS:
        title += f"\nThe {_MOST_PANELS} of {len(memories):,} memories that hold most"
        memories = sorted(memories, key=lambda memory: -memory.peak_bytes)[:_MOST_PANELS]
    figure = new_figure(1.7 + 1.2 * len(memories), title)
    panels = figure.subplots(len(memories), sharex=True, squeeze=False)[:, 0]
    for axes, memory in zip(panels, memories, strict=True):
        _draw(axes, memory, result["cycles"]["total"], result["hardware"]["cores"])
    panels[-1].set_xlabel("time (cycles)")
    entries = [(Patch(color=NEUTRAL_COLOUR, linewidth=0), "allocated")]
    line = Line2D([], [], color="black", linewidth=1, linestyle="--")
    legend_below(figure, [*entries, *[(line, "capacity")] * any(axes.lines for axes in panels)])
    return figure


def _draw(axes: Axes, memory: Memory, total_cycles: int, cores: int) -> None:
    capacity = memory.capacity_bytes or 0
    edges, held = _steps(memory.levels, float(total_cycles))
    shows_capacity = memory.peak_bytes >= _LEAST_SHOWN_SHARE * capacity
    top = max(capacity * shows_capacity, *held, 1)
    unit, unit_bytes = ("MiB", 2**20) if top >= 2**21 else ("KiB", 2**10)
    area = axes.stairs(np.array(held) / unit_bytes, edges, fill=True, color=NEUTRAL_COLOUR, lw=0)
    area.set_snap(False)
    if shows_capacity:
        axes.axhline(capacity / unit_bytes, color="black", linewidth=1, linestyle="--")
    axes.set_ylim(0, 1.08 * top / unit_bytes)
    axes.set_ylabel(unit)
    count_up_to(axes, total_cycles)
    tidy(axes, "", "")
    where = ", shared" if memory.is_shared else ", on the fullest core" * (cores > 1)
    peak = f"peak {size_text(memory.peak_bytes)} of {size_text(capacity)}"
    peak += "" if shows_capacity else " (capacity off the scale)"
    axes.set_title(f"{label(memory.name)}{where}: {peak}", loc="left", fontsize=9)


def _steps(levels: Levels, total: float) -> tuple[list[float], list[float]]:
    """Exact, unless the levels far outnumber the columns; then each column has its largest."""
    edges = [0.0, *(float(cycle) for cycle, _ in levels), total]
    held = [0.0, *(float(size) for _, size in levels)]
    if len(levels) <= 2 * _COLUMNS or not total:
        return edges, held
    columns = np.zeros(_COLUMNS)
    for first, last, size in zip(edges, edges[1:], held, strict=False):
        covered = columns[int(first / total * _COLUMNS) : int(last / total * _COLUMNS) + 1]
        np.maximum(covered, size, out=covered)
    return list(np.linspace(0, total, _COLUMNS + 1)), list(columns)
