"""Which stages become ready as others end."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from copy import copy
from typing import NamedTuple

from tilespad.accel.isa.stages import Fetch, HostStage, Stage


class Ready(NamedTuple):
    """A stage that waits for nothing more."""

    position: int
    stage: Stage
    cause: str  # what its units have been waiting for


class Order:
    """The stages that are `instant` end as soon as they are ready."""

    def __init__(self, stages: Sequence[Stage], instant: Container[Stage]) -> None:
        self.instant = instant
        self._stages = stages
        self._waits: list[int] | _Changes = [len(stage.waits) or 1 for stage in stages]
        self._followers: defaultdict[Stage | None, list[int]] = defaultdict(list)
        for position, stage in enumerate(stages):
            for earlier in stage.waits or (None,):
                self._followers[earlier].append(position)

    def after(self, ended: Stage | None) -> Iterator[Ready]:
        """The earliest first. None stands for the start of the run."""
        ready: list[tuple[int, str]] = []
        self._release(ended, ready)
        while ready:
            position, cause = heapq.heappop(ready)
            stage = self._stages[position]
            yield Ready(position, stage, "idle" if isinstance(stage, Fetch) else cause)
            if stage in self.instant:
                self._release(stage, ready)

    def fork(self) -> "Order":
        """One in which to try what would happen, leaving this one as it is."""
        fork = copy(self)
        fork._waits = _Changes(self._waits)
        return fork

    def _release(self, ended: Stage | None, ready: list[tuple[int, str]]) -> None:
        cause, waits = "waiting_for_fetch" if isinstance(ended, Fetch) else "idle", self._waits
        if isinstance(ended, HostStage) and any(ended.work):
            cause = "launch" if ended.kind == "launch" else "waiting_for_host"
        for position in self._followers.get(ended, ()):
            waits[position] -= 1
            if not waits[position]:
                heapq.heappush(ready, (position, cause))


class _Changes(dict[int, int]):
    def __init__(self, original: "list[int] | _Changes") -> None:
        self._original = original

    def __missing__(self, position: int) -> int:
        return self._original[position]
