"""Choosing one pattern's tile, loop order, buffers and cores, wherever its operands live.

Candidates are pruned by capacity, priced, and the best few simulated.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.stages import CoreStage, Homes, Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.plan.whole_graph.shortlist import DRAM_WEIGHT, shortlist
from tilespad.tiling.allocation import Room, may_be_placed
from tilespad.tiling.grid import Grid, ascending
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.prices import Estimate, Prices, Source
from tilespad.tiling.request import checked_plan
from tilespad.tiling.tiler import Tiler

# What a mapping costs beside its cycles. Free SRAM is where later ops' weights go.
_ROOM_WEIGHT = 0.004  # of the cycles, for taking all the room
_HIDDEN_HOST_WEIGHT = 0.25
_BUFFER_COUNTS = (1, 2, 3)
_MOST_SIMULATED = 12
_MOST_SIMULATED_STEPS = 6000
# An estimate is simulated if it is below this much of the best so far. With few ops to share the
# errors out over, and so the time to spare, more are.
_WORTH_SIMULATING = {False: 0.985, True: 1.08}


class Setting(NamedTuple):
    """All that a mapping's cost depends on, beside the pattern."""

    sources: tuple[Source, ...]  # for each input and output
    rooms: tuple[Room, ...]
    cores: int
    dram_weight: float  # what a cycle of the DRAM's costs, beside one of the op's own
    is_first: bool = False  # nothing hides the host's preparation


class Priced(NamedTuple):
    """A mapping, and what it takes."""

    choice: Choice
    cores: int
    cycles: float
    dram_cycles: float
    shared_cycles: float
    cost: float


def core_counts(most: int) -> Shape:
    """On how many cores an op may run."""
    halvings = range(most.bit_length())
    return tuple(sorted({*(2**n for n in halvings), *(-(-most // 2**n) for n in halvings)}))


class Mapper:
    """Serves every pattern that differs from its own in the tensors' names alone."""

    def __init__(self, tiler: Tiler) -> None:
        self._tiler = tiler
        given = tiler.schedule.given_buffers
        self._buffers = (given,) if given else _BUFFER_COUNTS
        self._cores = core_counts(tiler.hardware.cores)
        self._estimates: dict[tuple[Source, ...], list[Estimate]] = {}
        self._best: dict[Setting, Priced | None] = {}
        self._simulated: dict[tuple[tuple[Source, ...], Choice, int], tuple[int, float]] = {}
        # The last bit of a product follows its tile's shape, which homes must then not change.
        is_fixed = tiler.schedule.fuse is False and tiler.pattern.kind == "contraction"
        self._families = shortlist(tiler, self._buffers, self._cores, on_chip=not is_fixed)
        if is_fixed:
            in_dram = (Source(),) * len(tiler.streamed)
            alone = Setting(in_dram, tuple(tiler.rooms), self._cores[-1], DRAM_WEIGHT)
            grid = Grid.of_tiles(tiler, [next(self._ranked(alone)).choice.tile])
            self._families = [Prices(tiler, grid, self._buffers, self._cores)]
            self._estimates.clear()

    def in_place(self, sources: Sequence[Source]) -> frozenset[int]:
        """The operands that kernels use where they lie."""
        return frozenset(
            position
            for position, (memory, share) in enumerate(sources)
            if memory and share == 1 and self._tiler.can_use_in_place(position, memory)
        )

    def price(self, setting: Setting) -> Priced | None:
        """The best estimate; None if no tile fits."""
        if setting not in self._best:
            self._best[setting] = next(self._ranked(setting), None)
        return self._best[setting]

    def choose(
        self, tiler: Tiler, setting: Setting, homes: Homes, *, is_thorough: bool
    ) -> tuple[Plan, Priced]:
        """The plan for one of the patterns that this serves, and its simulated cycles."""
        tiler = tiler.within(setting.rooms, self.in_place(setting.sources))

        def plan_of(choice: Choice) -> Plan:
            used = {n: homes[tiler.streamed[n].name][0].buffer for n in tiler.in_place}
            return checked_plan(tiler, choice).in_place(used)

        best, steps = None, 0
        for priced in itertools.islice(_distinct(self._ranked(setting)), _MOST_SIMULATED):
            if best and priced.cost > _WORTH_SIMULATING[is_thorough] * best.cost:
                break
            steps += tiler.plan(priced.choice).steps
            if steps > _MOST_SIMULATED_STEPS:
                best = best or priced
                break
            key = setting.sources, priced.choice, priced.cores
            if key not in self._simulated:
                self._simulated[key] = _trial(tiler, plan_of(priced.choice), priced.cores, homes)
            cycles, dram_cycles = self._simulated[key]
            cost = priced.cost + cycles - priced.cycles
            cost += setting.dram_weight * (dram_cycles - priced.dram_cycles)
            if best is None or cost < best.cost:
                best = priced._replace(cycles=cycles, dram_cycles=dram_cycles, cost=cost)
        assert best
        return plan_of(best.choice), best

    def _ranked(self, setting: Setting) -> Iterator[Priced]:
        """The mappings that fit, cheapest first."""
        tiler = self._tiler.within(setting.rooms, self.in_place(setting.sources))
        if setting.sources not in self._estimates:
            self._estimates[setting.sources] = [
                prices.estimate(tiler, setting.sources) for prices in self._families
            ]
        estimates = self._estimates[setting.sources]
        is_exposed = setting.is_first or tiler.schedule.staging == "copy"
        host_weight = 1 if is_exposed else _HIDDEN_HOST_WEIGHT
        buffers = np.array(self._buffers)[:, None, None]
        room_bytes = max(1, sum(room.size_bytes for room in setting.rooms))
        costs = []
        for prices, found in zip(self._families, estimates, strict=True):
            cost = prices.costs(found, host_weight, setting.dram_weight)
            cost *= 1 + _ROOM_WEIGHT * prices.buffer_bytes(tiler, buffers) / room_bytes
            may_fit = may_be_placed(prices.grid.needs(tiler, prices.layout, buffers), tiler.rooms)
            has_cores = np.array(self._cores)[:, None] <= setting.cores
            costs.append(np.where(may_fit & has_cores, cost, math.inf))
        every = np.concatenate(costs, axis=-1)
        finite, orders = np.flatnonzero(np.isfinite(every)), tiler.orders()
        for index in ascending(every.reshape(-1)[finite]):
            order, copies, cores, column = np.unravel_index(finite[index], every.shape)
            family = int(column >= costs[0].shape[-1])
            column -= family * costs[0].shape[-1]
            prices, at = self._families[family], (order, copies, cores, column)
            choice = Choice(prices.grid.tile(int(column)), self._buffers[copies], orders[order])
            if tiler.fits(choice.tile, choice.buffers):
                cycles, dram_bytes, shared_cycles = (float(x[at]) for x in estimates[family])
                dram_cycles = dram_bytes / tiler.hardware.dram_bytes_per_cycle
                used = min(self._cores[cores], int(prices.jobs[column]))
                yield Priced(
                    choice, used, cycles, dram_cycles, shared_cycles, float(costs[family][at])
                )


def _distinct(ranked: Iterator[Priced]) -> Iterator[Priced]:
    """Without those that differ from a better one in nothing that the estimate can see."""
    seen = set()
    for priced in itertools.islice(ranked, 8 * _MOST_SIMULATED):
        key = priced.choice.tile, priced.choice.buffers, priced.cores, round(priced.cycles)
        if key not in seen:
            seen.add(key)
            yield priced


def _trial(tiler: Tiler, plan: Plan, cores: int, homes: Homes) -> tuple[int, float]:
    """The cores' cycles when the plan runs alone, and the DRAM's."""
    stages = stages_of([plan], tiler.schedule, [range(cores)], homes)
    (stage,) = (stage for stage in stages if isinstance(stage, CoreStage))
    stage.waits.clear()
    filled = list(dict.fromkeys(home for home, is_written in stage.homes_used() if not is_written))
    total = simulate(tiler.hardware, Segment([stage], filled=filled)).total
    return total.cycles.total(), total.working["memory"]
