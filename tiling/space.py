"""The choices that a search for the best tile may try, for one buffer count."""

from __future__ import annotations

import math
from operator import le
from typing import TYPE_CHECKING, Protocol

from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.allocation import is_roomy, place
from tilespad.tiling.plan import Choice

if TYPE_CHECKING:
    from tilespad.tiling.tiler import Tiler

MOST_SIMULATED = 200  # for one op
_MOST_SAMPLED = 256
_SAMPLES_PER_DOUBLING = 8
_EVEN_COUNTS = 32
_NEIGHBOURS = 24


class Space(Protocol):
    """Where there are too many choices to bound them all, a sample is refined around its best."""

    points: int
    most_simulated: int
    is_thinned: bool

    def sample(self) -> list[Choice]:
        """The choices to bound first."""

    def around(self, choice: Choice) -> list[Choice]:
        """Further choices like this one."""


class SizeSpace:
    """Every aligned element count, up to the largest that fits."""

    most_simulated = MOST_SIMULATED

    def __init__(self, tiler: Tiler, buffers: int, largest: Shape) -> None:
        step = tiler.alignment
        self._tiler, self._buffers = tiler, buffers
        self._sizes = range(step, round_up(tiler.elements(largest), step) + 1, step)
        self.points = len(self._sizes)
        self.is_thinned = self.points > _MOST_SAMPLED
        self._roomy: Shape | None = None  # a tile whose buffers would all go into any one room

    def sample(self) -> list[Choice]:
        """Sizes in equal ratios, and those that leave no ragged tile or no idle core."""
        sizes, tiler = self._sizes, self._tiler
        if not self.is_thinned:
            return self._choices(list(sizes))
        doublings = math.log2(self.points)
        steps = range(int(doublings * _SAMPLES_PER_DOUBLING) + 1)
        spread = [sizes.step * round(2 ** (step / _SAMPLES_PER_DOUBLING)) for step in steps]
        whole = tiler.elements(tiler.loops)
        even = [
            sizes.step * -(-whole // (rounds * cores * sizes.step))
            for cores in {1, tiler.hardware.cores}
            for fewest in [-(-whole // (sizes[-1] * cores))]
            for rounds in range(fewest, fewest + _EVEN_COUNTS)
        ]
        return self._choices([*spread, *even, sizes[-1]])

    def around(self, choice: Choice) -> list[Choice]:
        """The sizes between its neighbours in the sample."""
        if not self.is_thinned or choice.buffers != self._buffers:
            return []
        step, size = self._sizes.step, self._tiler.elements(choice.tile)
        reach = size * (2 ** (1 / _SAMPLES_PER_DOUBLING) - 1)
        # A power of two keeps to sizes that fill whole vectors and bursts.
        step *= 2 ** max(0, math.ceil(math.log2(2 * reach / step / _NEIGHBOURS)))
        near = range(int(size - reach) // step * step, int(size + reach) + step, step)
        return self._choices(list(near))

    def _choices(self, sizes: list[int]) -> list[Choice]:
        tiler, wanted = self._tiler, filter(self._sizes.__contains__, set(sizes))
        tiles = dict.fromkeys(map(tiler.tile_of_size, sorted(wanted, reverse=True)))
        return [tiler.ordered(tile, self._buffers) for tile in tiles if tile and self._fits(tile)]

    def _fits(self, tile: Shape) -> bool:
        """Large tiles come first, and a roomy one vouches for those within it."""
        tiler, roomy = self._tiler, self._roomy
        if roomy and all(map(le, tile, roomy)) and tiler.layout(tile) is tiler.layout(roomy):
            return True
        wanted = tiler.buffer_sizes(tile, self._buffers)
        if is_roomy(wanted, tiler.rooms):
            self._roomy = tile
            return True
        return place(wanted, tiler.rooms) is not None
