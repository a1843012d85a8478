"""The tiler for elementwise patterns. Without broadcasting, tensors are cut flat, as in SMAUG."""

import math
from dataclasses import replace

from tilespad.accel.isa.commands import dense_strides, round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Access, Axis, Pattern
from tilespad.ops.language.tables import is_table
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.tiler import Tiler

_FLAT = "elements"  # the one loop; pins on the axes ask for tiles with a shape


def elementwise_tiler(pattern: Pattern, hardware: Hardware, schedule: Schedule) -> Tiler:
    """Flat, unless an operand is broadcast or strided, or the tile is a shape other than [1, n]."""
    tile = schedule.tile
    shaped = isinstance(tile, tuple) and not _is_flat(tile, pattern.loops, hardware)
    accesses, axes = _walked(pattern), pattern.outputs[0].axes
    if shaped or any(len(access.axes) != len(axes) for access in accesses):
        return Tiler(pattern, hardware, schedule)
    dense = dense_strides(tuple(pattern.loops[axis.loop] for axis in axes))
    if tuple(axis.stride for axis in axes) == dense and all(a.axes == axes for a in accesses):
        return (Tiler if schedule.mapping.loops - {_FLAT} else FlatTiler)(
            pattern, hardware, schedule
        )
    return Tiler(_with_long_rows(pattern), hardware, schedule)


def _walked(pattern: Pattern) -> list[Access]:
    return [access for access in pattern.inputs + pattern.outputs if not is_table(access)]


def _with_long_rows(pattern: Pattern) -> Pattern:
    """A loop that continues another in every operand gives it all its turns, so less is padded."""
    accesses, loops = _walked(pattern), list(pattern.loops)
    strides = [{axis.loop: axis.stride for axis in access.axes} for access in accesses]
    inner, *others = (axis.loop for axis in reversed(pattern.outputs[0].axes))
    for outer in others:
        if all(stride[outer] == loops[inner] * stride[inner] for stride in strides):
            loops[inner], loops[outer] = loops[inner] * loops[outer], 1
        else:
            inner = outer
    inputs, outputs = (
        tuple(a._replace(axes=tuple(x for x in a.axes if loops[x.loop] > 1)) for a in some)
        for some in (pattern.inputs, pattern.outputs)
    )
    return replace(pattern, loops=tuple(loops), inputs=inputs, outputs=outputs)


def _is_flat(tile: Shape, loops: Shape, hardware: Hardware) -> bool:
    """[1, n] is a flat piece, unless n is unaligned and so can only mean a matrix's whole row."""
    if len(tile) != 2 or tile[0] != 1:
        return False
    is_row = len(loops) == 2 and loops[0] > 1 and tile[1] == loops[1]
    return not (is_row and tile[1] % hardware.scratchpad.alignment_elements)


class FlatTiler(Tiler):
    """Cuts [1, n] pieces. Staging by copy first pads each row to the alignment."""

    def __init__(self, pattern: Pattern, hardware: Hardware, schedule: Schedule) -> None:
        row = pattern.loops[-1] if pattern.loops else 1
        alignment = hardware.scratchpad.alignment_elements
        pitch = round_up(row, alignment) if schedule.staging == "copy" else row
        elements = math.prod(pattern.loops) // row * pitch

        def flat(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
            return tuple(a if is_table(a) else a._replace(axes=(Axis(0, 1),)) for a in accesses)

        inputs, outputs = flat(pattern.inputs), flat(pattern.outputs)
        pattern = replace(pattern, loops=(elements,), inputs=inputs, outputs=outputs)
        super().__init__(
            replace(pattern, output_loops=((), (0,)), names=(_FLAT,)), hardware, schedule
        )
        if pitch != row:
            self.padded_rows = {access.tensor.name: (row, pitch) for access in _walked(pattern)}

    def output_tile(self, tile: Shape) -> Shape:
        """Flat tiles are reported with their padding."""
        return (1, round_up(tile[0], self.alignment))
