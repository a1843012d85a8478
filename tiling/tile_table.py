"""What one tile takes, for each tile of a grid, whichever mappings use it."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tilespad._support import limits
from tilespad.accel.cost.arithmetic import anywhere
from tilespad.accel.cost.host import least_host_cycles
from tilespad.accel.cost.kernels import kernel_cost, kernel_cycles
from tilespad.accel.cost.least import LeastCost, dma_cost
from tilespad.accel.cost.vector import KernelCost
from tilespad.accel.isa.commands import Kernel
from tilespad.accel.isa.dtypes import Array, bytes_for
from tilespad.accel.isa.stages import HostWork
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip, reaching
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import is_copied
from tilespad.tiling.operands import Operand, followed, leaders
from tilespad.tiling.plan import Body, Step, steps_in
from tilespad.tiling.tiler import Tiler

_FED = ("host_cycles", "transfer")  # what depends on more than the cores
_Method = TypeVar("_Method", bound=Callable[..., Any])


class StepTime(NamedTuple):
    """Of one kernel."""

    unit: str
    full_cycles: Array  # on a full tile
    across: Array  # the share of those that ragged tiles leave on average, along parallel loops
    along: Array  # and along reduced ones


def _remembered(method: _Method) -> _Method:
    @wraps(method)
    def remembering(table: "TileTable", *arguments: Hashable) -> Any:
        if (key := (method.__name__, *arguments)) not in table.known:
            table.known[key] = method(table, *arguments)
        return table.known[key]

    return cast("_Method", remembering)


class TileTable:
    """Its arrays are flat, with an entry for each tile, and are worked out once."""

    def __init__(self, tiler: Tiler, grid: Grid) -> None:
        self.tiler, self.grid, self.hardware = tiler, grid, tiler.hardware
        self.known: dict[tuple[Hashable, ...], Any] = {}
        # NumPy's time goes by the call, so what all tiles share is a plain number.
        self._own = list(map(_plain_if_uniform, grid.own))
        self.extents = followed(self._own, tiler.derived)
        self._counts = list(map(_plain_if_uniform, grid.counts[: len(self._own)]))

    def fed_by(self, hardware: Hardware) -> "TileTable":
        """For the same cores, with another host and other memories behind their DMAs."""
        other = copy.copy(self)
        other.hardware = hardware
        other.known = {key: value for key, value in self.known.items() if key[0] not in _FED}
        return other

    def flat(self, values: Any) -> Array:
        """From what broadcasts against the grid."""
        return self.grid.for_each(values).reshape(-1)

    @cached_property
    def counts(self) -> Array:
        """By the last layer's loop, how many tiles lie along it."""
        return np.stack(list(map(self.flat, self._counts)))

    @cached_property
    def is_cut(self) -> Array:
        """Whether a reduced loop is."""
        return self.flat(self.grid.is_cut)

    @cached_property
    def output_tiles(self) -> Array:
        """Of all cores."""
        return self.flat(self.grid.product(self._counts, self.tiler.parallel))

    @_remembered
    def steps(self, body: Body) -> Array:
        """As `Plan.steps`."""
        return self.output_tiles * self.flat(sum(n for _, n in steps_in(body, self._counts)))

    @_remembered
    def buffer_bytes(self, operand: Operand) -> Array:
        """The size of one."""
        return self.flat(self.tiler.buffer_bytes(operand, self.extents))

    @_remembered
    def most_buffers(self, position: int, operand: Operand) -> Array:
        """Of use to an operand that is not held."""
        return self.flat(self.tiler.copies(position, operand, self.extents, limits.BUFFERS))

    @_remembered
    def host_cycles(self) -> Array:
        """Staging: a descriptor for each tile or gathered row, or a copy of each run."""
        tiler, hardware, work = self.tiler, self.hardware, HostWork()
        for operand in tiler.streamed:
            if is_copied(operand) or operand.access.gather:
                size = operand.distinct_bytes(tiler.loops, self.extents)
                runs = size / operand.element_bytes / operand.runs(self.extents)[0]
                copy, rows = HostWork(size, size, size, runs), HostWork(descriptors=runs)
                work = work.plus(rows if operand.access.gather else copy)
            elif not operand.access.tensor.constant:
                work = work.plus(HostWork(descriptors=self._tiles_of(operand)))
        return self.flat(least_host_cycles(work, hardware))

    @_remembered
    def transfer(self, operand: Operand, memory: OnChip | None, writing: bool) -> LeastCost:
        """Of the operand's average tile, between its buffer and `memory` or the DRAM."""
        runs, run_bytes, aligned_bytes, stride_bytes = self._runs(operand)
        hardware = self.hardware
        cost = dma_cost(
            runs,
            run_bytes,
            reaching(hardware, memory) if memory else hardware,
            writing=writing,
            aligned_bytes=aligned_bytes,
            stride_bytes=stride_bytes,
        )
        return LeastCost(*map(self.flat, cost))

    @_remembered
    def step_time(self, step: Step, operands: tuple[Operand, ...]) -> StepTime:
        """For a step with a kernel."""
        tiler, kernel = self.tiler, self._kernel(step, operands)

        def cycles(extents: Sequence[Any]) -> Any:
            return kernel_cycles(kernel, tiler.hardware, step.padded_sizes(kernel, extents))

        loops = range(len(tiler.loops))[slice(*step.layer)]
        full, shares = cycles(self.extents), list[Any]([1, 1])
        for loop in sorted(leaders(loops, tiler.loops, tiler.derived)):
            count, is_reduced = self._counts[loop], loop in tiler.reduced
            if extents := self._ragged(loop):
                shares[is_reduced] = (
                    shares[is_reduced] * (count - 1 + cycles(extents) / full) / count
                )
        return StepTime(kernel.unit, *map(self.flat, (full, *shares)))

    def kernel_cost(self, step: Step, operands: tuple[Operand, ...]) -> KernelCost:
        """On a full tile. Unlike the others, its arrays are not yet flat."""
        kernel = self._kernel(step, operands)
        return kernel_cost(kernel, self.tiler.hardware, step.padded_sizes(kernel, self.extents))

    @_remembered
    def _ragged(self, loop: int) -> list[Any] | None:
        """The extents of the last tile along a loop, unless they are always the full ones."""
        own = self._own
        last = self.tiler.loops[loop] - (self._counts[loop] - 1) * own[loop]
        if not anywhere(last != own[loop]):
            return None
        return followed([*own[:loop], last, *own[loop + 1 :]], self.tiler.derived)

    def _kernel(self, step: Step, operands: tuple[Operand, ...]) -> Kernel:
        kernel = step.kernel_on(operands, self.tiler.loops)
        assert kernel
        return kernel

    def _tiles_of(self, operand: Operand) -> Any:
        return self.grid.product(self._counts, operand.turns_with(self.tiler.loops))

    @_remembered
    def _runs(self, operand: Operand) -> tuple[Any, Any, Any, Any]:
        """An average tile's runs, and their length, alignment and stride in bytes."""
        dtype = operand.access.tensor.dtype
        average_bytes = operand.distinct_bytes(self.tiler.loops, self.extents)
        average_bytes = average_bytes / self._tiles_of(operand)
        run_bytes, aligned_bytes, stride = np.ceil(average_bytes), None, 0
        if not operand.packed:
            length, stride = operand.runs(self.extents)
            aligned_bytes = bytes_for(
                np.gcd(*(np.asarray(n, np.int64) for n in (length, stride))), dtype
            )
            run_bytes = np.minimum(bytes_for(length, dtype), run_bytes)
        run_bytes = np.maximum(run_bytes, 1)
        runs = np.maximum(average_bytes / run_bytes, 1)
        return runs, run_bytes, aligned_bytes, bytes_for(stride, dtype)


def uncut_kernel_cycles(tiler: Tiler) -> float:
    """Of one tile that takes all, shared evenly among the cores. Cutting it only adds to them."""
    operands, body = tiler.layout(tiler.loops)
    extents = followed(tiler.layers[0].loops, tiler.derived)
    units = Counter[str]()
    for step, _ in steps_in((*body, *itertools.chain(*tiler.feeds.values())), tiler.loops):
        if kernel := step.kernel_on(operands, tiler.loops):
            units[kernel.unit] += kernel_cycles(
                kernel, tiler.hardware, step.padded_sizes(kernel, extents)
            )
    # A chain's layers wait for each other.
    cycles = units.total() if tiler.derived else max(units.values(), default=0)
    return cycles / tiler.hardware.cores


def _plain_if_uniform(values: Array) -> Any:
    is_uniform = values.size == 1 or (values.size and (values == values.item(0)).all())
    return values.item(0) if is_uniform else values
