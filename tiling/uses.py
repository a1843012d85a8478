"""Under which loops each step of a tree runs, and each operand is needed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Body, Loop, Plan, Step, steps_in
from tilespad.tiling.reuse import PASSES, Level, Reuse, without


class Tree(NamedTuple):
    """What a plan shares with the tiler that made it."""

    loops: Shape
    reduced: Shape
    operands: tuple[Operand, ...]
    body: Body
    feeds: Mapping[int, tuple[Step, ...]]


class Uses:
    """`copies_of` gives the buffers of the operand at a position, once its levels are known."""

    def __init__(
        self, tree: Tree, levels: list[Level], copies_of: Callable[[int, Reuse], Any]
    ) -> None:
        self.steps: list[tuple[Step, list[Level]]] = []
        self.levels: dict[int, list[Level]] = {}
        self.reuses: dict[int, Reuse] = {}
        self.copies: dict[int, Any] = {}
        self._tree = tree
        self._alike: dict[tuple[frozenset[int], int], Reuse] = {}
        once = without(levels, tree.reduced)
        self._add(
            [
                (step, levels if isinstance(node, Loop) else once)
                for node in tree.body
                for step, _ in steps_in((node,), tree.loops)
            ],
            copies_of,
        )

    @classmethod
    def of_plan(cls, plan: Plan, levels: list[Level]) -> "Uses":
        """With the buffers that the plan has placed."""
        tree = Tree(plan.loops, plan.reduced, plan.operands, plan.body, plan.feeds)
        return cls(tree, levels, lambda position, _: len(plan.buffers[position]))

    def reuse_of(self, loops: frozenset[int], levels: list[Level]) -> Reuse:
        """One for all the operands that vary along these loops, under these very levels."""
        return self._alike.setdefault((loops, id(levels)), Reuse(loops, levels))

    def _add(
        self, steps: Sequence[tuple[Step, list[Level]]], copies_of: Callable[[int, Reuse], Any]
    ) -> None:
        tree, found = self._tree, dict[int, list[list[Level]]]()
        self.steps += steps
        for step, levels in steps:
            for position in {*step.reads, *step.writes, *step.on_turn(False, True).writes}:
                found.setdefault(position, []).append(levels)
        for position, (levels, *others) in found.items():
            operand = tree.operands[position]
            passes = 1 + sum(other is levels for other in others)
            if passes > 1 and (operand.role == "input" or position in tree.feeds):
                levels = _with_passes(levels, passes, tree)
            self.levels[position] = levels
            self.reuses[position] = reuse = self.reuse_of(operand.turns_with(tree.loops), levels)
            self.copies[position] = copies = copies_of(position, reuse)
            if position in tree.feeds:
                misses = reuse.visits(copies)
                self._add([(step, misses) for step in tree.feeds[position]], copies_of)


def _with_passes(levels: list[Level], passes: int, tree: Tree) -> list[Level]:
    """A kernel with several passes has its reduced loops innermost."""
    inner = without(levels, set(range(len(tree.loops))).difference(tree.reduced))
    return [*without(levels, tree.reduced), Level(PASSES, passes, passes), *inner]
