"""Where a matrix unit's cycles go: to arithmetic, to padding, or to each tile's fixed costs."""

import math
from collections import Counter

from tilespad.accel.cost.matrix import matrix_cycles, multiply_adds_per_cycle, streams_of
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.commands import MatrixKernel
from tilespad.accel.spec.hardware import Matrix

ARITHMETIC = "matrix arithmetic"
UNDERFILLED = "matrix unit underfilled"
TILE_OVERHEAD = "matrix tile overhead"
_FILLED = 0.6  # of the peak


def streaming_cycles(kernel: MatrixKernel, matrix: Matrix) -> float:
    """Those in which its operands go through the unit, with their padding."""
    steps: int = math.prod(streams_of(matrix, kernel.loops, kernel.shape, kernel.dtype))
    return steps / matrix.efficiency


def use_of(kernel: MatrixKernel, matrix: Matrix) -> str:
    """Its share of the peak is that of its time that it streams, times that of the cells in use."""
    multiply_adds = math.prod(kernel.shape[loop] for group in kernel.loops for loop in group)
    least = multiply_adds / multiply_adds_per_cycle(matrix, kernel.dtype) / matrix.efficiency
    cycles = matrix_cycles(matrix, kernel.loops, kernel.shape, kernel.dtype)
    if least >= _FILLED * cycles:
        return ARITHMETIC
    streaming = streaming_cycles(kernel, matrix)
    return TILE_OVERHEAD if streaming * streaming < least * cycles else UNDERFILLED


def main_use(tally: Tally, matrix: Matrix) -> str:
    """That of the kernels with the most cycles."""
    cycles: Counter[str] = Counter()
    for kernel, its in tally.kernels.items():
        if isinstance(kernel, MatrixKernel):
            cycles[use_of(kernel, matrix)] += its
    if 2 * cycles[ARITHMETIC] >= cycles.total():
        return ARITHMETIC
    return max((UNDERFILLED, TILE_OVERHEAD), key=cycles.__getitem__)
