"""The figures of a comparison."""

import math
from collections.abc import Sequence
from itertools import cycle, product

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from tilespad.reports.common.bars import MOST_BARS, Bar, Bars, bars_figure, by_phase, phase_bars
from tilespad.reports.common.style import (
    SERIES_COLOURS,
    SERIES_MARKERS,
    label,
    legend_below,
    name_rows,
    new_figure,
    tidy,
)
from tilespad.reports.common.wording import micro, shortened, speedup_text, time_text
from tilespad.reports.comparison.matching import (
    Match,
    Run,
    has_one_clock,
    matched_ops,
    op_speedup,
    speedup,
)

_ROW_NAME_WIDTH = 48


def total_bars(runs: Sequence[Run]) -> Bars:
    """In cycles if the runs share a clock, and otherwise in nanoseconds."""
    in_cycles = has_one_clock(runs)
    rows = []
    for index, run in enumerate(runs):
        cycles, clock_mhz = run.result["cycles"], run.result["hardware"]["clock_mhz"]
        end = f"{cycles['total']:,}" if in_cycles else micro(time_text(run.result["time_seconds"]))
        ratio = speedup(runs, index, runs[0].result["cycles"]["total"], cycles["total"])
        end += f" ({speedup_text(ratio)})" if index and ratio else ""
        lengths = by_phase(cycles, 1 if in_cycles else 1000 / clock_mhz)
        rows.append(Bar(f"{run.letter}: {shortened(run.name, 36)}", lengths, end))
    axis = "time (cycles)" if in_cycles else "time"
    return phase_bars("Time by phase, with the speed-up over A", rows, axis)


def totals_figure(runs: Sequence[Run]) -> Figure:
    """Those bars."""
    figure = bars_figure(total_bars(runs))
    if not has_one_clock(runs):
        figure.axes[0].xaxis.set_major_formatter(lambda ns, _: micro(time_text(ns / 1e9)))
    return figure


def comparable_ops(runs: Sequence[Run]) -> list[Match]:
    """Those with a speed-up in some run."""
    later = range(1, len(runs))
    return [m for m in matched_ops(runs) if any(op_speedup(runs, run, m) for run in later)]


def op_bars(runs: Sequence[Run]) -> Bars:
    """For a page: the time of the first run's costliest ops, with a bar for each run."""
    matches = sorted(comparable_ops(runs), key=lambda match: -match.cycles(0)["total"])
    shown = matches[: max(1, MOST_BARS // len(runs))]
    names = [f"{run.letter}: {run.name}" for run in runs]
    rows = []
    for match, (index, run) in product(shown, enumerate(runs)):
        seconds = match.cycles(index)["total"] / run.result["hardware"]["clock_mhz"] / 1e6
        ratio = op_speedup(runs, index, match) if index else None
        end = micro(time_text(seconds)) + (f" ({speedup_text(ratio)})" if ratio else "")
        end = end if match.ops[index] else "absent"
        name = "" if index else _row_name(match)
        rows.append(Bar(name, {names[index]: seconds}, f"{run.letter}: {end}"))
    caption = f"The {len(shown)} costliest in A, of {len(matches):,}" * (len(shown) < len(matches))
    colours = dict(zip(names, cycle(SERIES_COLOURS)))
    return Bars("Time by op, with the speed-up over A", rows, "time (s)", colours, caption=caption)


def speedups_figure(runs: Sequence[Run]) -> Figure:
    """On a log scale, so that twice as slow is as far from 1 as twice as fast."""
    matches = comparable_ops(runs)
    title = f"Speed-up by op over {_name(runs[0])}"
    if len(matches) > MOST_BARS:
        title += f"\nThe {MOST_BARS} costliest in A, of {len(matches):,}"
        matches = sorted(matches, key=lambda match: -match.cycles(0)["total"])[:MOST_BARS]
    later = len(runs) - 1
    row_inches = min(0.5, 0.2 + 0.07 * later)
    figure = new_figure(1.7 + 0.1 * later + row_inches * len(matches), title)
    axes = figure.subplots()
    entries, ratios = [], [1.0]
    # One marker fewer than there are colours, so that their pairs do not repeat.
    looks = zip(cycle(SERIES_COLOURS), cycle(SERIES_MARKERS[:-1]))
    for run, (colour, marker) in zip(range(1, len(runs)), looks, strict=False):
        offset = 0.7 * ((run - 0.5) / later - 0.5)
        spots = [(op_speedup(runs, run, match), row + offset) for row, match in enumerate(matches)]
        xs, ys = [x for x, _ in spots if x], [y for x, y in spots if x]
        axes.hlines(ys, 1, xs, color=colour, linewidth=1)
        (marks,) = axes.plot(xs, ys, marker, color=colour, ms=6, label=runs[run].letter)
        entries.append((marks, _name(runs[run])))
        ratios += xs
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    low, high = min(ratios) / 1.15, max(ratios) * 1.15
    axes.set_xlim(low, high)
    name_rows(axes, [label(_row_name(match), 2 * _ROW_NAME_WIDTH) for match in matches])
    tidy(axes, "", "speed-up (A's time / this run's time, log scale)")
    decades = math.log10(high / low)
    steps = (
        (1, 1.25, 1.5, 2, 3, 4, 5, 6, 8) if decades < 0.8 else (1, 2, 5) if decades < 2.5 else (1,)
    )
    axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=10))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}\u00d7"))
    legend_below(figure, entries)
    return figure


def _row_name(match: Match) -> str:
    """A long group goes by its first op, which cutting the name short would lose."""
    if len(match.name) <= _ROW_NAME_WIDTH or len(match.keys) == 1:
        return shortened(match.name, _ROW_NAME_WIDTH)
    first = match._replace(keys=match.keys[:1])
    return f"{shortened(first.name, 36)} + {len(match.keys) - 1} more"


def _name(run: Run) -> str:
    return f"{run.letter}: {label(run.name)}"
