"""The SimPy machine: the host takes one operator through its three phases."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping

import numpy as np
import simpy

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.host import host_time
from tilespad.accel.counters.meters import Measurement, Meter, Slice
from tilespad.accel.isa.commands import HostWork, Launch, Stage
from tilespad.accel.machine.arbiter import SharedMemory, can_contend
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.compute import KernelCosts
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.dma import MemorySystem
from tilespad.accel.machine.unit import Run
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.values.scratchpad import check_buffers
from tilespad.accel.values.tensors import Tensors, with_padded_rows

Process = Generator[simpy.Event, None, None]
_JOBS_BETWEEN_REPORTS = 32


def simulate(
    hardware: Hardware,
    launch: Launch,
    tensors: Tensors | None = None,
    *,
    l2_hit_shares: Mapping[str, float] | None = None,
    trace: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Measurement:
    """Run one operator. Without `tensors` no bytes move, and the cycles are the same.

    `l2_hit_shares` is the share of each tensor that the L2 serves on first touch.
    """
    run = Run(simpy.Environment(), hardware, Measurement(slices=[] if trace else None))
    machine = _Machine(run, launch, tensors, l2_hit_shares or {}, progress)
    host = run.env.process(machine.operator())
    with np.errstate(all="ignore"):
        run.env.run()
    if not host.processed:  # SimPy returns silently from a deadlock
        stuck = [core.blocked() for core in machine.cores if not core.done.triggered]
        raise InvariantError("deadlock: " + "; ".join(stuck))
    _check_meters(run.measurement)
    return run.measurement


class _Machine:
    def __init__(
        self,
        run: Run,
        launch: Launch,
        tensors: Tensors | None,
        l2_hit_shares: Mapping[str, float],
        progress: Callable[[float], None] | None,
    ) -> None:
        self.cores: list[Core] = []
        self._run = run
        self._launch = launch
        self._tensors = tensors
        self._coherent = CoherentPorts(run.hardware, l2_hit_shares, run.measurement.events)
        self._costs = KernelCosts(run.hardware)
        self._host = run.measurement.meters["host"] = Meter()
        self._progress = progress
        self._jobs_taken = 0

    def operator(self) -> Process:
        env, launch, measurement = self._run.env, self._launch, self._run.measurement
        staged = self._staged()
        yield from self._work("tensor_prep", launch.prep)
        measurement.prep_cycles = start = int(env.now)

        yield from self._work("compute", launch.on_host)
        if launch.stages:
            cycles = self._run.hardware.host.launch_cycles
            measurement.events["launch_cycles"] += cycles
            yield from self._occupy_host("launch", cycles, 0, cycles)
        launched = int(env.now)
        for stage in launch.stages:
            yield from self._stage(stage, staged)
        end = int(env.now)
        measurement.compute_cycles = end - start
        self._host.stall_cycles["waiting_for_cores"] += end - launched
        for name, meter in measurement.meters.items():
            if name != "host":
                meter.idle_until(end, "idle")
        memory = self._run.meter("memory")
        dram_cycles = measurement.events["dram_bytes"] / self._run.hardware.dram_bytes_per_cycle
        memory.busy_cycles = math.ceil(dram_cycles - 1e-6)
        memory.stall_cycles["idle"] = measurement.compute_cycles - memory.busy_cycles

        yield from self._work("finalization", launch.finalization)
        measurement.finalization_cycles = int(env.now) - end
        self._unstage(staged)

    def _work(self, phase: str, work: HostWork) -> Process:
        self._run.measurement.events["host_dram_bytes"] += 2 * work.copied_bytes
        yield from self._occupy_host(phase, *host_time(work, self._run.hardware))

    def _occupy_host(
        self, kind: str, cycles: int, stall_cycles: int, thread_cycles: int
    ) -> Process:
        if not cycles:
            return
        measurement, start = self._run.measurement, int(self._run.env.now)
        yield self._run.env.timeout(cycles)
        self._host.busy_cycles += cycles - stall_cycles
        self._host.stall_cycles["memory_bandwidth"] += stall_cycles
        measurement.events["host_thread_cycles"] += thread_cycles
        self._run.track(f"host.{kind}").add(start, start + cycles)
        if measurement.slices is not None:
            measurement.slices.append(
                Slice("host", kind, 0, start, cycles - stall_cycles, start + cycles)
            )

    def _stage(self, stage: Stage, tensors: Tensors | None) -> Process:
        run, measurement = self._run, self._run.measurement
        check_buffers(stage.buffers, run.hardware.scratchpad)
        held_bytes = sum(buffer.size_bytes for buffer in stage.buffers)
        measurement.scratchpad_peak_bytes = max(measurement.scratchpad_peak_bytes, held_bytes)
        contended = can_contend(run.hardware, stage.interfaces)
        arbiter = SharedMemory(run.env, run.hardware) if contended else None
        system = MemorySystem(run, self._launch.tensor_elements, tensors, self._coherent, arbiter)
        self.cores = [
            Core(index, system, self._costs, stage, self._reported(jobs))
            for index, jobs in enumerate(deal(stage, run.hardware.cores))
        ]
        for name, meter in measurement.meters.items():
            if name != "host":
                meter.idle_until(
                    int(run.env.now), "launch" if stage is self._launch.stages[0] else "idle"
                )
        for core in self.cores:
            core.start()
        yield run.env.all_of([core.done for core in self.cores])
        while self.cores:
            self.cores.pop().dismantle()

        for event, routes in (("read_bytes", system.loads), ("written_bytes", system.stores)):
            measurement.events[event] += sum(
                r.size_bytes * route.uses for r, route in routes.items()
            )
        stored = sum(math.prod(r.shape) * route.uses for r, route in system.stores.items())
        if stored != stage.stored_elements:
            raise InvariantError(f"{stored} elements were stored, not {stage.stored_elements}")

    def _reported(self, jobs: Iterable[int]) -> Iterable[int]:
        return jobs if self._progress is None else self._reporting(jobs, self._progress)

    def _reporting(self, jobs: Iterable[int], progress: Callable[[float], None]) -> Iterator[int]:
        total = sum(stage.jobs for stage in self._launch.stages)
        for job in jobs:
            self._jobs_taken += 1
            if not self._jobs_taken % _JOBS_BETWEEN_REPORTS:
                progress(self._jobs_taken / total)
            yield job

    def _staged(self) -> Tensors | None:
        """The tensors as the cores see them. Other packed tiles need no copy to get their values."""
        if self._tensors is None:
            return None
        padded = self._launch.padded_rows
        return self._tensors | {
            name: with_padded_rows(self._tensors[name], *padded[name]) for name in padded
        }

    def _unstage(self, staged: Tensors | None) -> None:
        if self._tensors is not None and staged is not None:
            for name in self._launch.outputs:
                if name in self._launch.padded_rows:
                    row, pitch = self._launch.padded_rows[name]
                    self._tensors[name].reshape(-1, row)[:] = staged[name].reshape(-1, pitch)[
                        :, :row
                    ]


def deal(stage: Stage, cores: int) -> list[Iterable[int]]:
    """Each working core's jobs: a block of neighbours, or whichever is next when it is free."""
    cores = min(cores, stage.jobs)
    if not stage.first_free:
        edges = [-(-core * stage.jobs // cores) for core in range(cores + 1)]
        return [range(*pair) for pair in itertools.pairwise(edges)]
    # At the start every core is free, so the first jobs go round in core order.
    opening = min(stage.jobs, cores * stage.jobs_in_flight)
    rest = iter(range(opening, stage.jobs))
    return [itertools.chain(range(core, opening, cores), rest) for core in range(cores)]


def _check_meters(measurement: Measurement) -> None:
    for name, meter in measurement.meters.items():
        period = measurement.total_cycles if name == "host" else measurement.compute_cycles
        parts = [meter.busy_cycles, *meter.stall_cycles.values()]
        if min(parts) < 0 or sum(parts) != period:
            raise InvariantError(
                f"{name} was busy for {meter.busy_cycles} cycles and stalled for "
                f"{dict(meter.stall_cycles)}, out of {period}"
            )
