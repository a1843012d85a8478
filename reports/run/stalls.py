"""Each unit's time, divided into work and stalls by cause."""

from collections import Counter

from tilespad.reports.common.bars import MOST_BARS, Bar, Bars
from tilespad.reports.common.style import NEUTRAL_COLOUR, WORK_COLOURS
from tilespad.reports.common.wording import Document, share_text, spoken
from tilespad.reports.run.summary import HOST_PHASES, unit_times

_AWAITED = ("fetch", "load", "store", "vector", "matrix")
# Waiting for something has the colour that the timeline gives to that thing.
_COLOURS = {
    "busy": NEUTRAL_COLOUR,
    "scratchpad_bandwidth": "#F0E442",
    "memory_contention": "#8C6D31",
    "row_misses": "#5C4033",
    "memory_bandwidth": "#C9B27C",
    **{f"waiting_for_{k}": WORK_COLOURS[k] for k in _AWAITED},
    "waiting_for_host": WORK_COLOURS["tensor_prep"],
    HOST_PHASES: "#F3D9A4",
    "launch": WORK_COLOURS["launch"],
    "waiting_for_cores": "#BCC3CC",
    "idle": "#E8EAED",
    "other": "#999999",
}


def stall_bars(result: Document) -> Bars:
    """Every bar is the whole run."""
    rows = []
    for unit in unit_times(result)[:MOST_BARS]:
        parts = Counter(busy=unit.busy_cycles)
        for cause, cycles in unit.stall_cycles.items():
            parts[cause if cause in _COLOURS else "other"] += cycles
        shares = {spoken(cause): n / unit.cycles for cause, n in parts.items() if n}
        rows.append(Bar(unit.name, shares, f"busy {share_text(unit.busy_cycles, unit.cycles)}"))
    named = {spoken(cause): colour for cause, colour in _COLOURS.items()}
    colours = {name: c for name, c in named.items() if any(name in row.parts for row in rows)}
    axis = "share of the whole run's cycles (%)"
    return Bars("Work and stalls by cause", rows, axis, colours or {"busy": named["busy"]}, "share")
