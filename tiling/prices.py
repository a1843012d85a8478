"""What the mappings of one pattern would take, for many tiles at once and without simulating.

Kernels and transfers are priced by the machine's own functions. What is added here is only how a
core overlaps them, and that just ranks: the mapper simulates the best few.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad.accel.cost.arithmetic import larger, smaller
from tilespad.accel.cost.host import serial_cycles
from tilespad.accel.cost.kernels import kernel_cycles
from tilespad.accel.cost.least import LeastCost, dma_cost
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import BYTES, Array, Shape
from tilespad.accel.isa.stages import HostWork
from tilespad.accel.spec.memories import OnChip, reaching
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import is_copied
from tilespad.tiling.operands import is_evicted
from tilespad.tiling.plan import Step, steps_in
from tilespad.tiling.tiler import Tiler

_CYCLES_PER_STEP = 0.5  # settles ties for the quicker simulation


class Source(NamedTuple):
    """Where an operand lives: this share of it in `memory`, and the rest in the DRAM."""

    memory: OnChip | None = None
    share: float = 0


class Estimate(NamedTuple):
    """Arrays by loop order, buffer count, core count and tile."""

    cycles: Array
    dram_bytes: Array
    shared_cycles: Array  # of the shared SRAMs' bandwidth


class _Transfers(NamedTuple):
    """Those of one operand on the busiest core."""

    count: Any
    one: LeastCost  # of an average tile
    dram_bytes: Any  # for each, on all cores together
    shared_cycles: Any
    cycles: Any  # of one, among those of the other cores


class _Kernels(NamedTuple):
    """One unit's cycles."""

    first_job: Any
    average_job: Any
    step: Any


class Prices:
    """For a row of tiles that share a layout: either all cut a reduced loop, or none does."""

    def __init__(self, tiler: Tiler, grid: Grid, buffers: Shape, cores: Shape) -> None:
        self.grid = grid
        self.layout = tiler.layout(grid.tile(0))
        self.jobs = grid.product(grid.counts, tiler.parallel) * np.ones(grid.shape)
        self._tiler = tiler
        self._buffers = np.array(buffers)[:, None, None]
        self._cores = np.minimum(np.array(cores)[:, None], self.jobs)
        self._own_jobs = np.ceil(self.jobs / self._cores)  # of the busiest core
        self._steps = list(steps_in(self.layout[1], grid.counts))
        self.steps = self.jobs * sum(turns for _, turns in self._steps)
        self._counts: dict[tuple[int, Shape], Any] = {}
        self._costs: dict[tuple[int, OnChip | None], LeastCost] = {}

    @cached_property
    def host_cycles(self) -> Any:
        """Staging: a descriptor for each tile or gathered row, or a copy of each run."""
        tiler, grid, work = self._tiler, self.grid, HostWork()
        for operand in tiler.streamed:
            if is_copied(operand) or operand.access.gather:
                size = operand.distinct_bytes(tiler.loops, grid.extents)
                runs = size / BYTES[operand.access.tensor.dtype] / operand.runs(grid.extents)[0]
                copy, rows = HostWork(size, size, size, runs), HostWork(descriptors=runs)
                work = work.plus(rows if operand.access.gather else copy)
            elif not operand.access.tensor.constant:
                work = work.plus(HostWork(descriptors=grid.product(grid.counts, operand.loops)))
        alone, host = serial_cycles(work, tiler.hardware), tiler.hardware.host
        copying = 2 * work.copied_bytes / tiler.hardware.dram_bytes_per_cycle
        return larger(smaller(alone, alone / host.threads + host.block_cycles), copying)

    def buffer_bytes(self, tiler: Tiler, buffers: Any) -> Array:
        """What each tile's buffers take up in a core."""
        needs = self.grid.needs(tiler, self.layout, buffers)
        return np.asarray(sum(n.size_bytes * n.copies for n in needs) + np.zeros(self.grid.shape))

    def costs(self, found: Estimate, host_weight: float, dram_weight: float) -> Array:
        """One number for each mapping, in cycles. Those too long to simulate come last."""
        dram_cycles = found.dram_bytes / self._tiler.hardware.dram_bytes_per_cycle
        cost = found.cycles + dram_weight * dram_cycles + host_weight * self.host_cycles
        cost += _CYCLES_PER_STEP * self.steps
        return np.asarray(cost * np.where(self.steps > limits.STEPS_PER_OP, 1e6, 1))

    def estimate(self, tiler: Tiler, sources: Sequence[Source]) -> Estimate:
        """`tiler` says which operands are used in place."""
        shape = np.broadcast_shapes(self._buffers.shape, self._cores.shape)
        columns = zip(
            *(self._estimate(tiler, sources, order) for order in tiler.orders()), strict=True
        )
        return Estimate(*(np.stack([np.broadcast_to(x, shape) for x in xs]) for xs in columns))

    def _estimate(self, tiler: Tiler, sources: Sequence[Source], order: Shape) -> tuple[Any, ...]:
        hardware, buffers, cores, jobs = tiler.hardware, self._buffers, self._cores, self._own_jobs
        moved = {
            position: self._transfers(position, source, order)
            for position, source in enumerate(sources)
            if position not in tiler.in_place and self._users(position)
        }
        loads = [moved[n] for n in moved if tiler.streamed[n].role == "input"]
        stores = [moved[n] for n in moved if tiler.streamed[n].role == "output"]
        is_serial = (buffers == 1) | (not tiler.schedule.overlap and bool(loads and stores))

        units = [unit.first_job + (jobs - 1) * unit.average_job for unit in self._kernels]
        last_step = sum(unit.step for unit in self._kernels)
        # One unit works beside the other, except on the first job or the last.
        beside = sum(u.first_job for u in self._kernels) - larger(
            0, *(u.first_job for u in self._kernels)
        )
        kernels = np.where(buffers == 1, sum(units), larger(0, *units) + beside)
        (head, reading), (tail, writing) = _first_and_rest(loads), _first_and_rest(stores)

        # A load hides behind the kernels that run before its turn; rare ones queue behind the rest.
        turns = larger(1, *(load.count for load in loads))
        hidden = np.where(is_serial, 0, (buffers - 1) * kernels / turns)
        wait = larger(0, *(load.one.latency_cycles - load.one.channel_cycles for load in loads))
        stalls = (turns - 1) * wait * is_serial
        for load in loads:
            ahead = sum(
                other.cycles * (other.count > load.count if later else other.count >= load.count)
                for later, other in _others(loads, load)
            )
            exposed = larger(0, ahead + load.cycles - hidden) - larger(0, ahead - hidden)
            stalls = stalls + (load.count - 1) * exposed
        # A lone output buffer drains while the next loads arrive, or before them.
        behind = (head if tiler.schedule.overlap else 0) if self._kernels else 0
        stalls = stalls + is_serial * (jobs - 1) * larger(0, tail - behind)

        scale = self.jobs / (jobs * cores)  # some cores have one job fewer
        dram_bytes = scale * sum(one.count * one.dram_bytes for one in moved.values())
        shared_cycles = scale * sum(one.count * one.shared_cycles for one in moved.values())
        memory_cycles = larger(dram_bytes / hardware.dram_bytes_per_cycle, shared_cycles)
        one_port = reading + writing if hardware.dma.port == "shared" else 0
        queue = sum(one.count * one.one.queue_cycles for one in moved.values())
        # A buffer is held from the start of its transfer to the end of its kernels.
        held = [
            (one.count - 1) * (one.one.latency_cycles + kernels / one.count) / buffers
            for one in moved.values()
        ]
        if not self._kernels:  # a copy's one buffer is held for both transfers
            held = [sum(held)]
        cycles = larger(
            head + kernels + stalls + tail,
            head + larger(reading, writing, one_port, *held) + last_step + tail,
            (memory_cycles + kernels) * (buffers == 1),  # the memories idle during every kernel
            larger(memory_cycles, queue) + wait + last_step * np.where(is_serial, 1, 0.5),
        )
        return cycles, dram_bytes, shared_cycles

    def _transfers(self, position: int, source: Source, order: Shape) -> _Transfers:
        tiler, (memory, share) = self._tiler, source
        one, dram_bytes, shared_cycles = LeastCost(), 0, 0
        if share < 1:
            far = self._cost(position, None)
            one = LeastCost(*((1 - share) * part for part in far)) if share else far
            dram_bytes = one.dram_bytes * self._cores
        if memory and share:
            near = self._cost(position, memory)
            one = LeastCost(*(a + share * b for a, b in zip(one, near, strict=True)))
            if memory.shared:
                feeds = memory.multicast and share == 1 and tiler.schedule.dealing == "blocks"
                readers = self._cores / (self._fed(position, order) if feeds else 1)
                shared_cycles = share * near.dram_bytes / memory.bytes_per_cycle * readers
        dram_cycles = dram_bytes / tiler.hardware.dram_bytes_per_cycle
        cycles = larger(one.channel_cycles, one.queue_cycles, dram_cycles, shared_cycles)
        if (position, order) not in self._counts:
            self._counts[position, order] = self._count(position, order)
        return _Transfers(self._counts[position, order], one, dram_bytes, shared_cycles, cycles)

    def _users(self, position: int) -> int:
        """How many of a job's steps, or loops of steps, name the operand."""
        steps = (step.last or step for step, _ in self._steps)  # only the last stores a cut sum
        return sum(position in step.reads + step.writes for step in steps)

    def _count(self, position: int, order: Shape) -> Any:
        """How many of the operand's tiles the busiest core moves."""
        tiler, grid, operand = self._tiler, self.grid, self._tiler.streamed[position]
        # The loops as that core sees them: its jobs fill the innermost first.
        counts, left = list(grid.counts), self._own_jobs
        nest = [loop for loop in order + tiler.reduced if tiler.loops[loop] > 1]
        for loop in (loop for loop in reversed(order) if loop in nest):
            own = np.minimum(np.maximum(left, 1), counts[loop])
            counts[loop], left = np.ceil(own) if loop in operand.loops else own, left / counts[loop]
        in_job = grid.product(counts, operand.loops.intersection(tiler.reduced))
        count = grid.product(counts, operand.loops) * operand.loads_per_tile(
            counts, nest, self._buffers
        )
        count = np.minimum(count, self._own_jobs * in_job)
        if operand.role == "input" and (passes := self._users(position)) > 1:
            return np.where(
                is_evicted(in_job, self._buffers), self._own_jobs * in_job * passes, count
            )
        return count

    def _fed(self, position: int, order: Shape) -> Any:
        """How many cores load the same tile together: those apart only along loops it ignores."""
        loops, counts = self._tiler.streamed[position].loops, self.grid.counts
        if loops.issuperset(n for n in order if self._tiler.loops[n] > 1):
            return 1
        fed: Any = 1
        left, is_even = self._cores, self._own_jobs * self._cores == self.jobs
        for loop in (loop for loop in order if self._tiler.loops[loop] > 1):
            ways = np.minimum(counts[loop], left)
            ratio = np.maximum(counts[loop], left) / ways
            is_even = is_even & (ratio == np.floor(ratio))
            fed, left = fed * (1 if loop in loops else np.where(is_even, ways, 1)), left / ways
        return np.where(self.grid.product(counts, loops.intersection(order)) == 1, self._cores, fed)

    def _cost(self, position: int, memory: OnChip | None) -> LeastCost:
        """One transfer of the operand's average tile."""
        if (position, memory) not in self._costs:
            tiler, tile = self._tiler, self.grid.extents
            operand = tiler.streamed[position]
            width = BYTES[operand.access.tensor.dtype]
            average_bytes = operand.distinct_bytes(tiler.loops, tile) / self.grid.product(
                self.grid.counts, operand.loops
            )
            run_bytes, aligned_bytes = np.ceil(average_bytes), None
            if not operand.packed:
                length, stride = operand.runs(tile)
                aligned_bytes = width * np.gcd(*(np.asarray(n, np.int64) for n in (length, stride)))
                run_bytes = np.minimum(width * length, run_bytes)
            run_bytes = np.maximum(run_bytes, 1)
            self._costs[position, memory] = dma_cost(
                np.maximum(average_bytes / run_bytes, 1),
                run_bytes,
                reaching(tiler.hardware, memory) if memory else tiler.hardware,
                writing=operand.role == "output",
                aligned_bytes=aligned_bytes,
            )
        return self._costs[position, memory]

    @cached_property
    def _kernels(self) -> list[_Kernels]:
        tiler, grid = self._tiler, self.grid
        units: defaultdict[str, _Kernels] = defaultdict(lambda: _Kernels(0, 0, 0))
        for step, turns in self._steps:
            if step.kernel is None:
                continue
            unit, full = self._cycles(step, grid.extents)
            first_job = average_job = turns * full
            for loop, (size, count) in enumerate(zip(tiler.loops, grid.counts, strict=True)):
                ragged = size - (count - 1) * grid.extents[loop]
                if (ragged != grid.extents[loop]).any():
                    extents = [*grid.extents[:loop], ragged, *grid.extents[loop + 1 :]]
                    share = (count - 1 + self._cycles(step, extents)[1] / full) / count
                    average_job = average_job * share
                    first_job = first_job * (share if loop in tiler.reduced else 1)
            mine = (first_job, average_job, full)
            units[unit] = _Kernels(*(a + b for a, b in zip(units[unit], mine, strict=True)))
        return list(units.values())

    def _cycles(self, step: Step, extents: Sequence[Any]) -> tuple[str, Any]:
        tiler = self._tiler
        kernel, sizes = step.kernel_on(self.layout[0], tiler.loops), list(extents)
        assert kernel
        if tiler.pads_rows:
            sizes[tiler.lane_loop] = round_up(sizes[tiler.lane_loop], tiler.alignment)
        return kernel.unit, kernel_cycles(kernel, tiler.hardware, sizes)


def _first_and_rest(transfers: Sequence[_Transfers]) -> tuple[Any, Any]:
    """The time until one tile of each is done, and the time of all the others."""
    wait = larger(
        0,
        *(
            t.one.latency_cycles - larger(t.one.channel_cycles, t.one.queue_cycles)
            for t in transfers
        ),
    )
    return wait + sum(t.cycles for t in transfers), sum((t.count - 1) * t.cycles for t in transfers)


def _others(loads: Sequence[_Transfers], load: _Transfers) -> Iterator[tuple[bool, _Transfers]]:
    """The other loads, and whether each stands after this one."""
    later = False
    for other in loads:
        if other is load:
            later = True
        else:
            yield later, other
