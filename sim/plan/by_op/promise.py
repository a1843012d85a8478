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
        self._queue = [(self._bounds[index], index) for index in untried]  # some are outdated
        heapify(self._queue)
        self._by_size = defaultdict[int, list[tuple[float, int]]](list)  # for each count of buffers
        for place in sorted((self._doublings[index], index) for index in untried):
            self._by_size[self._choices[place[1]].buffers].append(place)
        for choice, cycles in known.items():
            self.learn(choice, cycles)

    def learn(self, simulated: Choice, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        own, row = self._indices[simulated], self._by_size[simulated.buffers]
        size, slack = self._doublings[own], cycles / max(1, self._bounds[own]) - 1
        middle = bisect_left(row, (size, own))
        for outward in (range(middle, len(row)), range(middle - 1, -1, -1)):
            for place in outward:
                doublings, index = row[place]
                distance, before = abs(doublings - size), self._judged[index]
                if distance > before[0]:  # and so are all beyond it
                    break
                promised = self._bounds[index] * (1 + slack * (1 - distance / _OPTIMISM_DOUBLINGS))
                if (distance, promised) < before:
                    self._judged[index] = distance, promised
                    heappush(self._queue, (promised, index))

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
