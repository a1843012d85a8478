"""Many tile shapes of a contraction at once, as arrays with one axis for each choice."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilespad.accel.isa.dtypes import BYTES, Array, Shape
from tilespad.ops.language.patterns import Axis
from tilespad.tiling.operands import Operand, span, window_extents
from tilespad.tiling.tiler import Tiler


def even_extents(size: int, most: int) -> list[int]:
    """For each tile count the shortest extent that gives it; at most `most`, in equal ratios."""
    root = math.isqrt(size)
    if root > most:
        counts = np.unique(np.geomspace(1, size, most).round().astype(np.int64)).tolist()
        return sorted({-(-size // count) for count in counts})
    extents = sorted({-(-size // count) for count in range(1, root + 2)} | set(range(1, root + 1)))
    if len(extents) <= most:
        return extents
    wanted = np.geomspace(1, size, most).round()
    return sorted({extents[index] for index in np.searchsorted(extents, wanted)})


class Grid:
    """Every combination of the parallel loops' extents with one of the reduced loops' `chunks`."""

    def __init__(
        self, tiler: Tiler, extents: Sequence[Sequence[int]], chunks: Sequence[Shape]
    ) -> None:
        self._tiler = tiler
        self._choices = [*extents, *zip(*chunks, strict=True)]
        self.shape = (*map(len, extents), len(chunks))
        rank = len(self.shape)
        # Floats, since products of sizes may pass 2^63. Traffic that differs stays far below 2^53.
        self.extents: list[Array] = [
            np.array(choices, float).reshape(
                [-1 if axis == min(loop, rank - 1) else 1 for axis in range(rank)]
            )
            for loop, choices in enumerate(self._choices)
        ]
        self.counts = [
            np.ceil(size / extent) for size, extent in zip(tiler.loops, self.extents, strict=True)
        ]

    def tile(self, index: int) -> Shape:
        """The tile at a flat index."""
        position = [int(n) for n in np.unravel_index(index, self.shape)]
        return tuple(
            choices[position[min(loop, len(position) - 1)]]
            for loop, choices in enumerate(self._choices)
        )

    def product(self, values: Sequence[Array], loops: Any) -> Any:
        """`values` multiplied over `loops`."""
        return math.prod(values[loop] for loop in loops)

    @cached_property
    def is_cut(self) -> Array:
        """Whether a reduced loop is cut."""
        return np.asarray(self.product(self.counts, self._tiler.reduced) > 1)

    def axis_extent(self, axis: Axis) -> Any:
        """The most positions that a tile has along an operand's axis."""
        reach = span(axis, self.extents)  # type: ignore[arg-type]
        return np.minimum(reach, axis.window.size) if axis.window else reach

    def elements(self, operand: Operand) -> Any:
        """The size of the operand's largest tile."""
        return math.prod(self.axis_extent(axis) for axis in operand.access.axes)

    def distinct_bytes(self, operand: Operand) -> Any:
        """What moving each of the operand's tiles once comes to, halos included."""
        loops = self._tiler.loops
        total: Any = BYTES[operand.access.tensor.dtype]
        for loop, _, window in operand.access.axes:
            if window is None:
                total = total * loops[loop]
                continue
            extents, taps = self._choices[loop], self._choices[window.tap_loop]
            sums = {
                (extent, tap): sum(
                    map(
                        math.prod,
                        window_extents(
                            window, (loops[loop], extent), (loops[window.tap_loop], tap)
                        ),
                    )
                )
                for extent, tap in itertools.product(extents, set(taps))
            }
            table = np.array([[sums[extent, tap] for tap in taps] for extent in extents], float)
            total = total * table.reshape(
                np.broadcast_shapes(self.extents[loop].shape, self.extents[window.tap_loop].shape)
            )
        return total

    def moves(self, operand: Operand, order: Shape, buffers: int) -> Any:
        """How often each of the operand's tiles is moved, as `plan.loads_per_tile` counts it."""
        moves: Any = 1
        inside: Any = 1
        for loop in reversed(order + self._tiler.reduced) if operand.role == "input" else ():
            if self._tiler.loops[loop] == 1:
                continue
            if loop in operand.loops:
                inside = inside * self.counts[loop]
            elif loop not in self._tiler.reduced:
                moves = moves * np.where(inside > buffers, self.counts[loop], 1)
        return moves

    def may_fit(self, layouts: Callable[[bool], Any], buffers: int) -> Array:
        """False where the buffers certainly cannot be placed."""
        scratchpad = self._tiler.hardware.scratchpad
        sizes: dict[Operand, Any] = {}
        fitting = []
        for is_cut in (False, True):
            total: Any = 0
            large: Any = 0
            each_fits: Any = True
            for operand in layouts(is_cut)[0]:
                if operand not in sizes:
                    sizes[operand] = self.elements(operand) * BYTES[operand.access.tensor.dtype]
                size, copies = sizes[operand], 1 if operand.single else buffers
                total = total + size * copies
                large = large + (size > scratchpad.bytes / 2) * copies
                each_fits = each_fits & (size <= scratchpad.bytes)
            fitting.append(
                each_fits
                & (total <= scratchpad.count * scratchpad.bytes)
                & (large <= scratchpad.count)
            )
        return np.broadcast_to(np.where(self.is_cut, fitting[1], fitting[0]), self.shape)
