"""Who holds which bytes of the on-chip memories. It checks the planner, and trusts none of it.

A stage holds its buffers while it runs. A home is live from the start of the first stage that
names it to the end of the last. Several tensors may lie in one home, and be written at different
times; a reader needs only those of which its own tensor is made.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tilespad._support.errors import InvariantError
from tilespad.accel.counters.meters import Tenancy
from tilespad.accel.isa.commands import Buffer
from tilespad.accel.isa.dtypes import bytes_for
from tilespad.accel.isa.stages import CoreStage, Fetch, Home, HostStage, Segment, Stage
from tilespad.accel.machine.unit import Run
from tilespad.accel.spec.memories import memories_of
from tilespad.accel.values.sram import Place, SramBytes
from tilespad.accel.values.tape import Tape


class Ledger:
    """It also keeps the bytes themselves, in a run with values."""

    def __init__(self, run: Run, segment: Segment, tape: Tape | None) -> None:
        stages = segment.stages
        self._run = run
        self._memories = memories_of(run.hardware)
        self._live: defaultdict[Place, list[Buffer]] = defaultdict(list)  # by address
        self._held_bytes: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
        self._core_bytes: Counter[int | None] = Counter()
        self._open: dict[Home | Stage, tuple[int, int]] = {}  # for which op, and since when
        self._engaged: set[str] = set()
        self._users_left = Counter(home for stage in stages for home, _ in stage.homes_used())
        self._writers_left: defaultdict[Home, set[Stage]] = defaultdict(set)
        for stage in stages:
            for home in (home for home, is_written in stage.homes_used() if is_written):
                self._writers_left[home].add(stage)
        self._turns = {stage: turn for turn, stage in enumerate(stages)}
        self._made_of = _passed_on(stages)
        self.srams = SramBytes(self._ends_bytes(stages), tape) if tape else None
        for home in segment.filled:
            self._open_home(home, 0)

    def enter(self, stage: Stage) -> None:
        """The stage starts."""
        executors = stage.executors()
        if taken := executors & self._engaged:
            raise InvariantError(f"two stages at once use {min(taken)}")
        self._engaged |= executors
        for name, home in _homes_read(stage):
            if home not in self._open or self._is_unfinished(name, home, stage):
                raise InvariantError(f"{home.buffer.name} is read before it is written")
        for home, _ in stage.homes_used():
            if home not in self._open:
                self._open_home(home, stage.op)
        self._open[stage] = stage.op, self._run.env.now
        for buffer, core in stage.buffers_used():
            self._claim(buffer, core)
        tally = self._run.measurement.tallies[stage.op]
        own = (held for core, held in self._core_bytes.items() if core is not None)
        tally.scratchpad_peak_bytes = max([tally.scratchpad_peak_bytes, *own])
        self._record()

    def leave(self, stage: Stage) -> None:
        """The stage has ended."""
        self._engaged -= stage.executors()
        for buffer, core in stage.buffers_used():
            self._release(buffer, core)
        if isinstance(stage, CoreStage) and 0 in stage.cores:
            self._note(stage, "tiles", stage.buffers)
        if len((measurement := self._run.measurement).tallies) > 1:
            errand = *self._open[stage], self._run.env.now
            measurement.errands += [(lane, *errand) for lane in _lanes_beside_cores(stage)]
        for home, _ in stage.homes_used():
            self._writers_left[home].discard(stage)
            self._users_left[home] -= 1
            if not self._users_left[home]:
                self._release(home.buffer, home.core)
                if not home.core:
                    self._note(home, "fetched" if home.is_copy else "kept", [home.buffer])
        self._record()

    def _note(self, holder: Home | Stage, kind: str, buffers: Sequence[Buffer]) -> None:
        op, start = self._open[holder]
        self._run.measurement.tenancies.append(Tenancy(op, kind, buffers, start, self._run.env.now))

    def _is_unfinished(self, name: str, home: Home, reader: Stage) -> bool:
        """Whether a stage has yet to write the part of the home that the tensor is.

        The reader's own op may fill a temporary anew later on.
        """
        turn = self._turns[reader]
        writers = [
            stage
            for stage in self._writers_left[home]
            if stage.op != reader.op or self._turns[stage] < turn or name not in stage.writes
        ]
        if not writers:
            return False
        parts, unseen = set(), {name}
        while unseen:
            parts |= unseen
            unseen = {part for whole in unseen for part in self._made_of[whole]} - parts
        return any(isinstance(s, Fetch) or not parts.isdisjoint(s.writes) for s in writers)

    def _open_home(self, home: Home, op: int) -> None:
        if (size_bytes := bytes_for(home.end - home.first, home.dtype)) > home.buffer.size_bytes:
            raise InvariantError(f"{size_bytes} bytes of elements overrun {home.buffer.name}")
        self._open[home] = op, self._run.env.now
        self._claim(home.buffer, home.core)

    def _claim(self, buffer: Buffer, core: int | None) -> None:
        memory, start = self._memories.get(buffer.memory), buffer.offset_bytes
        if not memory or memory.shared != (core is None):
            raise InvariantError(f"{buffer} lies outside the memories")
        if not 0 <= start <= memory.size_bytes - buffer.size_bytes:
            raise InvariantError(f"{memory.name} is overfull: {buffer} lies outside it")
        live = self._live[buffer.memory, core]
        index = bisect_left(live, start, key=lambda other: other.offset_bytes)
        for other in live[max(0, index - 1) : index + 1]:
            if -buffer.size_bytes < start - other.offset_bytes < other.size_bytes:
                raise InvariantError(f"{buffer} overlaps the live bytes of {other}")
        live.insert(index, buffer)
        self._held_bytes[buffer.memory][core] += buffer.size_bytes
        self._core_bytes[core] += buffer.size_bytes
        if self.srams:
            self.srams.clear(buffer, core)

    def _release(self, buffer: Buffer, core: int | None) -> None:
        self._live[buffer.memory, core].remove(buffer)
        self._held_bytes[buffer.memory][core] -= buffer.size_bytes
        self._core_bytes[core] -= buffer.size_bytes

    def _record(self) -> None:
        now = self._run.env.now
        for name, by_core in self._held_bytes.items():
            steps, held = (
                self._run.measurement.occupancy.setdefault(name, []),
                max(by_core.values()),
            )
            if not steps or steps[-1][1] != held:
                steps.append((now, held))

    def _ends_bytes(self, stages: Sequence[Stage]) -> dict[Place, int]:
        ends: defaultdict[Place, int] = defaultdict(int)
        homes = [(home.buffer, home.core) for home in self._users_left]
        for buffer, core in (*homes, *(pair for stage in stages for pair in stage.buffers_used())):
            place = buffer.memory, core
            ends[place] = max(ends[place], buffer.offset_bytes + buffer.size_bytes)
        return ends


def _homes_read(stage: Stage) -> Iterator[tuple[str, Home]]:
    for name, homes in () if isinstance(stage, Fetch) else stage.homes.items():
        yield from ((name, home) for home in homes if name not in stage.writes)


def _passed_on(stages: Sequence[Stage]) -> defaultdict[str, set[str]]:
    """For each tensor, those that become part of it, or it of them, without being moved."""
    made_of: defaultdict[str, set[str]] = defaultdict(set)
    for stage in stages:
        if isinstance(stage, HostStage) and any(stage.work):
            continue
        moved = stage.tensor_elements if isinstance(stage, CoreStage) else {}
        for whole in stage.writes:
            made_of[whole].update(n for n in stage.reads if n not in moved or whole not in moved)
    return made_of


def _lanes_beside_cores(stage: Stage) -> list[str]:
    if isinstance(stage, HostStage):
        return [f"host.{stage.kind}"]
    homes = (home for home, _ in stage.homes_used()) if isinstance(stage, Fetch) else ()
    owners = {f"sram.{h.buffer.memory}" if h.core is None else f"core{h.core}" for h in homes}
    return [f"{owner}.load" for owner in sorted(owners)]
