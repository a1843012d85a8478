"""The matrix unit: what a tile's product costs, and its values."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from tilespad.accel.commands import MatrixKernel, MatrixLoops
from tilespad.accel.dtypes import BYTES, Array, accumulator_type, converted, with_one_nan
from tilespad.accel.hardware import Matrix
from tilespad.accel.vector_cost import KernelCost

MULTIPLY_ADD = "multiply_add"  # its class among the counted operations
_SYSTOLIC = ("ws", "os", "is")


def multiply_adds_per_cycle(matrix: Matrix) -> int:
    """The unit's peak."""
    return matrix.rows * matrix.cols * (matrix.rows if matrix.dataflow == "cube" else 1)


def _pieces(size: Any, piece: int) -> Any:
    return -(-size // piece)


def matrix_cycles(matrix: Matrix, loops: MatrixLoops, extents: Sequence[Any], dtype: str) -> Any:
    """Cycles for a tile of `extents`, which may be arrays of candidates."""
    batch, m, n, depth, taps = (math.prod(extents[loop] for loop in group) for group in loops)
    rows, cols, k = matrix.rows, matrix.cols, depth * taps
    if matrix.dataflow == "ws":
        cycles = _pieces(k, rows) * _pieces(n, cols) * (2 * rows + cols + m - 2)
    elif matrix.dataflow == "is":
        cycles = _pieces(k, rows) * _pieces(m, cols) * (2 * rows + cols + n - 2)
    elif matrix.dataflow == "os":
        cycles = _pieces(m, rows) * _pieces(n, cols) * (rows + cols + k - 2)
    else:  # dot products of `cols` channels, for `rows` outputs, one tap at a time
        positions = _pieces(m, rows) if matrix.dataflow == "cube" else m
        cycles = positions * _pieces(n, rows) * _pieces(depth, cols) * taps
    drain = 0 if matrix.dataflow in _SYSTOLIC else matrix.latency_cycles
    return batch * cycles * _pieces(BYTES[dtype], BYTES[matrix.format]) + drain


def matrix_cost(kernel: MatrixKernel, matrix: Matrix) -> KernelCost:
    """The unit has its own scratchpad ports, so it never waits for them."""
    batch, m, n, depth, taps = (
        math.prod(kernel.shape[loop] for loop in group) for group in kernel.loops
    )
    rows, cols, k = matrix.rows, matrix.cols, depth * taps
    # How often each operand is streamed through the array, and each partial sum written.
    a, b, sums = {
        "ws": (_pieces(n, cols), 1, _pieces(k, rows)),
        "is": (1, _pieces(m, cols), _pieces(k, rows)),
        "os": (_pieces(n, cols), _pieces(m, rows), 1),
        "mac": (_pieces(n, rows), 1, _pieces(depth, cols) * taps),
        "cube": (_pieces(n, rows), _pieces(m, rows), 1),
    }[matrix.dataflow]
    width, sum_width = BYTES[kernel.dtype], BYTES[accumulator_type(kernel.dtype)]
    moved = (a * m * k + b * k * n) * width + (sums + kernel.accumulates) * m * n * sum_width
    cycles = matrix_cycles(matrix, kernel.loops, kernel.shape, kernel.dtype)
    return KernelCost(cycles, 0, batch * moved, {(MULTIPLY_ADD, width): batch * m * n * k})


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[Any]:
    """Tiles are too small to share out, and threads that wait for a busy CPU are very slow."""
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


def multiply(kernel: MatrixKernel, operands: Sequence[Array], result_type: str) -> Array:
    """One BLAS call for the tile, added to the partial sums if there are any."""
    batch, m, n, depth, taps = kernel.loops
    sum_type = accumulator_type(kernel.dtype)
    # float64 holds any sum of byte products exactly, and BLAS has no integers.
    working = "float64" if BYTES[kernel.dtype] == 1 else sum_type

    def as_matrices(
        operand: Array, rows: Sequence[int], columns: Sequence[int], absent: Sequence[int]
    ) -> Array:
        groups = (batch, rows, columns)
        ordered = operand.transpose(*batch, *rows, *columns, *absent)
        sizes = [math.prod(kernel.shape[loop] for loop in group) for group in groups]
        return np.asarray(ordered, working).reshape(sizes)

    product = as_matrices(operands[0], m, depth + taps, n) @ as_matrices(
        operands[1], depth + taps, n, m
    )
    if working != sum_type:
        product = product.astype(np.int64).astype(sum_type)
    order = (*batch, *m, *n, *depth, *taps)
    sizes = [kernel.shape[loop] for loop in (*batch, *m, *n)] + [1] * len(depth + taps)
    result = product.reshape(sizes).transpose([order.index(loop) for loop in range(len(order))])
    if kernel.accumulates:
        result = operands[2] + result
    return with_one_nan(converted(result, result_type), result)
