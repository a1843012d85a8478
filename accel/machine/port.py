"""A port that a core's reads and writes share: one beat a cycle, in turns when both want it.

Two streams of bursts can fall into step and collide every time, which no average predicts. So
the port works through their bursts itself, as far ahead as nothing else can happen, and wakes
only for the simulation's other events.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import simpy

from tilespad.accel.cost.bursts import Descriptor, Pipeline
from tilespad.accel.machine.unit import Alarm
from tilespad.accel.spec.hardware import Hardware

_AFTER_ALL_ELSE: Any = 2**30  # as a SimPy priority


class _Direction:
    """The reads or the writes: the transfers that wait, and the burst at their head."""

    def __init__(self, hardware: Hardware, writing: bool) -> None:
        self.ready: float = math.inf
        self.beats = 0
        self._pipeline = Pipeline(
            hardware.dma, hardware.memory.latency_of(writing=writing), writing
        )
        self._waiting: deque[tuple[int, Sequence[Descriptor], Callable[[int], None]]] = deque()
        self._bursts = self._all_bursts()
        next(self._bursts)

    def offer(
        self, offered: int, descriptors: Sequence[Descriptor], on_done: Callable[[int], None]
    ) -> None:
        self._waiting.append((offered, descriptors, on_done))
        if not self.beats:
            self.end_burst(0)

    def end_burst(self, end: int) -> None:
        self.ready, self.beats = self._bursts.send(end)

    def _all_bursts(self) -> Generator[tuple[float, int], int, None]:
        while True:
            while self._waiting:
                offered, descriptors, on_done = self._waiting.popleft()
                for descriptor in descriptors:
                    offered += descriptor.gap_cycles
                    yield from self._pipeline.bursts(offered, descriptor)
                on_done(self._pipeline.done)
            yield math.inf, 0


class SharedPort:
    """Exact, for a lone core whose port never waits for the DRAM's bandwidth."""

    def __init__(self, env: simpy.Environment, hardware: Hardware) -> None:
        self._env = env
        self._directions = (_Direction(hardware, False), _Direction(hardware, True))
        self._favoured, self._other = self._directions  # the other moved the latest beat
        self._clock = 0
        self._is_awake = False

    def offer(
        self,
        writing: bool,
        offered: int,
        descriptors: Sequence[Descriptor],
        on_done: Callable[[int], None],
    ) -> None:
        """Queue a transfer. `on_done` is told its completion cycle, before that cycle comes."""
        self._directions[writing].offer(offered, descriptors, on_done)
        if not self._is_awake:
            self._wake(0)

    def _wake(self, delay_cycles: float) -> None:
        self._is_awake = True
        self._env.schedule(Alarm(self._advance), _AFTER_ALL_ELSE, delay_cycles)

    def _advance(self, _: simpy.Event) -> None:
        self._is_awake = False
        while (ready := min(self._favoured.ready, self._other.ready)) < math.inf:
            horizon = self._env.peek()  # the next event may bring another transfer
            if max(self._clock, ready) >= horizon:
                self._wake(horizon - self._env.now)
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
