"""The chip's state relative to now: noted, compared with an earlier one, and moved on in time."""

from collections.abc import Hashable, Iterable, Mapping, MutableMapping
from typing import Any

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Command, Compute, Load
from tilespad.accel.isa.repeats import Cursor

_COUNT, _STAMP = object(), object()


class DiffersError(Exception):
    """The state is not the earlier one again."""


class _Visit:
    """What noting and moving on have in common."""

    def __init__(self, now: int) -> None:
        self.now = now
        self._seen: dict[int, int] = {}

    def same(self, *values: object) -> None:
        pass

    def count(self, count: int) -> int:
        raise NotImplementedError

    def stamp(self, cycle: int) -> int:
        return self.count(cycle)

    def place(self, mover: Hashable, place: int) -> int:
        return self.count(place)

    def counts(self, counts: MutableMapping[Any, int]) -> None:
        self.same(len(counts))  # keys only ever join, so these are the same ones
        for key, count in counts.items():
            counts[key] = self.count(count)

    def number(self, thing: object) -> int:
        return self._seen.setdefault(id(thing), len(self._seen))

    def command(self, cursor: Cursor, command: Command) -> None:
        is_new = id(command) not in self._seen
        self.same(self.number(command))
        if not is_new:
            return
        if isinstance(command, Compute):
            self.same(command.kernel, *command.reads, *command.writes)
            return
        self.same(type(command), command.region, command.block)
        command.offset = self.place((cursor, command.region), command.offset)
        if isinstance(command, Load) and (multicast := command.multicast):
            self.same(self.number(multicast), multicast.reader, multicast.cores)


class Snapshot(_Visit):
    """It alters no timing. Given an `earlier` one, it stops at the first thing that differs."""

    def __init__(self, now: int, earlier: "Snapshot | None" = None) -> None:
        super().__init__(now)
        self.shape: list[object] = []
        self.numbers: list[int] = []
        self._rules: list[Hashable] = []  # one for each number
        self._expected = iter(earlier.shape) if earlier else None

    def same(self, *values: object) -> None:
        """These must recur as they are."""
        if self._expected and values != next(self._expected, None):
            raise DiffersError
        self.shape.append(values)

    def cycle(self, cycle: int) -> int:
        """It must keep its distance from now."""
        self.same(cycle - self.now)
        return cycle

    def count(self, count: int) -> int:
        """It may grow by any amount."""
        return self.place(_COUNT, count)

    def stamp(self, cycle: int) -> int:
        """One that is still to come must keep its distance."""
        self.same(max(0, cycle - self.now))
        return self.place(_STAMP, cycle)

    def place(self, mover: Hashable, place: int) -> int:
        """How far it has to move is known only later."""
        self._rules.append(mover)
        self.numbers.append(place)
        return place

    def growth_since(self, earlier: "Snapshot", moves: Mapping[Hashable, int | None]) -> list[int]:
        """What each number gains in a period, if all have kept their rules."""
        if len(self.shape) != len(earlier.shape) or self._rules != earlier._rules:
            raise DiffersError
        gains = [now - then for now, then in zip(self.numbers, earlier.numbers, strict=True)]
        idle_or_periodic = (0, self.now - earlier.now)
        for rule, gain in zip(self._rules, gains, strict=True):
            if rule is _STAMP:
                if gain not in idle_or_periodic:
                    raise DiffersError
            elif rule is not _COUNT and gain != moves.get(rule, 0):
                raise DiffersError
        return gains


class Leap(_Visit):
    """Moves on the state of which a snapshot has just been taken."""

    def __init__(self, now: int, cycles: int, gains: Iterable[int]) -> None:
        super().__init__(now)
        self._cycles = cycles
        self._gains = iter(gains)

    def cycle(self, cycle: int) -> int:
        """Later by all the periods."""
        return cycle + self._cycles

    def count(self, count: int) -> int:
        """With what they add."""
        return count + next(self._gains)

    def close(self) -> None:
        """The parts must have shown it just what they showed the snapshot."""
        if next(self._gains, None) is not None:
            raise InvariantError("a part of the chip was left behind by fast-forward")
