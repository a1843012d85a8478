"""The choices that a search for the best tile may try, for one buffer count."""

import math
from collections.abc import Callable
from typing import Protocol

from tilespad.tiling.plan import Choice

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

    def __init__(
        self,
        sized: Callable[[int], Choice | None],
        size_of: Callable[[Choice], int],
        sizes: range,
        whole_elements: int,
        cores: int,
        buffers: int,
    ) -> None:
        self.points = len(sizes)
        self.is_thinned = self.points > _MOST_SAMPLED
        self._sized = sized
        self._size_of = size_of
        self._sizes = sizes
        self._whole_elements = whole_elements
        self._cores = cores
        self._buffers = buffers

    def sample(self) -> list[Choice]:
        """Sizes in equal ratios, and those that leave no ragged tile or no idle core."""
        sizes = self._sizes
        if not self.is_thinned:
            return self._choices(list(sizes))
        doublings = math.log2(self.points)
        steps = range(int(doublings * _SAMPLES_PER_DOUBLING) + 1)
        spread = [sizes.step * round(2 ** (step / _SAMPLES_PER_DOUBLING)) for step in steps]
        even = [
            sizes.step * -(-self._whole_elements // (rounds * cores * sizes.step))
            for cores in {1, self._cores}
            for fewest in [-(-self._whole_elements // (sizes[-1] * cores))]
            for rounds in range(fewest, fewest + _EVEN_COUNTS)
        ]
        return self._choices([*spread, *even, sizes[-1]])

    def around(self, choice: Choice) -> list[Choice]:
        """The sizes between its neighbours in the sample."""
        if not self.is_thinned or choice.buffers != self._buffers:
            return []
        step, size = self._sizes.step, self._size_of(choice)
        reach = size * (2 ** (1 / _SAMPLES_PER_DOUBLING) - 1)
        # A power of two keeps to sizes that fill whole vectors and bursts.
        step *= 2 ** max(0, math.ceil(math.log2(2 * reach / step / _NEIGHBOURS)))
        near = range(int(size - reach) // step * step, int(size + reach) + step, step)
        return self._choices(list(near))

    def _choices(self, sizes: list[int]) -> list[Choice]:
        found = (
            self._sized(size) for size in sorted(set(sizes), reverse=True) if size in self._sizes
        )
        return list(dict.fromkeys(choice for choice in found if choice))
