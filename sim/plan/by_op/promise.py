"""Which candidate a search simulates next."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilespad.tiling.plan import Choice

_OPTIMISM_DOUBLINGS = 3.0  # this far from any simulated size, a bound is taken at its word


class Promise:
    """Each choice's cycles, if its bound is about as loose as the nearest simulated one's."""

    def __init__(
        self, bounds: Mapping[Choice, int], elements: Sequence[float], known: Mapping[Choice, int]
    ) -> None:
        self._choices = list(bounds)
        self._indices = {choice: index for index, choice in enumerate(bounds)}
        self._bounds = np.array(list(bounds.values()), float)
        self._doublings = np.array(list(map(math.log2, elements)))
        buffers = np.array([choice.buffers for choice in bounds])
        # Those with another count of buffers are too far away to learn anything from.
        self._sizes = np.where(
            buffers == np.arange(buffers.max() + 1)[:, None], self._doublings, np.inf
        )
        self._left_out = np.zeros(len(bounds))  # infinite if it is
        self._cutoff = math.inf
        indices = np.array([[self._indices[choice]] for choice in known])
        cycles = np.array([[cycles] for cycles in known.values()])
        self._nearest = self._judged(indices, buffers[indices[:, 0]], cycles).min(0)

    def learn(self, simulated: Choice, cycles: int) -> None:
        """It speaks for those with as many buffers, and less the further their sizes are."""
        news = self._judged(self._indices[simulated], simulated.buffers, cycles)
        np.minimum(self._nearest, news, out=self._nearest)

    def _judged(self, index: Any, buffers: Any, cycles: Any) -> Any:
        """Each choice's distance and its cycles, as one number that NumPy orders by both in turn."""
        self._left_out[index] = np.inf
        distances = abs(self._sizes[buffers] - self._doublings[index])
        slack = cycles / self._bounds[index] - 1
        weights = np.maximum(0.0, 1.0 - distances / _OPTIMISM_DOUBLINGS)
        judged = distances.astype(complex)
        judged.imag = self._bounds * (1.0 + slack * weights)
        return judged

    def likeliest_below(self, cutoff: float) -> Choice | None:
        """Of the untried ones whose bound is below it. The cutoff never rises."""
        if cutoff < self._cutoff:
            self._cutoff = cutoff
            self._left_out[self._bounds >= cutoff] = np.inf
        index = (self._nearest.imag + self._left_out).argmin()
        return None if self._left_out[index] else self._choices[index]
