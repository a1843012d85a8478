"""A tile plan: one pattern cut into tiles, as a tree of loops and steps with its buffers placed."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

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
    # What runs instead on the first and the last turn of the loop around it.
    first: "Step | None" = None
    last: "Step | None" = None

    def kernel_on(self, operands: Sequence[Operand], extents: Shape) -> Kernel | None:
        """Its kernel for a tile that no edge of a tensor clips."""
        reads, writes = (
            tuple(operands[n].view(extents, [(0, 0)] * len(operands[n].windows)) for n in positions)
            for positions in (self.reads, self.writes)
        )
        return self.kernel(extents, reads, writes) if self.kernel else None

    def on_turn(self, turn: int, turns: int) -> "Step":
        """The step that runs then."""
        return (self.first if not turn else self.last if turn == turns - 1 else None) or self


class Loop(NamedTuple):
    """Runs its body once for each tile along `axes`, of which the last changes fastest."""

    axes: Shape
    body: "Body"


Body = tuple[Step | Loop, ...]


def steps_in(body: Body, counts: Sequence[Any]) -> Iterator[tuple[Step, Any]]:
    """Each step of a tree, and how many turns the loops around it take."""
    for node in body:
        if isinstance(node, Step):
            yield node, 1
        else:
            turns = math.prod(counts[axis] for axis in node.axes)
            yield from ((step, turns * inner) for step, inner in steps_in(node.body, counts))


class Choice(NamedTuple):
    """All that a search can vary."""

    tile: Shape
    buffers: int
    order: Shape  # of the loops that are not reduced, outermost first


@dataclass(frozen=True)
class Plan:
    """A job runs `body` for one tile of the loops that are not reduced."""

    loops: Shape
    reduced: Shape
    choice: Choice
    operands: tuple[Operand, ...]
    buffers: tuple[tuple[Buffer, ...], ...]  # for each operand
    body: Body
    output_tile: Shape
    # Tensors that are staged with padded rows and then cut flat: a row's length and its pitch.
    padded_rows: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    homes: Mapping[int, Buffer] = field(default_factory=dict)  # of operands used where they lie

    def in_place(self, homes: Mapping[int, Buffer]) -> "Plan":
        """With the operands at these positions used in their homes, and so without buffers."""
        buffers = tuple(() if n in homes else own for n, own in enumerate(self.buffers))
        return replace(self, buffers=buffers, homes={**self.homes, **homes})

    @property
    def tree(self) -> Loop:
        """The whole pattern. Each turn of its root is a job."""
        return Loop(self.choice.order, self.body)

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
        return sum(turns for _, turns in steps_in((self.tree,), self.counts))

    @property
    def output_tiles(self) -> int:
        """How many tiles the first output has."""
        first = next(operand for operand in self.operands if operand.role == "output")
        return math.prod(self.counts[loop] for loop in first.loops)


def tile_counts(loops: Shape, tile: Sequence[int]) -> Shape:
    """How many tiles lie along each loop."""
    return tuple(-(-size // extent) for size, extent in zip(loops, tile, strict=True))
