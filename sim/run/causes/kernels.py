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
from tilespad.accel.spec.hardware import Hardware, Matrix
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.matrix_use import (
    ARITHMETIC,
    TILE_OVERHEAD,
    main_use,
    streaming_cycles,
    use_of,
)

_FIXED_COSTS = ("issue", "folds", "loading", "pipeline")
_STARVED = 1 / 3  # of a kernel's cycles
_SHORT = 0.8  # of its cycles remain with twice the lanes


def matrix_finding(seen: Evidence) -> Finding:
    """Levers are priced on the costliest kernel that has the cause."""
    tally, matrix = seen.tally, seen.hardware.matrix
    kernels = {k: cycles for k, cycles in tally.kernels.items() if isinstance(k, MatrixKernel)}
    use = main_use(tally, matrix)
    kernel = max((k for k in kernels if use_of(k, matrix) == use), key=kernels.__getitem__)
    done = {dtype: n for (kind, dtype), n in tally.operations.items() if kind == MULTIPLY_ADD}
    least_cycles = sum(n / multiply_adds_per_cycle(matrix, dtype) for dtype, n in done.items())
    share = least_cycles / sum(kernels.values())

    def cycles_on(chip: Hardware) -> float:
        return float(matrix_cycles(chip.matrix, kernel.loops, kernel.shape, kernel.dtype))

    names = "rows", "cols", "arrays", *SYSTOLIC, "taps", *_FIXED_COSTS
    levers = seen.by_gain(
        [*seen.on_chip(*names), seen.hardware_levers.rate(kernel.dtype)], cycles_on
    )
    why = (
        f"The matrix unit works {tally.working[seen.unit]:,} cycles on {sum(done.values()):,} "
        f"multiply-adds, at {100 * share:.3g}% of its peak for {kernel.dtype}"
    )
    if use == ARITHMETIC:
        return Finding(use, why, levers)
    if use == TILE_OVERHEAD:
        why += f", since {_fixed_costs(matrix, kernel)}"
        levers = seen.by_gain(seen.on_chip(*_FIXED_COSTS, *SYSTOLIC), cycles_on) or levers
        return Finding(use, why, levers or seen.in_schedule("tiles"))
    batch, m, n, depth, taps = (math.prod(kernel.shape[i] for i in group) for group in kernel.loops)
    is_by_tap = taps > 1 and not (matrix.dataflow in SYSTOLIC and matrix.packs_taps)
    k = f"{depth:,} for each of {taps:,} taps" if is_by_tap else f"{depth * taps:,}"
    why += (
        f", since a tile is {f'{batch:,} products' if batch > 1 else 'a product'} of m = {m:,}, "
        f"n = {n:,} and k = {k} on a unit of {matrix.rows} x {matrix.cols}"
    )
    if n == 1 and batch > 1:  # as in a depthwise convolution
        levers = [*seen.in_schedule("vector unit"), *levers]
    return Finding(use, why, levers or seen.in_schedule("tiles"))


def _fixed_costs(matrix: Matrix, kernel: MatrixKernel) -> str:
    cycles = matrix_cycles(matrix, kernel.loops, kernel.shape, kernel.dtype)
    streaming = round(streaming_cycles(kernel, matrix))
    filling = "load, fill and drain the array" if matrix.dataflow in SYSTOLIC else "fill the unit"
    parts = {"be issued": matrix.issue_cycles, filling: cycles - streaming - matrix.issue_cycles}
    named = " and ".join(f"{n:,} to {what}" for what, n in parts.items() if n > 0)
    return f"its main tile streams for {streaming:,} cycles and takes {named}"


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
