"""Choosing a contraction's tile shape and loop order: by least traffic, or for a search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilespad.accel.cost.matrix import matrix_cycles
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import BYTES, Array, Shape
from tilespad.tiling.grid import Grid, even_extents
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice
from tilespad.tiling.traffic import traffic_on_cores

if TYPE_CHECKING:
    from tilespad.tiling.contraction import ContractionTiler

_MOST_OUTPUT_SHAPES = 6000
_LEAST_DEPTH = 32  # of a chunk of the reduced loops
_MOST_COUNTED_EXACTLY = 1000
_SEARCHED_OUTPUT_SHAPES = 1500
_SHORTLIST = 12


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
    grid = Grid(tiler, _output_extents(tiler, _MOST_OUTPUT_SHAPES), _chunks(tiler, depths))
    if most_elements:
        is_candidate = (
            math.prod(grid.elements(operand) <= most_elements for operand in tiler.streamed) > 0
        )
    else:
        is_candidate = grid.may_fit(tiler.layouts, buffers)
    is_candidate = is_candidate & _is_no_sliver(grid, tiler)

    distinct = [(operand, grid.distinct_bytes(operand)) for operand in tiler.streamed]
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
            size * np.maximum(grid.moves(operand, order, buffers), first_loads[operand])
            for operand, size in distinct
        )
        return np.floor(moved) + jobs / (jobs + 1000)  # ties go to fewer output tiles

    best: tuple[float, Choice] | None = None
    ranked = _ranked(grid, tiler, buffers, traffic, is_candidate, allowed)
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


class ShapeSpace:
    """Shapes that divide the loops evenly or fill the matrix unit, shortlisted by an estimate."""

    most_simulated = 8
    is_thinned = False

    def __init__(self, tiler: ContractionTiler, buffers: int) -> None:
        matrix = tiler.hardware.matrix
        extents = [
            sorted(
                {
                    *even,
                    *(
                        min(size, round_up(n, side))
                        for n in even[::2]
                        for side in (matrix.rows, matrix.cols)
                    ),
                }
            )
            for size, even in zip(
                tiler.loops, _output_extents(tiler, _SEARCHED_OUTPUT_SHAPES), strict=False
            )
        ]
        depth = tiler.loops[tiler.reduced[0]]
        depths = {min(depth, 2**power) for power in range(13)} | {
            -(-depth // count) for count in (1, 2, 3)
        }
        self._tiler, self._buffers = tiler, buffers
        self._grid = Grid(tiler, extents, _chunks(tiler, depths))
        self._may_fit = self._grid.may_fit(tiler.layouts, buffers)
        self.points = int(self._may_fit.sum()) * len(tiler.orders())

    def sample(self) -> list[Choice]:
        """The shapes with the best estimates."""
        tiler, buffers = self._tiler, self._buffers
        ranked = _ranked(
            self._grid,
            tiler,
            buffers,
            self._estimate(),
            self._may_fit,
            lambda tile: tiler.fits(tile, buffers),
        )
        shortlist: dict[Shape, Choice] = {}
        for _, choice in ranked:
            shortlist.setdefault(choice.tile, choice)
            if len(shortlist) == _SHORTLIST:
                break
        return list(shortlist.values())

    def around(self, choice: Choice) -> list[Choice]:
        """Nothing: the shortlist is drawn from the whole space."""
        return []

    def _estimate(self) -> Callable[[Shape], Any]:
        """Rough cycles by loop order. It only ranks; bounds and simulation decide."""
        tiler, grid, buffers = self._tiler, self._grid, self._buffers
        hardware = tiler.hardware
        dma, host, memory = hardware.dma, hardware.host, hardware.memory
        jobs = grid.product(grid.counts, tiler.parallel)
        steps = jobs * grid.product(grid.counts, tiler.reduced)
        share = np.ceil(jobs / hardware.cores) / jobs  # of the busiest core
        product = steps * matrix_cycles(
            hardware.matrix, tiler.matrix_loops, grid.extents, tiler.dtype
        )
        in_flight_bytes = dma.outstanding_bursts * dma.burst_beats * dma.bus_bytes
        per_byte = max(
            1 / dma.bus_bytes,
            memory.latency_cycles / in_flight_bytes,
            dma.flush_cycles_per_line / memory.line_bytes,
        )

        staging: Any = 0
        once = []
        for operand in tiler.streamed:
            size_bytes, tiles = (
                grid.distinct_bytes(operand),
                grid.product(grid.counts, operand.loops),
            )
            runs = size_bytes / BYTES[operand.access.tensor.dtype] / self._run_elements(operand)
            if operand.packed and not operand.access.tensor.constant:
                copying = (
                    size_bytes * host.copy_cycles_per_byte + runs * host.copy_cycles_per_run
                ) / host.threads
                staging = staging + np.maximum(
                    copying, 2 * size_bytes / hardware.dram_bytes_per_cycle
                )
            waits = tiles * (dma.setup_cycles + memory.latency_cycles / buffers)
            if not operand.packed:
                waits = waits + runs * max(
                    dma.flush_cycles_per_line, memory.latency_cycles / dma.read_descriptors
                )
            once.append((operand, size_bytes, size_bytes * per_byte + waits))

        def estimate(order: Shape) -> Any:
            moves = [grid.moves(operand, order, buffers) for operand, _, _ in once]
            moving = sum(times * cycles for times, (_, _, cycles) in zip(moves, once, strict=True))
            dram = sum(times * size for times, (_, size, _) in zip(moves, once, strict=True))
            moving = np.maximum(moving * share, dram / hardware.dram_bytes_per_cycle)
            longer, shorter = (
                np.maximum(moving, product * share),
                np.minimum(moving, product * share),
            )
            return staging + longer + (shorter if buffers == 1 else shorter / (steps * share))

        return estimate

    def _run_elements(self, operand: Operand) -> Any:
        """The length of a tile's contiguous runs."""
        length: Any = 1
        is_joined: Any = True
        for axis in reversed(operand.access.axes):
            extent = self._grid.axis_extent(axis)
            length = length * np.where(is_joined, extent, 1)
            is_joined = is_joined & (
                extent == (axis.window.size if axis.window else self._tiler.loops[axis.loop])
            )
        return length


def _output_extents(tiler: ContractionTiler, most_shapes: int) -> list[list[int]]:
    """For each parallel loop its even extents, thinned until their combinations are few enough."""
    most = 256
    while True:
        extents = [even_extents(tiler.loops[loop], most) for loop in tiler.parallel]
        if math.prod(map(len, extents)) <= most_shapes or most == 2:
            return extents
        most = max(2, min(most, max(map(len, extents))) * 4 // 5)


def _chunks(tiler: ContractionTiler, depths: set[int]) -> list[Shape]:
    """Extents of the reduced loops. Taps are cut only one channel at a time."""
    taps = tuple(tiler.loops[loop] for loop in tiler.reduced[1:])
    chunks = [(depth, *taps) for depth in sorted(depths, reverse=True)]
    if taps:
        chunks += [(1, 1, columns) for columns in (taps[1], min(taps[1], _LEAST_DEPTH), 1)]
    return list(dict.fromkeys(chunks))


def _ranked(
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
    costs = np.concatenate([np.broadcast_to(cost(order), grid.shape)[mask] for order in orders])
    for position in _ascending(costs):
        order, candidate = divmod(position, len(indices))
        if allowed(tile := grid.tile(indices[candidate])):
            yield costs[position], Choice(tile, buffers, orders[order])


def _ascending(costs: Array) -> Iterator[int]:
    """A stable argsort that sorts only as much as is asked for."""
    done, count = -math.inf, 256
    while costs.size and done < costs.max():
        limit = np.partition(costs, min(count, costs.size - 1))[min(count, costs.size - 1)]
        batch = np.flatnonzero((costs > done) & (costs <= limit))
        yield from batch[np.argsort(costs[batch], kind="stable")].tolist()
        done, count = limit, 8 * count
