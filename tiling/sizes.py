"""Which tile an element count stands for, remembered for all the counts that give the same."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

from tilespad.accel.isa.dtypes import Shape

Allowed = Callable[[Sequence[int]], bool]


class TilesBySize:
    """An answer holds for every count that would have allowed and refused the same tiles."""

    def __init__(self) -> None:
        self._elements: dict[Shape, int] = {}  # the searches for all counts try the same few tiles
        self._firsts = [-1]
        self._answers: list[tuple[float, Shape | None]] = [(0, None)]  # with the end of their range

    def get(
        self,
        count: int,
        largest: Callable[[Allowed], Shape | None],
        elements: Callable[[Shape], int],
    ) -> Shape | None:
        """The `largest` of the tiles with at most so many `elements`."""
        place = bisect_right(self._firsts, count)
        end, tile = self._answers[place - 1]
        if count < end:
            return tile
        known, tried = self._elements, [0, math.inf]

        def is_allowed(tile: Sequence[int]) -> bool:
            key = tuple(tile)
            tried.append(size := known.get(key) or known.setdefault(key, elements(key)))
            return size <= count

        tile = largest(is_allowed)
        tried.sort()
        refused = bisect_left(tried, count + 1)
        self._firsts.insert(place, int(tried[refused - 1]))
        self._answers.insert(place, (tried[refused], tile))
        return tile
