"""Who owns each cycle, so that phases and ops add up however much they overlap.

A cycle is `compute` if any stage of that phase is active, else `tensor_prep` if any is, else
`finalization`. It belongs to the earliest op that is active in that phase.
"""

from tilespad._support.errors import InvariantError
from tilespad.accel.counters.meters import OpTimes
from tilespad.accel.isa.stages import CoreStage, Fetch, HostStage, Stage
from tilespad.accel.machine.unit import Run

_PRECEDENCE = {"compute": 0, "tensor_prep": 1, "finalization": 2}


class Clock:
    """Told of every stage's start and end."""

    def __init__(self, run: Run) -> None:
        self.now = 0
        self._run = run
        self._active: list[Stage] = []
        self._firsts: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self._ends: dict[int, int] = {}

    def enter(self, stage: Stage) -> None:
        """The stage starts."""
        self._advance()
        self._active.append(stage)
        # The host builds descriptors and launches far ahead; that counts only where it shows.
        if stage.reads or stage.writes:
            self._firsts.setdefault(stage.op, self.now)
            if not isinstance(stage, Fetch):
                self._starts.setdefault(stage.op, self.now)

    def leave(self, stage: Stage) -> None:
        """The stage has ended."""
        self._advance()
        self._active.remove(stage)
        self._ends[stage.op] = self.now

    def times_of(self, op: int) -> OpTimes:
        """An op that starts its segment has nothing to wait for."""
        first = self._firsts.get(op, self._ends[op])
        return OpTimes(first, self._starts.get(op, first) if op else first, self._ends[op])

    def _advance(self) -> None:
        run = self._run
        cycles, self.now = run.env.now - self.now, run.env.now
        if not cycles:
            return
        if not self._active:
            raise InvariantError(f"nothing ran in the {cycles} cycles up to {self.now}")
        owner = min(self._active, key=lambda stage: (_PRECEDENCE[stage.phase], stage.op))
        tally = run.measurement.tallies[owner.op]
        tally.cycles[owner.phase] += cycles
        self._firsts.setdefault(owner.op, self.now - cycles)
        if isinstance(owner, Fetch):
            tally.working["memory"] += cycles
            tally.events["exposed_fetch_cycles"] += cycles
        elif isinstance(owner, HostStage) and CoreStage not in map(type, self._active):
            tally.working["host"] += cycles
        if owner.phase != "compute":
            run.skipped_cycles += cycles
            for name, meter in run.measurement.meters.items():
                meter.since += cycles * (name != "host")
