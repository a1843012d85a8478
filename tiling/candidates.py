"""The tiles that the mapper looks at. They do not depend on the SRAMs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.tiling.grid import Grid
from tilespad.tiling.tiler import Tiler

_MOVES = (-8, -4, -2, -1, 1, 2, 4, 8)
_COUNTS_PER_DOUBLING = (8, 4, 2, 1, 0.5, 0.25, 0.125)
_ROUNDS = (1, 2, 3, 4, 6, 8)  # of jobs on every core


def candidate_tiles(tiler: Tiler, fixed: Mapping[int, int], most: int) -> Grid:
    """Loops cut evenly, into as fine a ladder of counts as keeps the combinations few."""
    for density in _COUNTS_PER_DOUBLING:
        extents = [_extents(tiler, loop, density, fixed) for loop in tiler.parallel]
        if (count := math.prod(map(len, extents))) <= most:
            chunks = _chunks(tiler, max(0.5, min(density, 2)), fixed)
            if count * len(chunks) <= most:
                return Grid.crossed(tiler, extents, chunks)
    # So many loops that they are cut in turn, like the reduced ones.
    return Grid.of_tiles(tiler, _in_turn(tiler, sorted(tiler.parallel + tiler.reduced), 2, fixed))


def neighbours(
    tiler: Tiler, grid: Grid, fixed: Mapping[int, int], *, in_pairs: bool = False
) -> tuple[Grid, Array]:
    """The tiles in a row, and those some rungs of a fine ladder away along one loop, or two.

    With each comes the number of the tile that it is near to.
    """
    loops = [n for n in tiler.parallel + tiler.reduced if n not in fixed and tiler.loops[n] > 1]
    moves: list[dict[int, int]] = [{}, *({loop: rungs} for loop in loops for rungs in _MOVES)]
    for one, other in itertools.permutations(loops, 2) if in_pairs else ():
        moves += [{one: up, other: down} for up in _MOVES for down in _MOVES if up > 0 > down]
    extents = [np.repeat(extent, len(moves)) for extent in grid.extents]
    for loop in loops:
        ladder = np.array(_extents(tiler, loop, _COUNTS_PER_DOUBLING[0], fixed), float)
        rungs = np.tile([move.get(loop, 0) for move in moves], grid.shape[0])
        moved = (np.searchsorted(ladder, extents[loop]) + rungs).clip(0, len(ladder) - 1)
        extents[loop] = np.where(rungs, ladder[moved], extents[loop])
    return Grid(tiler, extents), np.repeat(np.arange(grid.shape[0]), len(moves))


def _chunks(tiler: Tiler, density: float, fixed: Mapping[int, int]) -> list[Shape]:
    tiles = _in_turn(tiler, tiler.reduced, density, fixed) or [tiler.loops]
    return [tuple(tile[loop] for loop in tiler.reduced) for tile in tiles]


def _in_turn(
    tiler: Tiler, loops: Sequence[int], density: float, fixed: Mapping[int, int]
) -> list[Shape]:
    """A loop is cut only once those outside it are as thin as can be."""
    tile, tiles = [fixed.get(loop, size) for loop, size in enumerate(tiler.loops)], []
    for loop in loops:
        for extent in reversed(_extents(tiler, loop, density, fixed)):
            tile[loop] = extent
            tiles.append(tuple(tile))
    return list(dict.fromkeys(tiles))


def _extents(tiler: Tiler, loop: int, density: float, fixed: Mapping[int, int]) -> Shape:
    if loop in fixed:
        return (fixed[loop],)
    return (1,) if tiler.loops[loop] == 1 else _ladder(tiler, loop, density)


@lru_cache(maxsize=64)  # about one tiler's
def _ladder(tiler: Tiler, loop: int, density: float) -> Shape:
    size, least = tiler.loops[loop], tiler.smallest()[loop]
    evens = _even_extents(size, density, tiler.hardware.cores if loop in tiler.parallel else 0)
    extents = {least, size}
    for even in evens:
        steps = tiler.multiples(loop, even)
        extents |= {
            min(size, round_up(even, step)) for step in (steps if density > 2 else steps[-1:])
        }
    return tuple(sorted(extents))


@lru_cache(maxsize=1024)
def _even_extents(size: int, density: float, cores: int) -> frozenset[int]:
    """For a ladder of counts, and for those that give each of the `cores` as many tiles."""
    counts = {size, 3} if density >= 0.5 else {size}
    for step in range(int(size.bit_length() * density) + 1):
        doublings, part = divmod(step / density, 1)
        counts.add(int(2**doublings * (1 + part)))
    if density >= 1 and cores:
        counts |= {cores * rounds for rounds in _ROUNDS}
    return frozenset(pieces(size, count) for count in counts)
