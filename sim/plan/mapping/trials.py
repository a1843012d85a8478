"""Running the mappings that are priced best on the machine, and picking the winner."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.stages import CoreStage, Homes, Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.hardware import Hardware
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.request import checked_plan
from tilespad.tiling.tiler import Tiler

TIE = 1.01  # costs closer than this are equal, and then less DRAM traffic wins
_LEADERS = 3
_MOST_LOOKED_AT = 300
_SAME_TRAFFIC = 1.001
_BUSY, _BUSY_ALONE, _IDLE = 0.95, 0.9, 0.5  # of an op's cycles
Simulated = dict[Choice, tuple[int, float]]  # the cores' cycles, and the DRAM's


class Priced(NamedTuple):
    """A mapping, and what it takes."""

    choice: Choice
    cycles: float
    dram_cycles: float
    shared_cycles: float
    kernel_cycles: float
    cost: float


class Trials:
    """Those of one op in one setting, within a budget of steps. `known` keeps what they measure."""

    def __init__(
        self, tiler: Tiler, homes: Homes, dram_weight: float, most_steps: int, known: Simulated
    ) -> None:
        self._tiler, self._homes, self._known = tiler, homes, known
        self._dram_weight, self._steps_left = dram_weight, most_steps
        self._tried: dict[Choice, Priced] = {}

    def explore(self, ranked: Iterable[Priced], most: int, worth: float) -> None:
        """Each tile's best mapping first, and then the others of the tiles that did best."""
        listed, firsts = list(_distinct(ranked, 4 * most)), dict[tuple[Shape, int], Priced]()
        for priced in listed:
            # Where the estimates tie, the machine tends to favour deeper buffering.
            first = firsts.setdefault(key := (priced.choice.tile, priced.choice.cores), priced)
            if priced.choice.buffers > first.choice.buffers and priced.cost <= TIE * first.cost:
                firsts[key] = priced
        # The estimates rank a lone core's mappings among themselves better than against others.
        for some in _by_sharing(firsts.values()).values():
            self.run(some, most, worth)
        leaders = sorted(self._tried.values(), key=lambda priced: priced.cost)[:_LEADERS]
        tiles = {priced.choice.tile for priced in leaders}
        self.run((priced for priced in listed if priced.choice.tile in tiles), most // 2, worth)

    def run(self, ranked: Iterable[Priced], most: int, worth: float) -> None:
        """In turn, while their estimates are below `worth` times the best, and some still win."""
        lowest, misses = math.inf, 0
        for priced in _distinct(ranked, most):
            lowest, best = min(lowest, priced.cost), self.best()
            # Estimates that are all too high should not end a careful search.
            if best and priced.cost > worth * max(best.cost, lowest * (worth > 1)):
                return
            if priced.choice not in self._tried:
                self._steps_left -= self._tiler.plan(priced.choice).steps
                if self._steps_left < 0:
                    return
                self._tried[priced.choice] = self._corrected(priced)
                misses = misses + 1 if self.best() is best else 0
                if misses >= most // 3 + 2:
                    return

    def best(self) -> Priced | None:
        """The cheapest so far."""
        return min(self._tried.values(), key=lambda priced: priced.cost, default=None)

    def winner(self, frugal: Priced) -> Priced:
        """`frugal` has the least traffic among the estimates that tie, and may yet be tried."""
        if (best := self.best()) is None:
            return frugal
        if frugal.dram_cycles * TIE < best.dram_cycles:
            self._steps_left = max(self._steps_left, self._tiler.plan(best.choice).steps * 4)
            self.run([frugal], 1, math.inf)
        least = min(one.cost for one in self._tried.values())
        tied = [one for one in self._tried.values() if one.cost <= TIE * least]
        most_cycles = _SAME_TRAFFIC * min(one.dram_cycles for one in tied)
        return min(
            (one for one in tied if one.dram_cycles <= most_cycles), key=lambda one: one.cost
        )

    def _corrected(self, priced: Priced) -> Priced:
        """With the machine's cycles in place of the estimate's."""
        if priced.choice not in self._known:
            plan = plan_of(self._tiler, priced.choice, self._homes)
            self._known[priced.choice] = _trial(self._tiler, plan, self._homes)
        cycles, dram_cycles = self._known[priced.choice]
        cost = priced.cost + cycles - priced.cycles
        cost += self._dram_weight * (dram_cycles - priced.dram_cycles)
        return priced._replace(cycles=cycles, dram_cycles=dram_cycles, cost=cost)


def is_foreseeable(priced: Priced, hardware: Hardware) -> bool:
    """Whether the estimate is as good as a trial, as where one resource alone sets the pace."""
    *others, busiest = sorted((priced.kernel_cycles, priced.dram_cycles, priced.shared_cycles))
    if hardware.cores == 1:  # it has no rivals, so only a DRAM's rows are hard to foresee
        return not hardware.memory.geometry or busiest >= _BUSY_ALONE * priced.cycles
    return busiest >= _BUSY * priced.cycles and max(others) <= _IDLE * priced.cycles


def _by_sharing(mappings: Iterable[Priced]) -> dict[bool, list[Priced]]:
    found: dict[bool, list[Priced]] = {}
    for priced in mappings:
        found.setdefault(priced.choice.cores > 1, []).append(priced)
    return found


def _distinct(ranked: Iterable[Priced], most: int) -> Iterator[Priced]:
    """Without those that differ from a better one in nothing that the estimate can see."""
    seen = set[object]()
    for priced in itertools.islice(ranked, _MOST_LOOKED_AT if most else 0):
        choice = priced.choice
        key = choice.tile, choice.buffers, choice.cores, round(priced.cycles)
        if key not in seen:
            seen.add(key)
            yield priced
            if len(seen) == most:
                return


def plan_of(tiler: Tiler, choice: Choice, homes: Homes) -> Plan:
    """With the tiler's operands that are used in place in their homes."""
    used = {n: homes[tiler.streamed[n].name][0].buffer for n in tiler.in_place}
    return checked_plan(tiler, choice).in_place(used)


def _trial(tiler: Tiler, plan: Plan, homes: Homes) -> tuple[int, float]:
    """The cores' cycles when the plan runs alone, and the DRAM's."""
    stages = stages_of([plan], tiler.schedule, [range(plan.choice.cores)], homes)
    (stage,) = (stage for stage in stages if isinstance(stage, CoreStage))
    stage.waits.clear()
    filled = list(dict.fromkeys(home for home, is_written in stage.homes_used() if not is_written))
    total = simulate(tiler.hardware, Segment([stage], filled=filled)).total
    return total.cycles.total(), total.working["memory"]
