"""Fetching homes ahead of their op, in pieces, so that a core's own loads never wait long."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from tilespad.accel.cost.fetch import PIECES_IN_FLIGHT
from tilespad.accel.isa.commands import Block, Buffer, Load, Region
from tilespad.accel.isa.dtypes import bytes_for, elements_in
from tilespad.accel.isa.stages import Home
from tilespad.accel.machine.dma import DmaEngine
from tilespad.accel.machine.routes import Routes
from tilespad.accel.machine.unit import Task
from tilespad.accel.values.datapath import Datapath


class Fetcher:
    """One DMA's share of a fetch. It adds a piece only while the channel has nothing else."""

    def __init__(
        self,
        op: int,
        homes: Sequence[tuple[str, Home]],
        piece_bytes: int,
        routes: Routes,
        dma: DmaEngine,
        done: Callable[[], None],
    ) -> None:
        self.op = op
        self.datapath = Datapath(*routes.values, homes[0][1].core, {}) if routes.values else None
        self.meters, self.tracks = [dma.meter], [dma.load.track]
        self._loads = enumerate(_pieces(homes, piece_bytes))
        self._routes = routes
        self._dma = dma
        self._done = done
        self._in_flight = 0

    def start(self) -> None:
        """Issue the first pieces."""
        self._dma.load.after_each = self._issue
        self._issue(self._routes.run.env.now)

    def retire(self, task: Task, now: int) -> None:
        """The channel goes on to ask for more."""
        self._in_flight -= 1

    def dismantle(self) -> None:
        """Let go of the tensors."""
        vars(self).clear()

    def blocked(self) -> str:
        """What it is stuck on."""
        return f"{self._dma.name} is blocked in a fetch"

    def _issue(self, now: int) -> None:
        channel = self._dma.load
        while channel.in_hand == self._in_flight < PIECES_IN_FLIGHT:
            number, load = next(self._loads, (0, None))
            if load is None:
                if not self._in_flight:
                    channel.after_each = None
                    self._done()
                return
            task = Task(self, channel, load, number)
            task.route = self._routes.loads[load.region]
            if self._dma.fills:
                task.shared, task.shared_bytes = self._dma.fills, load.region.size_bytes
            self._in_flight += 1
            channel.start(task, now, "idle")


def _pieces(homes: Sequence[tuple[str, Home]], piece_bytes: int) -> Iterator[Load]:
    @cache
    def region(tensor: str, dtype: str, length: int) -> Region:
        return Region(tensor, dtype, (length,), (1,), length, packed=True)

    for tensor, home in homes:
        whole, step = home.buffer, max(1, elements_in(piece_bytes, home.dtype))
        for first in range(home.first, home.end, step):
            length = min(step, home.end - first)
            address = whole.offset_bytes + bytes_for(first - home.first, home.dtype)
            buffer = Buffer(whole.name, whole.memory, address, bytes_for(length, home.dtype))
            block = Block(buffer, (length,), home.dtype, length)
            yield Load(region(tensor, home.dtype, length), first, block)
