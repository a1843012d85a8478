"""The shapes of a contraction that "best" searches. Its released answers rest on this ranking."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tilespad.accel.cost.arithmetic import total
from tilespad.accel.cost.matrix import matrix_cycles
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import is_copied
from tilespad.tiling.plan import Choice
from tilespad.tiling.shapes import chunks_of, output_extents, ranked_choices

if TYPE_CHECKING:
    from tilespad.tiling.contraction import ContractionTiler

_SEARCHED_OUTPUT_SHAPES = 1500
_SHORTLIST = 12


class ShapeSpace:
    """Shapes that divide the loops evenly or fill the matrix unit, shortlisted by an estimate."""

    most_simulated = 8
    is_thinned = False

    def __init__(self, tiler: ContractionTiler, buffers: int) -> None:
        self._tiler, self._buffers, self._shapes = tiler, buffers, _shapes_of(tiler)
        self._may_fit = self._shapes.grid.may_fit(tiler, buffers)
        self.points = int(self._may_fit.sum()) * len(tiler.orders())

    def sample(self) -> list[Choice]:
        """The shapes with the best estimates."""
        tiler, buffers, shapes = self._tiler, self._buffers, self._shapes
        fits = cache(lambda tile: tiler.fits(tile, buffers))
        estimate = shapes.estimate(buffers)
        shortlist: dict[Shape, Choice] = {}
        for _, choice in ranked_choices(shapes.grid, tiler, buffers, estimate, self._may_fit, fits):
            shortlist.setdefault(choice.tile, choice)
            if len(shortlist) == _SHORTLIST:
                break
        return list(shortlist.values())

    def around(self, choice: Choice) -> list[Choice]:
        """Nothing: the shortlist is drawn from the whole space."""
        return []


class _Shapes:
    """The shapes, and all of their estimate that the count of buffers leaves alone."""

    def __init__(self, tiler: ContractionTiler) -> None:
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
                tiler.loops, output_extents(tiler, _SEARCHED_OUTPUT_SHAPES), strict=False
            )
        ]
        depth = tiler.loops[tiler.reduced[0]]
        depths = {min(depth, 2**power) for power in range(13)} | {
            -(-depth // count) for count in (1, 2, 3)
        }
        self._tiler, hardware = tiler, tiler.hardware
        self.grid = grid = Grid.crossed(tiler, extents, chunks_of(tiler, depths))
        jobs = grid.product(grid.counts, tiler.parallel)
        steps = jobs * grid.product(grid.counts, tiler.reduced)
        self._share = np.ceil(jobs / hardware.cores) / jobs  # of the busiest core
        each = matrix_cycles(matrix, tiler.matrix_loops, grid.extents, tiler.dtype)
        self._own_steps, self._product_cycles = steps * self._share, steps * each * self._share

        self._staging: Any = 0
        self._once = []  # for each operand, with every tile moved once
        for operand in tiler.streamed:
            size_bytes, host = operand.distinct_bytes(tiler.loops, grid.extents), hardware.host
            runs = size_bytes / operand.element_bytes / operand.runs(grid.extents)[0]
            if is_copied(operand):
                copying = size_bytes * host.copy_cycles_per_byte + runs * host.copy_cycles_per_run
                self._staging = self._staging + np.maximum(
                    copying / host.threads, 2 * size_bytes / hardware.dram_bytes_per_cycle
                )
            self._once.append((operand, size_bytes, grid.product(grid.counts, operand.loops), runs))

    def estimate(self, buffers: int) -> Callable[[Shape], Any]:
        """Rough cycles by loop order. It only ranks; bounds and simulation decide."""
        tiler, hardware = self._tiler, self._tiler.hardware
        dma, memory = hardware.dma, hardware.memory
        in_flight_bytes = dma.outstanding_bursts * dma.burst_beats * dma.bus_bytes
        per_byte = max(
            1 / dma.bus_bytes,
            memory.latency_cycles / in_flight_bytes,
            dma.flush_cycles_per_line / memory.line_bytes,
        )
        per_run = max(dma.flush_cycles_per_line, memory.latency_cycles / dma.read_descriptors)
        once = []
        for operand, size_bytes, tiles, runs in self._once:
            waits = tiles * (dma.setup_cycles + memory.latency_cycles / buffers)
            if not operand.packed:
                waits = waits + runs * per_run
            once.append((operand, size_bytes, size_bytes * per_byte + waits))

        def estimate(order: Shape) -> Any:
            nest, counts = order + tiler.reduced, self.grid.counts
            moves = [(o.loads_per_tile(counts, nest, buffers), *costs) for o, *costs in once]
            moving = total(times * cycles for times, _, cycles in moves)
            dram = total(times * size_bytes for times, size_bytes, _ in moves)
            moving = np.maximum(moving * self._share, dram / hardware.dram_bytes_per_cycle)
            longer, shorter = (
                pick(moving, self._product_cycles) for pick in (np.maximum, np.minimum)
            )
            return self._staging + longer + (shorter if buffers == 1 else shorter / self._own_steps)

        return estimate


_shapes_of = lru_cache(maxsize=1)(_Shapes)  # a tiler's spaces are made one after the other
