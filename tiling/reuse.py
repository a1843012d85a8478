"""What a core's share of a loop nest is, and how often a tile comes round in it.

All of it takes plain numbers, or arrays with an entry for each of many mappings, alike.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import divides, either, larger, pieces, product, smaller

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
    if np.max(cores) == 1 and all(np.max(way) == 1 for way in ways):
        return list(map(Level, nest, counts, counts)), 1
    ways = [smaller(way, count) for way, count in zip(ways, counts, strict=True)]
    dealt = [
        _one_unless(n, among(loop, reduced) ^ True) for loop, n in zip(nest, counts, strict=True)
    ]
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
        abreast = _one_unless(count / most, divides(most, count) & (is_aligned | has_ways))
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
        self._levels: list[
            tuple[Level, Any, Any]
        ] = []  # with whether it varies, and its tiles inside
        inside = 1
        for level in reversed(levels):
            varies = among(level.loop, loops)
            self._levels.insert(0, (level, varies, inside))
            inside = inside * _one_unless(level.most, varies)

    def visits(self, buffers: Any) -> list[Level]:
        """The turns on which it does."""
        return [_once_unless(level, repeats) for level, repeats in self._repeated(buffers)]

    def loads(self, buffers: Any) -> Any:
        """How many of those there are."""
        return product([_one_unless(one.count, again) for one, again in self._repeated(buffers)])

    def tiles_to_hold(self) -> Any:
        """The buffers with which it never needs a tile twice."""
        return larger(
            1, *(inside * ((one.most > 1) > varies) for one, varies, inside in self._levels)
        )

    def _repeated(self, buffers: Any) -> Iterator[tuple[Level, Any]]:
        for level, varies, inside in self._levels:
            yield level, varies | is_evicted(inside, buffers)


def turns_of(levels: Sequence[Level]) -> Any:
    """Of the innermost."""
    return product([level.count for level in levels])


def is_evicted(tiles: Any, buffers: Any) -> Any:
    """Whether tiles that take turns are gone when their turn comes again."""
    return tiles > buffers


def _once_unless(level: Level, repeats: Any) -> Level:
    count = _one_unless(level.count, repeats)
    most = count if level.most is level.count else _one_unless(level.most, repeats)
    return Level(level.loop, count, most)


def _one_unless(count: Any, is_kept: Any) -> Any:
    count = count * is_kept
    return np.maximum(count, 1) if type(count) is np.ndarray else max(count, 1)
