"""Fast-forward: where the chip's whole state recurs a few tiles later, skip the periods to come.

Repeating times prove nothing, so all state is compared. docs/model/performance.md has the argument.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from tilespad.accel.counters.tracks import Track
from tilespad.accel.machine.agenda import STATE_IS_SEEN, Alarm
from tilespad.accel.machine.chip import Chip
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.dealing import Mark
from tilespad.accel.machine.host import Host
from tilespad.accel.machine.moves import Moves
from tilespad.accel.machine.snapshot import DiffersError, Leap, Snapshot
from tilespad.accel.machine.unit import Run

# These decide how hard it looks, and never what a run comes to. A tick is a turn of any loop.
_LEAST_TURNS_LEFT = 4
_LEAST_TICKS_LEFT = 24
_FREE_MISSES = 12
_VALUES_PER_TICK = 4  # of each core: what a comparison that misses may cost


class _Saved(NamedTuple):
    state: Snapshot
    marks: list[Mark]
    packed_places: dict[str, int]
    tracks: list[tuple[Track, int, int]]  # with its end and its busy cycles


@dataclass
class _Search:
    """Brent's search for a period, over the turns of one loop."""

    index: int = -1  # of the latest turn
    cycle: int = 0
    tick: int = 0
    pace: int = 0  # the cycles of the latest turn
    saved: _Saved | None = None
    saved_pace: int = 0
    turns: int = 0  # since it was saved
    span: int = 2  # turns after which a newer state is saved
    period: int = 2  # the last that was found
    multiple: int = 1  # a period's turns, or addresses would come out of step
    misses: int = 0
    resting_until_tick: int = 0
    vain_runs: int = 0  # of the loop, in a row
    runs_to_ignore: int = 0
    is_watched: bool = False
    has_leapt: bool = False

    def begin_run(self) -> None:
        if self.is_watched:
            self.vain_runs = 0 if self.has_leapt else self.vain_runs + 1
            self.runs_to_ignore = 2**self.vain_runs // 4
        else:
            self.runs_to_ignore -= 1
        self.saved, self.span, self.is_watched, self.has_leapt = None, self.period, False, False


class FastForward:
    """It looks at the chip whenever one core, the lead, starts a turn of a loop."""

    def __init__(self, run: Run, chip: Chip, host: Host) -> None:
        self._run, self._chip, self._host = run, chip, host
        self._searches: defaultdict[int, _Search] = defaultdict(_Search)
        self._due: list[_Search] = []
        self._ticks = 0

    def restart(self) -> None:
        """Other cores are at work now."""
        self._searches.clear()
        self._due.clear()

    def turned(self, loop: int, index: int, turns_left: int) -> None:
        """Only a turn that took as long as the saved one is worth a look."""
        search, now = self._searches[loop], self._run.env.now
        self._ticks += 1
        ticks, search.tick = self._ticks - search.tick, self._ticks
        search.pace, search.cycle = now - search.cycle, now
        is_new, search.index = index <= search.index or search.index < 0, index
        if is_new:
            search.begin_run()
            return
        search.turns += 1
        # Turns that take no time are only being issued ahead.
        if search.runs_to_ignore > 0 or turns_left < _LEAST_TURNS_LEFT or not search.pace:
            return
        is_due = self._may_recur(search)
        if not is_due and (search.saved is None or search.turns >= search.span):
            is_due = turns_left * ticks >= _LEAST_TICKS_LEFT and turns_left > 2 * search.multiple
        if is_due and all(other is not search for other in self._due):
            if not self._due:
                self._run.env.schedule(Alarm(self._look), STATE_IS_SEEN, 0)
            self._due.append(search)

    def _may_recur(self, search: _Search) -> bool:
        return (
            search.saved is not None
            and search.pace == search.saved_pace
            and not search.turns % search.multiple
            and self._ticks >= search.resting_until_tick
        )

    def _look(self, _: Alarm) -> None:
        due, self._due = self._due, []
        if not (cores := self._chip.cores()):
            return
        for search in due:
            search.is_watched = True
            with suppress(DiffersError):
                if self._may_recur(search):
                    self._leap(search, cores)
                    search.saved, search.has_leapt = None, True
                    search.span = search.period = search.turns
                    continue
            if search.saved is None or search.turns >= search.span:
                search.span = max(search.span * (2 if search.saved else 1), search.multiple)
                search.saved, search.saved_pace = self._save(cores), search.pace
                search.turns = search.misses = 0

    def _save(self, cores: Sequence[Core]) -> _Saved:
        self._chip.visit(state := Snapshot(self._run.env.now))
        rows = self._run.open_rows
        return _Saved(
            state,
            [core.feed.mark() for core in cores],
            dict(rows.cursors) if rows else {},
            [(track, track.end, track.busy_cycles) for core in cores for track in core.tracks],
        )

    def _leap(self, search: _Search, cores: Sequence[Core]) -> None:
        """Or raise `DiffersError`."""
        saved, env = search.saved, self._run.env
        assert saved
        state = Snapshot(env.now, saved.state)
        try:
            self._chip.visit(state)
        finally:
            search.misses += 1
            if search.misses > _FREE_MISSES:
                cost = len(state.shape) // (_VALUES_PER_TICK * len(cores))
                search.resting_until_tick = self._ticks + cost
        period_cycles = env.now - saved.state.now
        if not period_cycles or not self._can_repeat(cores, saved, 1):
            raise DiffersError
        moves = Moves(self._run, saved.state.now, saved.packed_places)
        for core, mark in zip(cores, saved.marks, strict=True):
            moves.add(core, mark)
        if moves.periods_to_realign > 1:
            search.multiple = search.turns * moves.periods_to_realign
            search.span = max(search.span, search.multiple)
            raise DiffersError
        gains = state.growth_since(saved.state, moves.by_mover)
        most = min(moves.most_times, (self._host.next_cycle - 1 - env.now) / period_cycles)
        if (times := self._most_times(cores, saved, most)) < 1:
            raise DiffersError
        steps = sum(core.steps for core in cores)
        for track, end, busy_cycles in saved.tracks:
            if work := track.since(end, busy_cycles):
                track.repeat(work, period_cycles, times)
        with closing(Leap(env.now, times * period_cycles, (times * n for n in gains))) as leap:
            self._chip.visit(leap)
        env.leap(times * period_cycles, self._host.alarm)
        moves.make(times, env.now)
        self._run.measurement.skipped_steps += sum(core.steps for core in cores) - steps
        search.resting_until_tick = 0

    def _can_repeat(self, cores: Sequence[Core], saved: _Saved, times: int) -> bool:
        pairs = zip(cores, saved.marks, strict=True)
        return all(core.feed.can_repeat(mark, times) for core, mark in pairs)

    def _most_times(self, cores: Sequence[Core], saved: _Saved, most: float) -> int:
        """The lead has fewer turns left than steps, so quadrupling soon passes the end."""
        beyond = 2
        while beyond <= most and self._can_repeat(cores, saved, beyond):
            beyond *= 4
        times = range(1, math.floor(min(most, beyond)) + 1)
        return bisect_left(times, True, key=lambda n: not self._can_repeat(cores, saved, n))
