"""Sharing the DRAM, and a core's port, between the transfers that are moving data.

Transfers are fluids. Each takes a known time alone, and runs slower while others compete:
the DRAM's bandwidth is divided max-min fairly, so that no transfer gains by starting first.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import simpy

from tilespad.accel.machine.unit import Alarm
from tilespad.accel.spec.hardware import Hardware

_EPSILON_CYCLES = 1e-6
_FIRST: Any = 0  # as a SimPy priority: data moves before the commands of that cycle complete


@dataclass(eq=False)
class Flow(Alarm):
    """The data of one transfer. It is also the event of its own start."""

    core: int
    remaining_cycles: float  # if it were alone
    bytes_per_cycle: float
    beats_per_cycle: float  # on its core's DMA port
    finished: Callable[[Any], None]  # told the cycle
    speed: float = 1.0


def can_contend(hardware: Hardware, interfaces: frozenset[str]) -> bool:
    """False where one core's two DMA channels together cannot sustain the DRAM's bandwidth."""
    dma, memory = hardware.dma, hardware.memory
    if hardware.cores > 1 or interfaces - {"dma"}:
        return True
    beat_bytes = max(dma.bus_bytes, memory.line_bytes)
    if dma.port == "shared":
        return beat_bytes > hardware.dram_bytes_per_cycle
    in_flight_beats = dma.outstanding_bursts * dma.burst_beats
    beats_per_cycle = sum(
        min(1, in_flight_beats / (memory.latency_of(writing=writing) + dma.burst_beats))
        for writing in (False, True)
    )
    return beats_per_cycle * beat_bytes > hardware.dram_bytes_per_cycle


class SharedMemory:
    """The arbiter. It wakes only when a flow starts or ends."""

    def __init__(self, env: simpy.Environment, hardware: Hardware) -> None:
        self._env = env
        self._bytes_per_cycle = hardware.dram_bytes_per_cycle
        self._shared_ports = hardware.dma.port == "shared"
        self._flows: list[Flow] = []
        self._updated = 0.0
        self._is_updating = False
        self._alarm: Alarm | None = None
        self._alarm_cycle: float = -1

    def add(self, flow: Flow, delay_cycles: int) -> None:
        """Start `flow` after a delay."""
        if delay_cycles:
            flow.callbacks = [self._update]
            self._env.schedule(flow, _FIRST, delay_cycles)
        elif self._is_updating:  # the successor of a flow that has just ended
            self._flows.append(flow)
        else:
            self._update(flow)

    def _ring(self, alarm: simpy.Event) -> None:
        if alarm is self._alarm:
            self._alarm_cycle = -1
            self._update(None)

    def _update(self, arriving: Any) -> None:
        now, flows = self._env.now, self._flows
        if now != self._updated:
            self._advance(now)
        if arriving is not None:
            flows.append(arriving)
        if flows:
            delay_cycles = math.ceil(self._divide() - _EPSILON_CYCLES) or 1
            if now + delay_cycles != self._alarm_cycle:
                self._alarm_cycle = now + delay_cycles
                self._alarm = Alarm(self._ring)
                self._env.schedule(self._alarm, _FIRST, delay_cycles)

    def _advance(self, now: float) -> None:
        elapsed_cycles, self._updated = now - self._updated, now
        ended = []
        for flow in self._flows:
            flow.remaining_cycles -= elapsed_cycles * flow.speed
            if flow.remaining_cycles <= _EPSILON_CYCLES:
                ended.append(flow)
        if len(ended) > 1:
            ended.sort(key=attrgetter("core"))
        self._is_updating = True
        for flow in ended:
            self._flows.remove(flow)
            flow.finished(now)
        self._is_updating = False

    def _divide(self) -> float:
        """Set every flow's speed. Gives the time until the first one ends."""
        flows = self._flows
        demand, soonest = 0.0, math.inf
        for flow in flows:
            flow.speed = 1.0
            demand += flow.bytes_per_cycle
            if flow.remaining_cycles < soonest:
                soonest = flow.remaining_cycles
        if self._shared_ports:
            _share_ports(flows)
        elif demand <= self._bytes_per_cycle:
            return soonest
        return _share_bandwidth(flows, self._bytes_per_cycle)


def _share_ports(flows: list[Flow]) -> None:
    """A core's read and write each get what the other leaves of their port, and at least half."""
    first_on_core: dict[int, Flow] = {}
    for flow in flows:
        other = first_on_core.setdefault(flow.core, flow)
        if other is not flow and flow.beats_per_cycle + other.beats_per_cycle > 1:
            for one, rival in ((flow, other), (other, flow)):
                one.speed = min(1, max(0.5, 1 - rival.beats_per_cycle) / one.beats_per_cycle)


def _share_bandwidth(flows: list[Flow], left: float) -> float:
    """Modest flows get all that they ask for, and the others equal shares of the rest.

    Gives the time until the first flow ends.
    """
    demands = [flow.bytes_per_cycle * flow.speed for flow in flows]
    fair, unserved = left, len(flows)
    for demand in sorted(demands):
        fair = left / unserved
        if demand > fair:
            break
        left -= demand
        unserved -= 1
    soonest = math.inf
    for flow in flows:
        if flow.bytes_per_cycle * flow.speed > fair:
            flow.speed = fair / flow.bytes_per_cycle
        if (cycles := flow.remaining_cycles / flow.speed) < soonest:
            soonest = cycles
    return soonest
