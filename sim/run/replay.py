"""Values for identical segments without simulating each.

The machine would finish the same commands in the same order, so the first segment's are taped and
done again on the next one's tensors. Every tile still passes through its buffer in that order, and a
wrong tile, a stale buffer or a missing wait spoils the values of each.
"""

from collections.abc import Callable, Hashable

import numpy as np

from tilespad.accel.counters.meters import Measurement
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import Stage
from tilespad.accel.machine.chip import Dram
from tilespad.accel.values.tape import Tape
from tilespad.accel.values.tensors import Tensors

MOST_TAPED_BYTES = 2**27  # of all tapes together; a segment that finds no room is simulated again


class _Recording:
    """Stands between the machine and a segment's DRAM, for which another's can be put."""

    measurement: Measurement

    def __init__(self, dram: Dram, room_bytes: int) -> None:
        self.tape = Tape(room_bytes)
        self._dram = dram
        self._tensors: list[Tensors] = []

    def tensors_of(self, stage: Stage) -> Tensors:
        self._tensors.append(tensors := Tensors())
        self.tape.do(lambda stage: tensors.update(self._dram.tensors_of(stage)), stage)
        return tensors

    def wrote_on_chip(self, tensor: str, first: int, elements: Array) -> None:
        self.tape.do(lambda elements: self._dram.wrote_on_chip(tensor, first, elements), elements)

    def finish(self, op: int) -> None:
        self.tape.do(lambda op: self._dram.finish(op), op)

    def play(self, dram: Dram) -> None:
        self._dram = dram
        with np.errstate(all="ignore"):
            self.tape.play()

    def drop_tensors(self) -> None:
        for tensors in self._tensors:
            tensors.clear()


class Replays:
    """The tapes of those segments that will come again."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}
        self._room_bytes = MOST_TAPED_BYTES

    def measure(
        self, simulate: Callable[..., Measurement], dram: Dram, key: Hashable, *, recurs: bool
    ) -> Measurement:
        """Give `dram` the segment's values. `simulate` takes a DRAM and a tape."""
        if recording := self._recordings.pop(key, None):
            self._room_bytes += recording.tape.size_bytes
            recording.play(dram)
        elif recurs:
            recording = _Recording(dram, self._room_bytes)
            recording.measurement = simulate(recording, tape=recording.tape)
        else:
            return simulate(dram)
        recording.drop_tensors()
        if recurs and recording.tape.is_whole:
            self._recordings[key] = recording
            self._room_bytes -= recording.tape.size_bytes
        else:
            recording.tape.erase()
        return recording.measurement
