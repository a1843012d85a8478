"""One core: it takes commands in order and starts each when the buffers it names allow."""

from collections import deque
from collections.abc import Callable, Generator

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.kernels import UNITS
from tilespad.accel.isa.commands import Block, Compute, Load
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.isa.stages import CoreStage
from tilespad.accel.machine.compute import ComputeUnit, KernelCosts
from tilespad.accel.machine.dealing import Feed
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
        feed: Feed,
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
        self.feed = feed
        self.routes = routes
        self._dma = dma
        self._units = {kind: ComputeUnit(kind, run, index, costs) for kind in UNITS}
        self.meters = [dma.meter, *(unit.meter for unit in self._units.values())]
        self.tracks = [dma.load.track, dma.store.track, *(u.track for u in self._units.values())]
        # A unit without work is listed too, and in this order, which settles ties.
        routes.tally.working.update({dma.name: 0} | {u.name: 0 for u in self._units.values()})
        self._contents = {buffer: _Contents(buffer.size_bytes) for buffer in stage.buffers}
        for buffer in stage.resident:
            self._contents[buffer].written_bytes = buffer.size_bytes
        self._in_flight: dict[Task, None] = {}  # in the order of issue
        self._latest: Task | None = None
        self._latest_store: Task | None = None
        self._unfinished: deque[Task] = deque()  # the last task of each job that it has in hand
        self._now = run.env.now
        self._cause = "launch"
        self._done = done

    def start(self) -> None:
        """Issue the first commands."""
        self._dispatcher = self._dispatch()
        next(self._dispatcher)

    @property
    def steps(self) -> int:
        """How many it has begun."""
        return self.feed.cursor.steps if self.feed.cursor else 0

    def visit(self, state: Visitor) -> None:
        """Its commands in flight, what waits for what, and its units."""
        cursor = self.feed.cursor
        assert cursor

        def numbers(*tasks: Task | None) -> list[int | None]:
            """One that has ended holds nothing up."""
            return [state.number(task) if task in self._in_flight else None for task in tasks]

        state.same(len(self._in_flight), self._latest is None)
        for task in self._in_flight:
            task.visit(state)
            state.command(cursor, task.command)
        if self._latest:
            state.command(cursor, self._latest.command)
        latest = [unit.latest for unit in self._units.values()]
        state.same(*numbers(self._latest_store, *latest, *self._unfinished))
        for contents in self._contents.values():
            users = numbers(contents.writer, *contents.readers.values())
            state.same(contents.written_bytes, *users)
        self._dma.visit(state)
        for unit in self._units.values():
            unit.visit(state)

    def dismantle(self) -> None:
        """The parts refer to each other, which would keep tensors until the next collection."""
        self._dispatcher.close()
        for part in (*self._units.values(), self):
            vars(part).clear()

    def blocked(self) -> str:
        """What the core is stuck on."""
        command = describe(self._latest.command) if self._latest else "its first command"
        return f"core {self._index} is blocked at {command}"

    def _dispatch(self) -> Generator[None, None, None]:
        """Issue commands, pausing at a load whose buffer is not free. Any completion resumes it."""
        stage, load, store = self._stage, self._dma.load, self._dma.store
        loads, stores = self.routes.loads, self.routes.stores
        in_flight, unfinished = self._in_flight, self._unfinished
        for job, commands in self.feed:
            last_kernel = None
            for command in commands:
                if type(command) is Load:
                    task = Task(self, load, command, job)
                    task.route = loads[command.region]
                    self._write(task, command.block)
                    if not stage.overlap:
                        _wait_for(task, self._latest_store)
                elif type(command) is Compute:
                    unit = self._units[command.kernel.unit]
                    task = last_kernel = Task(self, unit, command, job)
                    _wait_for(task, unit.latest)
                    unit.latest = task
                    if stage.takes_turns:
                        _wait_for(task, self._latest_store)
                    # A tensor in its home is guarded by the stages that this one waited for.
                    for block in command.reads:
                        if block.region is None:
                            self._read(task, block)
                    for block in command.writes:
                        if block.region is None:
                            self._write(task, block)
                    if command.offsets:
                        self.routes.use_in_place(command, self._index)
                else:
                    task = self._latest_store = Task(self, store, command, job)
                    task.route = stores[command.region]  # type: ignore[union-attr]
                    self._read(task, command.block)  # type: ignore[union-attr]
                self._latest = task
                in_flight[task] = None
                if not task.waits:
                    task.unit.start(task, self._now, self._cause)
                elif task.unit is load:
                    while task.waits:
                        yield
                while len(in_flight) > _MOST_IN_FLIGHT:
                    yield
            if stage.first_free and self._latest:
                # A core is free, and takes another job, once it has buffers to load it into.
                unfinished.append(last_kernel or self._latest)
                if len(unfinished) >= stage.jobs_in_flight:
                    while unfinished[0].callbacks is not None:
                        yield
                    unfinished.popleft()
        while in_flight:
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
        del self._in_flight[task]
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
            unit.close(self.routes.tally)
        self._done()


def _wait_for(task: Task, other: Task | None) -> None:
    if other is not None and other.callbacks is not None:
        other.dependents.append(task)
        task.waits += 1
