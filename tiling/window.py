"""The tiler for windows: a reduction over taps, whose input tiles overlap by a halo."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import BYTES, Shape
from tilespad.tiling.reduction import ReductionTiler


class WindowTiler(ReductionTiler):
    """Pooling. A window larger than the scratchpad streams through like a long row."""

    def usual_lane_loop(self) -> int:
        """Neighbouring windows lie along the lanes, and img2col gathers one tap of each."""
        return max((n for n in self.parallel if self.loops[n] > 1), default=self.parallel[-1])

    def shape_axes(self, rank: int) -> tuple[Shape, ...]:
        """A shape is the output tile's."""
        return self.pattern.output_loops

    def largest(self, allowed: Callable[[Sequence[int]], bool]) -> Shape | None:
        """Where windows overlap, a thin tile is mostly halo, so squarer ones compete with it."""
        plain = super().largest(allowed)
        windows = [axis.window for axis in self.streamed[0].windows if axis.window]
        if plain is None or all(self.loops[w.tap_loop] <= w.step for w in windows):
            return plain
        return min((plain, *self._square_tiles(allowed)), key=self._load_cost)

    def _square_tiles(self, allowed: Callable[[Sequence[int]], bool]) -> Iterator[Shape]:
        """Full tiles of whole windows, with ever fewer channels along the lanes."""
        image = [axis.loop for axis in self.streamed[0].windows]
        lanes = self.loops[self.lane_loop]

        def square(side: int) -> list[int]:
            tile = [size if n in self.reduced else 1 for n, size in enumerate(self.loops)]
            tile[self.lane_loop] = lanes
            for loop in image:
                wanted = round_up(side, self.alignment) if loop == self.lane_loop else side
                tile[loop] = min(wanted, self.loops[loop])
            return tile

        sides = range(1, max(self.loops[loop] for loop in image) + 1)
        growing = [n for n in self.parallel[::-1] if n in image or n != self.lane_loop]
        while True:
            side = bisect_left(sides, True, key=lambda side: not allowed(square(side)))
            if side and (tile := self.grown(square(side), growing, allowed)):
                yield tile
            if self.lane_loop in image or lanes <= self.alignment:
                return
            lanes = round_up(lanes // 2, self.alignment)

    def _load_cost(self, tile: Shape) -> int:
        """The image's bytes, halos included, and a cache line for each contiguous run."""
        image, line_bytes = self.streamed[0], self.hardware.memory.line_bytes
        element_bytes = BYTES[image.access.tensor.dtype]
        return sum(
            count
            * (
                math.prod(shape) * element_bytes
                + math.prod(image.region(shape).runs[0]) * line_bytes
            )
            for shape, count in image.tile_shapes(self.loops, tile)
        )
