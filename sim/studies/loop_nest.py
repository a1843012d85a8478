"""A plan as a loop nest that a person can read."""

from collections.abc import Iterator

from tilespad.accel.isa.dtypes import Shape
from tilespad.tiling.plan import Loop, Plan, Step, steps_in
from tilespad.tiling.reuse import Reuse
from tilespad.tiling.uses import Uses


def loop_nest(plan: Plan, cores: int) -> Iterator[str]:
    """Loops with a single tile come first, in one line. A tile moves in the last loop that moves it."""
    own = range(len(plan.loops) - len(plan.derived))
    whole = [f"{_name(plan, n)} {plan.loops[n]:,}" for n in own if n not in plan.nest]
    if whole:
        yield f"in one tile: {', '.join(whole)}"
    yield from _Writer(plan, cores).lines()


def _name(plan: Plan, loop: int) -> str:
    return f"{plan.names[loop]} (parts)" if plan.parts and not loop else plan.names[loop]


class _Writer:
    def __init__(self, plan: Plan, cores: int) -> None:
        self._plan, self._levels = plan, plan.levels(cores)
        self._uses = Uses.of_plan(plan, self._levels)
        self._said: set[int] = set()

    def lines(self) -> Iterator[str]:
        plan = self._plan
        steps = [step for step, _ in steps_in(plan.body, plan.counts)]
        outer, inner = plan.outer, plan.nest[len(plan.outer) :]
        read = [n for step in steps for n in step.reads]
        yield from self._loops(outer, 0, [n for n in read if not self._moves_with(n, inner)])
        carries = not set(outer).isdisjoint(plan.reduced)
        for number, node in enumerate(plan.body):
            own = [step for step, _ in steps_in((node,), plan.counts)]
            loops, reads = (
                inner if isinstance(node, Loop) else (),
                [n for s in own for n in s.reads],
            )
            self._said -= {n for n in reads if self._moves_with(n, inner)}
            yield from self._loops(loops, len(outer), reads)
            when = "once the sums are whole: " * bool(carries and number)
            depth = len(outer) + len(loops)
            for index, step in enumerate(own):
                is_early = isinstance(node, Loop) and loops and index < node.ahead
                if step.kernel:
                    yield (
                        "  " * depth + when + self._kernel(step) + ", a turn early" * bool(is_early)
                    )
            for position in plan.carried if not number else ():
                text = "stored to the DRAM, and loaded for" if plan.choice.spills else "held for"
                yield "  " * len(outer) + f"{self._tile(position)}: {text} the next turn"
            for position in step.on_turn(False, True).writes:
                if plan.operands[position].role == "output" and position not in plan.homes:
                    depth = depth if self._moves_with(position, inner) else len(outer)
                    when = "once the sums are whole: " * carries
                    yield "  " * depth + f"{when}store {self._tile(position)}"

    def _moves_with(self, position: int, loops: Shape) -> bool:
        operand = self._plan.operands[position]
        if operand.reloaded:
            return bool(loops)
        return not operand.turns_with(self._plan.loops).isdisjoint(loops)

    def _loops(self, loops: Shape, depth: int, reads: list[int]) -> Iterator[str]:
        """The loops, each followed by the loads that no loop inside it moves on."""
        plan = self._plan
        for index in range(len(loops) + 1):
            for position in reads:
                if position not in self._said and not self._moves_with(position, loops[index:]):
                    yield from self._load(position, depth + index)
            for loop in loops[index : index + 1]:
                tiles = f"{plan.counts[loop]:,} tiles of {plan.choice.tile[loop]:,}"
                level = self._levels[plan.nest.index(loop)]
                shared = ", shared among the cores" * bool(level.is_shared)
                shared += ", but not those that no query sees" * bool(
                    plan.band and loop in plan.reduced
                )
                yield "  " * (depth + index) + f"for {_name(plan, loop)} in {tiles}{shared}"

    def _load(self, position: int, depth: int) -> Iterator[str]:
        plan, indent = self._plan, "  " * depth
        self._said.add(position)
        if position in plan.homes:
            yield f"{indent}use {plan.operands[position].name} where it lies"
        elif position in plan.feeds:
            yield f"{indent}compute {self._tile(position)}{self._times(position)}:"
            for step in plan.feeds[position]:
                for read in step.reads:
                    yield from self._load(read, depth + 1)
                yield f"{indent}  {self._kernel(step)}"
        elif plan.operands[position].role == "input":
            yield f"{indent}load {self._tile(position)}{self._times(position)}"

    def _tile(self, position: int) -> str:
        operand, buffers = self._plan.operands[position], len(self._plan.buffers[position])
        shape = " x ".join(map(str, operand.most_extents(self._plan.choice.tile)))
        return f"{operand.label} [{shape}]" + f" in {buffers:,} buffer(s)" * bool(buffers)

    def _times(self, position: int) -> str:
        plan, levels = self._plan, self._uses.levels[position]
        operand = plan.operands[position]
        loops = operand.turns_with(plan.loops)
        turns, tiles = (
            Reuse(loops, levels).loads(buffers)
            for buffers in (operand.remembered(len(plan.buffers[position])), float("inf"))
        )
        halos = " with halos" * bool(operand.has_halos(plan.loops, plan.choice.tile))
        return f", each tile {'once' if turns == tiles else f'{turns / tiles:,.3g} times'}{halos}"

    def _kernel(self, step: Step) -> str:
        plan = self._plan
        kernel = step.kernel_on(plan.operands, plan.choice.tile)
        assert kernel
        reads, writes, finally_ = (
            ", ".join(dict.fromkeys(plan.operands[n].label for n in positions))
            for positions in ((step.first or step).reads, step.writes, (step.last or step).writes)
        )
        text = f"{kernel.unit} unit: {reads or 'a constant'} {'joined into' if step.first else '->'} {writes}"
        return text + f", the last turn into {finally_}" * (finally_ != writes)
