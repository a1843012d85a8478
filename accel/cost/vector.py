"""What a vector kernel costs, derived from the instructions that it runs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tilespad.accel.cost.arithmetic import larger, pieces, product
from tilespad.accel.isa.commands import VectorKernel, View
from tilespad.accel.isa.dtypes import BYTES, FLOATS
from tilespad.accel.isa.primitives import (
    FUSED_MULTIPLY_ADD,
    LANE_MULTIPLY_ADD,
    PRIMITIVES,
    REDUCTIONS,
)
from tilespad.accel.isa.program import Program
from tilespad.accel.spec.hardware import Hardware, Vector

SPILL_BYTES = 4  # a spilled value keeps fp32's precision
Loops = frozenset[int]
_STAGES = dict.fromkeys((LANE_MULTIPLY_ADD, FUSED_MULTIPLY_ADD), ("multiply", "add"))


class KernelCost(NamedTuple):
    """One run of a kernel."""

    cycles: int
    stall_cycles: int  # the part of `cycles` spent waiting for the scratchpad
    read_bytes: tuple[int, ...]  # of each operand
    written_bytes: tuple[int, ...]
    spilled_bytes: int  # written, and read back
    operations: dict[tuple[str, str], int]  # elements, by cost class and format


class _Pass(NamedTuple):
    """One loop over a tile. Each count is keyed by the loops that a value varies along."""

    issue_cycles: Counter[Loops]
    tree_cycles: Counter[Loops]
    reductions: Counter[Loops]
    access_bytes: Counter[tuple[Loops, int]]  # also by operand: the reads, the writes, the spills
    operations: Counter[tuple[Loops, str, str]]
    depth_cycles: int
    tree_depth_cycles: int


def vector_cost(
    kernel: VectorKernel,
    hardware: Hardware,
    sizes: Sequence[Any] | None = None,
    *,
    counts_events: bool = True,
) -> KernelCost:
    """Each pass takes its issue slots, or its scratchpad traffic if slower, plus its depth.

    `sizes` replaces the kernel's padded shape, and may hold arrays of candidates. Unless it
    `counts_events`, only the cycles are filled in.
    """
    lanes, sublanes = hardware.vector.lanes, hardware.vector.sublanes
    padded = list(kernel.shape if sizes is None else sizes)
    if sizes is None:
        padded[kernel.lane_loop] = kernel.lane_elements
    across_lanes = kernel.lane_loop in kernel.reduced and bool(kernel.program.reductions)
    row = math.prod(padded[loop] for loop in kernel.reduced) if across_lanes else 1
    tree_steps = sum(row > 2**step for step in range((lanes // sublanes - 1).bit_length()))

    products: dict[Loops, Any] = {}

    def elements(loops: Loops) -> Any:
        if loops not in products:
            products[loops] = product([padded[loop] for loop in loops])
        return products[loops]

    def vectors(loops: Loops) -> Any:
        if across_lanes and kernel.lane_loop in loops:  # two rows never share a sublane
            rows = elements(loops.difference(kernel.reduced))
            return pieces(rows, sublanes) * pieces(elements(loops) // rows, lanes // sublanes)
        return pieces(elements(loops), lanes)

    cycles = stall_cycles = 0
    operations: dict[tuple[str, str], int] = {}
    reads, writes = (
        tuple(_loops_of(view, kernel) for view in views) for views in (kernel.reads, kernel.writes)
    )
    by_operand = [0] * (len(reads) + len(writes) + 1)
    gathered = tuple(bool(view.padding) for view in kernel.reads)
    reduced = frozenset(kernel.reduced)
    for one in _passes(kernel.program, reads, gathered, writes, reduced, hardware.vector):
        issue = sum(count * vectors(loops) for loops, count in one.issue_cycles.items())
        if across_lanes:
            trees = sum(n * pieces(elements(on), sublanes) for on, n in one.tree_cycles.items())
            issue = issue + tree_steps * trees
        if across_lanes and hardware.vector.reduce_cycles:
            reducing = sum(count * vectors(loops) for loops, count in one.reductions.items())
            issue = issue + (row > 1) * reducing * hardware.vector.reduce_cycles
        moved = sum(
            count * elements(loops) for (loops, _), count in one.access_bytes.items() if count
        )
        stall = larger(0, pieces(moved, hardware.scratchpad.bytes_per_cycle) - issue)
        cycles = cycles + issue + stall + (one.depth_cycles + tree_steps * one.tree_depth_cycles)
        if not counts_events:
            continue
        stall_cycles = stall_cycles + stall
        for (loops, operand), count in one.access_bytes.items():
            by_operand[operand] = by_operand[operand] + count * elements(loops)
        for (loops, cost_class, dtype), count in one.operations.items():
            key = cost_class, dtype
            operations[key] = operations.get(key, 0) + count * elements(loops)
    read, written = tuple(by_operand[: len(reads)]), tuple(by_operand[len(reads) : -1])
    return KernelCost(cycles, stall_cycles, read, written, by_operand[-1] // 2, operations)


@lru_cache(maxsize=128)
def spilled_values(program: Program, registers: int) -> int:
    """How many values are live, at the worst moment, beyond the registers."""
    return max(0, *(_most_live(program, run, keep) - registers for run, keep in _walk(program)))


def _loops_of(view: View, kernel: VectorKernel) -> Loops:
    # A lane loop of one element is still padded, so a stride marks it rather than its size.
    return frozenset(
        loop
        for loop, size in enumerate(view.shape)
        if size > 1 or (loop == kernel.lane_loop and view.strides[loop])
    )


def _walk(program: Program) -> Iterator[tuple[list[int], tuple[int, ...]]]:
    """Each pass's instructions and results. Only reductions outlive a pass; the rest is redone."""
    done: list[int] = []
    for targets in (*program.reductions, program.outputs):
        yield program.needed_for(targets, done), targets
        done += targets


def _most_live(program: Program, run: list[int], keep: tuple[int, ...]) -> int:
    instructions = program.instructions
    accumulators = {index for index in keep if instructions[index].op in REDUCTIONS}
    live = set(accumulators)
    most = len(live)
    for index in reversed(run):
        if instructions[index].op == "constant":
            continue
        if index not in accumulators:
            most = max(most, len(live | {index}))
            live.discard(index)
        live.update(arg for arg in instructions[index].args if instructions[arg].op != "constant")
        most = max(most, len(live))
    return most


@lru_cache(maxsize=128)
def _passes(
    program: Program,
    reads: tuple[Loops, ...],
    gathered: tuple[bool, ...],
    writes: tuple[Loops, ...],
    reduced: Loops,
    vector: Vector,
) -> list[_Pass]:
    instructions = program.instructions
    varies: list[Loops] = []
    for op, _, args, literal in instructions:
        loops = frozenset[int]().union(*(varies[arg] for arg in args))
        if op == "input":
            loops = reads[program.inputs.index(int(literal))]
        varies.append(loops - reduced if op in REDUCTIONS else loops)
    every_loop = frozenset[int]().union(*reads, *writes)

    passes = []
    for number, (run, targets) in enumerate(_walk(program)):
        issue: Counter[Loops] = Counter()
        tree: Counter[Loops] = Counter()
        reductions: Counter[Loops] = Counter()
        access: Counter[tuple[Loops, int]] = Counter()
        operations: Counter[tuple[Loops, str, str]] = Counter()
        ready: Counter[int] = Counter()
        tree_depth = 0
        for index in run:
            op, dtype, args, literal = instructions[index]
            loops = varies[index] | reduced if op in REDUCTIONS else varies[index]
            if op == "table":  # each lane reads its own entry from the scratchpad
                access[loops, program.inputs.index(int(instructions[args[0]].literal))] += BYTES[
                    dtype
                ]
            elif op == "input" and int(literal) not in program.tables:
                access[loops, program.inputs.index(int(literal))] += BYTES[dtype]
            windowed = op == "input" and gathered[program.inputs.index(int(literal))]
            if op not in PRIMITIVES and not windowed:
                continue
            cost_class = "simple" if windowed else PRIMITIVES[op].cost_class
            formats = [dtype, *(instructions[arg].dtype for arg in args)]
            widest = max(formats, key=lambda name: (BYTES[name], name in FLOATS))
            width = BYTES[widest]
            if cost_class == LANE_MULTIPLY_ADD:  # counted in its factors' format, as in the array
                widest, width = formats[1], min(width, 2 * BYTES[formats[1]])
            stages = _STAGES.get(cost_class, (cost_class,))
            interval = max(getattr(vector.interval_cycles, stage) for stage in stages)
            interval *= -(-width // BYTES[vector.format])
            latency = sum(getattr(vector.latency_cycles, stage) for stage in stages)
            issue[loops] += interval
            operations[loops, cost_class, widest] += 1
            ready[index] = latency + max((ready[arg] for arg in args), default=0)
            if op in REDUCTIONS:
                tree[varies[index]] += interval
                reductions[loops] += 1
                tree_depth = max(tree_depth, latency)
        if number == len(program.reductions):
            for operand, (index, loops) in enumerate(zip(targets, writes, strict=True), len(reads)):
                access[loops, operand] += BYTES[instructions[index].dtype]
                if instructions[index].op in ("input", "constant"):  # a plain move
                    issue[loops] += vector.interval_cycles.simple
                    ready[index] = vector.latency_cycles.simple
        spills = max(0, _most_live(program, run, targets) - vector.registers)
        access[every_loop, -1] += 2 * SPILL_BYTES * spills
        issue[every_loop] += 2 * vector.interval_cycles.simple * spills
        depth = max(ready.values(), default=0)
        passes.append(_Pass(issue, tree, reductions, access, operations, depth, tree_depth))
    return passes
