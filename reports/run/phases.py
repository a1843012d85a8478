"""The phase breakdown: cycles stacked by phase, for each op or each type of op."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from tilespad.reports.common.style import (
    PHASE_COLOURS,
    count_up_to,
    label,
    legend_below,
    name_rows,
    new_figure,
    op_label,
    tidy,
)
from tilespad.reports.common.wording import PHASES, Document, counted, share_text, spoken, title_of
from tilespad.reports.run.intervals import can_overlap, is_hidden, running_cycles
from tilespad.reports.run.summary import by_operator

MOST_BARS = 20
Bar = tuple[str, Document, str]  # its name, its length by phase, and the text at its end


def phases_figure(result: Document) -> Figure:
    """Ops in order or, when there are many, the costliest first."""
    ops = result["ops"]
    title = f"Cycles by phase: {label(title_of(result), 60)}"
    if len(ops) > MOST_BARS:
        ops = sorted(ops, key=lambda op: -op["cycles"]["total"])[:MOST_BARS]
        share = share_text(sum(op["cycles"]["total"] for op in ops), result["cycles"]["total"])
        title += f"\nThe {MOST_BARS} costliest of {len(result['ops']):,} ops: {share} of the cycles"

    def end(op: Document) -> str:
        if total := op["cycles"]["total"]:
            return f"{total:,}" + (" (est.)" if op.get("estimated") else "")
        return f"hidden (ran for {running_cycles(op):,})" if is_hidden(op) else str(op["placement"])

    bars = [(op_label(op), op["cycles"], end(op)) for op in ops]
    return stacked_phases(title, bars, _x_label(result))


def types_figure(result: Document) -> Figure:
    """The types of op that take any cycles, the costliest first."""
    totals = [total for total in by_operator(result) if total.cycles["total"]]
    title = f"Cycles by type of op: {label(title_of(result), 60)}"
    if len(totals) > MOST_BARS:
        title += f"\nThe {MOST_BARS} costliest of {len(totals):,} types"
    bars = [
        (
            f"{label(total.name)} ({counted(total.ops, 'op')})",
            total.cycles,
            share_text(total.cycles["total"], result["cycles"]["total"])
            + " (est.)" * bool(total.estimated_cycles),
        )
        for total in totals[:MOST_BARS]
    ]
    return stacked_phases(title, bars, _x_label(result))


def _x_label(result: Document) -> str:
    if can_overlap(result):
        return "cycles owned (where ops overlap, a cycle goes to the earliest)"
    return "time (cycles)"


def stacked_phases(title: str, bars: Sequence[Bar], x_label: str = "time (cycles)") -> Figure:
    """One bar in each row."""
    figure = new_figure(1.5 + 0.2 * title.count("\n") + 0.27 * max(1, len(bars)), title)
    axes = figure.subplots()
    rows, left = np.arange(len(bars)), np.zeros(len(bars))
    entries = []
    for phase in PHASES:
        widths = np.array([lengths[phase] for _, lengths, _ in bars], float)
        drawn = axes.barh(rows, widths, 0.7, left, color=PHASE_COLOURS[phase], label=spoken(phase))
        entries += [(patch, spoken(phase)) for patch in drawn[:1]]
        left = left + widths
    axes.bar_label(drawn, [end for _, _, end in bars], padding=4, fontsize=9)
    name_rows(axes, [name for name, _, _ in bars])
    count_up_to(axes, 1.2 * left.max(initial=0))
    tidy(axes, "", x_label)
    legend_below(figure, entries)
    return figure
