"""One pattern's choice with the fewest cycles, found by bounding and simulating."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest

from tilespad._support import limits
from tilespad._support.pace import Patience
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.batch import Batch
from tilespad.sim.plan.by_op.bounds import least_cycles, least_of_any_tile
from tilespad.sim.plan.by_op.promise import Candidate, Promise
from tilespad.sim.plan.by_op.stopwatch import Stopwatch
from tilespad.sim.plan.by_op.twins import shared_cycles
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Body, Choice, Plan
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
_REFINED = 4  # how many of the fastest choices have their neighbours looked at


def launch_cycles(
    plans: Sequence[Plan],
    hardware: Hardware,
    schedule: Schedule,
    l2_hit_shares: Mapping[str, float],
) -> int:
    """What an op takes that consists of these plans."""
    stages = stages_of(plans, schedule, [range(hardware.cores)] * len(plans))
    segment = Segment(stages, l2_hit_shares=l2_hit_shares)
    steps = sum(plan.steps for plan in plans)
    patience = Patience(_ALWAYS_SIMULATED * steps) if steps > _MOST_SIMULATED_STEPS else None
    progress = (lambda share: patience.report(share * steps)) if patience else None
    return simulate(hardware, segment, progress=progress).total_cycles


class Search:
    """It can be stopped after any simulation. The first is that of "fit"."""

    def __init__(self, tiler: Tiler, l2_hit_shares: Mapping[str, float]) -> None:
        self._tiler = tiler
        self._shares = l2_hit_shares
        self._candidates: dict[Choice, Candidate] = {}
        self._stopwatches: dict[Body, Stopwatch] = {}
        self._steps = 0
        self._cutoff = math.inf  # a bound must be below it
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

    def simulations(self) -> Iterator[Choice]:
        """Each candidate, once its cycles are known."""
        if shared := shared_cycles(self._tiler, self._fit_plan, self._shares):
            for choice, cycles in shared.items():
                self.cycles[choice] = cycles
                yield choice
            return
        for choice in self._search():
            if len(self.cycles) == MOST_SIMULATED:  # no op asks for another
                shared.update(self.cycles)
            yield choice
        shared.update(self.cycles)

    def _search(self) -> Iterator[Choice]:
        spaces = self._spaces
        # The host's copies often outweigh all that a tile can change, and then no other is bounded.
        if self._tiler.schedule.staging == "copy":
            yield self._simulated(Batch(self._tiler, [self.fit]), 0)
            if least_of_any_tile(self._fit_plan, self._tiler.hardware) >= self._cutoff:
                return
        self._bound([self.fit, *(choice for space in spaces for choice in space.sample())])
        if not self.cycles:
            yield self._simulated(self._candidates[self.fit].batch, 0)

        budget = max(_ALWAYS_SIMULATED, int(_MOST_SIMULATED_SHARE * self.points))
        budget = min([budget, *(space.most_simulated for space in spaces)])
        is_thinned = any(space.is_thinned for space in spaces)
        yield from self._explore(budget - budget // 3 * is_thinned, _MOST_SIMULATED_STEPS)
        if is_thinned:
            # The first few by their cycles, and by their cycles or else their bounds.
            known = {choice: one.bound for choice, one in self._candidates.items()} | self.cycles
            best = (nsmallest(_REFINED, by, by.__getitem__) for by in (self.cycles, known))
            centres = dict.fromkeys(itertools.chain(*best))
            self._bound([near for one in centres for space in spaces for near in space.around(one)])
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

    def _bound(self, choices: Sequence[Choice]) -> None:
        """The candidates keep the order of the choices, which settles ties."""
        new = [choice for choice in dict.fromkeys(choices) if choice not in self._candidates]
        bodies = [self._tiler.layout(choice.tile)[1] for choice in new]
        bounded = {}
        for body in dict.fromkeys(bodies):
            batch = Batch(self._tiler, list(itertools.compress(new, map(body.__eq__, bodies))))
            columns = enumerate(least_cycles(batch))
            bounded[body] = iter([Candidate(bound, batch, column) for column, bound in columns])
        for choice, body in zip(new, bodies, strict=True):
            if (one := next(bounded[body])).batch.steps[one.column] <= self._most_steps:
                self._candidates[choice] = one

    def _simulated(self, batch: Batch, column: int) -> Choice:
        tiler, choice = self._tiler, batch.choices[column]
        if batch.body not in self._stopwatches:
            self._stopwatches[batch.body] = Stopwatch(batch)
        cycles = self._stopwatches[batch.body].cycles(batch, column) or launch_cycles(
            [tiler.plan(choice)], tiler.hardware, tiler.schedule, self._shares
        )
        self.cycles[choice] = cycles
        self._cutoff = min(self._cutoff, cycles * (1 - _TOLERANCE))
        self._steps += batch.steps[column]
        return choice

    def _explore(self, most_simulated: int, most_steps: int) -> Iterator[Choice]:
        """Simulate the most promising survivor until none is left, or the budget is spent."""
        cycles, candidates = self.cycles, self._candidates
        untried = [
            c for key, c in candidates.items() if c.bound < self._cutoff and key not in cycles
        ]
        if not untried:
            return
        promise = Promise(untried, [(candidates[choice], n) for choice, n in cycles.items()])
        while len(cycles) < most_simulated and (
            self._steps < most_steps or len(cycles) < _ALWAYS_SIMULATED
        ):
            if (one := promise.take_likeliest_below(self._cutoff)) is None:
                return
            yield (choice := self._simulated(one.batch, one.column))
            promise.learn(one, cycles[choice])
