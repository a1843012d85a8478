"""What a kernel costs on whichever unit runs it."""

from collections.abc import Sequence
from typing import Any

from tilespad.accel.cost.matrix import matrix_cost, matrix_cycles
from tilespad.accel.cost.vector import KernelCost, vector_cost
from tilespad.accel.isa.commands import Kernel, MatrixKernel
from tilespad.accel.spec.hardware import Hardware

UNITS = ("vector", "matrix")


def kernel_cost(
    kernel: Kernel, hardware: Hardware, sizes: Sequence[Any] | None = None
) -> KernelCost:
    """One run of any kernel; or of the same on other tiles, whose padded `sizes` may be arrays."""
    if isinstance(kernel, MatrixKernel):
        return matrix_cost(kernel, hardware.matrix, sizes)
    return vector_cost(kernel, hardware, sizes)


def kernel_cycles(kernel: Kernel, hardware: Hardware, sizes: Sequence[Any]) -> Any:
    """The cycles of `kernel_cost` alone, which is quicker."""
    if isinstance(kernel, MatrixKernel):
        return matrix_cycles(hardware.matrix, kernel.loops, sizes, kernel.dtype)
    return vector_cost(kernel, hardware, sizes, counts_events=False).cycles
