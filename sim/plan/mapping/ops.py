"""The groups as a planner sees them: what each touches, and what it would cost."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tilespad.accel.isa.stages import Homes
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.mapping.mapper import Mapper, Setting
from tilespad.sim.plan.mapping.trials import Priced
from tilespad.tiling.allocation import Room, whole_rooms
from tilespad.tiling.launch import is_copied
from tilespad.tiling.mapping import leading
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Plan
from tilespad.tiling.prices import Source
from tilespad.tiling.tiler import Tiler


class Cost(NamedTuple):
    """Of an op. `cost` is what the planner minimises."""

    cycles: float = 0
    dram_cycles: float = 0
    shared_cycles: float = 0
    kernel_cycles: float = 0
    cost: float = 0


NO_ROOM = Cost(*[math.inf] * len(Cost._fields))


@dataclass(eq=False)
class Op:
    """A group. It has a tiler and a mapper for each pattern, if it runs on the accelerator."""

    group: Group
    tilers: Sequence[Tiler] = ()
    mappers: Sequence[Mapper] = ()
    is_first: bool = False

    def operands(self) -> Iterator[Operand]:
        """What its cores read and write."""
        return (operand for tiler in self.tilers for operand in tiler.streamed)

    def settings(
        self,
        source_of: Callable[[str], Source],
        rooms: Sequence[Room],
        cores: int,
        dram_weight: float = 0,
    ) -> Iterator[Setting]:
        """For each pattern."""
        for tiler in self.tilers:
            sources = tuple(source_of(operand.name) for operand in tiler.streamed)
            yield Setting(sources, tuple(rooms), cores, dram_weight, self.is_first)

    def cost(
        self,
        source_of: Callable[[str], Source],
        rooms: Sequence[Room],
        cores: int,
        dram_weight: float = 0,
    ) -> Cost:
        """The estimate for its best mappings."""
        settings = self.settings(source_of, rooms, cores, dram_weight)
        found = [mapper.price(s) for mapper, s in zip(self.mappers, settings, strict=True)]
        return total_cost(found)

    def alone(self, hardware: Hardware) -> list[tuple[Plan, Priced]]:
        """Its plans if it has the chip to itself, and its tensors are in the DRAM."""
        settings = self.settings(lambda _: Source(), whole_rooms(hardware), hardware.cores)
        return self.mapped([setting._replace(is_first=True) for setting in settings], {})

    def mapped(
        self, settings: Sequence[Setting], homes: Homes, slight_cycles: float = 0
    ) -> list[tuple[Plan, Priced]]:
        """Each pattern's plan. None takes more cores than the one that the op's mapping describes."""
        main = leading(self.tilers)
        chosen = self.mappers[main].choose(self.tilers[main], settings[main], homes, slight_cycles)

        def within(mapper: Mapper, setting: Setting) -> Setting:
            fewer = setting._replace(cores=chosen[1].choice.cores)
            return fewer if mapper.price(fewer) else setting

        return [
            chosen
            if n == main
            else mapper.choose(self.tilers[n], within(mapper, settings[n]), homes, slight_cycles)
            for n, mapper in enumerate(self.mappers)
        ]


def total_cost(patterns: Sequence[Priced | None]) -> Cost:
    """Of an op, from its patterns' mappings. None is one for which nothing fits."""
    if not all(patterns):
        return NO_ROOM
    return Cost(*(sum(getattr(one, name) for one in patterns) for name in Cost._fields))


def rough_cost(op: Op, hardware: Hardware, cores: int, *, in_dram: bool = False) -> Cost:
    """Before there are homes. An op whose tensors would fit in a shared SRAM is taken to be there.

    Otherwise one input may be fetched into it, for as far as it fits.
    """
    rooms, tensors = whole_rooms(hardware), op.group.inputs + op.group.lowering.outputs
    memories = () if in_dram or any(map(is_copied, op.operands())) else shared_memories(hardware)
    for memory in reversed(memories):
        if 2 * sum(tensor.size_bytes for tensor in tensors) <= memory.size_bytes:
            return op.cost(
                defaultdict[str, Source](partial(Source, memory, 1)).__getitem__, rooms, cores
            )
    costs = [op.cost(lambda _: Source(), rooms, cores)]
    largest = sorted(op.group.inputs, key=lambda tensor: tensor.size_bytes)[-2:]
    for memory, tensor in itertools.product(memories, largest):
        source = Source.of(memory, memory.size_bytes / max(1, tensor.size_bytes))
        cost = op.cost(defaultdict(Source, {tensor.name: source}).__getitem__, rooms, cores)
        waited = source.share * tensor.size_bytes / hardware.dram_bytes_per_cycle
        costs.append(cost._replace(cycles=cost.cycles + waited, cost=cost.cost + waited))
    return min(costs, key=lambda cost: cost.cost)
