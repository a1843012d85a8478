"""How long some work has still to go, and saying early that it will take hours."""

import logging
from time import monotonic

_WINDOW_SECONDS = 2
_LONG_SECONDS = 3600


class Pace:
    """It goes by the last few seconds, since tiles that repeat take no time and others do."""

    def __init__(self) -> None:
        self.windows = 0  # that have passed
        self._marks: list[tuple[float, float]] = []  # the times and amounts done at their ends

    def seconds_left(self, done: float, total: float) -> float | None:
        """None until it has seen progress. What comes before the first is only setting up."""
        now, marks = monotonic(), self._marks
        if not marks:
            marks += [(now, done)] * bool(done)
        elif now - marks[-1][0] >= _WINDOW_SECONDS and done > marks[-1][1]:
            marks[:] = marks[-1], (now, done)
            self.windows += 1
        if not marks or done <= marks[0][1]:
            return None
        return (now - marks[0][0]) * (total - done) / (done - marks[0][1])


class Patience:
    """Warns once, when two windows in a row leave an hour or more of some tile steps."""

    def __init__(self, steps: int) -> None:
        self._steps, self._pace = steps, Pace()
        self._slow_windows = 0

    def report(self, done_steps: float) -> None:
        """So many are done."""
        windows = self._pace.windows
        seconds = self._pace.seconds_left(done_steps, self._steps)
        if seconds is None or self._pace.windows == windows or self._slow_windows == 2:
            return
        self._slow_windows = (self._slow_windows + 1) * (seconds >= _LONG_SECONDS)
        if self._slow_windows == 2:
            logging.getLogger("tilespad").warning(
                f"At this pace, the {round(self._steps - done_steps):,} tile steps that are left "
                f"take {seconds / 3600:,.1f} hours, unless they start to repeat. Larger tiles or "
                "smaller tensors take fewer. Ctrl-C stops the run."
            )
