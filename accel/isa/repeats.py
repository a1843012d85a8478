"""What a command stream tells the machine, so that it can skip the tiles that repeat."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, MutableMapping
from typing import Any, Protocol

from tilespad.accel.isa.commands import Command, Region


class Visitor(Protocol):
    """Is shown all of a part's state, in a fixed order. The part keeps what each method returns.

    One kind of visitor notes the state, and another moves it on by whole periods.
    """

    now: int

    def same(self, *values: object) -> None:
        """These must recur as they are."""

    def cycle(self, cycle: int) -> int:
        """It must keep its distance from now."""

    def stamp(self, cycle: int) -> int:
        """The same, unless it lies in the past and stays there, unused."""

    def count(self, count: int) -> int:
        """It has no effect on timing, and grows alike in each period."""

    def counts(self, counts: MutableMapping[Any, int]) -> None:
        """Several of those, in place."""

    def place(self, mover: Hashable, place: int) -> int:
        """It must move just as far as `mover` does."""

    def command(self, cursor: "Cursor", command: Command) -> None:
        """One of the cursor's, in place. It may be shown more than once."""

    def number(self, thing: object) -> int:
        """The same for what stands in the same place a period later."""


class Cursor(ABC):
    """One core's commands, made by walking through loops over tiles."""

    # Told which loop takes a turn, which turn that is, and how many are left.
    on_turn: Callable[[int, int, int], None] | None = None
    steps = 0  # so far

    @abstractmethod
    def __call__(self, job: int) -> Iterable[Command]:
        """The commands of one job."""

    @abstractmethod
    def visit(self, state: Visitor) -> None:
        """Its places move with `(self, region)`."""

    @abstractmethod
    def mark(self) -> Any:
        """Where it stands."""

    @abstractmethod
    def moves(self, mark: Any) -> dict[Region, int]:
        """By how many elements each region's tiles have moved on since then."""

    @abstractmethod
    def can_repeat(self, mark: Any, times: int) -> bool:
        """Whether the commands since then come so many times more, changed only by `moves`."""
