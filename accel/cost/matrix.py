"""The matrix unit: what a tile's product costs."""

import math
from collections.abc import Sequence
from typing import Any

from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.cost.vector import KernelCost
from tilespad.accel.isa.commands import MatrixKernel, MatrixLoops
from tilespad.accel.isa.dtypes import BYTES, accumulator_type
from tilespad.accel.spec.hardware import Matrix

MULTIPLY_ADD = "multiply_add"  # its class among the counted operations
_SYSTOLIC = ("ws", "os", "is")


def multiply_adds_per_cycle(matrix: Matrix) -> int:
    """The unit's peak."""
    return matrix.rows * matrix.cols * (matrix.rows if matrix.dataflow == "cube" else 1)


def matrix_cycles(matrix: Matrix, loops: MatrixLoops, extents: Sequence[Any], dtype: str) -> Any:
    """Cycles for a tile of `extents`, which may be arrays of candidates."""
    batch, m, n, depth, taps = (math.prod(extents[loop] for loop in group) for group in loops)
    rows, cols, k = matrix.rows, matrix.cols, depth * taps
    passes = pieces(BYTES[dtype], BYTES[matrix.format])
    if matrix.dataflow not in _SYSTOLIC:
        # Dot products of `cols` channels, for `rows` outputs, one tap at a time.
        positions = pieces(m, rows) if matrix.dataflow == "cube" else m
        steps = batch * positions * pieces(n, rows) * pieces(depth, cols) * taps
        return steps * passes + matrix.latency_cycles
    down, across, streamed = {"ws": (k, n, m), "is": (k, m, n), "os": (m, n, k)}[matrix.dataflow]
    folds = batch * pieces(down, rows) * pieces(across, cols)
    load_cycles = 0 if matrix.dataflow == "os" else rows
    fold_cycles = load_cycles + streamed + rows + cols - 2
    if matrix.weight_buffers == 1:
        return folds * fold_cycles * passes
    # The spare buffer fills, or drains, a row a cycle. np.maximum would turn ints into int64.
    interval_cycles = streamed + (streamed < rows) * (rows - streamed)
    return (fold_cycles + (folds - 1) * interval_cycles) * passes


def matrix_cost(
    kernel: MatrixKernel, matrix: Matrix, sizes: Sequence[Any] | None = None
) -> KernelCost:
    """The unit has its own scratchpad ports, so it never waits for them."""
    sizes = kernel.shape if sizes is None else sizes
    batch, m, n, depth, taps = (math.prod(sizes[loop] for loop in group) for group in kernel.loops)
    rows, cols, k = matrix.rows, matrix.cols, depth * taps
    # How often each operand is streamed through the array, and each partial sum written.
    a, b, sums = {
        "ws": (pieces(n, cols), 1, pieces(k, rows)),
        "is": (1, pieces(m, cols), pieces(k, rows)),
        "os": (pieces(n, cols), pieces(m, rows), 1),
        "mac": (pieces(n, rows), 1, pieces(depth, cols) * taps),
        "cube": (pieces(n, rows), pieces(m, rows), 1),
    }[matrix.dataflow]
    width, sum_width = BYTES[kernel.dtype], BYTES[accumulator_type(kernel.dtype)]
    sum_bytes = batch * m * n * sum_width
    read = (a * batch * m * k * width, b * batch * k * n * width, *[sum_bytes] * kernel.accumulates)
    cycles = matrix_cycles(matrix, kernel.loops, sizes, kernel.dtype)
    operations = {(MULTIPLY_ADD, width): batch * m * n * k}
    return KernelCost(cycles, 0, read, (sums * sum_bytes,), 0, operations)
