"""The SimPy machine: it starts each stage of a segment once those that it waits for have ended."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np
import simpy

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.banks import device_of
from tilespad.accel.cost.fetch import piece_bytes
from tilespad.accel.counters.meters import Measurement, Tally
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import CoreStage, Fetch, Home, HostStage, Segment, Stage
from tilespad.accel.machine.arbiter import Arbiter, can_contend
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.checks import check_bandwidth, close_books
from tilespad.accel.machine.clock import Clock
from tilespad.accel.machine.compute import KernelCosts
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.dealing import deal
from tilespad.accel.machine.dma import DmaEngine
from tilespad.accel.machine.fetcher import Fetcher
from tilespad.accel.machine.host import Host
from tilespad.accel.machine.ledger import Ledger
from tilespad.accel.machine.open_rows import open_rows_of
from tilespad.accel.machine.routes import Routes
from tilespad.accel.machine.unit import Alarm, Run
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip, filling, memories_of
from tilespad.accel.values.tape import Tape
from tilespad.accel.values.tensors import Tensors

_JOBS_BETWEEN_REPORTS = 32
_AFTER_COMMANDS: Any = 2**29  # as a SimPy priority


class Dram(Protocol):
    """The values behind a run."""

    def tensors_of(self, stage: Stage) -> Tensors:
        """The DRAM's arrays for the tensors that a stage is about to move."""

    def wrote_on_chip(self, tensor: str, first: int, elements: Array) -> None:
        """What a stage left in a home, which the DRAM never sees."""

    def finish(self, op: int) -> None:
        """The op's last stage has ended."""


def simulate(
    hardware: Hardware,
    segment: Segment,
    dram: Dram | None = None,
    *,
    tape: Tape | None = None,
    trace: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Measurement:
    """Run a segment. Without `dram` no bytes move, and the cycles are the same."""
    measurement = Measurement([Tally() for _ in range(segment.ops)], slices=[] if trace else None)
    run = Run(simpy.Environment(), hardware, measurement)
    if device := device_of(hardware):
        run.open_rows = open_rows_of(device)
    machine = _Machine(run, segment, dram, tape or Tape(), progress)
    with np.errstate(all="ignore"):
        machine.run()
    return measurement


@dataclass
class _Running:
    """A stage on the chip."""

    routes: Routes
    start: int
    engines: list[DmaEngine] = field(default_factory=list)
    issuers: list[Core | Fetcher] = field(default_factory=list)
    finished: set[int] = field(default_factory=set)


class _Machine:
    def __init__(
        self,
        run: Run,
        segment: Segment,
        dram: Dram | None,
        tape: Tape,
        progress: Callable[[float], None] | None,
    ) -> None:
        hardware, stages = run.hardware, segment.stages
        self._run = run
        self._stages = stages
        self._dram = dram
        self._progress = progress
        self._jobs = sum(stage.jobs for stage in stages if isinstance(stage, CoreStage))
        self._jobs_taken = 0
        # Only the arbiter knows of homes, and of a host that copies while the cores run.
        self._shares_memory = any(
            segment.ops > 1 and stage.work.copied_bytes
            if isinstance(stage, HostStage)
            else stage.homes
            for stage in stages
        )
        self._arbiter = Arbiter(run.env, hardware)
        self._host = Host(run, self._arbiter if self._shares_memory else None)
        self._clock = Clock(run)
        self._ledger = Ledger(run, segment, None if dram is None else tape)
        events = run.measurement.tallies[0].events
        self._coherent = CoherentPorts(hardware, segment.l2_hit_shares, events)
        self._engines: dict[int, DmaEngine] = {}
        self._running: dict[Stage, _Running] = {}
        self._fetched: defaultdict[int, Tally] = defaultdict(Tally)
        self._stages_left = Counter(stage.op for stage in stages)
        self._waits = [len(stage.waits) for stage in stages]
        self._followers: defaultdict[Stage, list[int]] = defaultdict(list)
        for position, stage in enumerate(stages):
            for earlier in stage.waits:
                self._followers[earlier].append(position)
        self._ready = [(n, "idle") for n, waits in enumerate(self._waits) if not waits]

    def run(self) -> None:
        self._start_ready()
        self._run.env.run()
        if self._stages_left.total():  # SimPy returns silently from a deadlock
            stuck = [
                issuer.blocked()
                for running in self._running.values()
                for number, issuer in enumerate(running.issuers)
                if number not in running.finished
            ]
            raise InvariantError("deadlock: " + ("; ".join(stuck) or "stages wait in a circle"))
        measurement = self._run.measurement
        measurement.times = [self._clock.times_of(op) for op in range(len(measurement.tallies))]
        close_books(self._run, self._fetched, self._clock.now)

    def _start_ready(self) -> None:
        while self._ready:
            position, cause = heapq.heappop(self._ready)
            stage = self._stages[position]
            if not isinstance(stage, HostStage):
                self._start_on_chip(stage, cause)
            elif not self._host.offer(position, stage):
                self._clock.enter(stage)
                self._end(stage)
        if taken := self._host.take(self._end_soon):
            self._clock.enter(taken)

    def _end_soon(self, stage: Stage) -> None:
        """After all else in this cycle, so that no unit is dismantled in mid-step."""

        def end(_: simpy.Event) -> None:
            self._end(stage)
            self._start_ready()

        self._run.env.schedule(Alarm(end), _AFTER_COMMANDS, 0)

    def _end(self, stage: Stage) -> None:
        self._clock.leave(stage)
        if isinstance(stage, HostStage):
            cause = "launch" if stage.kind == "launch" else "waiting_for_host"
            cause = cause if any(stage.work) else "idle"
        else:
            cause = "waiting_for_fetch" if isinstance(stage, Fetch) else "idle"
            self._end_on_chip(stage)
        self._stages_left[stage.op] -= 1
        if self._dram and not self._stages_left[stage.op]:
            self._dram.finish(stage.op)
        for position in self._followers.pop(stage, ()):
            self._waits[position] -= 1
            if not self._waits[position]:
                heapq.heappush(self._ready, (position, cause))

    def _start_on_chip(self, stage: Stage, cause: str) -> None:
        self._clock.enter(stage)
        self._ledger.enter(stage)
        if isinstance(stage, CoreStage):
            starts = self._cores(stage)
        else:
            starts, cause = self._fetchers(stage), "idle"
        self._idle_until_now(self._running[stage], cause)
        for start in starts:
            start()

    def _cores(self, stage: CoreStage) -> list[Callable[[], None]]:
        hardware = self._run.hardware
        running = self._open(stage, hardware, stage.tensor_elements, stage.homes)
        is_contended = self._shares_memory or can_contend(hardware, stage.interfaces)
        costs, starts = KernelCosts(hardware), list[Callable[[], None]]()
        for index, (jobs, commands) in zip(stage.cores, deal(stage, hardware), strict=True):
            dma, done = self._engage(stage, index, self._arbiter if is_contended else None)
            running.issuers.append(core := Core(index, stage, running.routes, dma, costs, done))
            starts.append(partial(core.start, self._reported(jobs), commands))
        return starts

    def _fetchers(self, stage: Stage) -> list[Callable[[], None]]:
        hardware = self._run.hardware
        by_core: defaultdict[int | None, list[tuple[str, Home]]] = defaultdict(list)
        for name, homes in stage.homes.items():
            for home in homes:
                by_core[home.core].append((name, home))
        memories = memories_of(hardware)
        memory = memories[next(stage.homes_used())[0].buffer.memory]
        ends = {name: max(home.end for home in homes) for name, homes in stage.homes.items()}
        running = self._open(stage, filling(hardware, memory), ends, {})
        starts: list[Callable[[], None]] = []
        for core, parts in by_core.items():
            number = hardware.cores + list(memories).index(memory.name) if core is None else core
            dma, done = self._engage(stage, number, self._arbiter, memory if core is None else None)
            size_bytes = piece_bytes(hardware, memory)
            fetcher = Fetcher(stage.op, parts, size_bytes, running.routes, dma, done)
            running.issuers.append(fetcher)
            starts.append(partial(fetcher.start, self._clock.now))
        return starts

    def _open(self, stage: Stage, hardware: Hardware, elements: Any, homes: Any) -> _Running:
        srams = self._ledger.srams
        values = (self._dram.tensors_of(stage), srams) if self._dram and srams else None
        routes = Routes(self._run, hardware, elements, homes, self._coherent, values)
        running = self._running[stage] = _Running(routes, self._clock.now)
        return running

    def _engage(
        self, stage: Stage, number: int, arbiter: Arbiter | None, fills: OnChip | None = None
    ) -> tuple[DmaEngine, Callable[[], None]]:
        """The DMA for the stage's next issuer, which a fetch may share, and how to say `done`."""
        running = self._running[stage]
        if number not in self._engines:
            self._engines[number] = DmaEngine(self._run, number, arbiter, fills)
        engine, position = self._engines[number], len(running.engines)
        engine.users += 1
        running.engines.append(engine)

        def done() -> None:
            running.finished.add(position)
            if len(running.finished) == len(running.engines):
                self._end_soon(stage)

        return engine, done

    def _end_on_chip(self, stage: Stage) -> None:
        running = self._running.pop(stage)
        tally, is_arbitrated = running.routes.tally, running.engines[0].arbiter is not None
        stored = running.routes.close()
        if isinstance(stage, CoreStage) and stored != stage.stored_elements:
            raise InvariantError(f"{stored} elements were stored, not {stage.stored_elements}")
        if is_arbitrated:
            check_bandwidth(tally.events, self._run.hardware, self._clock.now - running.start)
        tallies = self._fetched if isinstance(stage, Fetch) else self._run.measurement.tallies
        tallies[stage.op].add(tally)
        if self._dram and self._ledger.srams:
            for name in stage.writes:
                for home in stage.homes.get(name, ()):
                    self._dram.wrote_on_chip(name, home.first, self._ledger.srams.elements(home))
        self._ledger.leave(stage)
        self._idle_until_now(running, "idle")
        for issuer, engine in zip(running.issuers, running.engines, strict=True):
            issuer.dismantle()
            engine.users -= 1
            if not engine.users:
                self._engines.pop(engine.number).dismantle()

    def _idle_until_now(self, running: _Running, cause: str) -> None:
        for issuer in running.issuers:
            for meter in issuer.meters:
                if not meter.active:
                    meter.idle_until(self._clock.now, cause)

    def _reported(self, jobs: Iterable[int]) -> Iterable[int]:
        return jobs if self._progress is None else self._reporting(jobs, self._progress)

    def _reporting(self, jobs: Iterable[int], progress: Callable[[float], None]) -> Iterator[int]:
        for job in jobs:
            self._jobs_taken += 1
            if not self._jobs_taken % _JOBS_BETWEEN_REPORTS:
                progress(self._jobs_taken / self._jobs)
            yield job
