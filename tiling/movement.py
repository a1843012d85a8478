"""The tilers for data movement: by the DMA's strides alone, or with a shuffle between two runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.isa.commands import Region, View
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.program import Program, copying_program
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip
from tilespad.ops.language.patterns import Access, Axis, Pattern, Window
from tilespad.tiling.operands import Clip, Operand
from tilespad.tiling.plan import Step
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.shuffles import transposing_shuffles, with_shuffles
from tilespad.tiling.tiler import Layout, Tiler


def movement_tiler(pattern: Pattern, hardware: Hardware, schedule: Schedule) -> Tiler:
    """A copy has a body only if it goes `through_lanes`."""
    is_shuffled = pattern.inputs and pattern.body
    return (ShuffleTiler if is_shuffled else MovementTiler)(pattern, hardware, schedule)


def through_lanes(copy: Pattern, lanes: int) -> Pattern | None:
    """A plain copy with its input loaded as it lies in memory.

    None for any other pattern, and if the DMA's runs fill a vector as they are, or would be no longer.
    """
    if copy.body is not None or copy.inputs[0].gather:
        return None
    (read,), run = copy.inputs, 1
    axes = sorted((axis for axis in read.axes if axis.stride), key=lambda axis: -abs(axis.stride))
    for axis in reversed(read.axes):
        if axis.stride != run:
            break
        run *= copy.loops[axis.loop]
    if not axes or run >= min(lanes, math.prod(copy.loops)):
        return None
    # A window loads what lies between its taps too. Those are a short row, or one element.
    loops, (*outer, inner) = copy.loops, axes
    if 1 < abs(inner.stride) <= lanes:
        inner, loops = _spanning(inner, len(loops), 1, loops), (*loops, 1)
    elif inner.stride == 1 and outer and loops[inner.loop] < outer[-1].stride <= lanes:
        inner = _spanning(outer.pop(), inner.loop, loops[inner.loop], loops)
    read = read._replace(axes=(*outer, inner))
    if (read,) == copy.inputs and inner.stride != -1:
        return None
    return replace(copy, loops=loops, inputs=(read,), body=_unchanged)


def _spanning(axis: Axis, tap_loop: int, taps: int, loops: Shape) -> Axis:
    step = abs(axis.stride)
    window = Window(tap_loop, step, 1, 0, (loops[axis.loop] - 1) * step + taps)
    return Axis(axis.loop, axis.stride // step, window)


def _unchanged(value: Any) -> Any:
    return value


class MovementTiler(Tiler):
    """A copied tile is stored from the buffer that it was loaded into."""

    pads_rows = False

    def is_packed(self, access: Access) -> bool:
        """Never: staging by copy would have the host do the op's whole work."""
        return False

    @cached_property
    def whole_layout(self) -> Layout:
        """A plain copy has no kernel."""
        if self.pattern.body is not None:
            return self.streamed, (self.vector_step(self.program, self.output_positions),)
        return self.streamed, (Step(reads=(0,), writes=(1,)),)

    def copies(self, position: int, operand: Operand, tile: Sequence[Any], buffers: Any) -> Any:
        """Without a kernel, only the first operand has buffers."""
        is_shared = position and self.pattern.body is None
        return 0 if is_shared else super().copies(position, operand, tile, buffers)

    def can_use_in_place(self, position: int, memory: OnChip) -> bool:
        """Never: the strides are the DMA's work."""
        return False


class ShuffleTiler(MovementTiler):
    """Loads contiguous runs, reorders them in the lanes, and stores contiguous runs."""

    @cached_property
    def program(self) -> Program:
        """Nothing is converted, so every bit survives."""
        (read,), (written,) = self.pattern.inputs, self.pattern.outputs
        loops, (_, stride, window) = [axis.loop for axis in read.axes], read.axes[-1]
        count = int(stride == -1)
        if window:  # each vector is picked from several, of which img2col pays for one
            taps = self.loops[window.tap_loop]
            count += pieces(window.step, taps) - 1
            loops += [window.tap_loop] * (taps > 1)
        if loops != [axis.loop for axis in written.axes if axis.loop in loops]:
            count += transposing_shuffles(self.hardware.vector.lanes)
        return with_shuffles(copying_program(read.tensor.dtype), {0: max(1, count)}, 1)

    def _operand(self, position: int, access: Access) -> Operand:
        operand = super()._operand(position, access)
        if position == 0 and access.axes[-1].stride == -1:
            return _Mirrored("input", access, sram_role=operand.sram_role)
        return operand


@dataclass(frozen=True, eq=False)
class _Mirrored(Operand):
    """An input whose rows run backwards. They are loaded forwards, and the kernel walks back."""

    @cached_property
    def _forwards(self) -> Operand:
        *outer, row = self.access.axes
        return Operand("input", self.access._replace(axes=(*outer, row._replace(stride=1))))

    def offset_of(self, shape: Shape) -> int:
        return self.access.offset - (shape[-1] - 1)

    def runs_of(self, extents: Sequence[Any]) -> tuple[Any, Any]:
        return self._forwards.runs_of(extents)

    def region(self, shape: Shape) -> Region:
        return self._forwards.region(shape)

    def view(
        self, extents: Sequence[int], clips: Sequence[Clip] = (), *, in_place: bool = False
    ) -> View:
        view, row = self._forwards.view(extents, clips), self.access.axes[-1].loop
        strides = tuple(-step if loop == row else step for loop, step in enumerate(view.strides))
        return view._replace(strides=strides)
