"""The bytes in DRAM, and the strided views through which transfers reach them."""

import numpy as np

from tilespad.accel.isa.commands import Region
from tilespad.accel.isa.dtypes import Array, Shape

Tensors = dict[str, Array]  # each flat and contiguous


def strided(data: Array, shape: Shape, strides: Shape, offset: int = 0) -> Array:
    """A view of flat `data`. NumPy refuses one that reaches outside it."""
    size = data.itemsize
    steps = [stride * size for stride in strides]
    return np.ndarray(shape, data.dtype, data.view(np.uint8), offset * size, steps)


def region_array(tensors: Tensors, region: Region, offset: int) -> Array:
    """The region's elements. Unless it is a gather, writing to them writes to the tensor."""
    data = tensors[region.tensor]
    if (gather := region.gather) is None:
        return strided(data, region.shape, region.strides, offset)
    row, column = np.divmod(positions(region, offset), gather.inner)
    outer, position = np.divmod(row, gather.picked)
    chosen = tensors[gather.indices][position].astype(np.int64)
    result: Array = data.reshape(-1, gather.rows, gather.inner)[outer, chosen, column]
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
