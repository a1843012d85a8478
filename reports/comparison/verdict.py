"""The headline of a comparison: which run is the fastest, and by how much."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilespad.reports.common.wording import micro, speedup_text, time_text
from tilespad.reports.comparison.matching import Run

_MOST_DECIMALS = 12


class Verdict(NamedTuple):
    """As in "B", "is the fastest" and "in-place: 1.22x as fast as A"."""

    winners: str
    claim: str
    detail: str


def verdict_of(runs: Sequence[Run]) -> Verdict:
    """By time, since clocks may differ. The margins are over the runner-up and over the first run."""
    ranked = sorted(runs, key=_seconds)
    least = _seconds(ranked[0])
    best = [run for run in runs if math.isclose(_seconds(run), least, rel_tol=10**-_MOST_DECIMALS)]
    slower = ranked[len(best) :]
    if not slower:
        every = "both runs" if len(runs) == 2 else f"all {len(runs)} runs"
        return Verdict("A tie", "", f"{every} take {micro(time_text(least))}")
    detail = "no time at all"
    if least:
        rivals = {slower[0].letter: slower[0]} | {r.letter: r for r in slower if r is runs[0]}
        detail = ", and ".join(
            f"{_ratio_text(_seconds(run) / least)} as fast as {letter} ({run.name})"
            for letter, run in rivals.items()
        )
    *others, last = (run.letter for run in best)
    if others:
        return Verdict(f"{', '.join(others)} and {last}", "tie as the fastest", detail)
    return Verdict(
        last, f"({best[0].name}) is the {'faster' if len(runs) == 2 else 'fastest'}", detail
    )


def _ratio_text(ratio: float) -> str:
    """With enough decimals that a small lead does not read as none."""
    for decimals in range(2, _MOST_DECIMALS + 1):
        if round(ratio, decimals) != 1:
            return speedup_text(ratio) if decimals == 2 else f"{ratio:.{decimals}f}\u00d7"
    return speedup_text(ratio)


def _seconds(run: Run) -> float:
    return float(run.result["time_seconds"])
