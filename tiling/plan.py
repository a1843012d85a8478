"""A tile plan: one pattern cut into tiles, with its buffers placed and its steps laid out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tilespad.accel.isa.commands import Buffer, Kernel, View
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.program import Program
from tilespad.tiling.operands import Operand

MakeKernel = Callable[[Shape, tuple[View, ...], tuple[View, ...]], Kernel]


@dataclass(frozen=True, eq=False)
class Step:
    """Load the inputs among `reads`, run a kernel, and store the outputs among `writes`.

    Without a kernel, the tile that was loaded is the one stored.
    """

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    kernel: MakeKernel | None = None
    program: Program | None = None
    stores: bool = True  # False while an output's buffer holds partial sums


class Sweep(NamedTuple):
    """One step for each chunk of the reduced loops. Accumulators start in the first."""

    first: Step
    middle: Step
    last: Step


Phase = Step | Sweep


class Choice(NamedTuple):
    """All that a search can vary."""

    tile: Shape
    buffers: int
    order: Shape  # of the loops that are not reduced, outermost first


@dataclass(frozen=True)
class Plan:
    """A job runs `phases` for one tile of the loops that are not reduced."""

    loops: Shape
    reduced: Shape
    choice: Choice
    operands: tuple[Operand, ...]
    buffers: tuple[tuple[Buffer, ...], ...]  # for each operand
    phases: tuple[Phase, ...]
    output_tile: Shape
    # Tensors that are staged with padded rows and then cut flat: a row's length and its pitch.
    padded_rows: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    @cached_property
    def counts(self) -> Shape:
        """How many tiles lie along each loop."""
        return tile_counts(self.loops, self.choice.tile)

    @property
    def jobs(self) -> int:
        """How many independent pieces of work there are."""
        return math.prod(self.counts[loop] for loop in self.choice.order)

    @property
    def chunks(self) -> int:
        """Into how many pieces each job's reduced loops are cut."""
        return math.prod(self.counts[loop] for loop in self.reduced)

    @property
    def steps(self) -> int:
        """How many steps all jobs take."""
        return self.jobs * sum(self.chunks if isinstance(p, Sweep) else 1 for p in self.phases)

    @property
    def output_tiles(self) -> int:
        """How many tiles the first output has."""
        first = next(operand for operand in self.operands if operand.role == "output")
        return math.prod(self.counts[loop] for loop in first.loops)


def tile_counts(loops: Shape, tile: Sequence[int]) -> Shape:
    """How many tiles lie along each loop."""
    return tuple(-(-size // extent) for size, extent in zip(loops, tile, strict=True))


def loads_per_tile(operand: Operand, counts: Shape, nest: Sequence[int], buffers: int) -> int:
    """How often one core loads each of an input's tiles, when the loops run in the order `nest`.

    A loop that the input ignores repeats the tiles inside it, unless they all stay resident.
    """
    loads = inside = 1
    for loop in reversed(nest):
        if loop in operand.loops:
            inside *= counts[loop]
        elif inside > buffers:
            loads *= counts[loop]
    return loads
