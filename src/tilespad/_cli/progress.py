"""Progress on standard error, shown only once a command has run for a while."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

from tilespad._support.pace import Pace
from tilespad.sim.run.runner import Progress

_QUIET_SECONDS = 1
_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A bar in a terminal; in a log, a line now and then."""
    with ExitStack() as stack:
        yield _Display(stack).update


class _Display:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._next_update = time.monotonic() + _QUIET_SECONDS
        self._paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._bar: Any = None

    def update(self, activity: str, done: float, total: int) -> None:
        now = time.monotonic()
        seconds = self._paces[activity].seconds_left(done, total)
        if now < self._next_update:
            return
        left = ""
        if seconds is not None and seconds < timedelta.max.total_seconds():
            left = (
                f", {str(timedelta(seconds=round(seconds))).removeprefix('0:')} left at this pace"
            )
        text = f"{activity}: {done / total:.0%} ({int(done):,} of {total:,}){left}"
        if sys.stderr.isatty():
            self._next_update = now + 0.1
            self._draw(text, done, total)
        else:
            self._next_update = now + _SECONDS_BETWEEN_LINES
            print(text, file=sys.stderr, flush=True)

    def _draw(self, text: str, done: float, total: int) -> None:
        if self._bar is None:
            from rich import progress

            from tilespad.reports.common.console import plain_console

            bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=plain_console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._bar = self._stack.enter_context(bar)
            bar.add_task(text)
        self._bar.update(
            self._bar.task_ids[0], description=text, completed=done, total=total, refresh=True
        )
