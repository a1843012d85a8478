"""A record of what was done to the bytes, so that it can be done again to others."""

from collections.abc import Callable
from typing import Any

Action = Callable[[Any], None]
_STEP_BYTES = 160  # a pair in a list, and a command's offsets


class Tape:
    """Does actions, and keeps them in order for as long as it has room."""

    def __init__(self, room_bytes: int = 0) -> None:
        self.size_bytes = 0
        self._room_bytes = room_bytes
        self._steps: list[tuple[Action, Any]] = []

    @property
    def is_whole(self) -> bool:
        """Whether it has all that it did."""
        return self.size_bytes <= self._room_bytes

    def hold(self, size_bytes: int) -> None:
        """Count memory that its actions keep alive."""
        self.size_bytes += size_bytes

    def do(self, action: Action, argument: Any) -> None:
        """Now, and whenever the tape is played."""
        action(argument)
        self.size_bytes += _STEP_BYTES
        if self.size_bytes <= self._room_bytes:
            self._steps.append((action, argument))

    def play(self) -> None:
        """Do everything again."""
        assert self.is_whole
        for action, argument in self._steps:
            action(argument)

    def erase(self) -> None:
        """Its actions refer back to it, which would keep the SRAMs until the next collection."""
        self._steps.clear()
