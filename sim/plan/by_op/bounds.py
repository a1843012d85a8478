"""Lower bounds on cycles, from the shapes of the tiles and without simulating them.

No core can finish before its busiest resource has done its work, nor before each buffer has been
filled and drained as often as it must be. Only the transfers that are sure to happen are counted,
and only the first step of a loop over the reduced axes.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import larger, total
from tilespad.accel.cost.host import least_host_cycles
from tilespad.accel.cost.least import LeastCost, least_cost
from tilespad.accel.cost.transfers import byte_runs
from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.batch import Batch
from tilespad.tiling.launch import staging_work
from tilespad.tiling.operands import Operand, span
from tilespad.tiling.plan import Loop, Plan, first_step


def least_cycles(batch: Batch) -> list[int]:
    """The host's copies exactly, a launch of one pass, and a bound on the cores' part."""
    tiler, jobs = batch.tiler, batch.jobs
    cores = np.minimum(tiler.hardware.cores, jobs)
    in_order = (cores == 1) | (tiler.schedule.dealing == "blocks")
    # Core 0 has the first jobs. Its last one may be ragged, and then hides behind the others.
    own = np.where(in_order, np.ceil(jobs / cores), 1)
    some = np.array([jobs, own, np.maximum(1, own - 1)])
    on_cores = _FirstJobs(batch, some, np.where(some == jobs, cores, 1), in_order).least_cycles()
    on_host = tiler.hardware.host.launch_cycles + batch.staging_cycles
    return list(map(int, (on_host + np.floor(on_cores.max(0))).tolist()))


def least_of_any_tile(plan: Plan, hardware: Hardware) -> int:
    """No tile of the plan's pattern has a lower bound, as cutting only adds runs and bytes."""
    used = {n for step in map(first_step, plan.body) for n in (*step.reads, *step.writes)}
    plain = tuple(o for n, o in enumerate(plan.operands) if n in used and _is_plain(o, plan.loops))
    whole = replace(plan, choice=plan.choice._replace(tile=plan.loops), operands=plain)
    cycles, dram_bytes = hardware.host.launch_cycles, 0
    for work in staging_work([whole]):
        cycles += int(least_host_cycles(work, hardware))
    for operand in plain:
        counts, _, run_bytes = byte_runs(operand.region(operand.shape(plan.loops)))
        dram_bytes += _cost(operand, math.prod(counts), run_bytes, hardware).dram_bytes
    return cycles + int(dram_bytes / hardware.dram_bytes_per_cycle)


class _Moved(NamedTuple):
    """One operand's transfers."""

    is_input: bool
    on_every_step: Array
    is_counted: Array  # what may stay resident counts only over all jobs
    total: LeastCost
    each: LeastCost  # by kind of tile, where it is moved on every step
    kernel_cycles: Array  # for which its buffers are held


class _FirstJobs:
    """Each row has a number of each choice's first jobs, and of the cores that share them out."""

    def __init__(self, batch: Batch, jobs: Array, cores: Array, in_order: Array) -> None:
        self._batch, self._cores, self._in_order = batch, cores, in_order
        self._costs: dict[Hashable, Array] = {}
        self._is_whole = jobs == batch.jobs
        by_kind, closing = batch.first_jobs(jobs)
        self._kernel_cycles, self._moved = self._work(by_kind)
        self._loads, self._stores = (
            [one for one in self._moved.values() if one.is_input == is_input]
            for is_input in (True, False)
        )
        self._queue = total(one.total.queue_cycles for one in self._moved.values())
        self._reading, self._writing = (
            total(one.total.channel_cycles for one in some) for some in (self._loads, self._stores)
        )
        # The loads before the first kernel, the last kernel, and the stores after it. Of several
        # cores, any may start with the smallest tile.
        (first, _), (last, _) = batch.turns[0][0], batch.turns[-1][-1]
        self._head = self._slowest(first.reads, batch.last_kind * (cores > 1), is_input=True)
        self._last_kernel = batch.kernels[last][1][closing, batch.columns]
        self._tail = self._slowest(last.writes, closing, is_input=False)

    def least_cycles(self) -> Any:
        """With each choice's buffers."""
        batch, cores, head, tail = self._batch, self._cores, self._head, self._tail
        dram_bytes = total(one.total.dram_bytes for one in self._moved.values())
        overlapped = larger(
            head + self._kernel_cycles / cores + tail,
            self._queue / cores,
            self._reading / cores + self._last_kernel + tail,
            head + self._writing / cores,
            dram_bytes / batch.tiler.hardware.dram_bytes_per_cycle,
        )
        single = longest_held = 0  # the first holds with one buffer
        if isinstance(batch.body[0], Loop):
            single = self._with_awaited_loads()
        elif len(batch.body) == 1:
            single, is_sure = self._with_transfers_apart()
            overlapped = larger(overlapped, single * is_sure)
        for one in self._moved.values():
            held = one.total.latency_cycles + one.kernel_cycles
            longest_held = larger(longest_held, one.is_counted * held)
            alone = held / cores + (tail if one.is_input else head)
            single = larger(single, one.is_counted * alone)
        in_turns = longest_held / batch.buffers / cores
        return larger(overlapped, np.where(batch.buffers == 1, single, in_turns))

    def _with_awaited_loads(self) -> Any:
        """The loads that every step of the first loop waits for overlap none of its kernels."""
        queue = channel = 0
        for n in first_step(self._batch.body[0]).reads:
            if one := self._moved.get(n):
                is_awaited = one.kernel_cycles == self._kernel_cycles
                queue = queue + is_awaited * one.total.queue_cycles
                channel = channel + is_awaited * one.total.channel_cycles
        return (self._kernel_cycles + larger(queue, channel)) / self._cores

    def _with_transfers_apart(self) -> tuple[Any, Any]:
        """If no transfer runs beside the one kernel; and whether that is so with any buffers."""
        load = larger(self._reading, *(one.total.latency_cycles for one in self._loads))
        transfers = self._queue
        is_sure: Any = False
        if not self._batch.tiler.schedule.overlap:
            store = larger(self._writing, *(one.total.latency_cycles for one in self._stores))
            is_serial = sum(one.is_counted > one.on_every_step for one in self._loads) == 0
            transfers = larger(transfers, is_serial * (load + store))
            is_sure = is_serial & (sum(one.is_counted for one in self._loads) > 0)
        busy, cores = self._kernel_cycles, self._cores
        return larger((busy + transfers) / cores, (busy + load) / cores + self._tail), is_sure

    def _slowest(self, positions: Shape, kind: Array, *, is_input: bool) -> Any:
        """Of one step's transfers in one direction."""
        moved = filter(None, map(self._moved.get, positions))
        if not (costs := [one.each for one in moved if one.is_input == is_input]):
            return 0
        queue = total(cost.queue_cycles for cost in costs)
        return larger(queue, *(cost.latency_cycles for cost in costs))[kind, self._batch.columns]

    def _work(self, by_kind: Array) -> tuple[Any, dict[int, _Moved]]:
        """The busiest unit's cycles, and the transfers by their operand's position."""
        batch = self._batch
        kernels, holding, moves = (defaultdict[Any, Any](int) for _ in range(3))
        for step, turns in itertools.chain(*batch.turns):
            (unit, each), runs = batch.kernels[step], by_kind * turns
            cycles = (runs * each).sum(1)
            kernels[unit] = kernels[unit] + cycles
            for n in {*step.reads, *step.writes}:
                if (role := batch.operands[n].role) != "scratch":
                    holding[n] = holding[n] + cycles
                    moves[n] = moves[n] + runs * (step.stores or role == "input")
        moved = {n: self._transfers(batch.operands[n], moves[n], holding[n]) for n in holding}
        return larger(*kernels.values()), moved

    def _transfers(self, operand: Operand, steps_by_kind: Array, kernel_cycles: Array) -> _Moved:
        batch, is_input = self._batch, operand.role == "input"
        number, costs = batch.tiles(operand).number, self._costs_of(operand)
        is_walked = batch.tiles_along(operand.loops) == batch.jobs * batch.chunks
        is_revisited = sum(isinstance(node, Loop) for node in batch.body) > 1
        may_stay = bool(operand.windows) | (is_revisited & (batch.chunks <= batch.buffers))
        on_every_step = (is_walked & ~may_stay) | (not is_input)
        shape = len(costs), *steps_by_kind.shape[1:]
        each = np.zeros(shape) if operand.windows else costs * on_every_step
        added = np.einsum("jkn,ckn->cjn", steps_by_kind, each)
        if not on_every_step.all():
            times = np.where(self._in_order & ~is_walked, batch.loads_per_tile(operand), 1)
            is_loaded = ~on_every_step & self._is_whole & _loads_every_tile(batch, operand)
            added += (costs * number).sum(1)[:, None] * (times * is_loaded)
        is_counted = on_every_step | self._is_whole
        return _Moved(
            is_input, on_every_step, is_counted, LeastCost(*added), LeastCost(*each), kernel_cycles
        )

    def _costs_of(self, operand: Operand) -> Array:
        """The parts of a `LeastCost`, for each of its tiles."""
        if (key := (operand.cut_like, operand.role, operand.interface)) not in self._costs:
            number, size_bytes, runs, run_bytes = self._batch.tiles(operand)
            if operand.packed:
                runs, run_bytes = 1, size_bytes
            costs = self._costs[key] = np.empty((len(LeastCost._fields), *number.shape))
            for n, part in enumerate(_cost(operand, runs, run_bytes, self._batch.tiler.hardware)):
                costs[n] = part
        return self._costs[key]


def _cost(operand: Operand, runs: Any, run_bytes: Any, hardware: Hardware) -> LeastCost:
    writing = operand.role == "output"
    return least_cost(runs, run_bytes, operand.interface, hardware, writing=writing)


def _loads_every_tile(batch: Batch, operand: Operand) -> Any:
    """Not where different tiles may clip to the same data, and stay resident."""
    is_sure: Any = True
    for axis in operand.windows:
        assert axis.window
        is_alone = batch.tiles_along((axis.loop, axis.window.tap_loop)) == 1
        is_sure = is_sure & (is_alone | (span(axis, batch.tile) <= axis.window.size))
    return is_sure


def _is_plain(operand: Operand, loops: Shape) -> bool:
    """Whether its tiles hold all of it, and none has a run that the whole does not contain."""
    reach = 1
    for axis in reversed(operand.access.axes):
        if loops[axis.loop] > 1 and axis.stride < reach:
            return False
        reach += (loops[axis.loop] - 1) * axis.stride
    return not (operand.role == "scratch" or operand.windows or operand.access.gather)
