"""Deciding between whole plans by simulating them, under the schedule's objective."""

from collections import Counter
from collections.abc import Sequence

from tilespad.accel.counters.energy import energy_pj
from tilespad.accel.counters.meters import Tally
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.mapping.trials import TIE
from tilespad.sim.plan.planned import PlannedSegment

_LEAST_LEAKAGE = 1e-3  # of all the energy, so that time keeps some worth


class Judge:
    """It simulates each plan at most once."""

    def __init__(self, hardware: Hardware, objective: str) -> None:
        self._hardware, self._objective = hardware, objective
        self._totals: dict[int, tuple[PlannedSegment, Tally]] = {}

    def best(self, plans: Sequence[PlannedSegment]) -> PlannedSegment:
        """Of those that tie for the best, the one with the least DRAM traffic."""
        if len(plans) == 1:
            return plans[0]
        least = min(map(self._score, plans))
        tied = [plan for plan in plans if self._score(plan) <= TIE * least]
        return min(tied, key=lambda p: (self._total(p).events["dram_bytes"], self._score(p)))

    def cycles_per_pj(self, plan: PlannedSegment) -> float:
        """Near this plan, how many cycles the objective would give to save a picojoule."""
        if self._objective == "cycles":
            return 0
        total = self._total(plan)
        cycles, energy = total.cycles.total(), self._energy_pj(total)
        leaked = max(self._energy_pj(Tally(Counter(total.cycles))), _LEAST_LEAKAGE * energy)
        return cycles / (leaked + energy * (self._objective == "energy-delay")) if energy else 0

    def _score(self, plan: PlannedSegment) -> float:
        total = self._total(plan)
        cycles, energy = total.cycles.total(), self._energy_pj(total)
        return {"cycles": cycles, "energy": energy, "energy-delay": energy * cycles}[
            self._objective
        ]

    def _energy_pj(self, tally: Tally) -> float:
        return sum(energy_pj(tally, self._hardware).values())

    def _total(self, plan: PlannedSegment) -> Tally:
        if id(plan) not in self._totals:
            self._totals[id(plan)] = plan, simulate(self._hardware, plan.segment).total
        return self._totals[id(plan)][1]
