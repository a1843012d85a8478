"""Which candidate a search simulates next."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush

from tilespad.tiling.plan import Choice

_OPTIMISM_DOUBLINGS = 3.0  # this far from any simulated size, a bound is taken at its word


class Promise:
    """Each choice's cycles, if its bound is about as loose as the nearest simulated one's."""

    def __init__(
        self, bounds: Mapping[Choice, int], elements: Sequence[float], known: Mapping[Choice, int]
    ) -> None:
        self._choices = list(bounds)
        self._indices = {choice: index for index, choice in enumerate(bounds)}
        self._bounds = list(map(float, bounds.values()))
        self._doublings = list(map(math.log2, elements))
        # The distance to the nearest simulated size, and the cycles that it promises.
        self._judged = [(_OPTIMISM_DOUBLINGS, bound) for bound in self._bounds]
        untried = [index for index, choice in enumerate(bounds) if choice not in known]
        self._by_size = defaultdict[int, list[tuple[float, int]]](list)  # for each count of buffers
        for index in sorted(untried, key=self._doublings.__getitem__):
            self._by_size[self._choices[index].buffers].append((self._doublings[index], index))
        for choice, cycles in known.items():
            self._judge(choice, cycles)
        self._queue = [(self._judged[index][1], index) for index in untried]  # some get outdated
        heapify(self._queue)

    def learn(self, simulated: Choice, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        for news in self._judge(simulated, cycles):
            heappush(self._queue, news)

    def take_likeliest_below(self, cutoff: float) -> Choice | None:
        """Of the untried ones whose bound is below it. The cutoff never rises."""
        while self._queue:
            promised, index = heappop(self._queue)
            if promised == self._judged[index][1]:
                self._judged[index] = 0, math.nan
                choice = self._choices[index]
                row = self._by_size[choice.buffers]
                del row[bisect_left(row, (self._doublings[index], index))]
                if self._bounds[index] < cutoff:
                    return choice
        return None

    def _judge(self, simulated: Choice, cycles: int) -> list[tuple[float, int]]:
        """Gives the promises that changed."""
        own, row = self._indices[simulated], self._by_size[simulated.buffers]
        bounds, judged, changed = self._bounds, self._judged, []
        size, slack = self._doublings[own], cycles / max(1, bounds[own]) - 1
        middle = bisect_left(row, (size, own))
        for outward in (row[middle:], row[:middle][::-1]):
            for doublings, index in outward:
                if (distance := abs(doublings - size)) > judged[index][0]:
                    break  # that one's nearest is nearer to all beyond it too
                promised = bounds[index] * (1 + slack * (1 - distance / _OPTIMISM_DOUBLINGS))
                if (news := (distance, promised)) < judged[index]:
                    judged[index] = news
                    changed.append((promised, index))
        return changed
