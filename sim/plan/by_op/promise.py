"""Which candidate a search simulates next."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from tilespad.sim.plan.by_op.batch import Batch

_OPTIMISM_DOUBLINGS = 3.0  # this far from any simulated size, a bound is taken at its word


class Candidate(NamedTuple):
    """One choice of a batch, and the cycles that it takes at least."""

    bound: int
    batch: Batch
    column: int


class Promise:
    """Each candidate's cycles, if its bound is about as loose as the nearest simulated one's."""

    def __init__(
        self, untried: Sequence[Candidate], known: Iterable[tuple[Candidate, int]]
    ) -> None:
        self._untried = untried
        self._bounds = [float(one.bound) for one in untried]
        self._places = list(map(_place, untried))
        self._by_size = defaultdict[int, list[tuple[float, int]]](list)  # for each count of buffers
        for index, (buffers, doublings) in enumerate(self._places):
            self._by_size[buffers].append((doublings, index))
        for row in self._by_size.values():
            row.sort()
        # The distance to the nearest simulated size, and the cycles that it promises.
        self._judged = [(_OPTIMISM_DOUBLINGS, bound) for bound in self._bounds]
        for simulated, cycles in known:
            self._judge(simulated, cycles)
        self._queue = [(promised, index) for index, (_, promised) in enumerate(self._judged)]
        heapify(self._queue)

    def learn(self, simulated: Candidate, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        for news in self._judge(simulated, cycles):
            heappush(self._queue, news)

    def take_likeliest_below(self, cutoff: float) -> Candidate | None:
        """Of the untried ones whose bound is below it. The cutoff never rises."""
        while self._queue:
            promised, index = heappop(self._queue)
            if promised == self._judged[index][1]:  # or the entry is outdated
                self._judged[index] = 0, math.nan
                buffers, doublings = self._places[index]
                row = self._by_size[buffers]
                del row[bisect_left(row, (doublings, index))]
                if self._bounds[index] < cutoff:
                    return self._untried[index]
        return None

    def _judge(self, simulated: Candidate, cycles: int) -> list[tuple[float, int]]:
        """Gives the promises that changed."""
        (buffers, size), slack = _place(simulated), cycles / max(1.0, float(simulated.bound)) - 1
        row, bounds, judged, changed = self._by_size[buffers], self._bounds, self._judged, []
        middle = bisect_left(row, (size, 0))
        for outward in (row[middle:], row[:middle][::-1]):
            for doublings, index in outward:
                if (distance := abs(doublings - size)) > judged[index][0]:
                    break  # that one's nearest is nearer to all beyond it too
                promised = bounds[index] * (1 + slack * (1 - distance / _OPTIMISM_DOUBLINGS))
                if (news := (distance, promised)) < judged[index]:
                    judged[index] = news
                    changed.append((promised, index))
        return changed


def _place(candidate: Candidate) -> tuple[int, float]:
    """Its count of buffers, and its size in doublings."""
    _, batch, column = candidate
    return batch.choices[column].buffers, math.log2(batch.elements[column])
