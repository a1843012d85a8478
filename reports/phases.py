"""The phase breakdown: each op's cycles, stacked by phase."""

import numpy as np
from matplotlib.figure import Figure

from tilespad.reports.style import PHASE_COLOURS, label, new_figure, tidy
from tilespad.reports.wording import PHASES, Document, spoken, title_of

_MOST_BARS = 20


def phases_figure(result: Document) -> Figure:
    """Ops in order or, when there are many, the costliest first."""
    ops = result["ops"]
    title = f"Cycles by phase: {label(title_of(result), 60)}"
    if len(ops) > _MOST_BARS:
        title += f" ({_MOST_BARS} costliest of {len(ops):,} ops)"
        ops = sorted(ops, key=lambda op: -op["cycles"]["total"])[:_MOST_BARS]
    figure = new_figure(1.6 + 0.32 * len(ops))
    axes = figure.subplots()
    rows, left = np.arange(len(ops)), np.zeros(len(ops))
    for phase in PHASES:
        widths = np.array([op["cycles"][phase] for op in ops], float)
        bars = axes.barh(rows, widths, 0.7, left, color=PHASE_COLOURS[phase], label=spoken(phase))
        left = left + widths
    totals = [
        f"{op['cycles']['total']:,}" if op["cycles"]["total"] else op["placement"] for op in ops
    ]
    axes.bar_label(bars, totals, padding=4, fontsize=9)
    axes.set_yticks(rows, [f"{label(op['name'])} ({label(op['op'])})" for op in ops])
    axes.set_ylim(len(ops) - 0.4, -0.6)
    axes.set_xlim(0, 1.2 * max(1, left.max()))
    tidy(axes, "", "cycles")
    figure.suptitle(title, fontsize=11)
    figure.legend(loc="outside lower center", ncols=len(PHASES), frameon=False)
    return figure
