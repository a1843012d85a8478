"""What a finished command does to the bytes.

Tiles of one shape share their blocks, so what all such commands have in common is worked out once,
as an action on offsets. It keeps views of the SRAMs, but neither their contents nor any tensor.
"""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Compute, Load, MatrixKernel, Region, Store
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import Home, Homes
from tilespad.accel.values.interpreter import interpreter_for
from tilespad.accel.values.product import multiplier
from tilespad.accel.values.sram import Blocks, SramBytes
from tilespad.accel.values.tape import Action
from tilespad.accel.values.tensors import Tensors, gathered, positions, strided, walker


class Datapath:
    """The values of one core, or of one DMA that fetches, during one stage."""

    def __init__(self, tensors: Tensors, srams: SramBytes, core: int | None, homes: Homes) -> None:
        self._tensors = tensors
        self._srams = srams
        self._do = srams.tape.do
        self._blocks = Blocks(srams, core, homes)
        self._actions: dict[Hashable, Action] = {}

    def copy(self, command: Load | Store, reached: Sequence[Home]) -> None:
        """Move a tile. What lies in none of the homes that it `reached` is in the DRAM."""
        region, offset, writing = command.region, command.offset, type(command) is Store
        if reached:
            low, high = region.reach
            if homes := [h for h in reached if h.first < offset + high and offset + low < h.end]:
                self._do(partial(self._copy_with_homes, command), homes)
                return
        if not (action := self._actions.get(key := (region, command.block, writing))):
            tile = self._blocks.array(command.block)
            action = self._actions[key] = _transfer(self._tensors, region, tile, writing)
        self._do(action, offset)

    def execute(self, command: Compute) -> None:
        """Compute a kernel's results from the bytes that are in the SRAMs now."""
        if not (
            action := self._actions.get(key := (command.kernel, *command.reads, *command.writes))
        ):
            action = self._actions[key] = _kernel(command, self._blocks)
        self._do(action, command.offsets)

    def _copy_with_homes(self, command: Load | Store, homes: Sequence[Home]) -> None:
        region, offset, writing = command.region, command.offset, type(command) is Store
        tile, (low, high) = self._blocks.array(command.block), region.reach
        if homes[0].first <= offset + low and offset + high <= homes[0].end:
            held = self._srams.elements(homes[0])
            outside = strided(held, region.shape, region.strides, offset - homes[0].first)
            target, source = (outside, tile) if writing else (tile, outside)
            target[...] = source
            return
        where = positions(region, offset)
        parts = [
            (self._srams.elements(h), (h.first <= where) & (where < h.end), h.first) for h in homes
        ]
        in_dram = (where < homes[0].first) | (homes[-1].end <= where)
        for data, mask, first in (*parts, (self._tensors[region.tensor], in_dram, 0)):
            if writing:
                data[where[mask] - first] = tile[mask]
            else:
                tile[mask] = data[where[mask] - first]


def _transfer(tensors: Tensors, region: Region, tile: Array, writing: bool) -> Action:
    name = region.tensor
    walk = walker(tensors[name].dtype, region.shape, region.strides)

    def load(offset: int) -> None:
        tile[...] = walk(tensors[name], offset)

    def gather(offset: int) -> None:
        tile[...] = gathered(tensors, region, offset)

    def store(offset: int) -> None:
        walk(tensors[name], offset)[...] = tile

    return store if writing else gather if region.gather else load


def _kernel(command: Compute, blocks: Blocks) -> Action:
    kernel, count, writes = command.kernel, len(command.reads), command.writes
    pairs = list(zip((*command.reads, *writes), kernel.reads + kernel.writes, strict=True))
    tables: list[int] = []
    if isinstance(kernel, MatrixKernel):
        compute = multiplier(kernel, writes[0].dtype)
    else:
        interpreter, inputs = interpreter_for(kernel.program), kernel.program.inputs
        tables = [inputs.index(position) for position in kernel.program.tables]

        def compute(operands: Sequence[Array], /) -> list[Array]:
            return interpreter(
                dict(zip(inputs, operands, strict=True)), kernel.shape, kernel.reduced
            )

    def walked(offsets: Sequence[int]) -> tuple[list[Array], list[Array]]:
        remaining = iter(offsets)
        places = [(block, view, next(remaining) if block.region else 0) for block, view in pairs]
        arrays = [blocks.walked(*place) for place in places]
        for n, (block, view, offset) in enumerate(places):
            if view.filled_from is not None:
                fill = arrays[view.filled_from].item()
                arrays[n] = blocks.walked(block, view._replace(fill=fill), offset)
            if n in tables:
                arrays[n] = blocks.array(block, offset)
        return arrays[:count], arrays[count:]

    # A padded block is a copy, and a tile in its home moves with the command.
    fixed = None if any(block.region or view.padding for block, view in pairs) else walked(())

    def run(offsets: Sequence[int]) -> None:
        operands, targets = fixed or walked(offsets)
        for block, target, result in zip(writes, targets, compute(operands), strict=True):
            if result.dtype != target.dtype:
                raise InvariantError(f"{block.buffer.name} holds {block.dtype}, not {result.dtype}")
            np.copyto(target, result)

    return run
