"""Which op a path such as `ops.NAME.schedule.tile` means, when names may hold dots."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tilespad._support.errors import TilespadError, quoted, unknown
from tilespad._support.schema import lowered
from tilespad.tiling.schedule import Schedule

_MOST_POSITIONS_LISTED = 8


class OpNames:
    """Ops by name, or else by position. Paths are given as their parts after `ops`."""

    def __init__(self, names: Iterable[object]) -> None:
        named: defaultdict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            named[str(position if name is None else name)].append(position)
        self._names = list(named)
        self._positions = {str(n): [n] for found in named.values() for n in found} | named

    def find(self, parts: Sequence[str]) -> tuple[int, list[str]]:
        """The position of the op that the path starts with, and the rest of the path."""
        # Cutting before `schedule` keeps an op called `a.schedule` from hiding the op `a`.
        lengths = schedule_starts(parts) or range(len(parts), 0, -1)
        for length in lengths:
            name = ".".join(parts[:length])
            if positions := self._positions.get(name):
                if len(positions) > 1:
                    raise _ambiguous(name, positions)
                return positions[0], list(parts[length:])
        # The key after `schedule` may be misspelt as well.
        ends = [at for at in range(1, len(parts)) if lowered(parts[at]) == "schedule"]
        meant = parts[: max(ends, default=max(1, len(parts) - 1))]
        raise TilespadError(unknown("op", ".".join(meant), self._names))


def schedule_starts(parts: Sequence[str]) -> list[int]:
    """Where a name could end and the op's `schedule` begin; the longest name first."""
    words = [lowered(part) for part in parts]
    return [
        at
        for at in range(len(words) - 1, 0, -1)
        if words[at] == "schedule"
        and (at + 1 == len(words) or words[at + 1] in Schedule.model_fields)
    ]


def _ambiguous(name: str, positions: list[int]) -> TilespadError:
    listed = ", ".join(f"ops.{position}" for position in positions[:_MOST_POSITIONS_LISTED])
    more = ", ..." * (len(positions) > _MOST_POSITIONS_LISTED)
    return TilespadError(
        f"several ops are named {quoted(name)}; use a position, as in {listed}{more}"
    )
