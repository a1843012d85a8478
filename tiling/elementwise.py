"""The tiler for elementwise patterns. Without broadcasting, tensors are cut flat, as in SMAUG."""

from dataclasses import replace

from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Access, Axis, Pattern
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.tiler import Tiler


def elementwise_tiler(pattern: Pattern, hardware: Hardware, schedule: Schedule) -> Tiler:
    """Flat, unless an operand is broadcast or the schedule gives a shape other than [1, n]."""
    tile = schedule.tile
    shaped = isinstance(tile, tuple) and not _is_flat(tile, pattern.loops, hardware)
    broadcast = any(access.axes != pattern.outputs[0].axes for access in pattern.inputs)
    return (Tiler if shaped or broadcast else FlatTiler)(pattern, hardware, schedule)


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
        elements = pattern.outputs[0].tensor.size // row * pitch

        def flat(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
            return tuple(access._replace(axes=(Axis(0, 1),)) for access in accesses)

        inputs, outputs = flat(pattern.inputs), flat(pattern.outputs)
        pattern = replace(pattern, loops=(elements,), inputs=inputs, outputs=outputs)
        super().__init__(replace(pattern, output_loops=((), (0,))), hardware, schedule)
        if pitch != row:
            self.padded_rows = {access.tensor.name: (row, pitch) for access in inputs + outputs}

    def output_tile(self, tile: Shape) -> Shape:
        """Flat tiles are reported with their padding."""
        return (1, round_up(tile[0], self.alignment))
