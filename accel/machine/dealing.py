"""Which core takes which job, and which of their loads one read can feed."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tilespad.accel.isa.commands import Command, Compute, JobCommands, Load, Multicast
from tilespad.accel.isa.repeats import Cursor, Visitor
from tilespad.accel.isa.stages import CoreStage, dealt_in_blocks
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import memories_of


class _Pile:
    """Jobs that one core takes in turn, or several."""

    def __init__(self, jobs: Sequence[int]) -> None:
        self.jobs, self.count, self.taken = jobs, len(jobs), 0


class Mark(NamedTuple):
    """How far a feed has come."""

    job: int
    taken: int
    cursor: Any


class Feed:
    """One core's jobs and their commands: first its `own`, then those of the pile."""

    def __init__(self, commands: JobCommands, pile: _Pile, own: Iterable[int] = ()) -> None:
        self.cursor = commands if isinstance(commands, Cursor) else None
        self.rounds: _Rounds | None = None
        self.made: deque[tuple[int, list[Command]]] = deque()  # by the rounds; the first has begun
        self._commands = commands
        self._pile = pile
        self._own = deque(own)
        self._job = -1

    def __iter__(self) -> Iterator[tuple[int, Iterable[Command]]]:
        if not self.rounds:
            yield from iter(self.take, None)
            return
        while self.made or self.rounds.make_for(self):
            yield self.made[0]
            self.made.popleft()

    def take(self) -> tuple[int, Iterable[Command]] | None:
        """The next job, if there is one."""
        pile = self._pile
        if self._own:
            self._job = self._own.popleft()
        elif pile.taken < pile.count:
            self._job = pile.jobs[pile.taken]
            pile.taken += 1
        else:
            return None
        return self._job, self._commands(self._job)

    def visit(self, state: Visitor, piles: set[_Pile]) -> None:
        """`piles` has those that were visited already."""
        assert self.cursor
        self.cursor.visit(state)
        state.same(len(self._own), len(self.made))
        self._job = state.count(self._job)
        if self._pile not in piles:
            piles.add(self._pile)
            self._pile.taken = state.count(self._pile.taken)
        for _, commands in self.made:
            for command in commands:
                state.command(self.cursor, command)

    def mark(self) -> Mark:
        """Where it stands."""
        assert self.cursor
        return Mark(self._job, self._pile.taken, self.cursor.mark())

    def can_repeat(self, mark: Mark, times: int) -> bool:
        """Whether it has that many more stretches like the one since the mark."""
        assert self.cursor
        jobs, taken = self._pile.jobs, self._pile.taken
        if gain := self._job - mark.job:
            last = taken - 1 + times * (taken - mark.taken)
            if not mark.taken or mark.job < jobs[0] or last >= self._pile.count:
                return False
            first = jobs[mark.taken - 1]
            if (jobs[taken - 1], jobs[last]) != (first + gain, first + (times + 1) * gain):
                return False
        return self.cursor.can_repeat(mark.cursor, times)


def deal(stage: CoreStage, hardware: Hardware) -> list[Feed]:
    """Each core gets a block of neighbouring jobs, or the next one when it is free."""
    cores = len(stage.cores)
    if stage.first_free:
        # At the start every core is free, so the first jobs go round in core order.
        opening = min(stage.jobs, cores * stage.jobs_in_flight)
        rest = _Pile(range(opening, stage.jobs))
        return [Feed(stage.commands(), rest, range(n, opening, cores)) for n in range(cores)]
    blocks = stage.shares or dealt_in_blocks(stage.jobs, cores)
    feeds = [Feed(stage.commands(), _Pile(jobs)) for jobs in blocks]
    tensors = {
        name
        for name, homes in stage.homes.items()
        if name in stage.reads and memories_of(hardware)[homes[0].buffer.memory].multicast
    }
    if tensors and cores > 1:
        rounds = _Rounds(stage.cores, feeds, tensors)
        for feed in feeds:
            feed.rounds = rounds
    return feeds


class _Rounds:
    """Makes every core's n-th job at once, and marks the loads of one tile in the same step.

    All cores meet those loads in one order, so waiting for each other cannot deadlock.
    """

    def __init__(self, cores: Sequence[int], feeds: Sequence[Feed], tensors: set[str]) -> None:
        self.tensors = tensors
        self._feeds = list(zip(cores, feeds, strict=True))

    def make_for(self, asking: Feed) -> bool:
        """False if that feed has no job left."""
        if (own := asking.take()) is None:
            return False
        firsts: dict[object, tuple[int, Load]] = {}
        for core, feed in self._feeds:
            if not (taken := own if feed is asking else feed.take()):
                continue
            feed.made.append((taken[0], commands := list(taken[1])))
            step = 0
            for command in commands:
                if type(command) is Compute:
                    step += 1
                elif type(command) is Load and command.region.tensor in self.tensors:
                    key = step, command.region, command.offset
                    reader, first = firsts.setdefault(key, (core, command))
                    if first is not command:
                        command.multicast = first.multicast = first.multicast or Multicast(reader)
                        command.multicast.cores += 1
        return True
