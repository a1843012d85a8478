"""The bytes in the on-chip memories."""

import math

import numpy as np

from tilespad.accel.isa.commands import Block, Buffer, View, dense_strides
from tilespad.accel.isa.dtypes import BYTES, NIBBLES, NUMPY, Array, Shape, converted
from tilespad.accel.isa.stages import Home, Homes, home_on
from tilespad.accel.values.tape import Tape
from tilespad.accel.values.tensors import strided

_UNWRITTEN = 0xFF  # a NaN in every float format, so that reading it shows
_SPARSE = 8  # times what a kernel sees of it, a padded block is no longer written out
Place = tuple[str, int | None]  # a memory, and the core that it belongs to unless it is shared


class SramBytes:
    """Real storage, as far into each memory as anything is placed.

    NumPy gives each nibble a byte, so those lie in a second array, at twice their address.
    """

    def __init__(self, ends_bytes: dict[Place, int], tape: Tape) -> None:
        self.tape = tape  # through which every change to them goes
        tape.hold(sum(ends_bytes.values()))
        self._bytes = {place: np.empty(end, np.uint8) for place, end in ends_bytes.items()}
        self._nibbles: dict[Place, Array] = {}

    def of(self, buffer: Buffer, core: int | None) -> Array:
        """A buffer's bytes."""
        start = buffer.offset_bytes
        return self._bytes[buffer.memory, core][start : start + buffer.size_bytes]

    def typed(self, buffer: Buffer, core: int | None, dtype: str, count: int) -> Array:
        """A buffer's first elements."""
        if dtype not in NIBBLES:
            return self.of(buffer, core)[: count * BYTES[dtype]].view(NUMPY[dtype])
        if (place := (buffer.memory, core)) not in self._nibbles:
            self._nibbles[place] = np.zeros(2 * len(self._bytes[place]), np.uint8)
            self.tape.hold(self._nibbles[place].nbytes)
        held = self._nibbles[place][2 * buffer.offset_bytes :][: 2 * buffer.size_bytes]
        return held[:count].view(NUMPY[dtype])

    def clear(self, buffer: Buffer, core: int | None) -> None:
        """Wipe out what an earlier owner left."""
        self.tape.do(self.of(buffer, core).fill, _UNWRITTEN)

    def elements(self, home: Home) -> Array:
        """The part of a tensor that a home holds, flat."""
        return self.typed(home.buffer, home.core, home.dtype, home.end - home.first)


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
            fill = converted(np.array(view.fill), block.dtype)
            padded = tuple(sum(pads) + n for pads, n in spans)
            if math.prod(padded) > _SPARSE * (math.prod(view.shape) + math.prod(block.shape)):
                inner = self.array(block, offset) if all(block.shape) else None
                return _picked(inner, padded, view, fill)
            data = np.full(padded, fill)
            if all(block.shape):
                inside = tuple(slice(pads[0], pads[0] + size) for pads, size in spans)
                data[inside] = self.array(block, offset)
            return _walk(data.reshape(-1), view)
        if block.region:
            home = home_on(self._homes[block.region.tensor], self._core)
            assert home
            return strided(self.srams.elements(home), view.shape, view.strides, offset - home.first)
        count = math.prod(block.shape[:-1]) * block.pitch
        data = self.srams.typed(block.buffer, self._core, block.dtype, count)
        array = self._walks[block, view] = _walk(data, view)
        return array


def _walk(data: Array, view: View) -> Array:
    """Along a negative stride, it starts from the far end."""
    steps = zip(view.shape, view.strides, strict=True)
    return strided(data, view.shape, view.strides, sum((1 - n) * s for n, s in steps if s < 0))


def _picked(inner: Array | None, padded: Shape, view: View, fill: Array) -> Array:
    """What a walk over `inner` would see if it were padded. Taps far apart see mostly padding."""
    if inner is None:
        return np.full(view.shape, fill)
    places = [np.array(-before) for before, _ in view.padding]
    turns = np.indices(view.shape, sparse=True)
    for turn, size, stride in zip(turns, view.shape, view.strides, strict=True):
        if size > 1 and stride:
            axis, step = next(
                (n, s) for n, s in enumerate(dense_strides(padded)) if s <= abs(stride)
            )
            places[axis] = places[axis] + (turn if stride > 0 else size - 1 - turn) * (
                abs(stride) // step
            )
    clipped = [place.clip(0, size - 1) for place, size in zip(places, inner.shape, strict=True)]
    seen = np.array(np.broadcast_to(inner[tuple(clipped)], view.shape))
    for place, within in zip(places, clipped, strict=True):
        np.copyto(seen, fill, where=place != within)
    return seen
