"""Many tile shapes at once, as an array of extents for each loop."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilespad.accel.cost.arithmetic import product
from tilespad.accel.isa.dtypes import Array, Shape, bytes_for
from tilespad.tiling.allocation import Need, may_be_placed
from tilespad.tiling.operands import followed
from tilespad.tiling.tiler import Layout, Tiler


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
    """The extents broadcast against each other. They are floats, as products may pass 2^63."""

    def __init__(self, tiler: Tiler, extents: Sequence[Array]) -> None:
        self._tiler = tiler
        self.extents = extents = followed(extents[: len(tiler.layers[0].loops)], tiler.derived)
        extents[:] = [
            x if isinstance(x, np.ndarray) else np.full(extents[0].shape, x) for x in extents
        ]
        self.own = extents[: len(tiler.layers[0].loops)]  # in a chain, the others follow
        self.shape = np.broadcast_shapes(*{extent.shape for extent in extents})
        self.counts = [np.ceil(n / extent) for n, extent in zip(tiler.loops, extents, strict=True)]

    @classmethod
    def crossed(
        cls, tiler: Tiler, extents: Sequence[Sequence[int]], chunks: Sequence[Shape]
    ) -> "Grid":
        """Every combination of the parallel loops' extents with one of the reduced loops' chunks."""
        *axes, chosen = np.ix_(*(np.array(some, float) for some in extents), np.arange(len(chunks)))
        along = dict(zip(tiler.parallel, axes, strict=True))
        for loop, sizes in zip(tiler.reduced, zip(*chunks, strict=True), strict=True):
            along[loop] = np.array(sizes, float)[chosen]
        return cls(tiler, [along[loop] for loop in sorted(along)])

    @classmethod
    def of_tiles(cls, tiler: Tiler, tiles: Sequence[Shape]) -> "Grid":
        """These, in a row."""
        return cls(tiler, [np.array(sizes, float) for sizes in zip(*tiles, strict=True)])

    def joined(self, other: "Grid") -> "Grid":
        """The tiles of both, in a row."""
        rows = [[grid.for_each(x).ravel() for x in grid.own] for grid in (self, other)]
        return Grid(self._tiler, [np.concatenate(pair) for pair in zip(*rows, strict=True)])

    def subset(self, chosen: Array) -> "Grid":
        """The tiles that a mask or some indices pick, in a row."""
        extents = [self.for_each(extent)[chosen] for extent in self.own]
        return Grid(self._tiler, extents)

    def for_each(self, values: Any) -> Array:
        """Broadcast to an entry for each tile."""
        is_full = isinstance(values, np.ndarray) and values.shape == self.shape
        return values if is_full else np.full(self.shape, values)

    def distinct(self) -> tuple["Grid", Array]:
        """Of tiles in a row: each just once, and where each of these went."""
        own = np.array(self.own)
        order = np.lexsort(own)
        is_new = np.ones(len(order), bool)
        is_new[1:] = np.diff(own[:, order]).any(axis=0)
        numbers = np.empty_like(order)
        numbers[order] = np.cumsum(is_new) - 1
        return Grid(self._tiler, list(own[:, order[is_new]])), numbers

    def tile(self, index: int) -> Shape:
        """The tile at a flat index."""
        if len(self.shape) == 1:
            return tuple(int(extent[index % len(extent)]) for extent in self.extents)
        return tuple([int(extent.item(index)) for extent in self._spread])

    @cached_property
    def _spread(self) -> Sequence[Array]:
        return np.broadcast_arrays(*self.extents)

    def product(self, values: Sequence[Array], loops: Any) -> Any:
        """`values` multiplied over `loops`."""
        return product([values[loop] for loop in loops])

    @cached_property
    def is_cut(self) -> Array:
        """Whether a reduced loop is cut."""
        return np.asarray(self.product(self.counts, self._tiler.reduced) > 1)

    def needs(self, tiler: Tiler, layout: Layout, buffers: Any) -> list[Need]:
        """Each operand's role, bytes and count of buffers."""
        return [
            Need(
                operand.sram_role,
                bytes_for(operand.most_elements(self.extents), operand.access.tensor.dtype),
                tiler.copies(position, operand, self.extents, buffers),
            )
            for position, operand in enumerate(layout[0])
        ]

    def may_fit(self, tiler: Tiler, buffers: int) -> Array:
        """False where the buffers certainly cannot be placed."""

        def with_layout_of(tile: Sequence[int]) -> Any:
            return may_be_placed(self.needs(tiler, tiler.layout(tile), buffers), tiler.rooms)

        found = with_layout_of(tiler.smallest())
        if not tiler.is_cut_alike:
            found = np.where(self.is_cut, found, with_layout_of(tiler.loops))
        return np.broadcast_to(found, self.shape)


def ascending(costs: Array) -> Iterator[int]:
    """A stable argsort that sorts only as much as is asked for."""
    done, count = -math.inf, 256
    if costs.size <= count:
        yield from np.argsort(costs, kind="stable").tolist()
        return
    while done < costs.max():
        limit = np.partition(costs, min(count, costs.size - 1))[min(count, costs.size - 1)]
        batch = np.flatnonzero((costs > done) & (costs <= limit))
        yield from batch[np.argsort(costs[batch], kind="stable")].tolist()
        done, count = limit, 8 * count
