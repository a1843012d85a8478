"""The groups as the graph's planner sees them: what each touches, and what it would cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.whole_graph.mapper import Mapper, Priced, Setting
from tilespad.tiling.allocation import Room, whole_rooms
from tilespad.tiling.launch import is_copied
from tilespad.tiling.operands import Operand
from tilespad.tiling.prices import Source
from tilespad.tiling.tiler import Tiler


class Cost(NamedTuple):
    """Of an op. `cost` is what the planner minimises."""

    cycles: float = 0
    dram_cycles: float = 0
    shared_cycles: float = 0
    cost: float = 0


NO_ROOM = Cost(math.inf, math.inf, math.inf, math.inf)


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


def total_cost(patterns: Sequence[Priced | None]) -> Cost:
    """Of an op, from its patterns' mappings. None is one for which nothing fits."""
    if not all(patterns):
        return NO_ROOM
    return Cost(*(sum(getattr(one, name) for one in patterns) for name in Cost._fields))


def rough_cost(op: Op, hardware: Hardware, cores: int) -> Cost:
    """Before there are homes. An op whose tensors would fit in a shared SRAM is taken to be there."""
    tensors = op.group.inputs + op.group.lowering.outputs
    size_bytes, source = sum(tensor.size_bytes for tensor in tensors), Source()
    for memory in shared_memories(hardware):
        if 2 * size_bytes <= memory.size_bytes and not any(map(is_copied, op.operands())):
            source = Source(memory, 1)
    return op.cost(lambda _: source, whole_rooms(hardware), cores)
