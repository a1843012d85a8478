"""The bytes in the on-chip memories."""

import numpy as np

from tilespad.accel.isa.commands import Block, Buffer, View, dense_strides
from tilespad.accel.isa.dtypes import BYTES, NUMPY, Array
from tilespad.accel.isa.stages import Home, Homes, home_on
from tilespad.accel.values.tensors import strided

_UNWRITTEN = 0xFF  # a NaN in every float format, so that reading it shows
Place = tuple[str, int | None]  # a memory, and the core that it belongs to unless it is shared


class SramBytes:
    """Real storage, as far into each memory as anything is placed."""

    def __init__(self, ends_bytes: dict[Place, int]) -> None:
        self._bytes = {place: np.empty(end, np.uint8) for place, end in ends_bytes.items()}

    def of(self, buffer: Buffer, core: int | None) -> Array:
        """A buffer's bytes."""
        start = buffer.offset_bytes
        return self._bytes[buffer.memory, core][start : start + buffer.size_bytes]

    def clear(self, buffer: Buffer, core: int | None) -> None:
        """Wipe out what an earlier owner left."""
        self.of(buffer, core).fill(_UNWRITTEN)

    def elements(self, home: Home) -> Array:
        """The part of a tensor that a home holds, flat."""
        size_bytes = (home.end - home.first) * BYTES[home.dtype]
        return self.of(home.buffer, home.core)[:size_bytes].view(NUMPY[home.dtype])


class Blocks:
    """One core's blocks during one stage, as arrays that share the SRAMs' bytes."""

    def __init__(self, srams: SramBytes, core: int | None, homes: Homes) -> None:
        self.srams = srams
        self._core = core
        self._homes = homes
        self._arrays: dict[Block, Array] = {}
        self._walks: dict[tuple[Block, View], Array] = {}

    def array(self, block: Block, offset: int = 0) -> Array:
        """The block's elements. `offset` is for a block that lies in a tensor's home."""
        if block.region:
            return self.walked(block, View(block.shape, block.region.strides), offset)
        array = self._arrays.get(block)
        if array is None:
            strides = dense_strides((*block.shape[:-1], block.pitch))
            array = self._arrays[block] = self.walked(block, View(block.shape, strides))
        return array

    def walked(self, block: Block, view: View, offset: int = 0) -> Array:
        """The block as a kernel sees it."""
        if (known := self._walks.get((block, view))) is not None:
            return known
        if view.padding:
            spans = list(zip(view.padding, block.shape, strict=True))
            data = np.full([sum(pads) + n for pads, n in spans], view.fill, NUMPY[block.dtype])
            if all(block.shape):
                inside = tuple(slice(pads[0], pads[0] + size) for pads, size in spans)
                data[inside] = self.array(block, offset)
            return _walk(data.reshape(-1), view)
        if block.region:
            home = home_on(self._homes[block.region.tensor], self._core)
            assert home
            return strided(self.srams.elements(home), view.shape, view.strides, offset - home.first)
        data = self.srams.of(block.buffer, self._core)[: block.size_bytes].view(NUMPY[block.dtype])
        array = self._walks[block, view] = _walk(data, view)
        return array


def _walk(data: Array, view: View) -> Array:
    """Along a negative stride, it starts from the far end."""
    steps = zip(view.shape, view.strides, strict=True)
    return strided(data, view.shape, view.strides, sum((1 - n) * s for n, s in steps if s < 0))
