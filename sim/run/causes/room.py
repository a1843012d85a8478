"""Whether ops have room for a second buffer of each operand."""

from collections.abc import Sequence
from functools import cached_property

from tilespad._support.errors import TilespadError
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.groups import Group
from tilespad.tiling.request import scheduled
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import once_each, tiler_for

_MOST_CHECKED = 100


class SecondBuffers:
    """Asks the tilers, so only when a remedy depends on it."""

    def __init__(self, hardware: Hardware, groups: Sequence[Group]) -> None:
        self._hardware = hardware
        self._groups = groups

    def fit(self, group: Group) -> bool:
        """With the tiles that its schedule asks for."""
        try:
            for layer in group.layers:
                schedule = layer.schedule.model_copy(update={"buffers": 2})
                patterns = layer.lowering.patterns
                once_each(_check, [tiler_for(p, self._hardware, schedule) for p in patterns])
        except TilespadError:
            return False
        return True

    @cached_property
    def fit_everywhere(self) -> bool:
        """In all the ops of the run. With very many kinds it is not worth finding out."""
        running = {g.signature: g for g in self._groups if g.placement == "accelerator"}
        return len(running) <= _MOST_CHECKED and all(map(self.fit, running.values()))


def _check(tiler: Tiler) -> None:
    """Where the tile is open, any that fits will do, which spares a search."""
    if not (isinstance(tiler.schedule.tile, str) and tiler.fits(tiler.smallest(), 2)):
        scheduled(tiler)
