"""SimPy's queue of events, with a way to read it and to move it on in time."""

import heapq
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import simpy

# The order within a cycle, as SimPy priorities. A core's commands complete at 1 + its number.
DATA_MOVES: Any = 0
STAGES_END: Any = 2**29
STATE_IS_SEEN: Any = 2**29 + 1
PORTS_ADVANCE: Any = 2**30


class Alarm(simpy.Event):
    """An event for `env.schedule`. Unlike a timeout, it can be given a priority."""

    _ok = True
    _value = None

    def __init__(self, callback: Callable[[Any], None]) -> None:
        self.callbacks = [callback]


class Agenda(simpy.Environment):
    """Its clock counts whole cycles."""

    now: int = property(attrgetter("_now"))  # type: ignore[assignment]  # SimPy's, but quicker

    def pending(self) -> list[tuple[Any, Any, int, Any]]:
        """Each event's cycle, priority and serial number, and itself, in the order of their turns."""
        return sorted(self._queue)

    def next_in_cycle(self) -> simpy.Event | None:
        """The event whose turn comes next, if that is before the clock moves on."""
        queue = self._queue
        return queue[0][3] if queue and queue[0][0] == self._now else None

    def leap(self, cycles: int, fixed: Alarm | None) -> None:
        """Move the clock on, and with it every event but `fixed`, which must lie beyond."""
        self._now += cycles
        self._queue[:] = [
            (cycle if event is fixed else cycle + cycles, priority, serial, event)
            for cycle, priority, serial, event in self._queue
        ]
        heapq.heapify(self._queue)
