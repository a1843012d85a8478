"""A plan in the words of pins, and whether it meets some."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tilespad._support import limits
from tilespad.tiling.operands import Operand, leaders
from tilespad.tiling.pins import ALWAYS_OUTER, Pins
from tilespad.tiling.plan import Plan
from tilespad.tiling.reuse import Reuse
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.uses import Uses


class OpMapping(NamedTuple):
    """How one op runs."""

    sizes: dict[str, int]  # of its loops
    tile: dict[str, int]
    order: tuple[str, ...]
    cut: frozenset[str]  # the loops with several tiles
    keep: tuple[str, ...]
    split: tuple[str, ...]
    unit: str
    cores: int
    parts: int
    buffers: dict[str, int]
    depth_first: bool

    def renamed(self, tensors: Mapping[str, str]) -> "OpMapping":
        """For an op that differs in its tensors' names alone."""
        keep = tuple(tensors.get(name, name) for name in self.keep)
        buffers = {tensors.get(name, name): count for name, count in self.buffers.items()}
        return self._replace(keep=keep, buffers=buffers)

    def meets(self, pins: Pins, cores: int) -> bool:
        """To the letter, on hardware with this many cores."""
        if not pins.loops <= self.sizes.keys():
            return False
        order = [name for name in self.order if name in self.cut]
        listed = [name for name in pins.order if name in self.cut]
        while order and order[0] in ALWAYS_OUTER and order[0] not in listed:
            del order[0]
        shared = {name for name in pins.split or () if self.sizes[name] > 1 and cores > 1}
        # An earlier layer of a chain may run on several cores, each of which computes all of it.
        is_unshared = cores == 1 or (not pins.split and self.cores == (pins.cores or 1))
        is_met = {
            "tile": all(
                self.tile[name] == min(n, self.sizes[name]) for name, n in pins.tile.items()
            ),
            "order": order[: len(listed)] == listed,
            "keep": set(pins.keep) <= set(self.keep),
            "split": shared == set(self.split) and (bool(shared) or is_unshared),
            "buffers": pins.buffers.items() <= self.buffers.items(),
        }
        return all(is_met.get(key, getattr(self, key) == getattr(pins, key)) for key in pins.keys)

    def table(self, pins: Pins) -> dict[str, Any]:
        """As a result has it. What was pinned, and so met, stands as it was written."""
        shown = [
            name
            for name, size in self.sizes.items()
            if size > 1 or name != "batch" or "k" not in self.sizes or name in pins.loops
        ]
        order = [name for name in self.order if name in shown]
        if pins.order:
            others = [name for name in order if name in self.cut and name not in pins.order]
            places = [order.index(name) for name in pins.order if name in self.cut]
            ahead = [name for name in others if order.index(name) < min(places, default=0)]
            order = list(dict.fromkeys([*ahead, *pins.order, *others]))
        table = {
            "tile": {name: self.tile[name] for name in shown},
            "order": order,
            "keep": list(pins.keep or self.keep),
            "split": list(pins.split or self.split),
            "unit": self.unit,
            "cores": self.cores,
            "buffers": self.buffers,
        }
        extras = {"parts": self.parts > 1, "depth_first": self.depth_first}
        return table | {key: getattr(self, key) for key, is_shown in extras.items() if is_shown}


def leading(tilers: Sequence[Tiler]) -> int:
    """Which of an op's patterns its mapping describes: the first of the largest."""
    return max(range(len(tilers)), key=lambda n: math.prod(tilers[n].loops))


def mappings_of(tilers: Sequence[Tiler], plans: Sequence[Plan], cores: int) -> list[OpMapping]:
    """For each layer of an op. What is kept, and the buffers, are those of all its patterns."""
    main = leading(tilers)
    tiler, plan = tilers[main], plans[main]
    stages = [_Stage(one, cores, tiler.schedule.dealing == "blocks") for one in plans]
    reads = Counter(o.name for one in plans for o in one.operands if o.role == "input")
    found, first = [], 0
    for number, layer in enumerate(tiler.layers):
        named = {name: [first + n for n in loops] for name, loops in layer.named.items()}
        sizes = {name: math.prod(plan.loops[n] for n in loops) for name, loops in named.items()}
        tile = {
            name: math.prod(plan.choice.tile[n] for n in loops) for name, loops in named.items()
        }
        cut = frozenset(name for name in named if tile[name] < sizes[name])
        if plan.parts:
            name = plan.names[plan.parts.loop]
            sizes[name] = sizes[name] // plan.loops[plan.parts.reduced] * plan.parts.size
        # An earlier layer's loops move with those of the last that they follow.
        moving = {name: leaders(loops, plan.loops, plan.derived) for name, loops in named.items()}
        nest = plan.nest if number else plan.choice.order + plan.reduced
        order = [name for loop in nest for name in named if loop in moving[name]]
        split = [name for loop in stages[main].split for name in named if loop in moving[name]]
        if plan.parts and plan.parts.loop in stages[main].split:
            split.insert(0, plan.names[plan.parts.loop])
        counts: dict[str, set[int]] = {}
        for label, count in (pair for stage in stages for pair in stage.buffers(number)):
            counts.setdefault(label, set()).add(count)
        found.append(
            OpMapping(
                sizes,
                tile,
                tuple(dict.fromkeys([*order, *named])),
                cut,
                tuple(name for stage in stages for name in stage.kept(number) if reads[name] == 1),
                tuple(dict.fromkeys(split)),
                layer.unit,
                stages[main].cores,
                plan.loops[plan.parts.loop] if plan.parts else 1,
                {label: min(own) for label, own in counts.items() if len(own) == 1},
                number > 0,
            )
        )
        first += len(layer.loops)
    return found[::-1]


class _Stage:
    """One plan on its cores."""

    def __init__(self, plan: Plan, cores: int, is_dealt_in_blocks: bool) -> None:
        self._plan, self.cores = plan, len(plan.shares(cores))
        levels = plan.levels(self.cores)
        self.split = [level.loop for level in levels if level.is_shared]
        if not is_dealt_in_blocks:  # any core may get any job
            levels, self.split = plan.levels(1), list(plan.outer) * (self.cores > 1)
        self._levels = Uses.of_plan(plan, levels).levels

    def buffers(self, layer: int) -> Iterator[tuple[str, int]]:
        for position, operand in self._operands(layer):
            if operand.has_open_buffers and (count := len(self._plan.buffers[position])):
                yield operand.label, count

    def kept(self, layer: int) -> Iterator[str]:
        """What is used where it lies counts if buffers could keep it too."""
        plan = self._plan
        for position, operand in self._operands(layer):
            is_users = operand.role == "input" and operand.label == operand.name
            if is_users and not operand.has_halos(plan.loops, plan.choice.tile):
                loops, levels = operand.turns_with(plan.loops), self._levels[position]
                buffers = len(plan.buffers[position])
                repeats = any(level.most > 1 and level.loop not in loops for level in levels)
                if operand.reloaded and buffers and repeats:
                    continue
                if Reuse(loops, levels).tiles_to_hold <= (buffers or limits.HELD_TILES):
                    yield operand.name

    def _operands(self, layer: int) -> list[tuple[int, Operand]]:
        every = enumerate(self._plan.operands)
        return [(n, one) for n, one in every if one.layer == layer and n in self._levels]
