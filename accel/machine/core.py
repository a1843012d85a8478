"""One core: it takes commands in order and starts each when the buffers it names allow."""

from collections import deque
from collections.abc import Callable, Generator, Iterable

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.kernels import UNITS
from tilespad.accel.isa.commands import Block, Compute, JobCommands, Load
from tilespad.accel.isa.stages import CoreStage
from tilespad.accel.machine.compute import ComputeUnit, KernelCosts
from tilespad.accel.machine.dma import DmaEngine
from tilespad.accel.machine.routes import Routes
from tilespad.accel.machine.unit import Task, Unit, describe
from tilespad.accel.values.datapath import Datapath

# Only a stream without loads gets this far ahead; the cap keeps its memory flat.
_MOST_IN_FLIGHT = 1024
_CAUSES = {kind: f"waiting_for_{kind}" for kind in ("load", "store", *UNITS)}


class _Contents:
    """Who last wrote a buffer, how much of it, and who has read it since."""

    __slots__ = ("readers", "size_bytes", "writer", "written_bytes")

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes
        self.written_bytes = 0
        self.writer: Task | None = None
        self.readers: dict[Unit, Task] = {}  # a unit finishes in order, so its latest will do


class Core:
    """Runs its share of one stage, and calls `done` when the last command has finished."""

    def __init__(
        self,
        index: int,
        stage: CoreStage,
        routes: Routes,
        dma: DmaEngine,
        costs: KernelCosts,
        done: Callable[[], None],
    ) -> None:
        run = routes.run
        self.op = stage.op
        self.datapath = Datapath(*routes.values, index, stage.homes) if routes.values else None
        self._index = index
        self._stage = stage
        self._routes = routes
        self._dma = dma
        self._units = {kind: ComputeUnit(kind, run, index, costs) for kind in UNITS}
        self.meters = [dma.meter, *(unit.meter for unit in self._units.values())]
        # A unit without work is listed too, and in this order, which settles ties.
        routes.tally.working.update({dma.name: 0} | {u.name: 0 for u in self._units.values()})
        self._contents = {buffer: _Contents(buffer.size_bytes) for buffer in stage.buffers}
        for buffer in stage.resident:
            self._contents[buffer].written_bytes = buffer.size_bytes
        self._in_flight = 0
        self._latest: Task | None = None
        self._now = int(run.env.now)
        self._cause = "launch"
        self._done = done

    def start(self, jobs: Iterable[int], commands: JobCommands) -> None:
        """Issue the first commands."""
        self._dispatcher = self._dispatch(jobs, commands)
        next(self._dispatcher)

    def dismantle(self) -> None:
        """The parts refer to each other, which would keep tensors until the next collection."""
        self._dispatcher.close()
        for part in (*self._units.values(), self):
            vars(part).clear()

    def blocked(self) -> str:
        """What the core is stuck on."""
        command = describe(self._latest.command) if self._latest else "its first command"
        return f"core {self._index} is blocked at {command}"

    def _dispatch(self, jobs: Iterable[int], commands: JobCommands) -> Generator[None, None, None]:
        """Issue commands, pausing at a load whose buffer is not free. Any completion resumes it."""
        stage, load, store = self._stage, self._dma.load, self._dma.store
        loads, stores = self._routes.loads, self._routes.stores
        latest_store: Task | None = None
        unfinished: deque[Task] = deque()
        for job in jobs:
            last_kernel = None
            for command in commands(job):
                if type(command) is Load:
                    task = Task(self, load, command, job)
                    task.route = loads[command.region]
                    self._write(task, command.block)
                    if not stage.overlap:
                        _wait_for(task, latest_store)
                elif type(command) is Compute:
                    unit = self._units[command.kernel.unit]
                    task = last_kernel = Task(self, unit, command, job)
                    _wait_for(task, unit.latest)
                    unit.latest = task
                    if stage.takes_turns:
                        _wait_for(task, latest_store)
                    # A tensor in its home is guarded by the stages that this one waited for.
                    for block in command.reads:
                        if block.region is None:
                            self._read(task, block)
                    for block in command.writes:
                        if block.region is None:
                            self._write(task, block)
                    if command.offsets:
                        self._routes.use_in_place(command, self._index)
                else:
                    task = latest_store = Task(self, store, command, job)
                    task.route = stores[command.region]  # type: ignore[union-attr]
                    self._read(task, command.block)  # type: ignore[union-attr]
                self._latest = task
                self._in_flight += 1
                if not task.waits:
                    task.unit.start(task, self._now, self._cause)
                elif task.unit is load:
                    while task.waits:
                        yield
                while self._in_flight > _MOST_IN_FLIGHT:
                    yield
            if stage.first_free and self._latest:
                # A core is free, and takes another job, once it has buffers to load it into.
                unfinished.append(last_kernel or self._latest)
                if len(unfinished) >= stage.jobs_in_flight:
                    oldest = unfinished.popleft()
                    while oldest.callbacks is not None:
                        yield
        while self._in_flight:
            yield
        self._close()
        yield

    def _read(self, task: Task, block: Block) -> None:
        contents = self._contents[block.buffer]
        if block.size_bytes > contents.written_bytes:
            raise InvariantError(
                f"{describe(task.command)} reads {block.buffer.name} before it is written"
            )
        contents.readers[task.unit] = task
        writer = contents.writer
        if writer is not None and writer.callbacks is not None:
            writer.dependents.append(task)
            task.waits += 1

    def _write(self, task: Task, block: Block) -> None:
        contents = self._contents[block.buffer]
        if block.size_bytes > contents.size_bytes:
            raise InvariantError(f"{describe(task.command)} overruns {block.buffer.name}")
        if contents.readers:
            for reader in contents.readers.values():
                if reader.callbacks is not None and reader is not task:
                    reader.dependents.append(task)
                    task.waits += 1
            contents.readers = {}
        elif contents.writer is not None:
            raise InvariantError(
                f"{describe(task.command)} overwrites {block.buffer.name} while it is live"
            )
        contents.writer = task
        contents.written_bytes = block.size_bytes

    def retire(self, task: Task, now: int) -> None:
        """Start what waited for the task, and issue more."""
        self._in_flight -= 1
        self._now = now
        self._cause = cause = _CAUSES[task.unit.kind]
        for dependent in task.dependents:
            dependent.waits -= 1
            if not dependent.waits:
                dependent.unit.start(dependent, now, cause)
        task.dependents.clear()
        next(self._dispatcher)

    def _close(self) -> None:
        for buffer, contents in self._contents.items():
            if contents.writer and not contents.readers and buffer not in self._stage.resident:
                raise InvariantError(f"what was last written to {buffer.name} is never used")
        for unit in self._units.values():
            unit.close(self._routes.tally)
        self._done()


def _wait_for(task: Task, other: Task | None) -> None:
    if other is not None and other.callbacks is not None:
        other.dependents.append(task)
        task.waits += 1
