"""The tiler for windows: a reduction over taps, whose input tiles overlap by a halo."""

from functools import cached_property

from tilespad.accel.dtypes import Shape
from tilespad.tiling.reduction import ReductionTiler


class WindowTiler(ReductionTiler):
    """Pooling. A window larger than the scratchpad streams through like a long row."""

    @cached_property
    def lane_loop(self) -> int:
        """Neighbouring windows lie along the lanes, and img2col gathers one tap of each."""
        return max((n for n in self.parallel if self.loops[n] > 1), default=self.parallel[-1])

    def shape_axes(self, rank: int) -> tuple[Shape, ...]:
        """A shape is the output tile's."""
        return self.pattern.output_loops
