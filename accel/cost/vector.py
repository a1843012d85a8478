"""What a vector kernel costs, derived from the instructions that it runs."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tilespad.accel.isa.commands import VectorKernel, View
from tilespad.accel.isa.dtypes import BYTES
from tilespad.accel.isa.primitives import PRIMITIVES, REDUCTIONS
from tilespad.accel.isa.program import Program
from tilespad.accel.spec.hardware import Hardware, Vector

SPILL_BYTES = 4  # a spilled value keeps fp32's precision
Loops = frozenset[int]


class KernelCost(NamedTuple):
    """One run of a kernel."""

    cycles: int
    stall_cycles: int  # the part of `cycles` spent waiting for the scratchpad
    scratchpad_bytes: int
    operations: dict[tuple[str, int], int]  # elements, by cost class and bytes per element


class _Pass(NamedTuple):
    """One loop over a tile. Each count is keyed by the loops that a value varies along."""

    issue_cycles: Counter[Loops]
    tree_cycles: Counter[Loops]
    access_bytes: Counter[Loops]
    operations: Counter[tuple[Loops, str, int]]
    depth_cycles: int
    tree_depth_cycles: int


def vector_cost(kernel: VectorKernel, hardware: Hardware) -> KernelCost:
    """Each pass takes its issue slots, or its scratchpad traffic if slower, plus its depth."""
    lanes = hardware.vector.lanes
    sizes = list(kernel.shape)
    sizes[kernel.lane_loop] = kernel.lane_elements
    across_lanes = kernel.lane_loop in kernel.reduced and bool(kernel.program.reductions)
    row = math.prod(sizes[loop] for loop in kernel.reduced) if across_lanes else 1
    tree_steps = (min(row, lanes) - 1).bit_length()

    def elements(loops: Loops) -> int:
        return math.prod([sizes[loop] for loop in loops])

    def vectors(loops: Loops) -> int:
        if across_lanes and kernel.lane_loop in loops:  # two rows never share a vector
            rows = elements(loops.difference(kernel.reduced))
            return rows * -(-elements(loops) // rows // lanes)
        return -(-elements(loops) // lanes)

    cycles = stall_cycles = scratchpad_bytes = 0
    operations: Counter[tuple[str, int]] = Counter()
    reads, writes = (
        tuple(_loops_of(view, kernel) for view in views) for views in (kernel.reads, kernel.writes)
    )
    gathered = tuple(bool(view.padding) for view in kernel.reads)
    reduced = frozenset(kernel.reduced)
    for one in _passes(kernel.program, reads, gathered, writes, reduced, hardware.vector):
        issue = sum(count * vectors(loops) for loops, count in one.issue_cycles.items())
        issue += tree_steps * sum(n * elements(loops) for loops, n in one.tree_cycles.items())
        moved = sum(count * elements(loops) for loops, count in one.access_bytes.items())
        stall = max(0, -(-moved // hardware.scratchpad.bytes_per_cycle) - issue)
        cycles += issue + stall + one.depth_cycles + tree_steps * one.tree_depth_cycles
        stall_cycles += stall
        scratchpad_bytes += moved
        for (loops, cost_class, width), count in one.operations.items():
            operations[cost_class, width] += count * elements(loops)
    return KernelCost(cycles, stall_cycles, scratchpad_bytes, operations)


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
        access: Counter[Loops] = Counter()
        operations: Counter[tuple[Loops, str, int]] = Counter()
        ready: Counter[int] = Counter()
        tree_depth = 0
        for index in run:
            op, dtype, args, literal = instructions[index]
            loops = varies[index] | reduced if op in REDUCTIONS else varies[index]
            if op == "input":
                access[loops] += BYTES[dtype]
            windowed = op == "input" and gathered[program.inputs.index(int(literal))]
            if op not in PRIMITIVES and not windowed:
                continue
            cost_class = "simple" if windowed else PRIMITIVES[op].cost_class
            width = max([BYTES[dtype], *(BYTES[instructions[arg].dtype] for arg in args)])
            interval = getattr(vector.interval_cycles, cost_class)
            interval *= -(-width // BYTES[vector.format])
            latency = getattr(vector.latency_cycles, cost_class)
            issue[loops] += interval
            operations[loops, cost_class, width] += 1
            ready[index] = latency + max((ready[arg] for arg in args), default=0)
            if op in REDUCTIONS:
                tree[varies[index]] += interval
                tree_depth = max(tree_depth, latency)
        if number == len(program.reductions):
            for index, loops in zip(targets, writes, strict=True):
                access[loops] += BYTES[instructions[index].dtype]
                if instructions[index].op in ("input", "constant"):  # a plain move
                    issue[loops] += vector.interval_cycles.simple
                    ready[index] = vector.latency_cycles.simple
        spills = max(0, _most_live(program, run, targets) - vector.registers)
        access[every_loop] += 2 * SPILL_BYTES * spills
        issue[every_loop] += 2 * vector.interval_cycles.simple * spills
        depth = max(ready.values(), default=0)
        passes.append(_Pass(issue, tree, access, operations, depth, tree_depth))
    return passes
