"""The values of a tile's product on the matrix unit."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from tilespad.accel.isa.commands import MatrixKernel
from tilespad.accel.isa.dtypes import (
    BYTES,
    NUMPY,
    Array,
    Shape,
    accumulator_type,
    converted,
    with_one_nan,
)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[Any]:
    """Tiles are too small to share out, and threads that wait for a busy CPU are very slow."""
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


def multiplier(kernel: MatrixKernel, result_type: str) -> Callable[[Sequence[Array]], list[Array]]:
    """One BLAS call for a tile, added to the partial sums if there are any."""
    batch, m, n, depth, taps = kernel.loops
    sum_type, accumulates = accumulator_type(kernel.dtype), kernel.accumulates
    # float64 holds any sum of byte products exactly, and BLAS has no integers.
    is_widened = BYTES[kernel.dtype] == 1 and sum_type == "int32"
    working = NUMPY["float64" if is_widened else sum_type]

    def as_matrices(
        factor: int, rows: Shape, columns: Shape, absent: Shape
    ) -> Callable[[Sequence[Array]], Array]:
        order = (*batch, *rows, *columns, *absent)
        sizes = [math.prod(kernel.shape[n] for n in group) for group in (batch, rows, columns)]
        own_zero, loaded_zero = kernel.zeros[factor], 2 + kernel.zeros[:factor].count(None)

        def matrices(operands: Sequence[Array]) -> Array:
            ordered = np.asarray(operands[factor].transpose(order), working)
            if own_zero != 0:
                zero = np.asarray(operands[loaded_zero] if own_zero is None else own_zero, working)
                ordered = ordered - (zero.transpose(order) if zero.ndim else zero)
            return ordered.reshape(sizes)

        return matrices

    # Which factor is on the left decides the order of BLAS's sums, and so their last bits.
    left, right = as_matrices(0, m, depth + taps, n), as_matrices(1, depth + taps, n, m)
    order = (*batch, *m, *n, *depth, *taps)
    sizes = [kernel.shape[loop] for loop in (*batch, *m, *n)] + [1] * len(depth + taps)
    by_loop = [order.index(loop) for loop in range(len(order))]

    def multiply(operands: Sequence[Array]) -> list[Array]:
        product = left(operands) @ right(operands)
        if is_widened:
            product = product.astype(np.int64).astype(sum_type)
        result = product.reshape(sizes).transpose(by_loop)
        if accumulates:
            np.add(operands[-1], result, out=result)
        return [with_one_nan(converted(result, result_type), result)]

    return multiply
