"""A DMA engine: a read and a write channel behind one queue for set-up and flushes.

Each core has one, and so has each shared SRAM.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.bursts import IDLE
from tilespad.accel.cost.transfers import Transfer, memory_delay_cycles, whole_cycles
from tilespad.accel.counters.meters import Slice, Tally
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.machine.arbiter import Arbiter, Flow
from tilespad.accel.machine.dram import Access
from tilespad.accel.machine.interference import Demand
from tilespad.accel.machine.port import SharedPort
from tilespad.accel.machine.unit import Run, Task, describe
from tilespad.accel.spec.memories import OnChip


class DmaEngine:
    """The two channels and what they share. `number` is a core's, or past them all."""

    def __init__(
        self, run: Run, number: int, arbiter: Arbiter | None, fills: OnChip | None = None
    ) -> None:
        self.owner = f"sram.{fills.name}" if fills else f"core{number}"
        self.name = f"{self.owner}.dma"
        self.meter = run.meter(self.name)
        self.number = number
        self.arbiter = arbiter
        self.fills = fills
        self.users = 0  # stages
        self.queue_free = 0
        self.row_miss_cycles = 0  # of the transfers in hand, and not yet charged
        is_exact = run.hardware.dma.port == "shared" and arbiter is None
        self.shared_port = SharedPort(run.env, run.hardware, 1 + number) if is_exact else None
        self.load, self.store = DmaChannel("load", self, run), DmaChannel("store", self, run)

    def charge_row_misses(self, elapsed_cycles: int, tally: Tally) -> int:
        """As a transfer ends. Gives how much of the time since the last one was such a stall."""
        cycles = min(elapsed_cycles, self.row_miss_cycles)
        self.row_miss_cycles = (self.row_miss_cycles - cycles) * (self.meter.active > 1)
        self.meter.stall_cycles["row_misses"] += cycles
        tally.events["row_miss_cycles"] += cycles
        return cycles

    def visit(self, state: Visitor) -> None:
        """Its queue, its channels and its counts."""
        state.same(self.row_miss_cycles)
        self.queue_free = state.stamp(self.queue_free)
        for part in (self.meter, self.load, self.store, self.shared_port):
            if part:
                part.visit(state)

    def dismantle(self) -> None:
        """The parts refer to each other, which would keep tensors until the next collection."""
        for part in (self.load, self.store, self):
            vars(part).clear()


class DmaChannel:
    """One direction. Transfers overlap in it, but move their data in the order they start."""

    def __init__(self, kind: str, engine: DmaEngine, run: Run) -> None:
        self.kind = kind
        self.in_hand = 0
        self.after_each: Callable[[int], None] | None = None  # told the cycle
        self._writing = kind == "store"
        self._engine = engine
        self._meter = engine.meter
        self._arbiter = engine.arbiter
        self._core = engine.number
        self._priority: Any = 1 + engine.number
        self._env: Any = run.env
        self._setup_cycles = run.hardware.dma.setup_cycles
        self._dram_bytes_per_cycle = run.hardware.dram_bytes_per_cycle
        self._slices = run.measurement.slices
        self.track = run.track(f"{engine.owner}.{kind}")
        self._hardware = run.hardware
        self._access: Access | None = None  # of the latest transfer, on a DRAM device
        self._state = IDLE
        self._clock = 0  # of the latest address, which `_state` counts from
        self._data_end = 0
        self._done = 0
        self._waiting: deque[tuple[Task, Transfer, int]] = deque()

    def start(self, task: Task, now: int, cause: str) -> None:
        """Queue for set-up and flushes, then for the channel."""
        command, route, meter = task.command, task.route, self._meter
        if not route.lowest_offset <= command.offset <= route.highest_offset:
            raise InvariantError(f"the {describe(command)} reaches outside that tensor")
        route.uses[command.block] += 1
        self.in_hand += 1
        if not meter.active:
            meter.stall_cycles[cause] += now - meter.since
            meter.since = now
        meter.active += 1
        task.started = offered = now
        if route.homes:
            transfer = route.by_way_of_home(task, self._core, now)
        else:
            transfer = route.fixed or route.from_dram(command.offset)
            task.dram_bytes = transfer.dram_bytes
        if not route.coherent:
            engine = self._engine
            offered = (now if now > engine.queue_free else engine.queue_free) + self._setup_cycles
            engine.queue_free = offered + transfer.flush_cycles
            route.flush_cycles += transfer.flush_cycles
        if self._engine.shared_port is not None:
            self._engine.shared_port.offer(self._writing, offered, transfer.descriptors(), task)
        elif self._arbiter is None:
            self._time_alone(task, transfer, offered)
            self._env.schedule(task, self._priority, self._done - now)
        else:
            self._waiting.append((task, transfer, offered))
            if len(self._waiting) == 1:
                self._stream_next(now)

    def visit(self, state: Visitor) -> None:
        """What it has in hand, and when it is free for more."""
        state.same(self.in_hand, self._state, *(state.number(task) for task, *_ in self._waiting))
        if self._state is not IDLE:
            self._clock = state.stamp(self._clock)
        self._data_end, self._done = state.stamp(self._data_end), state.stamp(self._done)
        state.stamp(self.track.end)  # the track moves on by itself
        self._waiting = deque((task, its, state.cycle(at)) for task, its, at in self._waiting)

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
        if first_beat < previous_end:  # behind a transfer on another interface
            self._postpone(previous_end - first_beat)
            first_beat = previous_end
        self._access = None
        if task.route.in_device and task.dram_bytes:
            first_beat = self._open_rows(task, offered, first_beat, previous_end)
        cycles = self._data_end - first_beat
        late = memory_delay_cycles(cycles, task.dram_bytes, self._dram_bytes_per_cycle)
        if task.shared:
            rate = task.shared.bytes_per_cycle
            late = max(late, memory_delay_cycles(cycles, task.shared_bytes, rate))
        if late:
            self._postpone(late)
        if self._done < previous_done:
            self._done = previous_done
        return first_beat, beats

    def _open_rows(self, task: Task, offered: int, first_beat: int, previous_end: int) -> int:
        """Slow the transfer to what a DRAM device allows. Gives its first beat's new cycle."""
        route, memory = task.route, self._hardware.memory
        access = self._access = route.in_device.access(
            task.command.offset, task.dram_share, first_beat, self, route.tally
        )
        walk, cycles = access.walk, self._data_end - first_beat
        task.dram_bytes = round(walk.bursts * access.share) * walk.burst_bytes
        # Its first row opens while it waits for its turn, if its first request could go ahead.
        earliest = offered + self._hardware.dma.pipeline_cycles
        waited = first_beat - earliest - memory.latency_of(writing=self._writing)
        hidden = max(0, min(waited, walk.lead_cycles))
        start = max(0, walk.extra_latency_cycles + access.opening_cycles - hidden)
        # On an idle channel that is latency, which the transfers in hand wait out side by side.
        sharers = self._meter.active if first_beat > previous_end else 1
        if odds := access.closes_own_row:
            start += odds * max(0, previous_end - first_beat + walk.reopening_cycles - start)
            sharers = 1 if odds == 1 else sharers
        unmissed = walk.cycles("open") * access.share
        streams = (max(access.cycles - access.opening_cycles, unmissed), unmissed)
        stream, ideal = (max(cycles, whole_cycles(one / memory.awake_share)) for one in streams)
        start_cycles = whole_cycles(start)
        late_cycles = whole_cycles(max(0, walk.extra_latency_cycles - hidden))
        missed_cycles = (start_cycles - late_cycles) // sharers + stream - ideal
        self._engine.row_miss_cycles += missed_cycles
        if walk.is_conflicting:
            route.tally.conflicts[walk.stride_bytes] += missed_cycles
        self._postpone(start_cycles + stream - cycles)
        return first_beat + start_cycles

    def _time_lines(self, task: Task, transfer: Transfer, offered: int) -> int:
        region = task.command.region
        tile = (region.tensor, task.command.offset, region.shape)
        latency, stream, task.dram_bytes = task.route.coherent.time(
            region.interface, self._core, region.tensor, tile, transfer.lines, self._writing
        )
        task.dram_share = task.dram_bytes / transfer.dram_bytes
        task.route.cached_bytes += max(0, region.size_bytes - task.dram_bytes)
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
        assert self._arbiter
        if self._access:
            awake_cycles = cycles * self._hardware.memory.awake_share
            flow.demand = Demand(self._access, awake_cycles, self._writing)
        if task.shared:
            flow.sram, flow.shared_bytes_per_cycle = task.shared.name, task.shared_bytes / cycles
            flow.yields = self._engine.fills is not None
            if not self._writing and task.command.multicast:
                self._arbiter.join(task.command.multicast, flow, first_beat)
                return
        self._arbiter.add(flow, first_beat - now)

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
        meter, now, route, issuer = self._meter, self._env.now, task.route, task.issuer
        busy = now - meter.since
        if task.lost_cycles and busy:
            # The engine stalled for the share of its time at the head of the channel that it lost.
            at_head = now - (task.started if task.started > self.track.end else self.track.end)
            lost = busy * task.lost_cycles // at_head if at_head > task.lost_cycles else busy
            meter.stall_cycles["memory_contention"] += lost
            busy -= lost
        route.working[self._engine.name] += busy
        if self._engine.row_miss_cycles:
            busy -= self._engine.charge_row_misses(busy, route.tally)
        meter.busy_cycles += busy
        route.dram_bytes += task.dram_bytes
        if self._slices is not None:
            what = (issuer.op, self._engine.name, self.kind, task.tile)
            moved = (task.command.region.size_bytes, task.dram_bytes)
            self._slices.append(Slice(*what, meter.since, busy, now, *moved))
        meter.since = now
        meter.active -= 1
        self.in_hand -= 1
        self.track.add(task.started, now, route.region.size_bytes)
        if issuer.datapath is not None:
            issuer.datapath.copy(task.command, task.homes)
        issuer.retire(task, now)
        if self.after_each:
            self.after_each(now)
