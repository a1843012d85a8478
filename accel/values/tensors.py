"""The bytes in DRAM, and the strided views through which transfers reach them."""

import numpy as np

from tilespad.accel.isa.commands import Gather, Region
from tilespad.accel.isa.dtypes import Array

Tensors = dict[str, Array]  # each flat and contiguous


def region_array(tensors: Tensors, region: Region, offset: int) -> Array:
    """The region's elements. Unless it is a gather, writing to them writes to the tensor."""
    data = tensors[region.tensor]
    if region.gather:
        return _gathered(data, tensors[region.gather.indices], region.gather, region, offset)
    size = data.itemsize
    strides = [stride * size for stride in region.strides]
    return np.ndarray(region.shape, data.dtype, data.view(np.uint8), offset * size, strides)


def _gathered(data: Array, indices: Array, gather: Gather, region: Region, offset: int) -> Array:
    steps = (np.arange(n) * stride for n, stride in zip(region.shape, region.strides, strict=True))
    apparent = offset + sum(np.ix_(*steps))
    row, column = np.divmod(apparent, gather.inner)
    outer, position = np.divmod(row, gather.picked)
    chosen = indices[position].astype(np.int64)
    result: Array = data.reshape(-1, gather.rows, gather.inner)[outer, chosen, column]
    return result


def with_padded_rows(data: Array, row: int, pitch: int) -> Array:
    """A flat copy in which each row is filled up with zeros."""
    padded = np.zeros((data.size // row, pitch), data.dtype)
    padded[:, :row] = data.reshape(-1, row)
    return padded.reshape(-1)
