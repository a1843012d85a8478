"""The tiles of one pattern that are worth pricing again for each setting."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.memories import own_memories, shared_memories
from tilespad.tiling.candidates import candidate_tiles
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import is_copied
from tilespad.tiling.prices import Prices, Source
from tilespad.tiling.request import scheduled
from tilespad.tiling.tiler import Tiler

DRAM_WEIGHT = 0.1  # before any setting is known
_KEPT_PER_SIZE = 12  # tiles, for each half of a doubling of their buffers' bytes


def shortlist(tiler: Tiler, buffers: Shape, cores: Shape, *, on_chip: bool) -> list[Prices]:
    """The tiles that leave the reduced loops whole, and the others. Raises if none can be had.

    With `on_chip`, it also has those that are good only once the operands have homes.
    """
    grid = _candidates(tiler, buffers[0])
    may_fit = grid.may_fit(tiler, buffers[0])
    nearest = (shared_memories(tiler.hardware) or own_memories(tiler.hardware))[0]
    places = [Source(), *[Source(nearest, 1)] * on_chip]
    return [
        Prices(tiler, _thinned(tiler, grid.subset(mask), buffers, cores, places), buffers, cores)
        for mask in (may_fit & ~grid.is_cut, may_fit & grid.is_cut)
        if mask.any()
    ]


def _candidates(tiler: Tiler, fewest_buffers: int) -> Grid:
    schedule = tiler.schedule
    is_free = schedule.tile in ("auto", "best")
    if is_free and schedule.fuse is not False and tiler.fits(tiler.smallest(), fewest_buffers):
        return candidate_tiles(tiler)
    tile = _tile_by_op(tiler, fewest_buffers)
    if not is_free:
        return Grid.of_tiles(tiler, [tile])
    # Unfused sums are cut as under "ops", so that their values are the same.
    grid = candidate_tiles(tiler, tuple(tile[loop] for loop in tiler.reduced))
    return grid.joined(Grid.of_tiles(tiler, [tile]))


def _tile_by_op(tiler: Tiler, fewest_buffers: int) -> Shape:
    """What plan = "ops" takes, or else what fits with fewer buffers."""
    for buffers in range(tiler.default_buffers, fewest_buffers - 1, -1):
        with suppress(TilespadError):
            return scheduled(tiler.under("ops", buffers)).tile
    return scheduled(tiler.under("graph", fewest_buffers)).tile


def _thinned(
    tiler: Tiler, grid: Grid, buffers: Shape, cores: Shape, places: Sequence[Source]
) -> Grid:
    """Of each size, the tiles that are best with all their operands in one of the places."""
    if grid.shape[0] <= 4 * _KEPT_PER_SIZE:
        return grid
    prices = Prices(tiler, grid, buffers[-2:], tuple({1, cores[-1]}))
    sizes = (2 * np.log2(prices.buffer_bytes(tiler, 1))).astype(int)
    kept = np.zeros(len(sizes), bool)
    for place in places:
        found = prices.estimate(
            tiler, [Source() if is_copied(o) else place for o in tiler.streamed]
        )
        for costs in prices.costs(found, 1, DRAM_WEIGHT).min(axis=0).reshape(-1, len(sizes)):
            order = np.lexsort((costs, sizes))
            ranks = np.arange(len(order)) - np.searchsorted(sizes[order], sizes[order])
            kept[order[ranks < _KEPT_PER_SIZE]] = True
    return grid.subset(kept)
