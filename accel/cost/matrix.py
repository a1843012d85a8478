"""The matrix unit: what a tile's product costs."""

import math
from collections.abc import Sequence
from typing import Any

from tilespad.accel.cost.arithmetic import larger, pieces, product
from tilespad.accel.cost.vector import KernelCost
from tilespad.accel.isa.commands import MatrixKernel, MatrixLoops
from tilespad.accel.isa.dtypes import BYTES, FLOATS, accumulator_type, bytes_for
from tilespad.accel.spec.hardware import Matrix

MULTIPLY_ADD = "multiply_add"  # its class among the counted operations
SYSTOLIC = ("ws", "os", "is")
_PARTS = 10_000  # of a cycle, in which what `efficiency` loses is counted


def cells_of(matrix: Matrix) -> int:
    """Its multiply-adders."""
    depth = matrix.rows if matrix.dataflow == "cube" else 1
    return matrix.arrays * matrix.rows * matrix.cols * depth


def multiply_adds_per_cycle(matrix: Matrix, dtype: str | None = None) -> float:
    """The unit's peak, in one format or in its own."""
    cells = cells_of(matrix)
    products, passes = rate_of(matrix, dtype or matrix.format)
    return cells * products / passes if passes > 1 else cells * products


def rate_of(matrix: Matrix, dtype: str) -> tuple[int, int]:
    """How many products along k a cell adds up at once, and in how many passes."""
    rate = listed_rate(matrix, dtype)
    if rate is None:
        return 1, unlisted_passes(matrix, dtype)
    return (round(rate), 1) if rate >= 1 else (1, round(1 / rate))


def unlisted_passes(matrix: Matrix, dtype: str) -> int:
    """What a format takes without a rate of its own: a pass for each width of the multipliers."""
    multipliers = _multipliers_for(matrix, dtype)
    passes: int = pieces(BYTES[dtype], BYTES[multipliers])
    return passes if multipliers == matrix.format else passes * rate_of(matrix, multipliers)[1]


def running_format(matrix: Matrix, dtype: str) -> str:
    """That of the multipliers which take `dtype`."""
    return dtype if listed_rate(matrix, dtype) else _multipliers_for(matrix, dtype)


def listed_rate(matrix: Matrix, dtype: str) -> float | None:
    """That in `matrix.rates`, where a signed type stands for the unsigned one too."""
    return matrix.rates.get(dtype) or matrix.rates.get(dtype.removeprefix("u"))


def _multipliers_for(matrix: Matrix, dtype: str) -> str:
    """An integer array always lists float16, and its other floats run on that."""
    return "float16" if dtype in FLOATS and matrix.format not in FLOATS else matrix.format


def matrix_cycles(matrix: Matrix, loops: MatrixLoops, extents: Sequence[Any], dtype: str) -> Any:
    """Cycles for a tile of `extents`, which may be arrays of candidates."""
    folds, streamed, passes = streams_of(matrix, loops, extents, dtype)
    if matrix.dataflow not in SYSTOLIC:
        return matrix.issue_cycles + _slowed(matrix, streamed * passes) + matrix.latency_cycles
    rows, cols = matrix.rows, matrix.cols
    load_cycles = pieces(rows, matrix.load_rows_per_cycle)
    fill_cycles = (0 if matrix.dataflow == "os" else load_cycles) + rows + cols - 2
    if matrix.weight_buffers == 1:
        streaming, fill_cycles = folds * streamed, folds * fill_cycles
    else:  # the spare buffer fills, or drains, meanwhile
        streaming = streamed + (folds - 1) * larger(streamed, load_cycles)
    return matrix.issue_cycles + _slowed(matrix, streaming * passes) + fill_cycles * passes


def streams_of(
    matrix: Matrix, loops: MatrixLoops, extents: Sequence[Any], dtype: str
) -> tuple[Any, Any, int]:
    """A tile's folds on each array, the steps streamed through each, and the passes of a step."""
    batch, m, n, depth, taps = (product([extents[loop] for loop in group]) for group in loops)
    if matrix.least_row_elements > 1:
        *others, row = [extents[loop] for loop in loops.m] or [1]
        m = math.prod(others) * larger(row, matrix.least_row_elements)
    products, passes = rate_of(matrix, dtype)
    rows, cols = matrix.rows, matrix.cols
    if matrix.dataflow not in SYSTOLIC:
        # Dot products of `cols` channels, for `rows` outputs, one tap at a time.
        positions = pieces(m, rows) if matrix.dataflow == "cube" else m
        steps = batch * positions * pieces(n, rows) * pieces(depth, cols * products) * taps
        return 1, pieces(steps, matrix.arrays), passes
    repeats, k = _sums_of(matrix, depth, taps, products)
    down, across, streamed = {"ws": (k, n, m), "is": (k, m, n), "os": (m, n, k)}[matrix.dataflow]
    folds = batch * repeats * pieces(down, rows) * pieces(across, cols)
    if matrix.arrays > 1:  # those that have no fold of their own take part of another's stream
        streamed = pieces(streamed, larger(matrix.arrays // folds, 1))
        folds = pieces(folds, matrix.arrays)
    return folds, streamed, passes


def _slowed(matrix: Matrix, cycles: Any) -> Any:
    """Divided by the efficiency in whole numbers, where no float's own error can round up."""
    if matrix.efficiency == 1:
        return cycles
    return cycles + pieces(cycles * round(_PARTS / matrix.efficiency - _PARTS), _PARTS)


def _sums_of(matrix: Matrix, depth: Any, taps: Any, products: int) -> tuple[Any, Any]:
    """How many separate products a systolic array makes of a tile, and the length of their sums."""
    if matrix.packs_taps:
        return 1, pieces(depth * taps, products)
    return taps, pieces(depth, products)


def matrix_cost(
    kernel: MatrixKernel, matrix: Matrix, sizes: Sequence[Any] | None = None
) -> KernelCost:
    """The unit has its own scratchpad ports, so it never waits for them."""
    sizes = kernel.shape if sizes is None else sizes
    batch, m, n, depth, taps = (math.prod(sizes[loop] for loop in group) for group in kernel.loops)
    rows, cols, k = matrix.rows, matrix.cols, depth * taps
    products = rate_of(matrix, kernel.dtype)[0]
    repeats, length = _sums_of(matrix, depth, taps, products)
    # How often each operand is streamed through the array, and each partial sum written.
    a, b, sums = {
        "ws": (pieces(n, cols), 1, repeats * pieces(length, rows)),
        "is": (1, pieces(m, cols), repeats * pieces(length, rows)),
        "os": (pieces(n, cols), pieces(m, rows), repeats),
        "mac": (pieces(n, rows), 1, pieces(depth, cols * products) * taps),
        "cube": (pieces(n, rows), pieces(m, rows), 1),
    }[matrix.dataflow]
    sum_bytes = batch * m * n * BYTES[accumulator_type(kernel.dtype)]
    # The factors, then each zero point that is a tensor, then the partial sums.
    counts = [a * batch * m * k, b * batch * k * n]
    for view in kernel.reads[2 : len(kernel.reads) - kernel.accumulates]:
        counts.append(
            math.prod(size for size, step in zip(sizes, view.strides, strict=True) if step)
        )
    types = [
        *kernel.dtypes,
        *(t for t, zero in zip(kernel.dtypes, kernel.zeros, strict=True) if zero is None),
    ]
    read = (*map(bytes_for, counts, types), *[sum_bytes] * kernel.accumulates)
    cycles = matrix_cycles(matrix, kernel.loops, sizes, kernel.dtype)
    operations = {(MULTIPLY_ADD, kernel.dtype): batch * m * n * k}
    return KernelCost(cycles, 0, read, (sums * sum_bytes,), 0, operations)
