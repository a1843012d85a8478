"""The geometry of one operand under a tiling: its tiles' shapes, regions and views."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import truediv
from typing import Any, Literal

import numpy as np

from tilespad.accel.cost.arithmetic import divides, either, padded, pieces, product, smaller
from tilespad.accel.isa.commands import Region, View, dense_strides, round_up
from tilespad.accel.isa.dtypes import BYTES, NIBBLES, Array, Shape
from tilespad.accel.spec.hardware import Role
from tilespad.ops.language.patterns import Access, Axis, Window
from tilespad.ops.language.tables import is_table
from tilespad.tiling.reuse import Level, Reuse

Clip = tuple[int, int]  # how many of a window's positions lie before and after the tensor
# The loops of a chain's earlier layers, in turn: each covers a tile's reach along an axis of the
# next layer, or else its whole size.
Derived = tuple[Axis | int, ...]


@dataclass(frozen=True, eq=False)
class Operand:
    """An input or output of a pattern, or `scratch`: values that never leave the core."""

    role: Literal["input", "output", "scratch"]
    access: Access
    row_multiple: int = 1  # rows are padded to a multiple of this
    packed: bool = False
    interface: str = "dma"
    single: bool = False  # one buffer will do, however many the schedule asks for
    sram_role: Role = "vectors"  # its buffers lie in an SRAM that holds this
    reuse: str = ""  # those with one label are held across loops together; others if that is cheap
    layer: int = 0  # how many layers of a chain follow its own
    derived: Derived = ()  # in an earlier layer: all of the chain's derived loops
    shares: int | None = None  # the operand whose buffers it fills
    reloaded: bool = False  # each step loads its tile, even one that is still in a buffer

    @property
    def name(self) -> str:
        """The tensor's name."""
        return self.access.tensor.name

    @cached_property
    def label(self) -> str:
        """What mappings call it. The names of an op's own temporaries stand in brackets."""
        own = re.fullmatch(r"\((.*?)(?: of .*)?\)", self.name, re.DOTALL)
        return own[1] if own else self.name

    @cached_property
    def loops(self) -> frozenset[int]:
        """The loops along which its tiles differ."""
        taps = {axis.window.tap_loop for axis in self.access.axes if axis.window}
        return frozenset(taps.union(axis.loop for axis in self.access.axes))

    @property
    def element_bytes(self) -> float:
        """Half of one for a nibble."""
        dtype = self.access.tensor.dtype
        return 0.5 if dtype in NIBBLES else BYTES[dtype]

    @property
    def least_elements(self) -> int:
        """What it has without any axes: one element, or a whole table."""
        return self.access.tensor.size if is_table(self.access) else 1

    @cached_property
    def cut_like(self) -> tuple[object, ...]:
        """Equal for operands whose tiles have the same shapes, runs and bytes."""
        tensor, axes, _, _, gather = self.access
        layout = axes, gather, self.least_elements, self.row_multiple, self.packed
        return type(self), tensor.dtype, *layout

    @property
    def has_open_buffers(self) -> bool:
        """Whether a mapping says how many it has."""
        return self.role != "scratch" or bool(self.reuse)

    def remembered(self, buffers: Any) -> Any:
        """In how many of its buffers a step looks for its tile."""
        return 0 if self.reloaded else buffers

    def turns_with(self, loops: Shape) -> frozenset[int]:
        """The loops over tiles, among all `loops`, that move it on to another tile."""
        return _leaders(self.loops, loops, self.derived) if self.derived else self.loops

    @cached_property
    def windows(self) -> tuple[Axis, ...]:
        """Its axes that have a halo."""
        return tuple(axis for axis in self.access.axes if axis.window)

    def pitch(self, shape: Shape) -> int:
        """The padded length of a tile's rows."""
        return round_up(shape[-1], self.row_multiple)

    def most_extents(self, tile: Sequence[Any]) -> list[Any]:
        """The shape of its largest tile. Here and below, `tile` may hold arrays of candidates."""
        if self.windows:
            return [_most_extent(axis, tile) for axis in self.access.axes]
        return [tile[axis.loop] for axis in self.access.axes] or [self.least_elements]

    def most_elements(self, tile: Sequence[Any]) -> Any:
        """The size of its largest tile, padding included."""
        extents = self.most_extents(tile)
        extents[-1] = padded(extents[-1], self.row_multiple)
        return product(extents)

    def runs(self, tile: Sequence[Any]) -> tuple[Any, Any]:
        """As `runs_of` its largest tile."""
        return self.runs_of(self.most_extents(tile))

    def runs_of(self, extents: Sequence[Any]) -> tuple[Any, Any]:
        """A shape as `Region.runs` cuts it: a run's length, and the stride between runs."""
        axes = self.access.axes
        length: Any = self.least_elements
        stride: Any = 0  # until an axis does not continue the run
        is_joined: Any = True
        is_unpadded = self.row_multiple == 1 or divides(self.row_multiple, extents[-1])
        for axis, extent in zip(axes[::-1], extents[::-1], strict=False):
            is_single = extent == 1
            is_joined = is_joined & ((length == axis.stride) | is_single)
            length = length * either(is_joined, extent, 1)
            stride = either((stride != 0) | is_joined | is_single, stride, axis.stride)
            is_joined = is_joined & is_unpadded
        gather = self.access.gather
        return (np.minimum(length, gather.inner), gather.inner) if gather else (length, stride)

    def shape(self, extents: Sequence[int], clips: Sequence[Clip] = ()) -> Shape:
        """The part of a tile that is in memory. `clips` has an entry for each of `windows`."""
        outside = iter(clips)
        return tuple(
            span(axis, extents) - sum(next(outside)) if axis.window else extents[axis.loop]
            for axis in self.access.axes
        ) or (self.least_elements,)

    def offset_of(self, shape: Shape) -> int:
        """Where the region of a first tile of `shape` starts."""
        return self.access.offset

    def region(self, shape: Shape) -> Region:
        """Where a tile of `shape` lies in memory."""
        tensor, axes, _, _, gather = self.access
        strides = tuple(axis.stride for axis in axes) or (1,)
        pitch = self.pitch(shape)
        return Region(
            tensor.name, tensor.dtype, shape, strides, pitch, self.packed, self.interface, gather
        )

    def view(
        self, extents: Sequence[int], clips: Sequence[Clip] = (), *, in_place: bool = False
    ) -> View:
        """How a kernel over `extents` walks the tile, in a buffer or where the tensor lies."""
        axes = self.access.axes
        full = tuple(span(axis, extents) for axis in axes) or (1,)
        layout = full if self.windows else (*full[:-1], self.pitch(full))
        strides = [0] * len(extents)
        lies_dense = not in_place or self.windows  # a window is gathered, as from a dense tile
        steps = dense_strides(layout) if lies_dense else [axis.stride for axis in axes]
        for axis, stride in zip(axes, steps, strict=False):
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
            shape = tuple(extent for extent, _ in combination) or (self.least_elements,)
            if all(shape):
                yield shape, math.prod(count for _, count in combination)

    def distinct_bytes(self, loops: Shape, tile: Sequence[Any]) -> Any:
        """What moving each of its tiles once comes to, halos included."""
        total, axes = self.element_bytes, self.access.axes
        if self.derived:  # roughly: as many average tiles, none of them clipped
            own = loops[: -len(self.derived)]
            counts = [pieces(size, extent) for size, extent in zip(own, tile, strict=False)]
            average = followed(list(map(truediv, own, counts)), self.derived)
            tiles = product([counts[loop] for loop in self.turns_with(loops)])
            return total * tiles * math.prod(self.most_extents(average))
        total *= self.least_elements
        for axis in axes:
            multiple = self.row_multiple if self.packed and axis is axes[-1] else 1
            total = total * _covered(axis, loops, tile, multiple)
        return total

    def has_halos(self, loops: Shape, tile: Sequence[Any]) -> Any:
        """Whether its tiles overlap."""
        if not self.windows and not self.derived:
            return False
        return self.distinct_bytes(loops, tile) > self.distinct_bytes(loops, loops) + 0.5

    def loads_per_tile(self, counts: Sequence[Any], nest: Sequence[int], buffers: Any) -> Any:
        """How often one core loads each tile of an input, when the loops run in the order `nest`."""
        levels = [Level(n, counts[n], counts[n]) for n in nest] if self.role == "input" else []
        return Reuse(self.loops, levels).repeats(self.remembered(buffers))

    def pieces_along(self, axis: Axis, loops: Shape, tile: Shape) -> tuple[Array, Array]:
        """The first position in memory, and one past the last, by tile and by chunk of taps."""
        firsts = np.arange(0, loops[axis.loop], tile[axis.loop])[:, None]
        lasts = np.minimum(firsts + tile[axis.loop], loops[axis.loop]) - 1
        if (window := axis.window) is None:
            return firsts, lasts + 1
        taps = np.arange(0, loops[window.tap_loop], tile[window.tap_loop])
        last_taps = np.minimum(taps + tile[window.tap_loop], loops[window.tap_loop]) - 1
        low = firsts * window.step + taps * window.dilation - window.padding
        high = lasts * window.step + last_taps * window.dilation - window.padding + 1
        return low.clip(0, window.size), high.clip(0, window.size)


def followed(tile: Sequence[Any], derived: Derived) -> list[Any]:
    """The last layer's extents, and after them the most that the derived loops cover."""
    extents = list(tile)
    for axis in derived:
        extents.append(_most_extent(axis, extents) if isinstance(axis, Axis) else axis)
    return extents


def leaders(some: Iterable[int], loops: Shape, derived: Derived) -> frozenset[int]:
    """The last layer's loops that these, of all `loops`, are or follow."""
    found = set(some)
    for loop, axis in zip(range(len(loops))[::-1], derived[::-1], strict=False):
        if loop in found and isinstance(axis, Axis):
            found |= {axis.loop, axis.window.tap_loop if axis.window else axis.loop}
        found.discard(loop)
    return frozenset(found)


_leaders = lru_cache(maxsize=256)(leaders)


def _most_extent(axis: Axis, tile: Sequence[Any]) -> Any:
    return smaller(span(axis, tile), axis.window.size) if axis.window else tile[axis.loop]


def _covered(axis: Axis, loops: Shape, tile: Sequence[Any], multiple: int) -> Any:
    """The padded extents of all tiles along the axis, added up."""
    size, extent, window = loops[axis.loop], tile[axis.loop], axis.window
    if window is None and multiple == 1:
        return size
    if window is None:
        return size // extent * round_up(extent, multiple) + round_up(size % extent, multiple)

    def total(extent: int, taps: int) -> int:
        found = window_extents(window, (size, int(extent)), (loops[window.tap_loop], int(taps)))
        return sum(round_up(length, multiple) * count for length, count in found)

    taps = tile[window.tap_loop]
    if not isinstance(extent, np.ndarray) and not isinstance(taps, np.ndarray):
        return total(extent, taps)
    base = loops[window.tap_loop] + 1
    pairs = extent * base + taps
    distinct = sorted(set(pairs.ravel().tolist()))
    totals = np.array([total(*divmod(pair, base)) for pair in distinct], float)
    return totals[np.searchsorted(distinct, pairs)]


def span(axis: Axis, extents: Sequence[int]) -> int:
    """How many positions along the axis a tile reaches over."""
    if axis.window is None:
        return extents[axis.loop]
    return window_span(axis.window, extents[axis.loop], extents[axis.window.tap_loop])


@lru_cache(maxsize=1024)  # a stream asks at every step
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
