"""A lower bound on a plan's cycles, from the shapes of its tiles and without simulating it.

No core can finish before its busiest resource has done its work, nor before each buffer has been
filled and drained as often as it must be. Only the transfers that are sure to happen are counted.
In these plans, a loop over the reduced axes holds one step.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from tilespad.accel.cost.host import host_time
from tilespad.accel.cost.kernels import kernel_cost
from tilespad.accel.cost.least import LeastCost, least_cost
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Hardware
from tilespad.tiling.launch import staging_work
from tilespad.tiling.operands import Operand, extents_along, span
from tilespad.tiling.plan import Loop, Plan, Step, first_step
from tilespad.tiling.schedule import Schedule

_Tiles = Counter[tuple[tuple[int, int], ...]]  # how many tiles have each (loop, extent)s


class Bounds:
    """Bounds for the plans of one pattern, which share most of their tile shapes."""

    def __init__(self, hardware: Hardware, schedule: Schedule) -> None:
        self._hardware = hardware
        self._schedule = schedule
        self._kernel = cache(self._kernel_cost)
        self._transfer = cache(self._transfer_cost)
        self._operands: tuple[Operand, ...] = ()

    def least_cycles(self, plan: Plan) -> int:
        """The host's phases exactly, and a bound on the cores' part."""
        hardware = self._hardware
        self._operands = plan.operands
        host = hardware.host.launch_cycles + sum(
            host_time(work, hardware).cycles for work in staging_work([plan])
        )
        cores = min(hardware.cores, plan.jobs)
        bounds = [self._first_jobs(plan, plan.jobs, cores)]
        # Core 0 has the first jobs. Its last one may be ragged, and then hides behind the others.
        own = -(-plan.jobs // cores) if cores == 1 or self._schedule.dealing == "blocks" else 1
        bounds += [self._first_jobs(plan, jobs, 1) for jobs in {own, own - 1} - {0, plan.jobs}]
        return host + int(max(bounds))

    def _first_jobs(self, plan: Plan, jobs: int, cores: int) -> float:
        """A bound for the first `jobs` jobs, if `cores` share them out."""
        buffers, operands = plan.choice.buffers, plan.operands
        kernels: defaultdict[str, float] = defaultdict(float)
        holding: defaultdict[int, float] = defaultdict(float)  # kernel cycles, by buffer held
        moves: defaultdict[int, list[tuple[LeastCost, float]]] = defaultdict(list)
        every_step = {n for n, operand in enumerate(operands) if _moves_every_step(plan, operand)}
        for step, extents, count in _step_shapes(plan, jobs):
            unit, cycles = self._kernel(step, extents)
            kernels[unit] += count * cycles
            for n in {*step.reads, *step.writes}:
                holding[n] += count * cycles
                if n in every_step and (step.stores or operands[n].role == "input"):
                    moves[n].append(
                        (self._transfer(operands[n], operands[n].shape(extents)), count)
                    )
        if jobs == plan.jobs:
            for n in holding.keys() - every_step:
                if operands[n].role == "input":
                    moves[n] = list(self._all_loads(plan, operands[n], cores))
        total = {
            n: LeastCost(*(sum(c[i] * k for c, k in found) for i in range(4)))
            for n, found in moves.items()
        }
        loads = [total[n] for n in total if operands[n].role == "input"]
        stores = [total[n] for n in total if operands[n].role == "output"]

        head, last_kernel, tail = self._ends(plan, jobs, cores, every_step)
        queue = sum(cost.queue_cycles for cost in total.values())
        reading, writing = (sum(cost.channel_cycles for cost in costs) for costs in (loads, stores))
        bounds = [
            head + max(kernels.values()) / cores + tail,
            queue / cores,
            reading / cores + last_kernel + tail,
            head + writing / cores,
            sum(cost.dram_bytes for cost in total.values()) / self._hardware.dram_bytes_per_cycle,
        ]
        for n, cost in total.items():
            ends = tail if operands[n].role == "input" else head
            bounds.append(
                (cost.latency_cycles + holding[n]) / buffers / cores + (ends if buffers == 1 else 0)
            )
        busy = sum(kernels.values())
        serial = not self._schedule.overlap and every_step >= set(total)
        if plan.steps == plan.jobs and (buffers == 1 or (serial and loads)):
            # No transfer overlaps a kernel.
            load, store = (
                max([sum(c.channel_cycles for c in cs), *(c.latency_cycles for c in cs)])
                for cs in (loads, stores)
            )
            bounds.append((busy + max(queue, load + store if serial else 0)) / cores)
            bounds.append((busy + load) / cores + tail)
        elif buffers == 1 and isinstance(plan.body[0], Loop):
            # The loads that every step of the first loop waits for overlap none of its kernels.
            waited = [
                total[n]
                for n in first_step(plan.body[0]).reads
                if n in total and holding[n] == max(kernels.values())
            ]
            joint = max(sum(c.queue_cycles for c in waited), sum(c.channel_cycles for c in waited))
            bounds.append((max(kernels.values()) + joint) / cores)
        return max(bounds)

    def _ends(
        self, plan: Plan, jobs: int, cores: int, every_step: set[int]
    ) -> tuple[float, float, float]:
        """The loads before the first kernel, the last kernel, and the stores after it."""

        def slowest(positions: tuple[int, ...], role: str, extents: Shape) -> float:
            chosen = [
                plan.operands[n]
                for n in positions
                if n in every_step and plan.operands[n].role == role
            ]
            costs = [self._transfer(operand, operand.shape(extents)) for operand in chosen]
            return max([sum(c.queue_cycles for c in costs), *(c.latency_cycles for c in costs)])

        first = first_step(plan.body[0]).on_turn(True, False)
        last = first_step(plan.body[-1]).on_turn(False, True)
        # Of several cores, any may have the smallest tile, which is the plan's last.
        smallest = _extents(plan, plan.jobs - 1)
        opening = plan.choice.tile if cores == 1 else smallest
        closing = _extents(plan, jobs - 1)
        return (
            slowest(first.reads, "input", opening),
            self._kernel(last, closing)[1],
            slowest(last.writes, "output", closing),
        )

    def _all_loads(
        self, plan: Plan, operand: Operand, cores: int
    ) -> Iterator[tuple[LeastCost, float]]:
        tile, buffers, order = plan.choice[:3]
        for axis in operand.windows:
            assert axis.window
            several = plan.counts[axis.loop] * plan.counts[axis.window.tap_loop] > 1
            if several and span(axis, tile) > axis.window.size:
                return  # different tiles may clip to the same data, and stay resident
        in_order = cores == 1 or self._schedule.dealing == "blocks"
        times = (
            operand.loads_per_tile(plan.counts, order + plan.reduced, buffers) if in_order else 1
        )
        for shape, count in operand.tile_shapes(plan.loops, tile):
            yield self._transfer(operand, shape), count * times

    def _kernel_cost(self, step: Step, extents: Shape) -> tuple[str, int]:
        kernel = step.kernel_on(self._operands, extents)
        return (kernel.unit, kernel_cost(kernel, self._hardware).cycles) if kernel else ("", 0)

    def _transfer_cost(self, operand: Operand, shape: Shape) -> LeastCost:
        return least_cost(operand.region(shape), self._hardware, writing=operand.role == "output")


def _moves_every_step(plan: Plan, operand: Operand) -> bool:
    """Whether each step that names the operand transfers a whole tile of it."""
    if operand.role != "input" or operand.windows:
        return operand.role == "output"
    is_revisited = sum(isinstance(node, Loop) for node in plan.body) > 1
    if is_revisited and plan.chunks <= plan.choice.buffers:
        return False
    return all(count == 1 or loop in operand.loops for loop, count in enumerate(plan.counts))


def _extents(plan: Plan, job: int) -> Shape:
    """Those of the last step of a job."""
    extents = list(plan.choice.tile)
    for loop in reversed(plan.choice.order):
        job, index = divmod(job, plan.counts[loop])
        extents[loop] = min(extents[loop], plan.loops[loop] - index * extents[loop])
    for loop in plan.reduced:
        extents[loop] = plan.loops[loop] % extents[loop] or extents[loop]
    return tuple(extents)


def _first_tiles(plan: Plan, loops: Shape, count: int) -> _Tiles:
    """The extents of the first `count` tiles of a nest of loops."""
    if not loops or not count:
        return Counter({(): count} if count else {})
    loop, inner = loops[0], loops[1:]
    size, tile = plan.loops[loop], plan.choice.tile[loop]
    per_index = math.prod(plan.counts[n] for n in inner)
    whole, rest = divmod(count, per_index)
    found: _Tiles = Counter()
    parts = [
        (extent, times, per_index) for extent, times in extents_along(min(size, whole * tile), tile)
    ]
    for extent, times, inside in [*parts, (min(tile, size - whole * tile), 1, rest)]:
        for extents, number in _first_tiles(plan, inner, inside).items():
            found[(loop, extent), *extents] += times * number
    return found


def _step_shapes(plan: Plan, jobs: int) -> Iterator[tuple[Step, Shape, int]]:
    """Each kind of step among the first `jobs` jobs, its extents, and how often it runs."""
    order, reduced = (
        tuple(n for n in loops if plan.counts[n] > 1) for loops in (plan.choice.order, plan.reduced)
    )
    first, before_last, chunks = (
        _first_tiles(plan, reduced, n) for n in (1, plan.chunks - 1, plan.chunks)
    )
    for (job_extents, times), node in itertools.product(
        _first_tiles(plan, order, jobs).items(), plan.body
    ):
        inner = first_step(node)
        parts = [(inner.first or inner, first)]
        if isinstance(node, Loop):
            parts += [(inner, before_last - first), (inner.last or inner, chunks - before_last)]
        for step, tiles in parts:
            for chunk_extents, count in tiles.items():
                extents = dict(job_extents + chunk_extents)
                yield (
                    step,
                    tuple(extents.get(n, size) for n, size in enumerate(plan.choice.tile)),
                    times * count,
                )
