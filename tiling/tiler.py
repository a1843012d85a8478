"""What the tilers of all access patterns share: sizing a tile, and turning it into a plan."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from tilespad.accel.cost.vector import spilled_values
from tilespad.accel.isa.commands import Buffer, VectorKernel, View, round_up
from tilespad.accel.isa.dtypes import BYTES, Shape
from tilespad.accel.isa.program import Program
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Access, Axis, Pattern, Tensor
from tilespad.ops.language.tracing import traced
from tilespad.tiling.allocation import place
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice, Phase, Plan, Step, loads_per_tile, tile_counts
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.space import SizeSpace, Space

Layout = tuple[tuple[Operand, ...], tuple[Phase, ...]]


class Tiler:
    """Tiles a pattern whose kernel runs once on each tile. Other patterns build on it."""

    pads_rows = True

    def __init__(self, pattern: Pattern, hardware: Hardware, schedule: Schedule) -> None:
        self.pattern = pattern if pattern.loops else replace(pattern, loops=(1,))
        self.hardware = hardware
        self.schedule = schedule
        self.loops = self.pattern.loops
        self.reduced = pattern.reduced
        self.parallel = tuple(n for n in range(len(self.loops)) if n not in self.reduced)
        self.alignment = hardware.scratchpad.alignment_elements
        self.default_buffers = schedule.buffers or hardware.scratchpad.buffers
        self._tiles_by_size: dict[int, Shape | None] = {}
        self.padded_rows: dict[str, tuple[int, int]] = {}

    @cached_property
    def lane_loop(self) -> int:
        """The loop that lies along the lanes. Tiles cut it at multiples of the alignment."""
        return max(
            (n for n, size in enumerate(self.loops) if size > 1), default=len(self.loops) - 1
        )

    @cached_property
    def program(self) -> Program:
        """The pattern's kernel, lowered for this vector unit."""
        return traced(self.pattern, self.hardware.vector.format, self.hardware.vector.missing)

    @cached_property
    def streamed(self) -> tuple[Operand, ...]:
        """The inputs, then the outputs."""
        return (
            *(self._operand(access, writing=False) for access in self.pattern.inputs),
            *(self._operand(access, writing=True) for access in self.pattern.outputs),
        )

    @property
    def output_positions(self) -> tuple[int, ...]:
        """Where the outputs stand among the operands."""
        return tuple(range(len(self.pattern.inputs), len(self.streamed)))

    def is_packed(self, access: Access) -> bool:
        """Whether its tiles are contiguous copies. Constants are cut up before the run."""
        return access.tensor.constant or self.schedule.staging == "copy"

    def _operand(self, access: Access, *, writing: bool) -> Operand:
        along_lanes = self.pads_rows and access.axes and access.axes[-1].loop == self.lane_loop
        return Operand(
            "output" if writing else "input",
            access,
            self.alignment if along_lanes else 1,
            self.is_packed(access),
            self.schedule.interface.of(access.tensor.name, writing=writing),
        )

    def scratch(
        self, name: str, dtype: str, loops: Sequence[int], *, single: bool = True
    ) -> Operand:
        """Room for values that stay on the core."""
        axes = tuple(Axis(loop, 0) for loop in loops if self.loops[loop] > 1)
        return Operand("scratch", Access(Tensor(name, (), dtype), axes), single=single)

    def spills(self, program: Program, loops: Sequence[int]) -> tuple[Operand, ...]:
        """A tile of scratchpad for each live value beyond the registers."""
        count = spilled_values(program, self.hardware.vector.registers)
        return tuple(self.scratch(f"spill {n}", "float32", loops) for n in range(count))

    def vector_step(self, program: Program, writes: Sequence[int]) -> Step:
        """A step on the vector unit. The program's inputs are positions among the operands."""

        # Copied, so that a plan does not keep its tiler alive.
        reduced, lane_loop = self.reduced, self.lane_loop
        multiple = self.alignment if self.pads_rows else 1

        def kernel(shape: Shape, reads: tuple[View, ...], writes: tuple[View, ...]) -> VectorKernel:
            row = round_up(shape[lane_loop], multiple)
            return VectorKernel(program, shape, reduced, lane_loop, row, reads, writes)

        return Step(program.inputs, tuple(writes), kernel, program)

    @cached_property
    def whole_layout(self) -> Layout:
        """The operands and phases when no reduced loop is cut."""
        spills = self.spills(self.program, range(len(self.loops)))
        return self.streamed + spills, (self.vector_step(self.program, self.output_positions),)

    def layout(self, tile: Sequence[int]) -> Layout:
        """The operands and phases for a tile."""
        return self.whole_layout

    def buffer_sizes(self, tile: Sequence[int], buffers: int) -> list[tuple[Operand, int]]:
        """Every buffer that the tile needs, with its bytes."""
        sizes = []
        for operand in self.layout(tile)[0]:
            elements = round_up(operand.most_elements(tile), self.alignment)
            size_bytes = elements * BYTES[operand.access.tensor.dtype]
            sizes += [(operand, size_bytes)] * (1 if operand.single else buffers)
        return sizes

    def fits(self, tile: Sequence[int], buffers: int) -> bool:
        """Whether the scratchpads hold all of the tile's buffers."""
        sizes = [size for _, size in self.buffer_sizes(tile, buffers)]
        return place(sizes, self.hardware.scratchpad) is not None

    def elements(self, tile: Sequence[int]) -> int:
        """The size of a tile, as `schedule.tile` counts it: that of its largest operand."""
        return max(operand.most_elements(tile) for operand in self.streamed)

    def smallest(self) -> list[int]:
        """One aligned piece of the lane loop."""
        tile = [1] * len(self.loops)
        tile[self.lane_loop] = min(self.alignment, self.loops[self.lane_loop])
        return tile

    def largest(self, allowed: Callable[[Sequence[int]], bool]) -> Shape | None:
        """The fullest allowed tile, filled from the innermost loop outward."""
        return self.grown(self.smallest(), range(len(self.loops))[::-1], allowed)

    def grown(
        self, tile: list[int], order: Sequence[int], allowed: Callable[[Sequence[int]], bool]
    ) -> Shape | None:
        """`tile` with each loop of `order` in turn made as long as allowed."""
        if not allowed(tile):
            return None

        def too_long(loop: int, extent: int) -> bool:
            return not allowed([*tile[:loop], extent, *tile[loop + 1 :]])

        for loop in order:
            if tile[loop] < self.loops[loop] and too_long(loop, self.loops[loop]):
                step = self.alignment if loop == self.lane_loop else 1
                longer = range(tile[loop] + step, self.loops[loop], step)
                tile[loop] += step * bisect_left(longer, True, key=lambda n: too_long(loop, n))
                break
            tile[loop] = self.loops[loop]
        return tuple(tile)

    def fit(self, buffers: int) -> Choice | None:
        """What "fit" stands for; None if nothing fits."""
        tile = self.largest(lambda tile: self.fits(tile, buffers))
        return None if tile is None else self.ordered(tile, buffers)

    def search_space(self, buffers: int) -> Space | None:
        """What "best" may choose with this many buffers; None if nothing fits."""
        largest = self.largest(lambda tile: self.fits(tile, buffers))
        if largest is None:
            return None

        def sized(elements: int) -> Choice | None:
            tile = self.tile_of_size(elements)
            return self.ordered(tile, buffers) if tile and self.fits(tile, buffers) else None

        sizes = range(
            self.alignment, round_up(self.elements(largest), self.alignment) + 1, self.alignment
        )
        whole = self.elements(self.loops)
        return SizeSpace(
            sized, lambda choice: self.elements(choice.tile), sizes, whole, self.hardware.cores
        )

    def tile_of_size(self, elements: int) -> Shape | None:
        """The fullest tile in which no operand has more elements."""
        if elements not in self._tiles_by_size:
            self._tiles_by_size[elements] = self.largest(
                lambda tile: self.elements(tile) <= elements
            )
        return self._tiles_by_size[elements]

    def shape_axes(self, rank: int) -> tuple[Shape, ...]:
        """The loops that each entry of a user's tile shape stands for."""
        return self.pattern.output_loops

    def completed(self, tile: Shape) -> Shape:
        """A user's tile, in which the loops that its shape leaves out are whole so far."""
        return tile

    def orders(self) -> list[Shape]:
        """The plain order of the loops, and for each input the one that keeps it resident."""
        orders = [self.parallel]
        for operand in self.streamed[: len(self.pattern.inputs)]:
            orders.append(tuple(sorted(self.parallel, key=lambda n: n not in operand.loops)))
        return list(dict.fromkeys(orders))

    def ordered(self, tile: Shape, buffers: int) -> Choice:
        """The tile with the loop order that moves the fewest bytes."""
        choices = [Choice(tile, buffers, order) for order in self.orders()]
        return min(choices, key=self.traffic_bytes) if len(choices) > 1 else choices[0]

    def traffic_bytes(self, choice: Choice) -> int:
        """What one core would move in a single pass over all tiles."""
        counts, nest = tile_counts(self.loops, choice.tile), choice.order + self.reduced
        return sum(
            operand.distinct_bytes(self.loops, choice.tile)
            * (
                loads_per_tile(operand, counts, nest, choice.buffers)
                if operand.role == "input"
                else 1
            )
            for operand in self.streamed
        )

    def output_tile(self, tile: Shape) -> Shape:
        """The first output tile, as results report it."""
        return tuple(math.prod(tile[n] for n in loops) for loops in self.pattern.output_loops)

    def plan(self, choice: Choice) -> Plan:
        """The plan for a choice that fits."""
        operands, phases = self.layout(choice.tile)
        sizes = self.buffer_sizes(choice.tile, choice.buffers)
        places = place([size for _, size in sizes], self.hardware.scratchpad)
        assert places is not None
        buffers: dict[Operand, list[Buffer]] = {operand: [] for operand in operands}
        for (operand, size), where in zip(sizes, places, strict=True):
            buffers[operand].append(
                Buffer(f"{operand.name}[{len(buffers[operand])}]", *where, size)
            )
        placed = tuple(map(tuple, buffers.values()))
        shape = self.output_tile(choice.tile)
        return Plan(
            self.loops, self.reduced, choice, operands, placed, phases, shape, self.padded_rows
        )
