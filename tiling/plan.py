"""A tile plan: one pattern cut into tiles, as a tree of loops and steps with its buffers placed."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from tilespad.accel.cost.arithmetic import padded
from tilespad.accel.isa.commands import Buffer, Kernel, VectorKernel, View, dense_strides
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.program import Program
from tilespad.accel.isa.stages import dealt_in_blocks
from tilespad.ops.language.patterns import Axis, Band, Parts
from tilespad.tiling.operands import Derived, Operand
from tilespad.tiling.reuse import Level, on_cores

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
    layer: tuple[int, int | None] = (0, None)  # the range of the plan's loops that its kernel has
    on_edge: "Callable[[Band], Step] | None" = (
        None  # what runs instead where a band crosses its tile
    )
    row_multiple: int = 1  # its lanes also compute the padding up to a multiple of this

    def kernel_with(
        self, extents: Shape, reads: Iterable[View], writes: Iterable[View]
    ) -> Kernel | None:
        """Its kernel, for operands that are seen in these ways."""
        own = slice(*self.layer)
        reads, writes = (
            tuple(view._replace(shape=view.shape[own], strides=view.strides[own]) for view in views)
            for views in (reads, writes)
        )
        return self.kernel(extents[own], reads, writes) if self.kernel else None

    def kernel_on(self, operands: Sequence[Operand], extents: Shape) -> Kernel | None:
        """Its kernel for a tile that no edge of a tensor clips."""
        reads, writes = (
            tuple(operands[n].view(extents, [(0, 0)] * len(operands[n].windows)) for n in positions)
            for positions in (self.reads, self.writes)
        )
        return self.kernel_with(extents, reads, writes)

    def padded_sizes(self, kernel: Kernel, extents: Sequence[Any]) -> list[Any]:
        """For other tiles. `kernel` is its own for the whole loops, with a 1 for one it leaves out."""
        pairs = zip(extents[slice(*self.layer)], kernel.shape, strict=True)
        sizes = [extent if size > 1 else 1 for extent, size in pairs]
        if isinstance(kernel, VectorKernel):
            sizes[kernel.lane_loop] = padded(sizes[kernel.lane_loop], self.row_multiple)
        return sizes

    def on_turn(self, is_first: bool, is_last: bool) -> "Step":
        """The step that runs then."""
        step = (is_first and self.first) or self
        return (is_last and step.last) or step


class Loop(NamedTuple):
    """Runs its body once for each tile along `axes`, in the order that the plan gives them."""

    axes: Shape
    body: "Body"
    band: Band | None = None  # it skips the tiles of keys that the loop before it does not see
    ahead: int = 0  # so many of its first steps run a turn early, to work beside the others


Body = tuple[Step | Loop, ...]


def first_step(node: Step | Loop) -> Step:
    """The step itself, or the one that a loop starts with."""
    return node if isinstance(node, Step) else first_step(node.body[0])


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
    order: Shape  # outermost first; reduced loops that it leaves out run innermost
    copies: Shape = ()  # each operand's buffers, instead of `buffers` for all
    # Neighbouring jobs are dealt out to this many cores (0: all), unless each loop's tiles are
    # divided in a number of `ways`.
    cores: int = 0
    ways: Shape = ()
    spills: bool = False  # partial sums wait in the DRAM for a reduced loop's next turn


@dataclass(frozen=True)
class Plan:
    """A job runs `body` for one turn of the outer loops: one tile of those that are not reduced.

    If a reduced loop is among them, a job runs only the body's first loop until its sums are whole.
    """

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
    names: tuple[str, ...] = ()  # of the loops
    parts: Parts | None = None
    derived: Derived = ()
    feeds: Mapping[int, tuple[Step, ...]] = field(default_factory=dict)  # compute an operand's tile
    takes_turns: bool = False  # neither loads nor kernels run beside a store
    passes: int = 1  # over each row, of which one needs the whole of the one before

    def in_place(self, homes: Mapping[int, Buffer]) -> "Plan":
        """With the operands at these positions used in their homes, and so without buffers."""
        buffers = tuple(() if n in homes else own for n, own in enumerate(self.buffers))
        return replace(self, buffers=buffers, homes={**self.homes, **homes})

    @cached_property
    def counts(self) -> Shape:
        """How many tiles lie along each loop."""
        return tile_counts(self.loops, self.choice.tile)

    @cached_property
    def nest(self) -> Shape:
        """The loops with several tiles, outermost first."""
        order = dict.fromkeys(self.choice.order + self.reduced)
        return tuple(loop for loop in order if self.counts[loop] > 1)

    @cached_property
    def outer(self) -> Shape:
        """Those whose every turn is a job."""
        ends = [depth for depth, loop in enumerate(self.nest, 1) if loop not in self.reduced]
        return self.nest[: max(ends, default=0)]

    @cached_property
    def inner(self) -> Shape:
        """Those that run within a job."""
        return self.nest[len(self.outer) :]

    @cached_property
    def pipelined(self) -> Shape:
        """Those whose first steps run a turn early."""
        return tuple(n.axes[0] for n in self.body if isinstance(n, Loop) and n.ahead)

    @cached_property
    def windows(self) -> tuple[Axis, ...]:
        """All operands' axes that have a halo."""
        return tuple(axis for operand in self.operands for axis in operand.windows)

    @cached_property
    def jobs(self) -> int:
        """How many there are."""
        return math.prod(self.counts[loop] for loop in self.outer)

    @cached_property
    def carried(self) -> Shape:
        """The operands whose buffers carry partial sums from one job to a later one."""
        if set(self.outer).isdisjoint(self.reduced):
            return ()
        step, _ = next(steps_in(self.body, self.counts))
        return tuple(position for position in step.writes if position not in self.homes)

    def shares(self, cores: int) -> Sequence[Sequence[int]]:
        """The jobs of each core that gets any, of at most `cores`."""
        if not (ways := self.choice.ways):
            return dealt_in_blocks(self.jobs, min(cores, self.choice.cores or cores))
        strides = dense_strides(tuple(self.counts[loop] for loop in self.outer))
        by_loop = [
            [
                range(n * r.start, n * r.stop, n)
                for r in dealt_in_blocks(self.counts[loop], ways[loop])
            ]
            for loop, n in zip(self.outer, strides, strict=True)
        ]
        return [_Sums(ranges) for ranges in itertools.product(*by_loop)]

    def levels(self, cores: int) -> list[Level]:
        """The loops as one of this many cores runs them."""
        counts, ways = [self.counts[loop] for loop in self.nest], self.choice.ways
        if ways:
            return on_cores(self.nest, counts, [ways[n] for n in self.nest], 1, self.reduced)[0]
        return on_cores(self.nest, counts, [1] * len(counts), cores, self.reduced)[0]

    def points(self, loops: Collection[int]) -> int:
        """How many points these loops span."""
        sizes = {loop: self.loops[loop] for loop in loops}
        if self.parts and {self.parts.loop, self.parts.reduced} <= sizes.keys():
            sizes |= {self.parts.loop: 1, self.parts.reduced: self.parts.size}
        return math.prod(sizes.values())

    @cached_property
    def band(self) -> Band | None:
        """That of its loop over keys, if it has one."""
        return next((node.band for node in self.body if isinstance(node, Loop)), None)

    @property
    def chunks(self) -> int:
        """Into how many pieces each job's reduced loops are cut."""
        return math.prod(self.counts[loop] for loop in self.reduced)

    @cached_property
    def steps(self) -> int:
        """How many steps all jobs take, without those that feed them."""
        tiles = math.prod(self.counts[loop] for loop in self.nest if loop not in self.reduced)
        return tiles * sum(turns for _, turns in steps_in(self.body, self.counts))

    @property
    def output_tiles(self) -> int:
        """How many tiles the first output has."""
        first = next(operand for operand in self.operands if operand.role == "output")
        return math.prod(self.counts[loop] for loop in first.loops)


@dataclass(frozen=True)
class _Sums(Sequence[int]):
    """Every sum of one number from each range, of which the last changes fastest."""

    ranges: Sequence[range]

    def __iter__(self) -> Iterator[int]:
        return map(sum, itertools.product(*self.ranges))

    def __len__(self) -> int:
        return math.prod(map(len, self.ranges))

    def __getitem__(self, index: Any) -> Any:
        total = 0
        for numbers in reversed(self.ranges):
            index, digit = divmod(index, len(numbers))
            total += numbers[digit]
        return total


def tile_counts(loops: Shape, tile: Sequence[int]) -> Shape:
    """How many tiles lie along each loop."""
    return tuple(-(-size // extent) for size, extent in zip(loops, tile, strict=True))
