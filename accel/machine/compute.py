"""The units that run kernels on scratchpad data, one kernel at a time."""

from collections import Counter
from typing import Any

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.matrix import matrix_cost
from tilespad.accel.cost.vector import KernelCost, vector_cost
from tilespad.accel.counters.meters import Slice
from tilespad.accel.isa.commands import Compute, Kernel, MatrixKernel
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.machine.unit import Retire, Run, Task
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.values.interpreter import interpreter_for
from tilespad.accel.values.product import multiply
from tilespad.accel.values.scratchpad import ScratchpadBytes

UNITS = ("vector", "matrix")


def kernel_cost(kernel: Kernel, hardware: Hardware) -> KernelCost:
    """One run of any kernel."""
    if isinstance(kernel, MatrixKernel):
        return matrix_cost(kernel, hardware.matrix)
    return vector_cost(kernel, hardware)


class KernelCosts(dict[Kernel, KernelCost]):
    """Each kernel's cost, worked out when it is first met."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware

    def __missing__(self, kernel: Kernel) -> KernelCost:
        cost = self[kernel] = kernel_cost(kernel, self._hardware)
        return cost


class ComputeUnit:
    """A core's vector unit or its matrix unit."""

    def __init__(
        self,
        kind: str,
        run: Run,
        core: int,
        costs: KernelCosts,
        scratchpad: ScratchpadBytes | None,
        retire: Retire,
    ) -> None:
        self.kind = kind
        self.latest: Task | None = None
        self._name = f"core{core}.{kind}"
        self._env = run.env
        self._priority: Any = 1 + core
        self._measurement = run.measurement
        self._meter = run.meter(self._name)
        self._track = run.track(self._name)
        self._costs = costs
        self._scratchpad = scratchpad
        self._retire = retire
        self._runs: Counter[Kernel] = Counter()

    def start(self, task: Task, now: int, cause: str) -> None:
        """Occupy the unit for the kernel's cycles."""
        meter = self._meter
        meter.stall_cycles[cause] += now - meter.since
        task.started = now
        meter.since = now + (cycles := self._costs[task.command.kernel].cycles)
        self._env.schedule(task, self._priority, cycles)

    def finish(self, task: Task) -> None:
        """Compute the results from the bytes that are in the scratchpad now."""
        now = self._meter.since
        self._runs[task.command.kernel] += 1
        self._track.add(task.started, now)
        if self._scratchpad is not None:
            _execute(task.command, self._scratchpad)
        if self._measurement.slices is not None:
            cost = self._costs[task.command.kernel]
            busy = cost.cycles - cost.stall_cycles
            slice_ = Slice(self._name, self.kind, task.tile, task.started, busy, now)
            self._measurement.slices.append(slice_)
        self._retire(task, now)

    def close(self) -> None:
        """Add up what the stage's kernels cost."""
        for kernel, runs in self._runs.items():
            cost = self._costs[kernel]
            self._meter.busy_cycles += runs * (cost.cycles - cost.stall_cycles)
            self._meter.stall_cycles["scratchpad_bandwidth"] += runs * cost.stall_cycles
            self._measurement.events["kernel_bytes"] += runs * cost.scratchpad_bytes
            for operation, count in cost.operations.items():
                self._measurement.operations[operation] += runs * count


def _execute(command: Compute, scratchpad: ScratchpadBytes) -> None:
    kernel = command.kernel
    operands = [scratchpad.walked(*pair) for pair in zip(command.reads, kernel.reads, strict=True)]
    if isinstance(kernel, MatrixKernel):
        results = [multiply(kernel, operands, command.writes[0].dtype)]
    else:
        inputs: dict[int, Array] = dict(zip(kernel.program.inputs, operands, strict=True))
        results = interpreter_for(kernel.program)(inputs, kernel.shape, kernel.reduced)
    for block, view, result in zip(command.writes, kernel.writes, results, strict=True):
        target = scratchpad.walked(block, view)
        if result.dtype != target.dtype:
            raise InvariantError(f"{block.buffer.name} holds {block.dtype}, not {result.dtype}")
        np.copyto(target, result)
