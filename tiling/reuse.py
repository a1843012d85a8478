"""What a core's share of a loop nest is, and how often a tile comes round in it.

All of it takes plain numbers, or arrays with an entry for each of many mappings, alike.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import larger, pieces, smaller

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
    is_dealt = [1 - among(loop, reduced) for loop in nest]
    jobs = math.prod(1 + (count - 1) * dealt for count, dealt in zip(counts, is_dealt, strict=True))
    cores = smaller(cores, jobs)
    own, is_even = pieces(jobs, cores), jobs % cores == 0
    levels, inside = list[Level](), 1
    for loop, count, way, dealt in reversed([*zip(nest, counts, ways, is_dealt, strict=True)]):
        is_shared = (dealt * (count > 1) * (1 - is_even * (own % (inside * count) == 0))) > 0
        is_aligned = is_even * ((own % inside == 0) | (inside % own == 0))
        most = smaller(count, pieces(own - 1 + is_aligned, inside) + 1 - is_aligned)
        whole = pieces(count, way)
        turns = whole + is_shared * (smaller(count, larger(1, own / inside)) - whole)
        most = whole + is_shared * (most - whole)
        is_in_step = count % most == 0
        abreast = 1 + (count / most - 1) * is_in_step * (is_aligned | (way > 1))
        levels.insert(0, Level(loop, turns, most, is_shared | (way > 1), abreast))
        inside = inside * (1 + (count - 1) * dealt)
    return levels, cores * math.prod(ways)


def without(levels: Sequence[Level], loops: Collection[int]) -> list[Level]:
    """As a step sees them that runs on a single turn of `loops`."""
    return [_once_unless(level, 1 - among(level.loop, loops)) for level in levels]


def visits(loops: Collection[int], levels: Sequence[Level], buffers: Any) -> list[Level]:
    """The turns on which an operand that varies along `loops` needs a tile that it does not hold.

    A loop that it ignores repeats the tiles inside it, unless they all stay in its buffers.
    """
    found, inside = list[Level](), 1
    for level in reversed(levels):
        varies = among(level.loop, loops)
        found.insert(0, _once_unless(level, varies | is_evicted(inside, buffers)))
        inside = inside * (1 + (level.most - 1) * varies)
    return found


def tiles_to_hold(loops: Collection[int], levels: Sequence[Level]) -> Any:
    """The buffers with which such an operand never needs a tile twice."""
    held = inside = 1
    for level in reversed(levels):
        varies = among(level.loop, loops)
        held = larger(held, inside * (1 - varies) * (level.most > 1))
        inside = inside * (1 + (level.most - 1) * varies)
    return held


def turns_of(levels: Sequence[Level]) -> Any:
    """Of the innermost."""
    return math.prod(level.count for level in levels)


def is_evicted(tiles: Any, buffers: Any) -> Any:
    """Whether tiles that take turns are gone when their turn comes again."""
    return tiles > buffers


def _once_unless(level: Level, repeats: Any) -> Level:
    return Level(level.loop, 1 + (level.count - 1) * repeats, 1 + (level.most - 1) * repeats)
