"""The tiles that the mapper looks at. They do not depend on the SRAMs, so more room only adds."""

import math
from collections.abc import Sequence

from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.grid import Grid
from tilespad.tiling.tiler import Tiler

_MOST_TILES = 20_000
_COUNTS_PER_DOUBLING = (16, 8, 4, 2, 1, 0.5, 0.25, 0.125)
_ROUNDS = (1, 2, 3, 4, 6, 8)  # of jobs on every core


def candidate_tiles(tiler: Tiler, chunk: Shape | None = None) -> Grid:
    """Loops cut evenly, into as fine a ladder of counts as keeps the combinations few.

    `chunk` fixes the extents of the reduced loops.
    """
    for density in _COUNTS_PER_DOUBLING:
        extents = [_extents(tiler, loop, density) for loop in tiler.parallel]
        chunks = [chunk] if chunk else _chunks(tiler, density / 2)
        if math.prod(map(len, extents)) * len(chunks) <= _MOST_TILES:
            break
    else:  # so many loops that they are cut in turn, like the reduced ones
        return Grid.of_tiles(tiler, _in_turn(tiler, range(len(tiler.loops)), 2, chunk))
    return Grid.crossed(tiler, extents, chunks)


def _chunks(tiler: Tiler, density: float) -> list[Shape]:
    tiles = _in_turn(tiler, tiler.reduced, density) or [tiler.loops]
    return [tuple(tile[loop] for loop in tiler.reduced) for tile in tiles]


def _in_turn(
    tiler: Tiler, loops: Sequence[int], density: float, chunk: Shape | None = None
) -> list[Shape]:
    """A loop is cut only once those outside it are as thin as can be."""
    fixed = dict(zip(tiler.reduced, chunk or (), strict=False))
    tile, tiles = [fixed.get(loop, size) for loop, size in enumerate(tiler.loops)], []
    for loop in loops:
        for extent in () if loop in fixed else reversed(_extents(tiler, loop, density)):
            tile[loop] = extent
            tiles.append(tuple(tile))
    return list(dict.fromkeys(tiles))


def _extents(tiler: Tiler, loop: int, density: float) -> list[int]:
    size, least = tiler.loops[loop], tiler.smallest()[loop]
    counts = {size, 3} if density >= 0.5 else {size}  # three chunks can all stay in their buffers
    for step in range(int(size.bit_length() * density) + 1):
        doublings, part = divmod(step / density, 1)
        counts.add(int(2**doublings * (1 + part)))
    if density >= 1 and loop in tiler.parallel:
        counts |= {tiler.hardware.cores * rounds for rounds in _ROUNDS}
    extents = set()
    for even in {pieces(size, count) for count in counts}:
        extents |= {min(size, round_up(even, step)) for step in tiler.multiples(loop, even)}
    return sorted(extents | {least, size})
