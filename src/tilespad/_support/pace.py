"""Saying early that something will take hours."""

import logging
from time import monotonic

_SAMPLED_SECONDS = 3
_LONG_SECONDS = 3600


class Pace:
    """No count of tiles can tell, since those that repeat take no time. So it measures."""

    def __init__(self) -> None:
        self._since, self._done_then = monotonic(), 0.0
        self._has_warned = False

    def report(self, done_steps: float, steps: int) -> None:
        """It warns at most once."""
        seconds = monotonic() - self._since
        if self._has_warned or seconds < _SAMPLED_SECONDS or done_steps <= self._done_then:
            return
        left_seconds = seconds * (steps - done_steps) / (done_steps - self._done_then)
        self._since, self._done_then = monotonic(), done_steps
        if left_seconds >= _LONG_SECONDS:
            self._has_warned = True
            logging.getLogger("tilespad").warning(
                f"At this pace, {steps:,} tile steps take another {left_seconds / 3600:,.1f} hours, "
                "unless they start to repeat. Use larger tiles or smaller tensors, and "
                "--timing-only, which skips what repeats. Ctrl-C stops the run."
            )
