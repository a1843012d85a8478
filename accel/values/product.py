"""The values of a tile's product on the matrix unit."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from tilespad.accel.isa.commands import MatrixKernel
from tilespad.accel.isa.dtypes import BYTES, Array, accumulator_type, converted, with_one_nan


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
