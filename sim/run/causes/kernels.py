"""Why an op's vector or matrix unit takes as long as it does."""

import math

from tilespad.accel.cost.kernels import kernel_cost
from tilespad.accel.cost.matrix import (
    MULTIPLY_ADD,
    SYSTOLIC,
    matrix_cycles,
    multiply_adds_per_cycle,
)
from tilespad.accel.cost.vector import vector_cost
from tilespad.accel.isa.commands import MatrixKernel, VectorKernel
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.run.bottleneck import UNDERFILLED
from tilespad.sim.run.causes.evidence import Evidence, Finding

_FILLED = 0.6  # of the peak
_STARVED = 1 / 3  # of a kernel's cycles
_SHORT = 0.8  # of its cycles remain with twice the lanes


def matrix_finding(seen: Evidence) -> Finding:
    """Levers are priced on the kernel that takes the most cycles."""
    tally, matrix = seen.tally, seen.hardware.matrix
    kernels = {k: cycles for k, cycles in tally.kernels.items() if isinstance(k, MatrixKernel)}
    kernel = max(kernels, key=kernels.__getitem__)
    done = {dtype: n for (kind, dtype), n in tally.operations.items() if kind == MULTIPLY_ADD}
    least_cycles = sum(n / multiply_adds_per_cycle(matrix, dtype) for dtype, n in done.items())
    share = least_cycles / sum(kernels.values())
    names = "rows", "cols", "arrays", *SYSTOLIC, "folds", "taps", "loading", "issue", "pipeline"
    levers = seen.by_gain(
        [*seen.on_chip(*names), seen.hardware_levers.rate(kernel.dtype)],
        lambda chip: matrix_cycles(chip.matrix, kernel.loops, kernel.shape, kernel.dtype),
    )
    why = (
        f"The matrix unit works {tally.working[seen.unit]:,} cycles on {sum(done.values()):,} "
        f"multiply-adds, at {100 * share:.3g}% of its peak for {kernel.dtype}"
    )
    if share >= _FILLED * matrix.efficiency:
        return Finding("matrix arithmetic", why, levers)
    batch, m, n, depth, taps = (math.prod(kernel.shape[i] for i in group) for group in kernel.loops)
    is_by_tap = taps > 1 and not (matrix.dataflow in SYSTOLIC and matrix.packs_taps)
    k = f"{depth:,} for each of {taps:,} taps" if is_by_tap else f"{depth * taps:,}"
    why += (
        f", since a tile is {f'{batch:,} products' if batch > 1 else 'a product'} of m = {m:,}, "
        f"n = {n:,} and k = {k} on a unit of {matrix.rows} x {matrix.cols}"
    )
    if n == 1 and batch > 1:  # as in a depthwise convolution
        levers = [*seen.in_schedule("vector unit"), *levers]
    return Finding(UNDERFILLED, why, levers or seen.in_schedule("tiles"))


def vector_finding(seen: Evidence) -> Finding:
    """As for the matrix unit."""
    tally, hardware = seen.tally, seen.hardware
    kernels = {k: cycles for k, cycles in tally.kernels.items() if isinstance(k, VectorKernel)}
    kernel = max(kernels, key=kernels.__getitem__)
    cost, working = kernel_cost(kernel, hardware), tally.working[seen.unit]

    def cycles_on(chip: Hardware) -> int:
        return vector_cost(kernel, chip, counts_events=False).cycles

    if cost.stall_cycles > _STARVED * cost.cycles:
        why = (
            f"The vector unit works {working:,} cycles, and its main kernel waits "
            f"{cost.stall_cycles / cost.cycles:.0%} of its time for the scratchpad's "
            f"{hardware.scratchpad.bytes_per_cycle:,} bytes a cycle"
        )
        return Finding("scratchpad bandwidth", why, seen.on_chip("feed"))
    operations = sum(n for (kind, _), n in tally.operations.items() if kind != MULTIPLY_ADD)
    why = (
        f"The vector unit works {working:,} cycles on {operations:,} operations, with "
        f"{hardware.vector.lanes:,} lanes"
    )
    wider = seen.hardware_levers.get("lanes")
    if not wider or not wider.hardware or cycles_on(wider.hardware) <= _SHORT * cost.cycles:
        return Finding("vector arithmetic", why, [wider])
    why += (
        f", but its main kernel has rows of {kernel.lane_elements:,} and lasts {cost.cycles:,} "
        "cycles, which more lanes would hardly shorten"
    )
    levers = seen.by_gain(seen.on_chip("depth", "reductions", "sublanes", "lanes"), cycles_on)
    return Finding("vector lanes underfilled", why, levers or seen.in_schedule("tiles"))
