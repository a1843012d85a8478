"""The bytes in one core's scratchpads."""

import itertools
from collections.abc import Sequence

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Block, Buffer, View, dense_strides
from tilespad.accel.isa.dtypes import NUMPY, Array
from tilespad.accel.spec.hardware import Scratchpad

_UNWRITTEN = 0xFF  # a NaN in every float format, so that reading it shows


def check_buffers(buffers: Sequence[Buffer], scratchpad: Scratchpad) -> None:
    """Each buffer lies within one scratchpad, and no two overlap."""
    ordered = sorted(buffers, key=lambda buffer: (buffer.scratchpad, buffer.offset_bytes))
    for buffer in ordered:
        inside = 0 <= buffer.offset_bytes <= scratchpad.bytes - buffer.size_bytes
        if not inside or not 0 <= buffer.scratchpad < scratchpad.count:
            raise InvariantError(f"{buffer} lies outside the scratchpads")
    for low, high in itertools.pairwise(ordered):
        overlap_bytes = low.offset_bytes + low.size_bytes - high.offset_bytes
        if low.scratchpad == high.scratchpad and overlap_bytes > 0:
            raise InvariantError(f"{low} overlaps {high}")


class ScratchpadBytes:
    """Real storage, as far into each scratchpad as the buffers reach."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        ends: dict[int, int] = {}
        for buffer in buffers:
            end = buffer.offset_bytes + buffer.size_bytes
            ends[buffer.scratchpad] = max(end, ends.get(buffer.scratchpad, 0))
        self._bytes = {index: np.full(end, _UNWRITTEN, np.uint8) for index, end in ends.items()}
        self._arrays: dict[Block, Array] = {}
        self._walks: dict[tuple[Block, View], Array] = {}

    def array(self, block: Block) -> Array:
        """The block's elements, sharing the scratchpad's bytes."""
        array = self._arrays.get(block)
        if array is None:
            strides = dense_strides((*block.shape[:-1], block.pitch))
            array = self._arrays[block] = self.walked(block, View(block.shape, strides))
        return array

    def walked(self, block: Block, view: View) -> Array:
        """The block as a kernel sees it."""
        if (known := self._walks.get((block, view))) is not None:
            return known
        dtype = NUMPY[block.dtype]
        if view.padding:
            spans = list(zip(view.padding, block.shape, strict=True))
            data = np.full([sum(pads) + size for pads, size in spans], view.fill, dtype)
            data[tuple(slice(pads[0], pads[0] + size) for pads, size in spans)] = self.array(block)
            data = data.reshape(-1).view(np.uint8)
        else:
            start = block.buffer.offset_bytes
            data = self._bytes[block.buffer.scratchpad][start : start + block.size_bytes]
        strides = [stride * dtype.itemsize for stride in view.strides]
        array: Array = np.ndarray(view.shape, dtype, data, 0, strides)
        if not view.padding:  # a padded one is a copy
            self._walks[block, view] = array
        return array
