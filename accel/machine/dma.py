"""A core's DMA engine: a read and a write channel behind one queue for set-up and flushes."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.bursts import IDLE
from tilespad.accel.cost.transfers import Transfer, byte_runs, transfers_for, whole_cycles
from tilespad.accel.counters.meters import Slice
from tilespad.accel.isa.commands import Region
from tilespad.accel.isa.dtypes import BYTES
from tilespad.accel.machine.arbiter import Flow, SharedMemory
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.port import SharedPort
from tilespad.accel.machine.unit import Retire, Run, Task, describe
from tilespad.accel.values.scratchpad import ScratchpadBytes
from tilespad.accel.values.tensors import Tensors, region_array


class Route:
    """One region's way between memory and the scratchpads, and how often it was taken."""

    def __init__(self, system: "MemorySystem", region: Region, writing: bool) -> None:
        reach = [(n - 1) * stride for n, stride in zip(region.shape, region.strides, strict=True)]
        elements = system.tensor_elements[region.tensor]
        if region.gather:
            elements = elements // region.gather.rows * region.gather.picked
        self.lowest_offset = -sum(step for step in reach if step < 0)
        self.highest_offset = elements - 1 - sum(step for step in reach if step > 0)
        self.coherent = region.interface != "dma"
        self.uses = 0
        self._known = system.transfers
        self._writing = writing
        self._runs = byte_runs(region)
        self._element_bytes = BYTES[region.dtype]
        # The host starts each packed tile on a boundary.
        self.fixed: Transfer | None = (
            self._known.get(writing, self._runs, 0) if region.packed else None
        )

    def transfer(self, offset: int) -> Transfer:
        """The transfer of the tile at `offset`. Every tensor starts on a boundary."""
        phase_bytes = offset * self._element_bytes % self._known.period_bytes
        return self._known.get(self._writing, self._runs, phase_bytes)


@dataclass
class MemorySystem:
    """What lies behind every core's DMA."""

    run: Run
    tensor_elements: Mapping[str, int]
    tensors: Tensors | None
    coherent: CoherentPorts
    arbiter: SharedMemory | None
    loads: dict[Region, Route] = field(default_factory=dict)
    stores: dict[Region, Route] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.transfers = transfers_for(self.run.hardware)


class DmaEngine:
    """The two channels and what they share."""

    def __init__(
        self, system: MemorySystem, core: int, scratchpad: ScratchpadBytes | None, retire: Retire
    ) -> None:
        self.name = f"core{core}.dma"
        self.meter = system.run.meter(self.name)
        self.queue_free = 0
        run = system.run
        is_exact = run.hardware.dma.port == "shared" and system.arbiter is None
        self.shared_port = SharedPort(run.env, run.hardware) if is_exact else None
        self.load = DmaChannel("load", self, system, core, scratchpad, retire)
        self.store = DmaChannel("store", self, system, core, scratchpad, retire)


class DmaChannel:
    """One direction. Transfers overlap in it, but move their data in the order they start."""

    def __init__(
        self,
        kind: str,
        engine: DmaEngine,
        system: MemorySystem,
        core: int,
        scratchpad: ScratchpadBytes | None,
        retire: Retire,
    ) -> None:
        run = system.run
        self.kind = kind
        self._writing = kind == "store"
        self._engine = engine
        self._meter = engine.meter
        self._system = system
        self._routes = system.stores if self._writing else system.loads
        self._core = core
        self._priority: Any = 1 + core
        self._scratchpad = scratchpad
        self._retire = retire
        self._env: Any = run.env
        self._hardware = run.hardware
        self._setup_cycles = run.hardware.dma.setup_cycles
        self._dram_bytes_per_cycle = run.hardware.dram_bytes_per_cycle
        self._measurement = run.measurement
        self._track = run.track(f"core{core}.{kind}")
        self._state = IDLE
        self._clock = 0  # of the latest address, which `_state` counts from
        self._data_end = 0
        self._done = 0
        self._waiting: deque[tuple[Task, Transfer, int]] = deque()
        self._flush_cycles = self._dram_bytes = 0

    def start(self, task: Task, now: int, cause: str) -> None:
        """Queue for set-up and flushes, then for the channel."""
        command, meter = task.command, self._meter
        route = self._routes.get(command.region)
        if route is None:
            route = self._routes[command.region] = Route(
                self._system, command.region, self._writing
            )
        if not route.lowest_offset <= command.offset <= route.highest_offset:
            raise InvariantError(f"the {describe(command)} reaches outside that tensor")
        route.uses += 1
        if not meter.active:
            meter.stall_cycles[cause] += now - meter.since
            meter.since = now
        meter.active += 1
        task.started = offered = now
        task.route = route
        transfer = route.fixed or route.transfer(command.offset)
        if not route.coherent:
            engine = self._engine
            offered = (now if now > engine.queue_free else engine.queue_free) + self._setup_cycles
            engine.queue_free = offered + transfer.flush_cycles
            self._flush_cycles += transfer.flush_cycles
        if self._engine.shared_port is not None:
            self._dram_bytes += transfer.dram_bytes
            task.dram_bytes = transfer.dram_bytes
            on_done = partial(self._finish_at, task)
            self._engine.shared_port.offer(self._writing, offered, transfer.descriptors(), on_done)
        elif self._system.arbiter is None:
            self._time_alone(task, transfer, offered)
            self._env.schedule(task, self._priority, self._done - now)
        else:
            self._waiting.append((task, transfer, offered))
            if len(self._waiting) == 1:
                self._stream_next(now)

    def _finish_at(self, task: Task, cycle: int) -> None:
        self._env.schedule(task, self._priority, cycle - self._env.now)

    def _time_alone(self, task: Task, transfer: Transfer, offered: int) -> tuple[int, int]:
        """Advance the channel as if nothing competed. Gives its first beat's cycle, and its beats."""
        previous_end, previous_done = self._data_end, self._done
        if task.route.coherent:
            first_beat, beats = self._time_lines(task, transfer, offered), 0
        else:
            clock = self._clock
            if offered - clock > self._state.horizon:
                clock, timing = offered, transfer.alone
            else:
                timing = transfer.time(self._state, offered - clock)
            first_beat, beats = clock + timing.first_beat, timing.beats
            self._data_end = clock + timing.data_end
            self._done = clock + timing.done
            self._clock = clock + timing.latest_address
            self._state = timing.state
            task.dram_bytes = transfer.dram_bytes
        if first_beat < previous_end:  # behind a transfer on another interface
            self._postpone(previous_end - first_beat)
            first_beat = previous_end
        dram_end = first_beat + whole_cycles(task.dram_bytes / self._dram_bytes_per_cycle)
        if dram_end > self._data_end:
            self._postpone(dram_end - self._data_end)
        if self._done < previous_done:
            self._done = previous_done
        self._dram_bytes += task.dram_bytes
        return first_beat, beats

    def _time_lines(self, task: Task, transfer: Transfer, offered: int) -> int:
        region = task.command.region
        tile = (region.tensor, task.command.offset, region.shape)
        latency, stream, task.dram_bytes = self._system.coherent.time(
            region.interface, self._core, region.tensor, tile, transfer.lines, self._writing
        )
        first_beat = max(offered + latency, self._data_end)
        self._data_end = self._done = first_beat + stream
        return first_beat

    def _postpone(self, cycles: int) -> None:
        self._clock += cycles
        self._data_end += cycles
        self._done += cycles

    def _stream_next(self, now: int) -> None:
        task, transfer, offered = self._waiting[0]
        first_beat, beats = self._time_alone(task, transfer, offered)
        cycles = self._data_end - first_beat
        flow = Flow(self._core, cycles, task.dram_bytes / cycles, beats / cycles, self._streamed)
        assert self._system.arbiter
        self._system.arbiter.add(flow, first_beat - now)

    def _streamed(self, now: int) -> None:
        task = self._waiting.popleft()[0]
        if now != self._data_end:
            task.lost_cycles = now - self._data_end
            self._postpone(task.lost_cycles)
        self._env.schedule(task, self._priority, self._done - now)
        if self._waiting:
            self._stream_next(now)

    def finish(self, task: Task) -> None:
        """Move the bytes, and charge the engine's time since the last transfer ended."""
        meter, now = self._meter, self._env.now
        busy = now - meter.since
        if task.lost_cycles and busy:
            # The engine stalled for the share of its time at the head of the channel that it lost.
            at_head = now - (task.started if task.started > self._track.end else self._track.end)
            lost = busy * task.lost_cycles // at_head if at_head > task.lost_cycles else busy
            meter.stall_cycles["memory_contention"] += lost
            busy -= lost
        meter.busy_cycles += busy
        if self._measurement.slices is not None:
            moved = (task.command.region.size_bytes, task.dram_bytes)
            slice_ = Slice(self._engine.name, self.kind, task.tile, meter.since, busy, now, *moved)
            self._measurement.slices.append(slice_)
        meter.since = now
        meter.active -= 1
        self._track.add(task.started, now)
        if self._scratchpad is not None:
            self._copy(task, self._scratchpad)
        self._retire(task, now)

    def _copy(self, task: Task, scratchpad: ScratchpadBytes) -> None:
        assert self._system.tensors is not None
        command = task.command
        in_memory = region_array(self._system.tensors, command.region, command.offset)
        if self._writing:
            in_memory[...] = scratchpad.array(command.block)
        else:
            scratchpad.array(command.block)[...] = in_memory

    def close(self) -> None:
        """Add up the stage's counters."""
        self._measurement.events["flush_cycles"] += self._flush_cycles
        self._measurement.events["dram_bytes"] += self._dram_bytes
