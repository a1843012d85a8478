"""The geometry of one operand under a tiling: its tiles' shapes, regions and views."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from tilespad.accel.isa.commands import Region, View, dense_strides, round_up
from tilespad.accel.isa.dtypes import BYTES, Shape
from tilespad.ops.language.patterns import Access, Axis, Window

Clip = tuple[int, int]  # how many of a window's positions lie before and after the tensor


@dataclass(frozen=True, eq=False)
class Operand:
    """An input or output of a pattern, or `scratch`: values that never leave the core."""

    role: Literal["input", "output", "scratch"]
    access: Access
    row_multiple: int = 1  # rows are padded to a multiple of this
    packed: bool = False
    interface: str = "dma"
    single: bool = False  # one buffer will do, however many the schedule asks for

    @property
    def name(self) -> str:
        """The tensor's name."""
        return self.access.tensor.name

    @cached_property
    def loops(self) -> frozenset[int]:
        """The loops along which its tiles differ."""
        taps = {axis.window.tap_loop for axis in self.access.axes if axis.window}
        return frozenset(taps.union(axis.loop for axis in self.access.axes))

    @cached_property
    def windows(self) -> tuple[Axis, ...]:
        """Its axes that have a halo."""
        return tuple(axis for axis in self.access.axes if axis.window)

    def pitch(self, shape: Shape) -> int:
        """The padded length of a tile's rows."""
        return round_up(shape[-1], self.row_multiple)

    def most_elements(self, tile: Sequence[int]) -> int:
        """The size of its largest tile, padding included."""
        elements = row = 1
        for axis in self.access.axes:
            elements *= row
            row = min(span(axis, tile), axis.window.size) if axis.window else tile[axis.loop]
        return elements * round_up(row, self.row_multiple)

    def shape(self, extents: Sequence[int], clips: Sequence[Clip] = ()) -> Shape:
        """The part of a tile that is in memory. `clips` has an entry for each of `windows`."""
        outside = iter(clips)
        return tuple(
            span(axis, extents) - sum(next(outside)) if axis.window else extents[axis.loop]
            for axis in self.access.axes
        ) or (1,)

    def region(self, shape: Shape) -> Region:
        """Where a tile of `shape` lies in memory."""
        tensor, axes, _, _, gather = self.access
        strides = tuple(axis.stride for axis in axes) or (1,)
        pitch = self.pitch(shape)
        return Region(
            tensor.name, tensor.dtype, shape, strides, pitch, self.packed, self.interface, gather
        )

    def view(self, extents: Sequence[int], clips: Sequence[Clip] = ()) -> View:
        """How a kernel over `extents` walks the tile."""
        axes = self.access.axes
        full = tuple(span(axis, extents) for axis in axes) or (1,)
        layout = full if self.windows else (*full[:-1], self.pitch(full))
        strides = [0] * len(extents)
        for axis, stride in zip(axes, dense_strides(layout), strict=False):
            strides[axis.loop] = stride * (axis.window.step if axis.window else 1)
            if axis.window:
                strides[axis.window.tap_loop] = stride * axis.window.dilation
        shape = tuple(size if loop in self.loops else 1 for loop, size in enumerate(extents))
        outside = iter(clips)
        padding = tuple(next(outside) if axis.window else (0, 0) for axis in axes)
        return View(shape, tuple(strides), padding if self.windows else (), self.access.fill)

    def tile_shapes(self, loops: Shape, tile: Shape) -> Iterator[tuple[Shape, int]]:
        """Each shape among its distinct tiles, and how many have it."""
        by_axis = [
            window_extents(
                axis.window, *((loops[n], tile[n]) for n in (axis.loop, axis.window.tap_loop))
            )
            if axis.window
            else extents_along(loops[axis.loop], tile[axis.loop])
            for axis in self.access.axes
        ]
        for combination in itertools.product(*by_axis):
            shape = tuple(extent for extent, _ in combination) or (1,)
            if all(shape):
                yield shape, math.prod(count for _, count in combination)

    def distinct_bytes(self, loops: Shape, tile: Shape) -> int:
        """What moving each of its tiles once comes to."""
        elements = sum(
            count * math.prod(shape[:-1]) * (self.pitch(shape) if self.packed else shape[-1])
            for shape, count in self.tile_shapes(loops, tile)
        )
        return elements * BYTES[self.access.tensor.dtype]


def span(axis: Axis, extents: Sequence[int]) -> int:
    """How many positions along the axis a tile reaches over."""
    if axis.window is None:
        return extents[axis.loop]
    return window_span(axis.window, extents[axis.loop], extents[axis.window.tap_loop])


def clip(window: Window, first: int, extent: int, first_tap: int, taps: int) -> Clip:
    """The positions outside the tensor, for a tile that starts at `first` and `first_tap`."""
    start = first * window.step + first_tap * window.dilation - window.padding
    length = window_span(window, extent, taps)
    before = min(max(0, -start), length)
    return before, min(max(0, start + length - window.size), length - before)


def extents_along(size: int, tile: int) -> tuple[tuple[int, int], ...]:
    """The extents of the tiles along one loop, with their counts: the full ones, then the ragged."""
    full, rest = divmod(size, tile)
    return tuple(pair for pair in ((tile, full), (rest, 1)) if all(pair))


def window_span(window: Window, extent: int, taps: int) -> int:
    """How many positions `extent` windows of `taps` reach over."""
    return (extent - 1) * window.step + (taps - 1) * window.dilation + 1


@lru_cache(maxsize=8192)
def window_extents(
    window: Window, along: tuple[int, int], taps: tuple[int, int]
) -> tuple[tuple[int, int], ...]:
    """As `extents_along`, in memory, for the (size, tile) of a window's loop and of its taps."""
    (size, tile), (tap_count, tap_tile) = along, taps
    found: Counter[int] = Counter()
    for first_tap in range(0, tap_count, tap_tile):
        taken = min(tap_tile, tap_count - first_tap)
        first = 0
        while first < size:
            extent = min(tile, size - first)
            length = window_span(window, extent, taken)
            outside = sum(clip(window, first, extent, first_tap, taken))
            alike = 1
            if not outside and extent == tile:  # so are its neighbours, up to the far edge
                start = first * window.step + first_tap * window.dilation - window.padding
                room = (window.size - start - length) // (tile * window.step) + 1
                alike = min(room, (size - first) // tile)
            found[length - outside] += alike
            first += alike * tile
    return tuple(found.items())
