"""How near transfers have come to an edge past which they would be timed differently."""

import math


class Headroom:
    """The least of the distances noted since any cycle."""

    def __init__(self) -> None:
        self._least: list[tuple[int, int]] = []  # cycles and distances, both rising

    def note(self, now: int, distance: int) -> None:
        """A transfer could have lain this much further on."""
        least = self._least
        while least and least[-1][1] >= distance:
            least.pop()
        least.append((now, distance))

    def allows(self, move: int, since: int) -> float:
        """How many times those after the cycle `since` can all make the move."""
        if move <= 0:
            return 0 if move else math.inf
        distance = self._since(since)
        return math.inf if distance is None else distance // move

    def make(self, move: int, since: int, now: int) -> None:
        """They have made it, without being noted."""
        if (distance := self._since(since)) is not None:
            self.note(now, distance - move)

    def _since(self, since: int) -> int | None:
        return next((distance for cycle, distance in self._least if cycle > since), None)
