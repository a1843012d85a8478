"""Choosing a contraction's tile shape and loop order: by least traffic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.tiling.grid import Grid, ascending, even_extents
from tilespad.tiling.plan import Choice
from tilespad.tiling.traffic import traffic_on_cores

if TYPE_CHECKING:
    from tilespad.tiling.contraction import ContractionTiler

_MOST_OUTPUT_SHAPES = 6000
_LEAST_DEPTH = 32  # of a chunk of the reduced loops
_MOST_COUNTED_EXACTLY = 1000


def least_traffic(
    tiler: ContractionTiler, buffers: int, most_elements: int | None = None
) -> Choice | None:
    """Of the shapes that fit, or that hold `most_elements`, the one that moves the fewest bytes.

    The candidates do not depend on the scratchpad, so a larger one never moves more.
    """

    def allowed(tile: Sequence[int]) -> bool:
        return tiler.elements(tile) <= most_elements if most_elements else tiler.fits(tile, buffers)

    if allowed(tiler.loops):
        return Choice(tiler.loops, buffers, tiler.parallel)
    # Chunks save loads only if all stay resident; otherwise a thin one leaves the most room.
    depth = tiler.loops[tiler.reduced[0]]
    depths = {-(-depth // count) for count in range(1, min(buffers, 4) + 1)}
    depths |= {min(depth, 2**power) for power in range(_LEAST_DEPTH.bit_length())}
    grid = Grid.crossed(tiler, output_extents(tiler, _MOST_OUTPUT_SHAPES), chunks_of(tiler, depths))
    if most_elements:
        is_candidate = (
            math.prod(
                operand.most_elements(grid.extents) <= most_elements for operand in tiler.walked
            )
            > 0
        )
    else:
        is_candidate = grid.may_fit(tiler, buffers)
    is_candidate = is_candidate & _is_no_sliver(grid, tiler)

    distinct = [
        (operand, operand.distinct_bytes(tiler.loops, grid.extents)) for operand in tiler.streamed
    ]
    jobs = grid.product(grid.counts, tiler.parallel)

    per_core = np.ceil(jobs / tiler.hardware.cores)
    # However much stays resident, each core loads the tiles of one of its jobs.
    first_loads = {
        operand: jobs
        / grid.product(grid.counts, operand.loops.intersection(tiler.parallel))
        / per_core
        for operand, _ in distinct
    }

    def traffic(order: Shape) -> Any:
        """Exact for one core, and a lower bound for several."""
        moved = sum(
            size
            * np.maximum(
                operand.loads_per_tile(grid.counts, order + tiler.reduced, buffers),
                first_loads[operand],
            )
            for operand, size in distinct
        )
        return np.floor(moved) + jobs / (jobs + 1000)  # ties go to fewer output tiles

    best: tuple[float, Choice] | None = None
    ranked = ranked_choices(grid, tiler, buffers, traffic, is_candidate, allowed)
    for least_bytes, choice in itertools.islice(ranked, _MOST_COUNTED_EXACTLY):
        if best and int(least_bytes) >= best[0]:
            break
        moved = traffic_on_cores(tiler, choice) if tiler.hardware.cores > 1 else int(least_bytes)
        if best is None or moved < best[0]:
            best = moved, choice
    return best and best[1]._replace(tile=tiler.deepened(best[1].tile, allowed))


def _is_no_sliver(grid: Grid, tiler: ContractionTiler) -> Any:
    """A tile that is thin one way and long another saves few bytes, and wastes the matrix unit.

    The rule is relative to the tile's own size, so that tiny scratchpads still have candidates.
    """
    loops = tiler.matrix_loops
    m, n, k = (grid.product(grid.extents, group) for group in (loops.m, loops.n, tiler.reduced))
    allowed = ~grid.is_cut | (k >= np.minimum(np.minimum(m, n), _LEAST_DEPTH))
    least = np.minimum(np.floor(np.sqrt(m * n)), tiler.alignment)
    for group in (loops.m, loops.n, (tiler.lane_loop,)):
        whole = math.prod(tiler.loops[loop] for loop in group)
        allowed = allowed & (grid.product(grid.extents, group) >= np.minimum(least, whole))
    return allowed


def output_extents(tiler: ContractionTiler, most_shapes: int) -> list[list[int]]:
    """For each parallel loop its even extents, thinned until their combinations are few enough."""
    most = 256
    while True:
        extents = [even_extents(tiler.loops[loop], most) for loop in tiler.parallel]
        if math.prod(map(len, extents)) <= most_shapes or most == 2:
            return extents
        most = max(2, min(most, max(map(len, extents))) * 4 // 5)


def chunks_of(tiler: ContractionTiler, depths: set[int]) -> list[Shape]:
    """Extents of the reduced loops. Taps are cut only one channel at a time."""
    taps = tuple(tiler.loops[loop] for loop in tiler.reduced[1:])
    chunks = [(depth, *taps) for depth in sorted(depths, reverse=True)]
    if len(tiler.matrix_loops.depth) > 1:  # part of one block of scales
        chunks += [(1, min(taps[0], 2**power), *taps[1:]) for power in (4, 3, 2, 1)]
    if taps:
        chunks += [(*[1] * len(taps), last) for last in (taps[-1], min(taps[-1], _LEAST_DEPTH), 1)]
    return list(dict.fromkeys(chunks))


def ranked_choices(
    grid: Grid,
    tiler: ContractionTiler,
    buffers: int,
    cost: Callable[[Shape], Any],
    is_candidate: Array,
    allowed: Callable[[Sequence[int]], bool],
) -> Iterator[tuple[float, Choice]]:
    """The allowed choices, cheapest first."""
    orders = tiler.orders()
    mask = np.broadcast_to(is_candidate, grid.shape)
    indices = np.flatnonzero(mask)
    # The place of a loop with one turn makes no difference.
    nests = [tuple(loop for loop in order if tiler.loops[loop] > 1) for order in orders]
    by_nest = {nest: np.broadcast_to(cost(nest), grid.shape)[mask] for nest in set(nests)}
    costs = np.concatenate([by_nest[nest] for nest in nests])
    for position in ascending(costs):
        order, candidate = divmod(position, len(indices))
        if allowed(tile := grid.tile(indices[candidate])):
            yield costs[position], Choice(tile, buffers, orders[order])
