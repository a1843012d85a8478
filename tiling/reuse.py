"""What a core's share of a loop nest is, and how often a tile comes round in it.

All of it takes plain numbers, or arrays with an entry for each of many mappings, alike.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import (
    anywhere,
    divides,
    either,
    larger,
    pieces,
    product,
    smaller,
)

PASSES = -1  # stands for a loop over a kernel's passes


class Level(NamedTuple):
    """One loop over tiles, as the busiest core runs it."""

    loop: Any
    count: Any  # of its turns, on average
    most: Any  # on any core
    is_shared: Any = False  # among the cores
    abreast: Any = 1  # how many cores are apart along it alone, and otherwise in step


def among(loop: Any, loops: Collection[int]) -> Any:
    """Whether `loop` is one of `loops`."""
    if not isinstance(loop, np.ndarray):
        return loop in loops
    return _table_of(frozenset(loops)).take(loop, mode="clip")


@lru_cache(maxsize=256)
def _table_of(loops: frozenset[int]) -> Any:
    return np.array([n in loops for n in range(max(loops, default=0) + 2)])


def on_cores(
    nest: Sequence[Any],
    counts: Sequence[Any],
    ways: Sequence[Any],
    cores: Any,
    reduced: Collection[int],
) -> tuple[list[Level], Any]:
    """The levels, outermost first, and how many cores work. `counts` and `ways` go with `nest`.

    Each loop's tiles are divided in its `ways`, or the jobs are dealt out in blocks to `cores`.
    """
    if not anywhere(larger(cores, *ways) > 1):
        return list(map(Level, nest, counts, counts)), 1
    ways = [smaller(way, count) for way, count in zip(ways, counts, strict=True)]
    dealt = [either(among(loop, reduced), 1, n) for loop, n in zip(nest, counts, strict=True)]
    jobs = product(dealt)
    cores = smaller(cores, jobs)
    own = pieces(jobs, cores)
    is_even = own * cores == jobs
    levels, inside = list[Level](), 1
    for loop, count, way, turns_dealt in reversed([*zip(nest, counts, ways, dealt, strict=True)]):
        is_shared = (turns_dealt > 1) > (is_even & divides(inside * count, own))
        is_aligned = is_even & (divides(inside, own) | divides(own, inside))
        is_astride = is_aligned ^ True
        most = smaller(count, pieces(own - is_astride, inside) + is_astride)
        whole, has_ways = pieces(count, way), way > 1
        turns = whole + is_shared * (smaller(count, larger(1, own / inside)) - whole)
        most = either(is_shared, most, whole)
        abreast = either(divides(most, count) & (is_aligned | has_ways), count / most, 1)
        levels.insert(0, Level(loop, turns, most, is_shared | has_ways, abreast))
        inside = inside * turns_dealt
    return levels, cores * product(ways)


def without(levels: Sequence[Level], loops: Collection[int]) -> list[Level]:
    """As a step sees them that runs on a single turn of `loops`."""
    return [_once_unless(level, among(level.loop, loops) ^ True) for level in levels]


class Reuse:
    """When an operand that varies along `loops` needs a tile that it does not hold.

    A loop that it ignores repeats the tiles inside it, unless they all stay in its buffers.
    """

    def __init__(self, loops: Collection[int], levels: Sequence[Level]) -> None:
        self._loops, self._nest = loops, levels

    @cached_property
    def _levels(self) -> list[tuple[Level, Any, Any]]:
        """Each with whether the operand varies along it, and its tiles inside it."""
        found = list[tuple[Level, Any, Any]]()
        for level in reversed(self._nest):
            inside = 1
            if found:
                inner, varies, inside = found[0]
                inside = product((inside, either(varies, inner.most, 1)))
            found.insert(0, (level, among(level.loop, self._loops), inside))
        return found

    def visits(self, buffers: Any) -> list[Level]:
        """The turns on which it does."""
        return [_once_unless(level, repeats) for level, repeats in self._repeated(buffers)]

    def loads(self, buffers: Any) -> Any:
        """How many of those there are."""
        return product([either(again, one.count, 1) for one, again in self._repeated(buffers)])

    def repeats(self, buffers: Any) -> Any:
        """How often it needs each tile."""
        return product(
            either(is_evicted(inside, buffers), level.count, 1)
            for level, varies, inside in self._levels
            if not varies
        )

    @cached_property
    def unheld_loads(self) -> Any:
        """With a single buffer."""
        return self.loads(1)

    @cached_property
    def tiles_to_hold(self) -> Any:
        """The buffers with which it never needs a tile twice."""
        most = 1
        for level, varies, inside in reversed(self._levels):  # outward, the tiles only grow
            if varies is not True:
                most = either((level.most > 1) > varies, inside, most)
        return most

    def _repeated(self, buffers: Any) -> Iterator[tuple[Level, Any]]:
        for level, varies, inside in self._levels:
            yield level, varies is True or varies | is_evicted(inside, buffers)


def turns_of(levels: Sequence[Level]) -> Any:
    """Of the innermost."""
    return product([level.count for level in levels])


def is_evicted(tiles: Any, buffers: Any) -> Any:
    """Whether tiles that take turns are gone when their turn comes again."""
    return tiles > buffers


def _once_unless(level: Level, repeats: Any) -> Level:
    count = either(repeats, level.count, 1)
    most = count if level.most is level.count else either(repeats, level.most, 1)
    return Level(level.loop, count, most)
