"""What the tilers of all access patterns share: sizing a tile, and turning it into a plan."""

import copy
import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from tilespad.accel.cost.arithmetic import padded, pieces, product, smaller
from tilespad.accel.cost.vector import spilled_values
from tilespad.accel.isa.commands import Buffer, VectorKernel, View, round_up
from tilespad.accel.isa.dtypes import Shape, bytes_for
from tilespad.accel.isa.program import Program
from tilespad.accel.spec.hardware import Hardware, Role
from tilespad.accel.spec.memories import OnChip
from tilespad.ops.language.patterns import Access, OwnTensor, Pattern, Tensor, access
from tilespad.ops.language.tables import is_table
from tilespad.ops.language.tracing import traced
from tilespad.tiling.allocation import Room, can_place, place, whole_rooms
from tilespad.tiling.operands import Derived, Operand
from tilespad.tiling.plan import Body, Choice, Plan, Step, steps_in, tile_counts
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.shuffles import best_lane_loop, with_transpositions
from tilespad.tiling.sizes import Ladder, TilesBySize
from tilespad.tiling.space import SizeSpace, Space

Layout = tuple[tuple[Operand, ...], Body]


class Tiler:
    """Tiles a pattern whose kernel runs once on each tile. Other patterns build on it."""

    pads_rows = True
    is_minor = False  # beside the pattern that its op's mapping describes
    feeds: Mapping[int, tuple[Step, ...]] = MappingProxyType({})  # as in a plan
    derived: Derived = ()  # only a chain has these
    takes_turns = False  # as `Plan.takes_turns`

    def __init__(self, pattern: Pattern, hardware: Hardware, schedule: Schedule) -> None:
        self.pattern = pattern if pattern.loops else replace(pattern, loops=(1,))
        self.hardware = hardware
        self.schedule = schedule
        self.loops = self.pattern.loops
        self.reduced = pattern.reduced
        self.whole = frozenset(pattern.whole)  # loops that may not be cut
        self.pads_rows = self.pads_rows and not self.whole
        self.parallel = tuple(n for n in range(len(self.loops)) if n not in self.reduced)
        self.alignment = hardware.scratchpad.alignment_elements
        self.default_buffers = schedule.given_buffers or hardware.scratchpad.buffers
        self._tiles_by_size = TilesBySize()
        self._fullest: dict[int, Shape | None] = {}  # by the count of buffers
        self.padded_rows: dict[str, tuple[int, int]] = {}
        self.rooms: Sequence[Room] = whole_rooms(hardware)
        self.in_place: frozenset[int] = frozenset()  # operands that need no buffers

    def on(self, hardware: Hardware) -> "Tiler":
        """One of its kind for its pattern and schedule, on other hardware."""
        return type(self)(self.pattern, hardware, self.schedule)

    def under(self, plan: str, buffers: int) -> Self:
        """The same tiler with another plan's rule for buffers, and another count of them."""
        changed = self.within(self.rooms, self.in_place)
        changed.schedule = self.schedule.model_copy(update={"plan": plan, "buffers": buffers})
        changed.default_buffers = buffers
        return changed

    def within(self, rooms: Sequence[Room], in_place: frozenset[int]) -> Self:
        """The same tiler where homes take up part of the SRAMs, some of them its operands'."""
        _ = self.streamed  # so that the two share their operands
        narrowed = copy.copy(self)
        narrowed.rooms, narrowed.in_place, narrowed._fullest = rooms, in_place, {}
        return narrowed

    @property
    def layers(self) -> Sequence["Tiler"]:
        """Itself, or a chain's from the last to the first. Their loops follow each other."""
        return (self,)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What mappings call each loop."""
        return self.pattern.names or tuple(f"axis{n}" for n in range(len(self.loops)))

    @cached_property
    def named(self) -> dict[str, Shape]:
        """The last layer's loops by name. Those that count parts are left out."""
        names, parts = self.layers[0].names, self.pattern.parts
        loops = range(bool(parts), len(names))
        every = ("batch", "m", "n", "k") if "k" in names else names[loops.start :]
        return {name: tuple(n for n in loops if names[n] == name) for name in every}

    @property
    def unit(self) -> str:
        """What does the main work."""
        step, _ = next(steps_in(self.whole_layout[1], self.loops))
        return "vector" if step.kernel else "dma"

    @cached_property
    def lane_loop(self) -> int:
        """The loop that lies along the lanes. Tiles cut it at multiples of the alignment."""
        usual = self.usual_lane_loop()
        return best_lane_loop(self.pattern, usual) if self.schedule.plan == "graph" else usual

    def usual_lane_loop(self) -> int:
        """The one for tensors in their own layout."""
        return max(
            (n for n, size in enumerate(self.loops) if size > 1), default=len(self.loops) - 1
        )

    @cached_property
    def program(self) -> Program:
        """The pattern's kernel, lowered for this vector unit."""
        vector = self.hardware.vector
        program = self.pattern.program or traced(self.pattern, vector.format, vector.missing)
        if self.schedule.plan == "ops" or self.pattern.program:
            return program
        return with_transpositions(program, self.pattern, self.lane_loop, vector.lanes)

    @cached_property
    def streamed(self) -> tuple[Operand, ...]:
        """The inputs, then the outputs."""
        accesses = enumerate(self.pattern.inputs + self.pattern.outputs)
        return tuple(self._operand(position, access) for position, access in accesses)

    @cached_property
    def walked(self) -> tuple[Operand, ...]:
        """Those that are cut into tiles, which tables are not."""
        return tuple(operand for operand in self.streamed if not is_table(operand.access))

    @property
    def output_positions(self) -> tuple[int, ...]:
        """Where the outputs stand among the operands."""
        return tuple(range(len(self.pattern.inputs), len(self.streamed)))

    def is_packed(self, access: Access) -> bool:
        """Whether its tiles are contiguous copies. Constants are cut up before the run."""
        is_staged = self.schedule.staging == "copy" and not isinstance(access.tensor, OwnTensor)
        return access.tensor.constant or is_staged

    def sram_role(self, position: int) -> Role:
        """Which SRAMs can hold the buffers of the operand at this position."""
        return "vectors"

    def can_use_in_place(self, position: int, memory: OnChip) -> bool:
        """Whether the kernel can work on the operand where it lies, if all of it is in `memory`."""
        operand = self.streamed[position]
        has_rows = all(axis.stride == 1 for axis in operand.access.axes[-1:])
        is_pinned = operand.label in self.layers[operand.layer].schedule.mapping.buffers
        return has_rows and not (memory.shared or is_pinned) and operand.sram_role in memory.holds

    def _operand(self, position: int, access: Access) -> Operand:
        writing = position >= len(self.pattern.inputs)
        along_lanes = self.pads_rows and access.axes and access.axes[-1].loop == self.lane_loop
        return Operand(
            "output" if writing else "input",
            access,
            self.alignment if along_lanes else 1,
            self.is_packed(access),
            self.schedule.interface.of(access.tensor.name, writing=writing),
            single=is_table(access),
            sram_role=self.sram_role(position),
            reuse=self.reuse(position),
            reloaded=self.is_reloaded(position),
        )

    def is_reloaded(self, position: int) -> bool:
        """Whether each step loads the operand at this position anew."""
        return False

    @property
    def passes(self) -> int:
        """As `Plan.passes`."""
        return 1

    def reuse(self, position: int) -> str:
        """The label of the operand at this position, as `Operand.reuse`."""
        return ""

    def scratch(
        self, name: str, dtype: str, loops: Sequence[int], *, single: bool = True
    ) -> Operand:
        """Room for values that stay on the core, unless they are partial sums that spill."""
        shape = tuple(self.loops[loop] for loop in loops)
        whole = access(Tensor(f"({name})", shape, dtype), loops)
        return Operand("scratch", whole, packed=True, single=single)

    def spills(self, program: Program, loops: Sequence[int]) -> tuple[Operand, ...]:
        """A tile of scratchpad for each live value beyond the registers."""
        count = spilled_values(program, self.hardware.vector.registers)
        return tuple(self.scratch(f"spill {n}", "float32", loops) for n in range(count))

    def vector_step(
        self, program: Program, writes: Sequence[int], lanes_along: int | None = None
    ) -> Step:
        """A step on the vector unit. The program's inputs are positions among the operands."""

        # Copied, so that a plan does not keep its tiler alive.
        reduced, lane_loop = self.reduced, self.lane_loop if lanes_along is None else lanes_along
        multiple = self.alignment if self.pads_rows else 1

        def kernel(shape: Shape, reads: tuple[View, ...], writes: tuple[View, ...]) -> VectorKernel:
            row = round_up(shape[lane_loop], multiple)
            return VectorKernel(program, shape, reduced, lane_loop, row, reads, writes)

        return Step(program.inputs, tuple(writes), kernel, program, row_multiple=multiple)

    @cached_property
    def whole_layout(self) -> Layout:
        """The operands and a job's body when no reduced loop is cut."""
        spills = self.spills(self.program, range(len(self.loops)))
        return self.streamed + spills, (self.vector_step(self.program, self.output_positions),)

    def layout(self, tile: Sequence[int]) -> Layout:
        """The operands and a job's body for a tile."""
        return self.whole_layout

    @cached_property
    def is_cut_alike(self) -> bool:
        """Whether the layout for cut sums also has the buffers and the cycles of whole ones."""
        return self.layout(self.loops) is self.layout([1] * len(self.loops))

    def copies(self, position: int, operand: Operand, tile: Sequence[Any], buffers: int) -> Any:
        """How many buffers an operand gets. A graph's plan gives none more than it has tiles."""
        if operand.shares is not None or position in self.in_place:
            return 0
        if operand.single or buffers == 1 or self.schedule.plan == "ops":
            return 1 if operand.single else buffers
        loops = range(len(self.loops)) if operand.reloaded else operand.turns_with(self.loops)
        return smaller(buffers, product([pieces(self.loops[n], tile[n]) for n in loops]))

    def buffer_sizes(
        self, tile: Sequence[int], buffers: int, copies: Shape = ()
    ) -> list[tuple[Operand, int]]:
        """Every buffer that the tile needs, with its bytes. The arguments are a choice's."""
        sizes = []
        for position, operand in enumerate(self.layout(tile)[0]):
            count = copies[position] if copies else self.copies(position, operand, tile, buffers)
            sizes += [(operand, self.buffer_bytes(operand, tile))] * count
        return sizes

    def buffer_bytes(self, operand: Operand, tile: Sequence[Any]) -> Any:
        """The size of each of the operand's buffers."""
        elements = padded(operand.most_elements(tile), self.alignment)
        return bytes_for(elements, operand.access.tensor.dtype)

    def fits(self, tile: Sequence[int], buffers: int, copies: Shape = ()) -> bool:
        """Whether the rooms hold all of the tile's buffers."""
        return can_place(self.buffer_sizes(tile, buffers, copies), self.rooms)

    def elements(self, tile: Sequence[int]) -> int:
        """The size of a tile, as `schedule.tile` counts it: that of its largest operand."""
        return int(max([operand.most_elements(tile) for operand in self._walked_unalike]))

    @cached_property
    def _walked_unalike(self) -> list[Operand]:
        """One walked operand for each shape of tile."""
        return list({operand.cut_like: operand for operand in self.walked}.values())

    def smallest(self) -> list[int]:
        """One aligned piece of the lane loop."""
        tile = [1] * len(self.loops)
        tile[self.lane_loop] = min(self.alignment, self.loops[self.lane_loop])
        return [self.loops[loop] if loop in self.whole else n for loop, n in enumerate(tile)]

    def visited_share(self, tile: Sequence[Any]) -> Any:
        """How much of its reduced loops a job goes through, on average."""
        return 1

    def multiples(self, loop: int, extent: int) -> Sequence[int]:
        """What a tile of about this extent may be rounded up to a multiple of, to fill the units."""
        if loop != self.lane_loop:
            return (1,)
        least = self.alignment if self.pads_rows else 1
        vector = math.lcm(least, self.hardware.vector.lanes)
        return (vector,) if extent > 4 * vector else (least, vector)

    def largest(self, allowed: Callable[[Sequence[int]], bool]) -> Shape | None:
        """The fullest allowed tile, filled from the innermost loop outward."""
        return self.grown(self.smallest(), range(len(self.loops))[::-1], allowed)

    def grown(
        self, tile: list[int], order: Sequence[int], allowed: Callable[[Sequence[int]], bool]
    ) -> Shape | None:
        """`tile` with each loop of `order` in turn made as long as allowed."""
        if not allowed(tile):
            return None

        def too_long(extent: int) -> bool:
            tile[loop] = extent
            return not allowed(tile)

        for loop in order:
            least, size = tile[loop], self.loops[loop]
            if least < size and too_long(size):
                step = self.alignment if loop == self.lane_loop else 1
                longer = range(least + step, size, step)
                tile[loop] = least + step * bisect_left(longer, True, key=too_long)
                break
        return tuple(tile)

    def fit(self, buffers: int) -> Choice | None:
        """What "fit" stands for; None if nothing fits."""
        tile = self.largest_fitting(buffers)
        return None if tile is None else self.ordered(tile, buffers)

    def largest_fitting(self, buffers: int) -> Shape | None:
        """The largest tile that fits."""
        if buffers not in self._fullest:
            self._fullest[buffers] = self.largest(lambda tile: self.fits(tile, buffers))
        return self._fullest[buffers]

    def search_space(self, buffers: int) -> Space | None:
        """What "best" may choose with this many buffers; None if nothing fits."""
        largest = self.largest_fitting(buffers)
        return None if largest is None else SizeSpace(self, buffers, largest)

    def tile_of_size(self, elements: int) -> Shape | None:
        """The fullest tile in which no operand has more elements."""
        if ladder := self._ladder:
            return ladder.tile(elements)
        return self._tiles_by_size.get(elements, self.largest, self.elements)

    @cached_property
    def _ladder(self) -> Ladder | None:
        """None where a sum, a halo, another layer or a diagonal upsets the proportions."""
        operands = self._walked_unalike
        is_even = all(len(o.loops) == len(o.access.axes) and not o.windows for o in operands)
        if self.reduced or len(self.layers) > 1 or not is_even:
            return None
        return Ladder(self.smallest(), self.loops, operands)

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

    def nests(self) -> list[Shape]:
        """The orders of all loops that the mapper tries."""
        return [order + self.reduced for order in self.orders()]

    def ordered(self, tile: Shape, buffers: int) -> Choice:
        """The tile with the loop order that moves the fewest bytes."""
        orders = self._distinct_orders
        if len(orders) == 1 or len(orders := self._distinct(orders, tile)) == 1:
            return Choice(tile, buffers, orders[0])
        return min((Choice(tile, buffers, order) for order in orders), key=self.traffic_bytes)

    @cached_property
    def _distinct_orders(self) -> list[Shape]:
        return self._distinct(self.orders(), [1] * len(self.loops))

    def _distinct(self, orders: Sequence[Shape], tile: Sequence[int]) -> list[Shape]:
        """The place of a loop that is not cut makes no difference."""
        by_nest: dict[Shape, Shape] = {}
        for order in orders:
            by_nest.setdefault(tuple([n for n in order if tile[n] < self.loops[n]]), order)
        return list(by_nest.values())

    def traffic_bytes(self, choice: Choice) -> int:
        """What one core would move in a single pass over all tiles."""
        counts, nest = tile_counts(self.loops, choice.tile), choice.order + self.reduced
        return sum(
            operand.distinct_bytes(self.loops, choice.tile)
            * operand.loads_per_tile(counts, nest, choice.buffers)
            for operand in self.streamed
        )

    def output_tile(self, tile: Shape) -> Shape:
        """The first output tile, as results report it."""
        return tuple(math.prod(tile[n] for n in loops) for loops in self.pattern.output_loops)

    def plan(self, choice: Choice) -> Plan:
        """The plan for a choice that fits."""
        operands, body = self.layout(choice.tile)
        sizes = self.buffer_sizes(choice.tile, choice.buffers, choice.copies)
        places = place(sizes, self.rooms)
        assert places is not None
        buffers: dict[Operand, list[Buffer]] = {operand: [] for operand in operands}
        for (operand, size), where in zip(sizes, places, strict=True):
            buffers[operand].append(
                Buffer(f"{operand.label}[{len(buffers[operand])}]", *where, size)
            )
        placed = tuple(
            tuple(buffers[operand if operand.shares is None else operands[operand.shares]])
            for operand in operands
        )
        return Plan(
            self.loops,
            self.reduced,
            choice,
            operands,
            placed,
            body,
            self.output_tile(choice.tile),
            self.padded_rows,
            names=self.names,
            parts=self.pattern.parts,
            derived=self.derived,
            feeds=self.feeds,
            takes_turns=any(layer.takes_turns for layer in self.layers),
            passes=max(1, *(layer.passes for layer in self.layers)),
        )
