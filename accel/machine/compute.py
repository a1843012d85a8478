"""The units that run kernels on scratchpad data, one kernel at a time."""

from collections import defaultdict
from typing import Any

from tilespad.accel.cost.kernels import kernel_cost
from tilespad.accel.cost.vector import KernelCost
from tilespad.accel.counters.meters import Slice, Tally
from tilespad.accel.isa.commands import Kernel
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.machine.unit import Run, Task
from tilespad.accel.spec.hardware import Hardware


class KernelCosts(dict[Kernel, KernelCost]):
    """Each kernel's cost, worked out when it is first met."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware

    def __missing__(self, kernel: Kernel) -> KernelCost:
        cost = self[kernel] = kernel_cost(kernel, self._hardware)
        return cost


class ComputeUnit:
    """A core's vector unit or its matrix unit, during one stage."""

    def __init__(self, kind: str, run: Run, core: int, costs: KernelCosts) -> None:
        self.kind = kind
        self.name = f"core{core}.{kind}"
        self.latest: Task | None = None
        self.meter = run.meter(self.name)
        self._env = run.env
        self._priority: Any = 1 + core
        self._slices = run.measurement.slices
        self.track = run.track(self.name)
        self._costs = costs
        self._runs: defaultdict[tuple[Any, ...], int] = defaultdict(int)  # by kernel and blocks

    def start(self, task: Task, now: int, cause: str) -> None:
        """Occupy the unit for the kernel's cycles."""
        meter = self.meter
        meter.stall_cycles[cause] += now - meter.since
        task.started = now
        meter.since = now + (cycles := self._costs[task.command.kernel].cycles)
        self._env.schedule(task, self._priority, cycles)

    def finish(self, task: Task) -> None:
        """Compute the results from the bytes that are in the SRAMs now."""
        now, command, issuer = self.meter.since, task.command, task.issuer
        self._runs[command.kernel, *command.reads, *command.writes] += 1
        self.track.add(task.started, now)
        if issuer.datapath is not None:
            issuer.datapath.execute(command)
        if self._slices is not None:
            cost = self._costs[command.kernel]
            busy = cost.cycles - cost.stall_cycles
            self._slices.append(
                Slice(issuer.op, self.name, self.kind, task.tile, task.started, busy, now)
            )
        issuer.retire(task, now)

    def visit(self, state: Visitor) -> None:
        """Its counts."""
        self.meter.visit(state)
        state.counts(self._runs)

    def close(self, tally: Tally) -> None:
        """Add up what the stage's kernels cost."""
        for (kernel, *blocks), runs in self._runs.items():
            cost = self._costs[kernel]
            self.meter.busy_cycles += runs * (cost.cycles - cost.stall_cycles)
            self.meter.stall_cycles["scratchpad_bandwidth"] += runs * cost.stall_cycles
            tally.working[self.name] += runs * cost.cycles
            tally.kernels[kernel] += runs * cost.cycles
            memories = [block.buffer.memory for block in blocks]
            for memory, size_bytes in zip(memories, cost.read_bytes, strict=False):
                tally.read_bytes[memory] += runs * size_bytes
            for memory, size in zip(memories[len(kernel.reads) :], cost.written_bytes, strict=True):
                tally.written_bytes[memory] += runs * size
            for moved in (tally.read_bytes, tally.written_bytes):
                moved[memories[-1]] += runs * cost.spilled_bytes
            for operation, count in cost.operations.items():
                tally.operations[operation] += runs * count
