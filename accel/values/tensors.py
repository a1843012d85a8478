"""The bytes in DRAM, and the strided views through which transfers reach them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilespad.accel.isa.commands import Region
from tilespad.accel.isa.dtypes import Array, Shape

Tensors = dict[str, Array]  # each flat and contiguous


def walker(dtype: np.dtype[Any], shape: Shape, strides: Shape) -> Callable[[Array, int], Array]:
    """From flat data and an offset to a view. NumPy refuses one that reaches outside the data."""
    size = dtype.itemsize
    steps = tuple(stride * size for stride in strides)
    if dtype.isbuiltin == 1:
        return lambda data, offset: np.ndarray(shape, dtype, data, offset * size, steps)
    return lambda data, offset: np.ndarray(shape, dtype, data.view(np.uint8), offset * size, steps)


def strided(data: Array, shape: Shape, strides: Shape, offset: int = 0) -> Array:
    """One such view."""
    return walker(data.dtype, shape, strides)(data, offset)


def gathered(tensors: Tensors, region: Region, offset: int) -> Array:
    """A copy of the elements of a region whose rows are picked by indices."""
    gather = region.gather
    assert gather
    row, column = np.divmod(positions(region, offset), gather.inner)
    outer, position = np.divmod(row, gather.picked)
    chosen = tensors[gather.indices][position].astype(np.int64)
    rows = tensors[region.tensor].reshape(-1, gather.rows, gather.inner)
    result: Array = rows[outer, chosen, column]
    return result


def positions(region: Region, offset: int) -> Array:
    """Where each of the region's elements lies in its tensor."""
    steps = (np.arange(n) * stride for n, stride in zip(region.shape, region.strides, strict=True))
    return np.asarray(offset + sum(np.ix_(*steps)))


def with_padded_rows(data: Array, row: int, pitch: int) -> Array:
    """A flat copy in which each row is filled up with zeros."""
    padded = np.zeros((data.size // row, pitch), data.dtype)
    padded[:, :row] = data.reshape(-1, row)
    return padded.reshape(-1)
