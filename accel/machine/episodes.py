"""Replaying what the chip has done before, as in the layers of a model that are all alike.

An episode lasts from a start on the idle chip until it is idle again. The chip keeps nothing from
one to the next, so stages that are alike and start alike also end alike. The host goes on as ever.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilespad.accel.counters.meters import Meter, Tally
from tilespad.accel.counters.tracks import Span, Track
from tilespad.accel.isa.stages import CoreStage, HostStage, Stage
from tilespad.accel.machine.agenda import Alarm
from tilespad.accel.machine.chip import Chip
from tilespad.accel.machine.host import Host
from tilespad.accel.machine.order import Order, Ready
from tilespad.accel.machine.unit import Run

_MOST_TRIED = 8  # of the scripts that open alike
_WITH_COMMANDS: Any = 1  # as a SimPy priority
_Starts = tuple[Hashable, ...]


@dataclass
class _End:
    cycles: int  # into the episode
    stage: int  # counted in the order of their starts
    tally: Tally
    starts: _Starts = ()  # those that follow at once


class _Script(NamedTuple):
    start: int
    ends: list[_End]
    meters: list[tuple[Meter, str, Meter]]  # what each waited for at first, and what it gained
    tracks: list[tuple[Track, Span]]


@dataclass
class _Episode:
    start: int
    stages: list[Stage] = field(default_factory=list)
    tensors: dict[str, int] = field(default_factory=dict)


class _Recording:
    """It notes the meters and tracks as they are before the first stage starts."""

    def __init__(self, run: Run, opening: _Starts, copies: int) -> None:
        self.opening, self.copies = opening, copies
        self.ends: list[_End] = []
        self.causes: dict[Meter, str] = {}
        self.tracks: dict[Track, None] = {}
        self._meters = {meter: meter.copy() for meter in run.measurement.meters.values()}
        self._new_meter = Meter(run.skipped_cycles)
        self._tracks = {t: (t.end, t.busy_cycles) for t in run.measurement.tracks.values()}

    def script(self, start: int) -> _Script:
        meters = []
        for meter, cause in self.causes.items():
            before = self._meters.get(meter) or self._new_meter.copy()
            before.idle_until(start, cause)
            meters.append((meter, cause, meter.gained_since(before)))
        tracks = [
            (track, work)
            for track in self.tracks
            if (work := track.since(*self._tracks.get(track, (0, 0))))
        ]
        return _Script(start, self.ends, meters, tracks)


class Episodes:
    """Stands before the chip, and is told of every stage's end."""

    def __init__(
        self,
        run: Run,
        stages: Sequence[Stage],
        order: Order,
        chip: Chip,
        host: Host,
        done: Callable[[Stage], None],
    ) -> None:
        self._run, self._order, self._chip, self._host, self._done = run, order, chip, host, done
        kinds: dict[Hashable, int] = {}
        self._kinds = {
            stage: kinds.setdefault(stage.likeness() or stage, len(kinds))
            for stage in stages
            if not isinstance(stage, HostStage)
        }
        self._to_come = Counter(self._kinds.values())
        self._scripts: defaultdict[_Starts, list[_Script]] = defaultdict(list)
        self._episode = _Episode(0)
        self._recording: _Recording | None = None
        self._to_replay: list[_End] = []  # the last first
        # What the host cannot be slower than: the order if it took no time at all.
        self._soonest = Order(stages, {stage for stage in stages if stage not in self._kinds})
        self._may_come = set(_felt(self._soonest, None))  # at any time, as the host gets on

    def start(self, starts: Sequence[Ready], ended: Stage | None) -> None:
        """These go on the chip now that a stage has ended."""
        self._may_come -= {ended, *(ready.stage for ready in starts)}
        if not starts:
            return
        is_new = not self._to_replay and not self._chip.running
        if is_new:
            self._episode = _Episode(self._run.env.now)
        keys = self._enter(self._episode, starts)
        self._to_come.subtract(self._kinds[ready.stage] for ready in starts)
        if is_new:
            self._open(keys)
        elif self._recording and ended in self._kinds:
            self._recording.ends[-1].starts = keys
        else:
            self._recording = None
        for _, stage, cause in () if self._to_replay else starts:
            issuers = self._chip.start(stage, cause)
            for issuer in issuers if self._recording else ():
                assert self._recording
                self._recording.tracks.update(dict.fromkeys(issuer.tracks))
                for meter in issuer.meters:
                    self._recording.causes.setdefault(meter, cause)

    def end(self, stage: Stage) -> Tally:
        """Gives what the stage counted."""
        self._may_come.update(_felt(self._soonest, stage))
        if self._to_replay:
            tally = self._to_replay.pop().tally
            self._run.measurement.skipped_steps += isinstance(stage, CoreStage) and stage.steps
            self._await_next_end()
            return tally
        tally, episode = self._chip.end(stage), self._episode
        if recording := self._recording:
            cycles = self._run.env.now - episode.start
            recording.ends.append(_End(cycles, episode.stages.index(stage), tally))
            if not self._chip.running:
                self._recording = None
                if self._repeats_left() and recording.copies == self._host.copies:
                    scripts = self._scripts[recording.opening]
                    scripts[:] = [recording.script(episode.start), *scripts][:_MOST_TRIED]
        return tally

    def _enter(self, episode: _Episode, starts: Sequence[Ready]) -> _Starts:
        """What tells these starts from others. Stages that name one tensor meet in its rows."""
        numbers, keys = episode.tensors, []
        for _, stage, cause in starts:
            episode.stages.append(stage)
            tensors = [numbers.setdefault(name, len(numbers)) for name in stage.tensors_moved()]
            keys.append((self._kinds[stage], cause, *tensors))
        return tuple(keys)

    def _repeats_left(self) -> int:
        return min(self._to_come[self._kinds[stage]] for stage in self._episode.stages)

    def _open(self, opening: _Starts) -> None:
        scripts = () if self._may_come else self._scripts.get(opening, ())
        script = next(filter(self._would_follow, scripts), None)
        if not self._repeats_left():
            self._scripts.pop(opening, None)
        elif not script and not self._host.is_copying:
            self._recording = _Recording(self._run, opening, self._host.copies)
        if not script:
            return
        now = self._run.env.now
        for meter, cause, gained in script.meters:
            meter.idle_until(now, cause)
            meter.add(gained)
        for track, work in script.tracks:
            track.begin()
            track.repeat(work, now - script.start)
        self._to_replay = script.ends[::-1]
        self._await_next_end()

    def _would_follow(self, script: _Script) -> bool:
        """Whether the same stages would start in the same way, however quick or slow the host."""
        episode = _Episode(0, self._episode.stages[:], dict(self._episode.tensors))
        latest, soonest = self._order.fork(), self._soonest.fork()
        for end in script.ends[:-1]:
            ended = episode.stages[end.stage]
            starts = [ready for ready in latest.after(ended) if ready.stage in self._kinds]
            if {ready.stage for ready in starts} != set(_felt(soonest, ended)):
                return False
            if self._enter(episode, starts) != end.starts:
                return False
        return True

    def _await_next_end(self) -> None:
        if self._to_replay:
            env, end, episode = self._run.env, self._to_replay[-1], self._episode
            alarm = Alarm(lambda _: self._done(episode.stages[end.stage]))
            env.schedule(alarm, _WITH_COMMANDS, episode.start + end.cycles - env.now)


def _felt(order: Order, ended: Stage | None) -> list[Stage]:
    """Those that become ready and that the chip would feel: its own, and the host's copies."""
    stages = (ready.stage for ready in order.after(ended))
    return [s for s in stages if not isinstance(s, HostStage) or s.work.copied_bytes]
