"""A lower bound on a plan's cycles, from the shapes of its tiles and without simulating it.

No core can finish before its busiest resource has done its work, nor before each buffer has been
filled and drained as often as it must be. Only the transfers that are sure to happen are counted.
In these plans, a loop over the reduced axes holds one step.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilespad.accel.cost.host import host_time, least_host_cycles
from tilespad.accel.cost.kernels import kernel_cost
from tilespad.accel.cost.least import LeastCost, least_cost
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Hardware
from tilespad.tiling.launch import staging_work
from tilespad.tiling.operands import Operand, span
from tilespad.tiling.plan import Loop, Plan, Step, first_step
from tilespad.tiling.schedule import Schedule

_Tiles = dict[Shape, int]  # how many tiles have each shape


class _Bound(NamedTuple):
    """For some jobs of one tile shape and loop order, whatever the count of buffers."""

    single_cycles: float  # with one buffer
    overlapped_cycles: float  # with any number
    held_cycles: float  # for which one operand's buffers are held, added up
    cores: int

    def cycles(self, buffers: int) -> float:
        if buffers == 1:
            return self.single_cycles
        return max(self.overlapped_cycles, self.held_cycles / buffers / self.cores)


class _Moves(NamedTuple):
    """All that the count of buffers changes about which tiles are transferred."""

    every_step: frozenset[int]
    loads_per_tile: tuple[tuple[int, int], ...]  # of the other inputs, by position


class Bounds:
    """Bounds for the plans of one pattern, which share most of their tile shapes."""

    def __init__(self, hardware: Hardware, schedule: Schedule) -> None:
        self._hardware = hardware
        self._schedule = schedule
        self._kernels: dict[tuple[Step, Shape], tuple[str, int]] = {}
        self._transfers: dict[tuple[Operand, Shape], LeastCost] = {}
        self._host_cycles: dict[Shape, int] = {}  # by tile
        self._bounds: dict[tuple[Shape, Shape, _Moves, int], _Bound] = {}

    def least_cycles(self, plan: Plan, buffers: int, enough: float = math.inf) -> int:
        """The host's phases exactly, and a bound on the cores' part, if the plan had `buffers`.

        It may stop short of the whole bound once that has reached `enough`.
        """
        hardware, (tile, _, order, *_) = self._hardware, plan.choice
        if tile not in self._host_cycles:
            staging = sum(host_time(work, hardware).cycles for work in staging_work([plan]))
            self._host_cycles[tile] = hardware.host.launch_cycles + staging
        cores = min(hardware.cores, plan.jobs)
        in_order = cores == 1 or self._schedule.dealing == "blocks"
        moves = _moves(plan, buffers, in_order=in_order)
        # Core 0 has the first jobs. Its last one may be ragged, and then hides behind the others.
        own = -(-plan.jobs // cores) if in_order else 1
        cycles = host = self._host_cycles[tile]
        for jobs, sharing in [
            (plan.jobs, cores),
            *((n, 1) for n in {own, own - 1} - {0, plan.jobs}),
        ]:
            if cycles >= enough:
                break
            if (key := (tile, order, moves, jobs)) not in self._bounds:
                self._bounds[key] = self._first_jobs(plan, moves, jobs, sharing)
            cycles = max(cycles, host + int(self._bounds[key].cycles(buffers)))
        return cycles

    def least_of_any_tile(self, plan: Plan) -> int:
        """No tile of the plan's pattern has a lower bound, as cutting only adds runs and bytes."""
        hardware, host = self._hardware, self._hardware.host
        used = {n for step in map(first_step, plan.body) for n in (*step.reads, *step.writes)}
        plain = tuple(
            o for n, o in enumerate(plan.operands) if n in used and _is_plain(o, plan.loops)
        )
        whole = replace(plan, choice=plan.choice._replace(tile=plan.loops), operands=plain)
        cycles = host.launch_cycles
        for work in staging_work([whole]):
            cycles += int(least_host_cycles(work, hardware))
        dram_bytes = sum(self._transfer(operand, plan.loops).dram_bytes for operand in plain)
        return cycles + int(dram_bytes / hardware.dram_bytes_per_cycle)

    def _first_jobs(self, plan: Plan, moved: _Moves, jobs: int, cores: int) -> _Bound:
        """A bound for the first `jobs` jobs, if `cores` share them out."""
        operands, every_step = plan.operands, moved.every_step
        kernels: defaultdict[str, float] = defaultdict(float)
        holding: defaultdict[int, float] = defaultdict(float)  # kernel cycles, by buffer held
        moves: defaultdict[int, list[tuple[LeastCost, float]]] = defaultdict(list)
        for step, extents, count in _step_shapes(plan, jobs):
            unit, cycles = self._kernel(step, operands, extents)
            kernels[unit] += count * cycles
            for n in {*step.reads, *step.writes}:
                holding[n] += count * cycles
                if n in every_step and (step.stores or operands[n].role == "input"):
                    moves[n].append((self._transfer(operands[n], extents), count))
        for n, times in moved.loads_per_tile if jobs == plan.jobs else ():
            if n in holding:
                moves[n] = [(cost, count * times) for cost, count in self._tiles(plan, operands[n])]
        total = {n: _added(found) for n, found in moves.items()}
        loads = [total[n] for n in total if operands[n].role == "input"]
        stores = [total[n] for n in total if operands[n].role == "output"]

        head, last_kernel, tail = self._ends(plan, jobs, cores, every_step)
        queue, _, _, dram_bytes = _added([(cost, 1) for cost in total.values()])
        reading = sum([cost.channel_cycles for cost in loads])
        writing = sum([cost.channel_cycles for cost in stores])
        busiest = max(kernels.values())
        overlapped = [
            head + busiest / cores + tail,
            queue / cores,
            reading / cores + last_kernel + tail,
            head + writing / cores,
            dram_bytes / self._hardware.dram_bytes_per_cycle,
        ]
        held = {n: cost.latency_cycles + holding[n] for n, cost in total.items()}
        single = [held[n] / cores + (tail if operands[n].role == "input" else head) for n in held]
        if plan.steps == plan.jobs:
            # With one buffer, or without overlap, no transfer runs beside a kernel.
            busy = sum(kernels.values())
            serial = not self._schedule.overlap and every_step >= set(total)
            load = max([reading, *[cost.latency_cycles for cost in loads]])
            store = max([writing, *[cost.latency_cycles for cost in stores]])
            (overlapped if serial and loads else single).extend(
                [
                    (busy + max(queue, load + store if serial else 0)) / cores,
                    (busy + load) / cores + tail,
                ]
            )
        elif isinstance(plan.body[0], Loop):
            # The loads that every step of the first loop waits for overlap none of its kernels.
            reads = first_step(plan.body[0]).reads
            waited = _added([(total[n], 1) for n in reads if n in total and holding[n] == busiest])
            single.append((busiest + max(waited.queue_cycles, waited.channel_cycles)) / cores)
        return _Bound(max(overlapped + single), max(overlapped), max([0, *held.values()]), cores)

    def _ends(
        self, plan: Plan, jobs: int, cores: int, every_step: frozenset[int]
    ) -> tuple[float, float, float]:
        """The loads before the first kernel, the last kernel, and the stores after it."""

        def slowest(positions: tuple[int, ...], role: str, extents: Shape) -> float:
            queue = latency = 0.0
            for n in positions:
                if n in every_step and plan.operands[n].role == role:
                    cost = self._transfer(plan.operands[n], extents)
                    queue, latency = queue + cost.queue_cycles, max(latency, cost.latency_cycles)
            return max(queue, latency)

        first = first_step(plan.body[0]).on_turn(True, False)
        last = first_step(plan.body[-1]).on_turn(False, True)
        # Of several cores, any may have the smallest tile, which is the plan's last.
        opening = plan.choice.tile if cores == 1 else _extents(plan, plan.jobs - 1)
        closing = _extents(plan, jobs - 1)
        return (
            slowest(first.reads, "input", opening),
            self._kernel(last, plan.operands, closing)[1],
            slowest(last.writes, "output", closing),
        )

    def _tiles(self, plan: Plan, operand: Operand) -> Iterator[tuple[LeastCost, int]]:
        """Each kind of the input's tiles that is sure to be loaded, and how many there are."""
        tile = plan.choice.tile
        for axis in operand.windows:
            assert axis.window
            several = plan.counts[axis.loop] * plan.counts[axis.window.tap_loop] > 1
            if several and span(axis, tile) > axis.window.size:
                return  # different tiles may clip to the same data, and stay resident
        for shape, count in operand.tile_shapes(plan.loops, tile):
            yield self._transfer_of_shape(operand, shape), count

    def _kernel(self, step: Step, operands: Sequence[Operand], extents: Shape) -> tuple[str, int]:
        if (cost := self._kernels.get((step, extents))) is None:
            kernel = step.kernel_on(operands, extents)
            cost = (kernel.unit, kernel_cost(kernel, self._hardware).cycles) if kernel else ("", 0)
            self._kernels[step, extents] = cost
        return cost

    def _transfer(self, operand: Operand, extents: Shape) -> LeastCost:
        return self._transfer_of_shape(operand, operand.shape(extents))

    def _transfer_of_shape(self, operand: Operand, shape: Shape) -> LeastCost:
        if (cost := self._transfers.get((operand, shape))) is None:
            writing = operand.role == "output"
            cost = least_cost(operand.region(shape), self._hardware, writing=writing)
            self._transfers[operand, shape] = cost
        return cost


def _added(costs: Iterable[tuple[LeastCost, float]]) -> LeastCost:
    """Each so many times."""
    queue = channel = latency = dram_bytes = 0.0
    for cost, count in costs:
        queue += cost.queue_cycles * count
        channel += cost.channel_cycles * count
        latency += cost.latency_cycles * count
        dram_bytes += cost.dram_bytes * count
    return LeastCost(queue, channel, latency, dram_bytes)


def _is_plain(operand: Operand, loops: Shape) -> bool:
    """Whether its tiles hold all of it, and none has a run that the whole does not contain."""
    reach = 1
    for axis in reversed(operand.access.axes):
        if loops[axis.loop] > 1 and axis.stride < reach:
            return False
        reach += (loops[axis.loop] - 1) * axis.stride
    return not (operand.role == "scratch" or operand.windows or operand.access.gather)


def _moves(plan: Plan, buffers: int, *, in_order: bool) -> _Moves:
    is_kept = plan.chunks <= buffers and sum(isinstance(node, Loop) for node in plan.body) > 1
    every_step, loads_per_tile = [], []
    for n, operand in enumerate(plan.operands):
        is_walked = operand.loops.issuperset(plan.nest)
        if operand.role == "output" or (
            operand.role == "input" and is_walked and not (operand.windows or is_kept)
        ):
            every_step.append(n)
        elif operand.role == "input":
            recurs = in_order and not is_walked
            times = operand.loads_per_tile(plan.counts, plan.nest, buffers) if recurs else 1
            loads_per_tile.append((n, times))
    return _Moves(frozenset(every_step), tuple(loads_per_tile))


def _extents(plan: Plan, job: int) -> Shape:
    """Those of the last step of a job."""
    extents = list(plan.choice.tile)
    for loop in reversed(plan.choice.order):
        job, index = divmod(job, plan.counts[loop])
        extents[loop] = min(extents[loop], plan.loops[loop] - index * extents[loop])
    for loop in plan.reduced:
        extents[loop] = plan.loops[loop] % extents[loop] or extents[loop]
    return tuple(extents)


def _first_tiles(plan: Plan, loops: Shape, count: int, extents: Shape) -> _Tiles:
    """The first `count` tiles of a nest of loops, which have `extents` along the others."""
    if not loops or not count:
        return {extents: count} if count else {}
    loop, inner = loops[0], loops[1:]
    size, tile = plan.loops[loop], plan.choice.tile[loop]
    per_index = math.prod([plan.counts[n] for n in inner])
    whole, rest = divmod(count, per_index)
    full, ragged = divmod(min(size, whole * tile), tile)
    found: _Tiles = {}
    for extent, times, inside in (
        (tile, full, per_index),
        (ragged, min(ragged, 1), per_index),
        (min(tile, size - whole * tile), 1, rest),
    ):
        if times and inside:
            cut = (*extents[:loop], extent, *extents[loop + 1 :])
            for shape, number in _first_tiles(plan, inner, inside, cut).items():
                found[shape] = found.get(shape, 0) + times * number
    return found


def _step_shapes(plan: Plan, jobs: int) -> Iterator[tuple[Step, Shape, int]]:
    """Each kind of step among the first `jobs` jobs, its extents, and how often it runs."""
    for job, times in _first_tiles(plan, plan.outer, jobs, plan.choice.tile).items():
        for node in plan.body:
            step = first_step(node)
            yield step.first or step, job, times
            if isinstance(node, Loop):
                before = {job: 1}
                for turn, chunks in ((step, plan.chunks - 1), (step.last or step, plan.chunks)):
                    upto = _first_tiles(plan, plan.inner, chunks, job)
                    for extents, count in upto.items():
                        if more := count - before.get(extents, 0):
                            yield turn, extents, times * more
                    before = upto
