"""Which candidate a search simulates next."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilespad.tiling.plan import Choice

_OPTIMISM_DOUBLINGS = 3  # this far from any simulated size, a bound is taken at its word


class Promise:
    """Each choice's cycles, if its bound is about as loose as the nearest simulated one's."""

    def __init__(self, bounds: Mapping[Choice, int], elements: Sequence[float]) -> None:
        self._choices = list(bounds)
        self._indices = {choice: index for index, choice in enumerate(bounds)}
        self._bounds = np.array(list(bounds.values()), float)
        self._doublings = np.array(list(map(math.log2, elements)))
        buffers = np.array([choice.buffers for choice in bounds])
        # To a choice, those with other counts of buffers are infinitely far away.
        self._sizes_with = {
            count: np.where(buffers == count, self._doublings, np.inf) for count in set(buffers)
        }
        # A distance and the cycles judged from there, as one number that NumPy orders by both.
        self._nearest, self._news = np.empty((2, len(bounds)), complex)
        self._nearest.real, self._nearest.imag = np.inf, self._bounds
        self._left_out = np.zeros(len(bounds))  # infinite if it is
        self._cutoff = math.inf

    def learn(self, simulated: Choice, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        index, bounds = self._indices[simulated], self._bounds
        self._left_out[index] = np.inf
        distances = abs(self._sizes_with[simulated.buffers] - self._doublings[index])
        slack = cycles / bounds[index] - 1
        self._news.real = distances
        self._news.imag = bounds * (
            1 + slack * np.maximum(0.0, 1 - distances / _OPTIMISM_DOUBLINGS)
        )
        np.minimum(self._nearest, self._news, out=self._nearest)

    def likeliest_below(self, cutoff: float) -> Choice | None:
        """Of the untried ones whose bound is below it. The cutoff never rises."""
        if cutoff < self._cutoff:
            self._cutoff = cutoff
            self._left_out[self._bounds >= cutoff] = np.inf
        index = (self._nearest.imag + self._left_out).argmin()
        return None if self._left_out[index] else self._choices[index]
