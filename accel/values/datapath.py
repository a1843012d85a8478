"""What a finished command does to the bytes."""

from collections.abc import Sequence

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Compute, Load, MatrixKernel, Store
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import Home, Homes
from tilespad.accel.values.interpreter import interpreter_for
from tilespad.accel.values.product import multiply
from tilespad.accel.values.sram import Blocks, SramBytes
from tilespad.accel.values.tensors import Tensors, positions, region_array, strided


class Datapath:
    """The values of one core, or of one DMA that fetches, during one stage."""

    def __init__(self, tensors: Tensors, srams: SramBytes, core: int | None, homes: Homes) -> None:
        self._tensors = tensors
        self._srams = srams
        self._blocks = Blocks(srams, core, homes)

    def copy(self, command: Load | Store, reached: Sequence[Home]) -> None:
        """Move a tile. What lies in none of the homes that it `reached` is in the DRAM."""
        region, offset, writing = command.region, command.offset, type(command) is Store
        tile, (low, high) = self._blocks.array(command.block), region.reach
        homes = [h for h in reached if h.first < offset + high and offset + low < h.end]
        if not homes:
            outside = region_array(self._tensors, region, offset)
        elif homes[0].first <= offset + low and offset + high <= homes[0].end:
            held = self._srams.elements(homes[0])
            outside = strided(held, region.shape, region.strides, offset - homes[0].first)
        else:
            where = positions(region, offset)
            parts = [
                (self._srams.elements(h), (h.first <= where) & (where < h.end), h.first)
                for h in homes
            ]
            in_dram = (where < homes[0].first) | (homes[-1].end <= where)
            for data, mask, first in (*parts, (self._tensors[region.tensor], in_dram, 0)):
                if writing:
                    data[where[mask] - first] = tile[mask]
                else:
                    tile[mask] = data[where[mask] - first]
            return
        target, source = (outside, tile) if writing else (tile, outside)
        target[...] = source

    def execute(self, command: Compute) -> None:
        """Compute a kernel's results from the bytes that are in the SRAMs now."""
        blocks = self._blocks
        kernel, offsets, count = command.kernel, iter(command.offsets), len(command.reads)
        pairs = zip((*command.reads, *command.writes), kernel.reads + kernel.writes, strict=True)
        places = [(block, view, next(offsets) if block.region else 0) for block, view in pairs]
        arrays = [blocks.walked(*place) for place in places]
        for n, (block, view, offset) in enumerate(places):
            if view.filled_from is not None:
                arrays[n] = blocks.walked(
                    block, view._replace(fill=arrays[view.filled_from].item()), offset
                )
        operands, targets = arrays[:count], arrays[count:]
        if isinstance(kernel, MatrixKernel):
            results = [multiply(kernel, operands, command.writes[0].dtype)]
        else:
            inputs: dict[int, Array] = dict(zip(kernel.program.inputs, operands, strict=True))
            for position in kernel.program.tables:
                block, _, offset = places[kernel.program.inputs.index(position)]
                inputs[position] = blocks.array(block, offset)
            results = interpreter_for(kernel.program)(inputs, kernel.shape, kernel.reduced)
        for block, target, result in zip(command.writes, targets, results, strict=True):
            if result.dtype != target.dtype:
                raise InvariantError(f"{block.buffer.name} holds {block.dtype}, not {result.dtype}")
            np.copyto(target, result)
