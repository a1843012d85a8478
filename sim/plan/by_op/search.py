"""One pattern's choice with the fewest cycles, found by bounding and simulating."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilespad._support import limits
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.bounds import Bounds
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.request import check_roles, checked_plan, fitted
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.tiler import Tiler

_BUFFER_COUNTS = (1, 2, 3)
_TOLERANCE = 0.004  # a choice that cannot gain more than this is not worth simulating
_MOST_SIMULATED_SHARE = 0.05
_ALWAYS_SIMULATED = 4
_MOST_SIMULATED_STEPS = 100_000
_REFINED = 4  # how many of the fastest choices have their neighbours looked at
_OPTIMISM_DOUBLINGS = 3  # this far from any simulated size, a bound is taken at its word


class Found(NamedTuple):
    """A search's answer, and what it took."""

    choice: Choice
    cycles: int
    fit: Choice
    fit_cycles: int
    points: int  # in the whole space
    simulated: int


def search(tiler: Tiler, l2_hit_shares: Mapping[str, float]) -> Found:
    """Never slower than "fit", which is simulated first."""
    return _Search(tiler, l2_hit_shares).run()


def launch_cycles(
    plans: Sequence[Plan],
    hardware: Hardware,
    schedule: Schedule,
    l2_hit_shares: Mapping[str, float],
) -> int:
    """What an op takes that consists of these plans."""
    stages = stages_of(plans, schedule, [range(hardware.cores)] * len(plans))
    return simulate(hardware, Segment(stages, l2_hit_shares=l2_hit_shares)).total_cycles


class _Search:
    def __init__(self, tiler: Tiler, l2_hit_shares: Mapping[str, float]) -> None:
        self._tiler = tiler
        self._shares = l2_hit_shares
        self._bounder = Bounds(tiler.hardware, tiler.schedule)
        self._bounds: dict[Choice, int] = {}
        self._sizes: dict[Choice, float] = {}  # in doublings
        self._cycles: dict[Choice, int] = {}
        self._steps = 0

    def run(self) -> Found:
        tiler = self._tiler
        counts = (given,) if (given := tiler.schedule.given_buffers) else _BUFFER_COUNTS
        fit = self._fit()
        checked_plan(tiler, fit)
        self._bound([fit])
        self._simulate(fit)
        spaces = [space for buffers in counts if (space := tiler.search_space(buffers))]
        points = sum(space.points for space in spaces)
        budget = max(_ALWAYS_SIMULATED, int(_MOST_SIMULATED_SHARE * points))
        budget = min([budget, *(space.most_simulated for space in spaces)])

        self._bound([choice for space in spaces for choice in space.sample()])
        is_thinned = any(space.is_thinned for space in spaces)
        self._explore(budget - budget // 3 * is_thinned, _MOST_SIMULATED_STEPS)
        likely = self._bounds | self._cycles
        for choice in [
            c
            for known in (self._cycles, likely)
            for c in sorted(known, key=likely.__getitem__)[:_REFINED]
        ]:
            self._bound([near for space in spaces for near in space.around(choice)])
        self._explore(budget, _MOST_SIMULATED_STEPS * 3 // 2)
        best = min(self._cycles, key=self._cycles.__getitem__)
        return Found(best, self._cycles[best], fit, self._cycles[fit], points, len(self._cycles))

    def _fit(self) -> Choice:
        """That of "fit", or with as many buffers as the scratchpad allows."""
        tiler = self._tiler
        check_roles(tiler)
        if choice := tiler.fit(tiler.default_buffers):
            return choice
        wanted = range(tiler.default_buffers, 1, -1)
        most = next((buffers for buffers in wanted if tiler.fits(tiler.smallest(), buffers)), 1)
        return fitted(tiler, tiler.schedule.given_buffers or most)

    def _bound(self, choices: list[Choice]) -> None:
        for choice in choices:
            if choice not in self._bounds:
                plan = self._tiler.plan(choice)
                if plan.steps <= limits.STEPS_PER_OP:
                    self._bounds[choice] = self._bounder.least_cycles(plan)
                    self._sizes[choice] = math.log2(self._tiler.elements(choice.tile))

    def _simulate(self, choice: Choice) -> None:
        tiler = self._tiler
        plan = tiler.plan(choice)
        self._cycles[choice] = launch_cycles([plan], tiler.hardware, tiler.schedule, self._shares)
        self._steps += plan.steps

    def _explore(self, most_simulated: int, most_steps: int) -> None:
        """Simulate the most promising survivor until none is left, or the budget is spent."""
        promise = {choice: (math.inf, float(bound)) for choice, bound in self._bounds.items()}
        news = list(self._cycles)
        while len(self._cycles) < most_simulated and (
            self._steps < most_steps or len(self._cycles) < _ALWAYS_SIMULATED
        ):
            cutoff = min(self._cycles.values()) * (1 - _TOLERANCE)
            promise = {
                choice: min([known, *(self._judged_by(choice, other) for other in news)])
                for choice, known in promise.items()
                if self._bounds[choice] < cutoff and choice not in self._cycles
            }
            if not promise:
                return
            news = [min(promise, key=lambda choice: promise[choice][1])]
            self._simulate(news[0])

    def _judged_by(self, choice: Choice, simulated: Choice) -> tuple[float, float]:
        """How far apart they are, and the choice's cycles if its bound is about as loose."""
        bound = self._bounds[choice]
        if choice.buffers != simulated.buffers:
            return math.inf, bound
        distance = abs(self._sizes[choice] - self._sizes[simulated])
        slack = self._cycles[simulated] / self._bounds[simulated] - 1
        return distance, bound * (1 + slack * max(0, 1 - distance / _OPTIMISM_DOUBLINGS))
