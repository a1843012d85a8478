"""A port that a core's reads and writes share: one beat a cycle, in turns when both want it.

Two streams of bursts can fall into step and collide every time, which no average predicts. So
the port works through their bursts itself, as far ahead as nothing else can happen, and wakes
only for the simulation's other events.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

from tilespad.accel.cost.bursts import Descriptor, Pipeline
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.machine.agenda import PORTS_ADVANCE, Agenda, Alarm
from tilespad.accel.machine.unit import Task
from tilespad.accel.spec.hardware import Hardware


class _Direction:
    """The reads or the writes: the transfers in hand, and the burst at their head."""

    def __init__(
        self, hardware: Hardware, writing: bool, on_done: Callable[[Task, int], None]
    ) -> None:
        self.ready: float = math.inf
        self.beats = 0
        self._pipeline = Pipeline(
            hardware.dma, hardware.memory.latency_of(writing=writing), writing
        )
        self._on_done = on_done
        self._in_hand: deque[tuple[int, Sequence[Descriptor], Task]] = deque()
        self._ended_bursts = 0  # of the first of those
        self._bursts = self._all_bursts()
        next(self._bursts)

    def offer(self, offered: int, descriptors: Sequence[Descriptor], task: Task) -> None:
        self._in_hand.append((offered, descriptors, task))
        if not self.beats:
            self.end_burst(0)

    def end_burst(self, end: int) -> None:
        self._ended_bursts += 1
        self.ready, self.beats = self._bursts.send(end)

    def visit(self, state: Visitor, now: int) -> None:
        """With nothing in hand, whatever lies in the past holds nothing up."""
        cycles = [cycle - now for cycle in self._pipeline.cycles()]
        if not self._in_hand:
            state.same(*(max(0, cycle) for cycle in cycles))
            return
        state.same(self.ready - now, self.beats, self._ended_bursts, *cycles)
        state.same(*((cycle - now, state.number(task)) for cycle, _, task in self._in_hand))

    def _all_bursts(self) -> Generator[tuple[float, int], int, None]:
        while True:
            while self._in_hand:
                offered, descriptors, task = self._in_hand[0]
                self._ended_bursts = 0
                for descriptor in descriptors:
                    offered += descriptor.gap_cycles
                    yield from self._pipeline.bursts(offered, descriptor)
                self._in_hand.popleft()
                self._on_done(task, self._pipeline.done)
            yield math.inf, 0


class SharedPort:
    """Exact, for a lone core whose port never waits for the DRAM's bandwidth."""

    def __init__(self, env: Agenda, hardware: Hardware, priority: Any) -> None:
        self._env = env
        self._priority = priority
        self._directions = [_Direction(hardware, out, self._complete) for out in (False, True)]
        self._favoured, self._other = self._directions  # the other moved the latest beat
        self._clock = 0
        self._lag_cycles = 0  # its own times leave out those that the run has skipped
        self._is_awake = False

    def offer(
        self, writing: bool, offered: int, descriptors: Sequence[Descriptor], task: Task
    ) -> None:
        """Queue a transfer, whose task this schedules."""
        self._directions[writing].offer(offered - self._lag_cycles, descriptors, task)
        if not self._is_awake:
            self._wake(0)

    def visit(self, state: Visitor) -> None:
        """Where both directions stand."""
        now = state.now - self._lag_cycles
        is_busy = any(direction.beats for direction in self._directions)
        state.same(self._favoured, self._clock - now if is_busy else max(0, self._clock - now))
        for direction in self._directions:
            direction.visit(state, now)
        self._lag_cycles += state.cycle(state.now) - state.now

    def _complete(self, task: Task, cycle: int) -> None:
        self._env.schedule(task, self._priority, cycle + self._lag_cycles - self._env.now)

    def _wake(self, delay_cycles: float) -> None:
        self._is_awake = True
        self._env.schedule(Alarm(self._advance), PORTS_ADVANCE, delay_cycles)

    def _advance(self, _: Alarm) -> None:
        self._is_awake = False
        while (ready := min(self._favoured.ready, self._other.ready)) < math.inf:
            # The next event may bring another transfer.
            horizon = self._env.peek() - self._lag_cycles
            if max(self._clock, ready) >= horizon:
                self._wake(self._env.peek() - self._env.now)
                return
            self._clock = max(self._clock, int(ready))
            first, second = self._favoured, self._other
            if first.ready > self._clock:
                first, second = second, first
            if second.ready > self._clock:
                cycles = int(min(first.beats, min(second.ready, horizon) - self._clock))
            else:
                rounds = min(first.beats, second.beats) - 1
                first.beats -= rounds
                second.beats -= rounds
                self._clock += 2 * rounds
                cycles = 1
            first.beats -= cycles
            self._clock += cycles
            self._favoured, self._other = second, first
            if not first.beats:
                first.end_burst(self._clock)
