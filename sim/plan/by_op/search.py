"""One pattern's choice with the fewest cycles, found by bounding and simulating."""

import heapq
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from tilespad._support import limits
from tilespad._support.pace import Patience
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.bounds import Bounds
from tilespad.sim.plan.by_op.twins import search_likeness
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.request import check_roles, checked_plan, fitted
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.space import MOST_SIMULATED
from tilespad.tiling.tiler import Tiler

_BUFFER_COUNTS = (1, 2, 3)
_TOLERANCE = 0.004  # a choice that cannot gain more than this is not worth simulating
_MOST_SIMULATED_SHARE = 0.05
_ALWAYS_SIMULATED = 4
_MOST_SIMULATED_STEPS = 100_000
_MOST_CANDIDATE_STEPS = 2**26  # unless "fit" has more
_LEAST_STEPS_TO_SKIP = 48  # on each core; with fewer, looking for a period costs more than it saves
_REFINED = 4  # how many of the fastest choices have their neighbours looked at
_OPTIMISM_DOUBLINGS = 3  # this far from any simulated size, a bound is taken at its word

# The candidates and cycles of each search that has run to its end, for those that are like it.
Finished = dict[Hashable, Mapping[Choice, int]]


def launch_cycles(
    plans: Sequence[Plan],
    hardware: Hardware,
    schedule: Schedule,
    l2_hit_shares: Mapping[str, float],
) -> int:
    """What an op takes that consists of these plans."""
    stages = stages_of(plans, schedule, [range(hardware.cores)] * len(plans))
    is_long = max(plan.steps for plan in plans) >= _LEAST_STEPS_TO_SKIP * hardware.cores
    segment = Segment(stages, l2_hit_shares=l2_hit_shares)
    steps = sum(plan.steps for plan in plans)
    patience = Patience(_ALWAYS_SIMULATED * steps) if steps > _MOST_SIMULATED_STEPS else None
    progress = (lambda share: patience.report(share * steps)) if patience else None
    return simulate(hardware, segment, fast_forward=is_long, progress=progress).total_cycles


class Search:
    """It can be stopped after any simulation. The first is that of "fit"."""

    def __init__(self, tiler: Tiler, l2_hit_shares: Mapping[str, float]) -> None:
        self._tiler = tiler
        self._shares = l2_hit_shares
        self._bounder = Bounds(tiler.hardware, tiler.schedule)
        self._plans: dict[tuple[Shape, Shape], Plan] = {}
        self._bounds: dict[Choice, int] = {}
        self._steps = 0
        self.cycles: dict[Choice, int] = {}  # of those simulated so far
        self.fit = self._fit()
        self._fit_plan = checked_plan(tiler, self.fit)
        is_huge = self._fit_plan.steps > _MOST_CANDIDATE_STEPS
        self._most_steps = limits.STEPS_PER_OP if is_huge else _MOST_CANDIDATE_STEPS
        counts = (given,) if (given := tiler.schedule.given_buffers) else _BUFFER_COUNTS
        self._spaces = [space for buffers in counts if (space := tiler.search_space(buffers))]
        self.points = sum(space.points for space in self._spaces)

    @property
    def best(self) -> Choice:
        """The fastest so far."""
        return min(self.cycles, key=self.cycles.__getitem__, default=self.fit)

    def simulations(self, finished: Finished) -> Iterator[Choice]:
        """Each candidate, once its cycles are known."""
        key = search_likeness(self._tiler, self._fit_plan, self._shares)
        if key in finished:
            for choice, cycles in finished[key].items():
                self.cycles[choice] = cycles
                yield choice
            return
        for choice in self._search():
            if len(self.cycles) == MOST_SIMULATED:  # no op asks for another
                finished[key] = self.cycles
            yield choice
        finished[key] = self.cycles

    def _search(self) -> Iterator[Choice]:
        spaces = self._spaces
        yield self._simulated(self.fit)
        if self._bounder.least_of_any_tile(self._fit_plan) >= self._cutoff():
            return
        budget = max(_ALWAYS_SIMULATED, int(_MOST_SIMULATED_SHARE * self.points))
        budget = min([budget, *(space.most_simulated for space in spaces)])

        self._bounds[self.fit] = self._bound_of(self.fit)
        self._bound([choice for space in spaces for choice in space.sample()])
        is_thinned = any(space.is_thinned for space in spaces)
        yield from self._explore(budget - budget // 3 * is_thinned, _MOST_SIMULATED_STEPS)
        if is_thinned:
            fastest = sorted(self.cycles, key=self.cycles.__getitem__)[:_REFINED]
            for choice in dict.fromkeys(fastest + self._likeliest()):
                self._bound([near for space in spaces for near in space.around(choice)])
        yield from self._explore(budget, _MOST_SIMULATED_STEPS * 3 // 2)

    def _fit(self) -> Choice:
        """That of "fit", or with as many buffers as the scratchpad allows."""
        tiler = self._tiler
        check_roles(tiler)
        if choice := tiler.fit(tiler.default_buffers):
            return choice
        wanted = range(tiler.default_buffers, 1, -1)
        most = next((buffers for buffers in wanted if tiler.fits(tiler.smallest(), buffers)), 1)
        return fitted(tiler, tiler.schedule.given_buffers or most)

    def _cutoff(self) -> float:
        return min(self.cycles.values()) * (1 - _TOLERANCE)

    def _bound(self, choices: Sequence[Choice]) -> None:
        """Only as far as it takes to rule them out."""
        cutoff = self._cutoff()
        for choice in choices:
            if choice not in self._bounds and self._plan_like(choice).steps <= self._most_steps:
                self._bounds[choice] = self._bound_of(choice, cutoff)

    def _bound_of(self, choice: Choice, enough: float = math.inf) -> int:
        return self._bounder.least_cycles(self._plan_like(choice), choice.buffers, enough)

    def _plan_like(self, choice: Choice) -> Plan:
        """With any count of buffers."""
        if (key := (choice.tile, choice.order)) not in self._plans:
            self._plans[key] = self._tiler.plan(choice)
        return self._plans[key]

    def _likeliest(self) -> list[Choice]:
        """The first few by their cycles, or else by their whole bounds."""
        likely = self._bounds | self.cycles
        queue = [(cycles, n, choice) for n, (choice, cycles) in enumerate(likely.items())]
        heapq.heapify(queue)
        found: list[Choice] = []
        while queue and len(found) < _REFINED:
            cycles, n, choice = heapq.heappop(queue)
            if choice not in self.cycles and (whole := self._bound_of(choice)) > cycles:
                heapq.heappush(queue, (whole, n, choice))
            else:
                found.append(choice)
        return found

    def _simulated(self, choice: Choice) -> Choice:
        tiler = self._tiler
        plan = tiler.plan(choice)
        self.cycles[choice] = launch_cycles([plan], tiler.hardware, tiler.schedule, self._shares)
        self._steps += plan.steps
        return choice

    def _explore(self, most_simulated: int, most_steps: int) -> Iterator[Choice]:
        """Simulate the most promising survivor until none is left, or the budget is spent."""
        cutoff = self._cutoff()
        bounds = {c: n for c, n in self._bounds.items() if n < cutoff or c in self.cycles}
        promise = _Promise(self._tiler, bounds)
        for choice, cycles in self.cycles.items():
            promise.learn(choice, cycles)
        while len(self.cycles) < most_simulated and (
            self._steps < most_steps or len(self.cycles) < _ALWAYS_SIMULATED
        ):
            if (untried := promise.likeliest_below(self._cutoff())) is None:
                return
            yield self._simulated(untried)
            promise.learn(untried, self.cycles[untried])


class _Promise:
    """Each choice's cycles, if its bound is about as loose as the nearest simulated one's."""

    def __init__(self, tiler: Tiler, bounds: Mapping[Choice, int]) -> None:
        self._choices = list(bounds)
        self._indices = {choice: index for index, choice in enumerate(bounds)}
        self._bounds = np.array(list(bounds.values()), float)
        self._buffers = np.array([choice.buffers for choice in bounds])
        self._doublings = np.array([math.log2(tiler.elements(choice.tile)) for choice in bounds])
        self._distances = np.full(len(bounds), np.inf)
        self._cycles = self._bounds.copy()
        self._is_untried = np.ones(len(bounds), bool)

    def learn(self, simulated: Choice, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        index = self._indices[simulated]
        self._is_untried[index] = False
        distances = abs(self._doublings - self._doublings[index])
        slack = cycles / self._bounds[index] - 1
        judged = self._bounds * (1 + slack * np.maximum(0, 1 - distances / _OPTIMISM_DOUBLINGS))
        is_nearer = np.where(
            distances == self._distances, judged < self._cycles, distances < self._distances
        ) & (self._buffers == simulated.buffers)
        self._distances[is_nearer], self._cycles[is_nearer] = (
            distances[is_nearer],
            judged[is_nearer],
        )

    def likeliest_below(self, cutoff: float) -> Choice | None:
        """Of the untried ones whose bound is below it."""
        (left,) = np.nonzero(self._is_untried & (self._bounds < cutoff))
        return self._choices[int(left[self._cycles[left].argmin()])] if left.size else None
