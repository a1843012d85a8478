"""Sharing the DRAM, the shared SRAMs and a core's port between the transfers that are moving data.

Transfers are fluids. Each takes a known time alone, and runs slower while others compete:
each memory's bandwidth is divided max-min fairly, so that no transfer gains by starting first.
A shared SRAM's own DMA gets what the others leave.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from tilespad.accel.cost.banks import Device, device_of
from tilespad.accel.isa.commands import Multicast
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.machine.agenda import DATA_MOVES, Agenda, Alarm
from tilespad.accel.machine.interference import Demand, speeds_of
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories

_EPSILON_CYCLES = 1e-6
_EPSILON_BYTES = 1e-18
_CORE = attrgetter("core")
_Capacities = list[tuple[str | None, float]]  # bytes a cycle in each shared SRAM; None is the DRAM


@dataclass(eq=False)
class Flow(Alarm):
    """The data of one transfer. It is also the event of its own start."""

    core: int
    remaining_cycles: float  # if it were alone
    bytes_per_cycle: float  # in the DRAM
    beats_per_cycle: float  # on its core's DMA port
    finished: Callable[[Any], None]  # told the cycle
    sram: str | None = None  # a shared one that it uses
    shared_bytes_per_cycle: float = 0
    yields: bool = False
    speed: float = 1.0
    demand: Demand | None = None  # on a DRAM device

    def facts(self) -> tuple[object, ...]:
        """All that its future depends on."""
        rates = self.bytes_per_cycle, self.beats_per_cycle, self.shared_bytes_per_cycle, self.speed
        return self.finished, self.remaining_cycles, *rates, self.demand


def can_contend(hardware: Hardware, interfaces: frozenset[str]) -> bool:
    """False where one core's two DMA channels together cannot sustain the DRAM's bandwidth."""
    dma, memory = hardware.dma, hardware.memory
    if hardware.cores > 1 or interfaces - {"dma"} or memory.geometry:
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


class Arbiter:
    """It wakes only when a flow starts or ends."""

    def __init__(self, env: Agenda, hardware: Hardware) -> None:
        self._env = env
        self._bytes_per_cycle = hardware.dram_bytes_per_cycle
        self._device = device_of(hardware)
        self._shared_ports = hardware.dma.port == "shared"
        self._capacities: _Capacities = [(None, self._bytes_per_cycle)]
        self._capacities += [
            (memory.name, memory.bytes_per_cycle) for memory in shared_memories(hardware)
        ]
        self._is_plain = len(self._capacities) == 1 and not (self._device or self._shared_ports)
        self._flows: list[Flow] = []
        self._gathering: dict[Multicast, list[tuple[Flow, int]]] = {}
        self._updated = 0
        self._is_updating = False
        self._alarm: Alarm | None = None
        self._alarm_cycle = -1

    def add(self, flow: Flow, delay_cycles: int) -> None:
        """Start `flow` after a delay."""
        if delay_cycles:
            flow.callbacks = [self._update]
            self._env.schedule(flow, DATA_MOVES, delay_cycles)
        elif self._is_updating:  # the successor of a flow that has just ended
            self._flows.append(flow)
        else:
            self._update(flow)

    def join(self, multicast: Multicast, flow: Flow, first_beat: int) -> None:
        """Start the flows that share one read together, once every core is ready for its own."""
        gathered = self._gathering.setdefault(multicast, [])
        gathered.append((flow, first_beat))
        flow.shared_bytes_per_cycle /= multicast.cores
        if len(gathered) == multicast.cores:
            delay_cycles = max(0, max(cycle for _, cycle in gathered) - self._env.now)
            for member, _ in self._gathering.pop(multicast):
                self.add(member, delay_cycles)

    def visit(self, state: Visitor) -> None:
        """The flows that have started, and those that wait for the rest of their multicast."""
        state.same(*map(Flow.facts, self._flows))
        if self._flows:
            self._updated = state.cycle(self._updated)
        if self._alarm_cycle >= 0:
            self._alarm_cycle = state.cycle(self._alarm_cycle)
        for multicast, gathered in self._gathering.items():
            state.same(state.number(multicast), *(flow.facts() for flow, _ in gathered))
            gathered[:] = [(flow, state.cycle(first_beat)) for flow, first_beat in gathered]

    def has_dropped(self, alarm: Alarm) -> bool:
        """Whether it is one of its own that will have no effect."""
        return alarm is not self._alarm and alarm.callbacks == [self._ring]

    def _ring(self, alarm: Alarm) -> None:
        if alarm is self._alarm:
            self._alarm_cycle = -1
            self._update(None)

    def _update(self, arriving: Any) -> None:
        now, flows = self._env.now, self._flows
        if now != self._updated:
            self._advance(now)
        if arriving is not None:
            flows.append(arriving)
        # Of the flows that start in one cycle, the last divides for all.
        if flows and type(self._env.next_in_cycle()) is not Flow:
            delay_cycles = math.ceil(self._divide() - _EPSILON_CYCLES) or 1
            if now + delay_cycles != self._alarm_cycle:
                self._alarm_cycle = now + delay_cycles
                self._alarm = Alarm(self._ring)
                self._env.schedule(self._alarm, DATA_MOVES, delay_cycles)

    def _advance(self, now: int) -> None:
        elapsed_cycles, self._updated = now - self._updated, now
        ended = []
        for flow in self._flows:
            flow.remaining_cycles -= elapsed_cycles * flow.speed
            if flow.remaining_cycles <= _EPSILON_CYCLES:
                ended.append(flow)
        if not ended:
            return
        if len(ended) > 1:
            ended.sort(key=_CORE)
        self._is_updating = True
        for flow in ended:
            self._flows.remove(flow)
            flow.finished(now)
        self._is_updating = False

    def _divide(self) -> float:
        """Set every flow's speed. Gives the time until the first one ends."""
        flows = self._flows
        if self._is_plain:
            return _share_dram(flows, self._bytes_per_cycle)
        for flow in flows:
            flow.speed = 1.0
        if self._shared_ports:
            _share_ports(flows)
        if self._device:
            self._interfere(self._device)
        self._share_memories()
        return min([flow.remaining_cycles / flow.speed for flow in flows if flow.speed])

    def _interfere(self, device: Device) -> None:
        """A flow's bytes become those that the channels could move in the time that it takes."""
        pairs = [(flow, flow.demand) for flow in self._flows if flow.demand]
        per_channel = self._bytes_per_cycle / device.channels
        if len(pairs) == 1:
            pairs[0][0].bytes_per_cycle = per_channel * pairs[0][1].alone
            return
        is_mixed = len({demand.writing for _, demand in pairs}) > 1
        may_meet = device.channels > device.spread_channels
        for flow, demand in pairs:
            flow.bytes_per_cycle = per_channel * (
                demand.in_turns if is_mixed else demand.among_others
            )
            may_meet |= demand.dwells
        if may_meet and len(rivals := [pair for pair in pairs if not pair[0].yields]) > 1:
            loads = [flow.bytes_per_cycle / per_channel for flow, _ in rivals]
            speeds = speeds_of(device, [demand for _, demand in rivals], loads)
            for (flow, _), speed in zip(rivals, speeds, strict=True):
                flow.speed = min(flow.speed, speed)

    def _share_memories(self) -> None:
        """A flow that needs two memories runs at the pace of the one that slows it most."""
        left = self._capacities
        urgent = [flow for flow in self._flows if not flow.yields]
        _share_all(urgent, left)
        if len(urgent) < len(self._flows):
            left = [(sram, rate - sum(_demands(_users(urgent, sram), sram))) for sram, rate in left]
            _share_all([flow for flow in self._flows if flow.yields], left)


def _share_ports(flows: list[Flow]) -> None:
    """A core's read and write each get what the other leaves of their port, and at least half."""
    first_on_core: dict[int, Flow] = {}
    for flow in flows:
        other = first_on_core.setdefault(flow.core, flow)
        if other is not flow and flow.beats_per_cycle + other.beats_per_cycle > 1:
            for one, rival in ((flow, other), (other, flow)):
                one.speed = min(1, max(0.5, 1 - rival.beats_per_cycle) / one.beats_per_cycle)


def _fair_share(demands: list[float], left: float) -> float:
    """The most that any flow gets: modest ones all that they ask for, the others equal shares."""
    if sum(demands) <= left:
        return math.inf
    demands.sort()
    unserved = len(demands)
    for demand in demands:
        if demand > left / unserved:
            return left / unserved
        left, unserved = left - demand, unserved - 1
    return math.inf


def _share_dram(flows: list[Flow], bytes_per_cycle: float) -> float:
    """Where a flat DRAM is all that flows meet in. Gives the time until the first one ends."""
    fair = _fair_share([flow.bytes_per_cycle for flow in flows], bytes_per_cycle)
    soonest = math.inf
    for flow in flows:
        flow.speed = speed = fair / flow.bytes_per_cycle if flow.bytes_per_cycle > fair else 1.0
        if (cycles := flow.remaining_cycles / speed) < soonest:
            soonest = cycles
    return soonest


def _share_all(flows: list[Flow], capacities: _Capacities) -> None:
    for sram, left in capacities:
        users = _users(flows, sram)
        demands = _demands(users, sram)
        fair = _fair_share(demands[:], left * (left > _EPSILON_BYTES))
        for flow, demand in zip(users, demands, strict=True) if fair < math.inf else ():
            if demand > fair:
                flow.speed = fair / (flow.shared_bytes_per_cycle if sram else flow.bytes_per_cycle)


def _users(flows: list[Flow], sram: str | None) -> list[Flow]:
    return [flow for flow in flows if flow.sram == sram] if sram else flows


def _demands(flows: list[Flow], sram: str | None) -> list[float]:
    if sram:
        return [flow.shared_bytes_per_cycle * flow.speed for flow in flows]
    return [flow.bytes_per_cycle * flow.speed for flow in flows]
