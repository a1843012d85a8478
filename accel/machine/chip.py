"""The stages that are on the chip: their cores, fetchers and DMA engines, from start to end."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.fetch import piece_bytes
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.isa.stages import CoreStage, Home, Stage
from tilespad.accel.machine.arbiter import Arbiter, Flow, can_contend
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.checks import check_bandwidth
from tilespad.accel.machine.compute import KernelCosts
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.dealing import deal
from tilespad.accel.machine.dma import DmaEngine
from tilespad.accel.machine.fetcher import Fetcher
from tilespad.accel.machine.host import Host
from tilespad.accel.machine.routes import Routes
from tilespad.accel.machine.unit import Run, Task
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip, filling, memories_of
from tilespad.accel.values.sram import SramBytes
from tilespad.accel.values.tensors import Tensors


class Dram(Protocol):
    """The values behind a run."""

    def tensors_of(self, stage: Stage) -> Tensors:
        """The DRAM's arrays for the tensors that a stage is about to move."""

    def wrote_on_chip(self, tensor: str, first: int, elements: Array) -> None:
        """What a stage left in a home, which the DRAM never sees."""

    def finish(self, op: int) -> None:
        """The op's last stage has ended."""


class Watcher(Protocol):
    """Follows the loops of one core that is at work."""

    def turned(self, loop: int, index: int, turns_left: int) -> None:
        """That core starts a turn."""

    def restart(self) -> None:
        """Other cores are at work now."""


@dataclass
class _Running:
    routes: Routes
    start: int
    engines: list[DmaEngine] = field(default_factory=list)
    issuers: list[Core | Fetcher] = field(default_factory=list)
    at_work: dict[int, Core | Fetcher] = field(default_factory=dict)


class Chip:
    """It calls `done` once a stage's last command has finished, and is then told to `end` it."""

    def __init__(
        self,
        run: Run,
        host: Host,
        arbiter: Arbiter,
        coherent: CoherentPorts,
        values: tuple[Dram, SramBytes] | None,
        done: Callable[[Stage], None],
    ) -> None:
        self.running: dict[Stage, _Running] = {}
        self.watcher: Watcher | None = None
        self._run, self._host, self._arbiter, self._coherent = run, host, arbiter, coherent
        self._values = values
        self._done = done
        self._engines: dict[int, DmaEngine] = {}

    def start(self, stage: Stage, cause: str) -> Sequence[Core | Fetcher]:
        """`cause` is what its units have been waiting for. Gives those who issue its commands."""
        if self._run.open_rows and not self.running:
            self._run.open_rows.clear()
        if isinstance(stage, CoreStage):
            self._add_cores(stage)
        else:
            self._add_fetchers(stage)
        running = self.running[stage]
        running.at_work.update(enumerate(running.issuers))
        self._idle_until_now(running, cause)
        self._choose_lead()
        for issuer in running.issuers:
            for track in issuer.tracks:
                track.begin()
            issuer.start()
        return running.issuers

    def end(self, stage: Stage) -> Tally:
        """Gives what it counted."""
        running = self.running.pop(stage)
        tally, is_arbitrated = running.routes.tally, running.engines[0].arbiter is not None
        stored = running.routes.close()
        if isinstance(stage, CoreStage) and stored != stage.stored_elements:
            raise InvariantError(f"{stored} elements were stored, not {stage.stored_elements}")
        if isinstance(stage, CoreStage):
            tally.events["on_cores_cycles"] += self._run.env.now - running.start
        if is_arbitrated:
            check_bandwidth(tally.events, self._run.hardware, self._run.env.now - running.start)
        if self._values:
            dram, srams = self._values
            for name in stage.writes:
                for home in stage.homes.get(name, ()):
                    dram.wrote_on_chip(name, home.first, srams.elements(home))
        self._idle_until_now(running, "idle")
        for issuer, engine in zip(running.issuers, running.engines, strict=True):
            issuer.dismantle()
            engine.users -= 1
            if not engine.users:
                self._engines.pop(engine.number).dismantle()
        self._choose_lead()
        return tally

    def at_work(self) -> list[Core | Fetcher]:
        """Those with commands to finish."""
        return [issuer for stage in self.running.values() for issuer in stage.at_work.values()]

    def cores(self) -> list[Core]:
        """Those at work; none if anything is whose state cannot be seen."""
        issuers = self.at_work()
        cores = [issuer for issuer in issuers if isinstance(issuer, Core) and issuer.feed.cursor]
        return cores if len(cores) == len(issuers) else []

    def visit(self, state: Visitor) -> None:
        """All that timing depends on, and all counts. What most often differs comes first."""
        lead, *others = self.cores()
        piles: set[Any] = set()
        lead.feed.visit(state, piles)
        state.same(self._host.copies)
        for cycle, priority, _, event in self._run.env.pending():
            if isinstance(event, Task):
                state.same(cycle - state.now, state.number(event))
            elif isinstance(event, Flow):
                state.same(cycle - state.now, event.facts())
            elif event is not self._host.alarm and not self._arbiter.has_dropped(event):
                state.same(cycle - state.now, priority, event.callbacks[0])
        self._arbiter.visit(state)
        for core in others:
            core.feed.visit(state, piles)
        stages = [running.routes for running in self.running.values()]
        for part in (lead, *others, *stages, self._coherent, self._run.open_rows):
            if part is not None:
                part.visit(state)

    def _choose_lead(self) -> None:
        if not self.watcher:
            return
        self.watcher.restart()
        cores = (one for stage in self.running.values() for one in stage.at_work.values())
        lead = next((core for core in cores if isinstance(core, Core)), None)
        if lead and lead.feed.cursor:  # it stays the first until it has finished
            lead.feed.cursor.on_turn = self.watcher.turned

    def _add_cores(self, stage: CoreStage) -> None:
        hardware = self._run.hardware
        running = self._open(stage, hardware, stage.tensor_elements, stage.homes)
        is_contended = self._host.competes or can_contend(hardware, stage.interfaces)
        costs = KernelCosts(hardware)
        for index, feed in zip(stage.cores, deal(stage, hardware), strict=True):
            dma, done = self._engage(stage, index, self._arbiter if is_contended else None)
            running.issuers.append(Core(index, stage, feed, running.routes, dma, costs, done))

    def _add_fetchers(self, stage: Stage) -> None:
        hardware = self._run.hardware
        by_core: defaultdict[int | None, list[tuple[str, Home]]] = defaultdict(list)
        for name, homes in stage.homes.items():
            for home in homes:
                by_core[home.core].append((name, home))
        memories = memories_of(hardware)
        memory = memories[next(stage.homes_used())[0].buffer.memory]
        ends = {name: max(home.end for home in homes) for name, homes in stage.homes.items()}
        running = self._open(stage, filling(hardware, memory), ends, {})
        for core, parts in by_core.items():
            number = hardware.cores + list(memories).index(memory.name) if core is None else core
            dma, done = self._engage(stage, number, self._arbiter, memory if core is None else None)
            size_bytes = piece_bytes(hardware, memory)
            running.issuers.append(Fetcher(stage.op, parts, size_bytes, running.routes, dma, done))

    def _open(self, stage: Stage, hardware: Hardware, elements: Any, homes: Any) -> _Running:
        values = (self._values[0].tensors_of(stage), self._values[1]) if self._values else None
        routes = Routes(self._run, hardware, elements, homes, self._coherent, values)
        running = self.running[stage] = _Running(routes, self._run.env.now)
        return running

    def _engage(
        self, stage: Stage, number: int, arbiter: Arbiter | None, fills: OnChip | None = None
    ) -> tuple[DmaEngine, Callable[[], None]]:
        """The DMA for the stage's next issuer, which a fetch may share, and how to say `done`."""
        engines = self.running[stage].engines
        if number not in self._engines:
            self._engines[number] = DmaEngine(self._run, number, arbiter, fills)
        engine = self._engines[number]
        engine.users += 1
        engines.append(engine)
        return engine, partial(self._finished, stage, len(engines) - 1)

    def _finished(self, stage: Stage, position: int) -> None:
        at_work = self.running[stage].at_work
        del at_work[position]
        self._choose_lead()
        if not at_work:
            self._done(stage)

    def _idle_until_now(self, running: _Running, cause: str) -> None:
        now = self._run.env.now
        for issuer in running.issuers:
            for meter in issuer.meters:
                if not meter.active:
                    meter.idle_until(now, cause)
