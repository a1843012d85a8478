"""Cycles stacked by phase: for each op, each type of op, or each part of a language model."""

import re
from collections.abc import Sequence

from tilespad.reports.common.bars import MOST_BARS, Bar, Bars, by_phase, phase_bars
from tilespad.reports.common.wording import Document, counted, share_text
from tilespad.reports.run.intervals import can_overlap, is_hidden, running_cycles
from tilespad.reports.run.summary import Total, by_operator, totals_by

_NUMBER = re.compile(r"(?<=\.)\d+\b")


def op_bars(result: Document, most: int = MOST_BARS) -> Bars:
    """Ops in order or, when there are many, the costliest first. A fused one is in its group's."""
    ops = [(n, op) for n, op in enumerate(result["ops"]) if "fused_into" not in op]
    caption = ""
    if len(ops) > most:
        ops = sorted(ops, key=lambda pair: -pair[1]["cycles"]["total"])[:most]
        share = share_text(sum(op["cycles"]["total"] for _, op in ops), result["cycles"]["total"])
        caption = f"The {most} costliest of {len(result['ops']):,} ops: {share} of the cycles"

    def end(op: Document) -> str:
        if total := op["cycles"]["total"]:
            return f"{total:,}" + (" (est.)" if op.get("estimated") else "")
        return f"hidden (ran for {running_cycles(op):,})" if is_hidden(op) else str(op["placement"])

    rows = [Bar(op["name"], by_phase(op["cycles"]), end(op), op["op"], n) for n, op in ops]
    return phase_bars("Cycles by phase", rows, _axis(result), caption)


def type_bars(result: Document) -> Bars:
    """A fused group is a type of its own."""
    return _total_bars("Cycles by type of op", by_operator(result), result)


def part_bars(result: Document) -> Bars:
    """Ops whose names differ only in a layer's or an expert's number, together."""
    totals = totals_by(result["ops"], lambda op: f"{_NUMBER.sub('*', op['own_name'])}: {op['op']}")
    return _total_bars("Cycles by part of the model", totals, result)


def _total_bars(title: str, totals: Sequence[Total], result: Document) -> Bars:
    totals = sorted((t for t in totals if t.cycles["total"]), key=lambda t: -t.cycles["total"])
    rows = [
        Bar(
            total.name,
            by_phase(total.cycles),
            share_text(total.cycles["total"], result["cycles"]["total"])
            + " (est.)" * bool(total.estimated_cycles),
            counted(total.ops, "group" if " + " in total.name else "op"),
        )
        for total in totals[:MOST_BARS]
    ]
    caption = f"The {MOST_BARS} costliest of {len(totals):,}" * (len(totals) > MOST_BARS)
    return phase_bars(title, rows, _axis(result), caption)


def _axis(result: Document) -> str:
    if can_overlap(result):
        return "cycles owned (an overlap goes to the earliest op)"
    return "time (cycles)"
