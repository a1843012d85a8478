"""Which tile an element count stands for, without a new search for every count."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence

from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.operands import Operand

Allowed = Callable[[Sequence[int]], bool]


class Ladder:
    """Tiles that grow from the innermost loop outward, and their operands in proportion."""

    def __init__(self, smallest: Sequence[int], loops: Shape, operands: Sequence[Operand]) -> None:
        self._loops = loops
        self._firsts: list[int] = []  # the elements from which each loop grows, and those of all
        self._rungs: list[tuple[Shape, int, int, Shape]] = []
        tile = tuple(smallest)
        for loop in reversed(range(len(loops))):
            if (step := tile[loop]) < loops[loop]:
                sizes = {operand: operand.most_elements(tile) for operand in operands}
                per_step = max((n for one, n in sizes.items() if loop in one.loops), default=0)
                self._firsts.append(max(sizes.values()))
                self._rungs.append((tile[:loop], step, per_step, loops[loop + 1 :]))
                tile = tile[:loop] + loops[loop:]
        self._firsts.append(max(operand.most_elements(loops) for operand in operands))

    def tile(self, count: int) -> Shape | None:
        """The largest in which no operand has more elements."""
        place = bisect_right(self._firsts, count)
        if place == len(self._firsts):
            return self._loops
        if not place:
            return None
        outer, step, per_step, inner = self._rungs[place - 1]
        return (*outer, count // per_step * step, *inner)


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
