"""The host: one stage at a time, the earliest that is ready, with the cores' needs before its ops."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from tilespad.accel.cost.host import HostTime, host_time, host_walks
from tilespad.accel.counters.meters import HOST, Slice
from tilespad.accel.isa.stages import HostStage, Stage
from tilespad.accel.machine.agenda import DATA_MOVES, Alarm
from tilespad.accel.machine.arbiter import Arbiter, Flow
from tilespad.accel.machine.unit import Run
from tilespad.accel.spec.hardware import DRAM

_NO_CORE = -1


class Host:
    """With an arbiter, its bytes compete for the DRAM with the cores'."""

    def __init__(self, run: Run, arbiter: Arbiter | None, stages: Sequence[Stage]) -> None:
        time = cache(partial(host_time, hardware=run.hardware))
        self._times = {stage: time(stage.work) for stage in stages if isinstance(stage, HostStage)}
        self.needless = {stage for stage, time in self._times.items() if not time.cycles}
        self.competes = arbiter is not None
        self._run = run
        self._arbiter = arbiter
        self._meter = run.meter("host")
        self._ready: list[tuple[tuple[bool, int], HostStage, HostTime]] = []
        self._is_busy = False
        self._launches_ahead_cycles = 0  # since the last that the cores waited for
        # The end of the stage in hand, unless that competes for the DRAM.
        self.alarm: Alarm | None = None
        self.next_cycle = math.inf
        self.copies = 0  # stages that have competed, counted as they start and as they end

    @property
    def is_copying(self) -> bool:
        """Whether it competes for the DRAM now."""
        return bool(self.copies % 2)

    def awaited(self, stage: HostStage) -> None:
        """Its end was the last thing that the cores waited for."""
        if stage.work.launches:
            events = self._run.measurement.tallies[stage.op].events
            events["awaited_launch_cycles"] += self._times[stage].cycles
            events["pacing_launch_cycles"] += self._launches_ahead_cycles  # it queued behind those
            self._launches_ahead_cycles = 0

    def offer(self, position: int, stage: HostStage) -> None:
        """Queue a stage. The `needless` ones take no time, and do not come here."""
        rank = stage.kind == "compute", position
        heapq.heappush(self._ready, (rank, stage, self._times[stage]))

    def take(self, done: Callable[[HostStage], None]) -> HostStage | None:
        """Start the next stage, if there is one and the host is free."""
        if self._is_busy or not self._ready:
            return None
        _, stage, time = heapq.heappop(self._ready)
        self._is_busy = True
        self._meter.idle_until(self._run.env.now, "waiting_for_cores")
        finish = partial(self._finish, stage, time, done)
        if self._arbiter and (size_bytes := 2 * stage.work.copied_bytes):
            self.copies += 1
            self._arbiter.add(Flow(_NO_CORE, time.cycles, size_bytes / time.cycles, 0, finish), 0)
        else:
            self.alarm, self.next_cycle = Alarm(finish), self._run.env.now + time.cycles
            self._run.env.schedule(self.alarm, DATA_MOVES, time.cycles)
        return stage

    def _finish(
        self, stage: HostStage, time: HostTime, done: Callable[[HostStage], None], _: Any
    ) -> None:
        run, meter = self._run, self._meter
        start, now, busy = meter.since, run.env.now, time.cycles - time.stall_cycles
        meter.busy_cycles += busy
        meter.since += busy
        meter.idle_until(now, "memory_bandwidth")
        tally = run.measurement.tallies[stage.op]
        tally.events["host_thread_cycles"] += time.thread_cycles
        tally.events[f"host_{stage.kind}_cycles"] += now - start
        if stage.work.launches:
            self._launches_ahead_cycles += now - start
        if stage.work.starts:
            tally.events["program_start_cycles"] += now - start
        tally.events["host_dram_bytes"] += (size_bytes := 2 * stage.work.copied_bytes)
        # An op's bytes compete with the cores' for the DRAM, if the two can run together.
        competing_bytes = size_bytes if self._arbiter and stage.kind == "compute" else 0
        tally.events["competing_host_bytes"] += competing_bytes
        for count, walk in host_walks(stage.work, run.hardware):
            tally.events["dram_activates"] += count * walk.activates
            if walk.is_conflicting:
                lost_cycles = count * (walk.cycles("other") - walk.cycles("open"))
                tally.conflicts[walk.stride_bytes] += min(time.stall_cycles, round(lost_cycles))
        tally.read_bytes[DRAM] += stage.work.read_bytes
        tally.written_bytes[DRAM] += stage.work.written_bytes
        tally.moved_bytes[DRAM, HOST] += stage.work.read_bytes
        tally.moved_bytes[HOST, DRAM] += stage.work.written_bytes
        run.track(f"host.{stage.kind}").add(start, now)
        if run.measurement.slices is not None:
            what = (stage.op, "host", stage.kind, 0)
            run.measurement.slices.append(Slice(*what, start, busy, now, 0, competing_bytes))
        self.copies += self.alarm is None
        self._is_busy, self.alarm, self.next_cycle = False, None, math.inf
        done(stage)
