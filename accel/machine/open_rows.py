"""Which rows of a DRAM device are open during a run, and so what a transfer finds there."""

from typing import Any, NamedTuple

from tilespad.accel.cost.banks import Device
from tilespad.accel.cost.rows import Walk
from tilespad.accel.isa.repeats import Visitor

_REMEMBERED_TURNS = 8  # of the slots; by then a row is all but certain to have been closed


class Row(NamedTuple):
    """A stripe that a transfer left open."""

    tensor: str
    stripe: int  # counted from the tensor's first
    lanes: int
    cycle: int
    reader: object


# The odds that a stripe is open; that another is, in its place; that the same reader has just used
# that other one. And in how many lanes it is open, if it is.
_Found = tuple[float, float, float, int]
_CLOSED: _Found = 0, 0, 0, 0


class OpenRows:
    """Shared by all DMAs. Each tensor starts on a stripe, in the order of first use."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.stripe_bytes = device.stripe_bursts * device.geometry.burst_bytes
        self.period_bytes = self.stripe_bytes * device.slots  # addresses this far apart are alike
        self._first_stripes: dict[str, int] = {}
        self.cursors: dict[str, int] = {}  # by packed tensor, where its next tile lies
        self._free_stripe = 0
        self._rest_cycles = device.timing.refi / 2  # after which a refresh has closed a row
        self._rows: dict[Any, Row] = {}

    def clear(self) -> None:
        """Close every row, and lay the tensors out anew."""
        for known in (self._first_stripes, self.cursors, self._rows):
            known.clear()
        self._free_stripe = 0

    def place(self, tensor: str, size_bytes: int) -> int:
        """The tensor's first stripe, less whole periods."""
        if tensor not in self._first_stripes:
            self._first_stripes[tensor] = self._free_stripe
            end_bytes = self._free_stripe * self.stripe_bytes + size_bytes + self.stripe_bytes - 1
            self._free_stripe = end_bytes % self.period_bytes // self.stripe_bytes
        return self._first_stripes[tensor]

    def open(
        self, walk: Walk, tensor: str, stripe: int, now: int, reader: object
    ) -> tuple[float, float, float, float]:
        """Its cycles, those before its first burst, the rows that it opens, and the odds that it
        first has to close its reader's own."""
        timing, all_lanes = self.device.timing, self.device.lanes
        refreshed = now - self._rest_cycles
        same, other, own, _ = self._find(tensor, stripe, refreshed, reader)
        opening = (1 - same) * timing.rcd + other * timing.rp
        if not walk.stripes:  # it leaves no row open but its last
            cycles = (same + other) and (same + other) * walk.cycles("other")
            if same + other < 1:
                cycles += (1 - same - other) * walk.cycles("closed")
            last = Row(tensor, stripe + walk.last_stripe, all_lanes, now + int(cycles), reader)
            self._restore([last])
            return cycles, opening, walk.activates, own
        closed = taken = 0.0
        for offset, lanes in walk.stripes:
            same, other, _, held = self._find(tensor, stripe + offset, refreshed, None)
            closed += lanes * (1 - same - other)
            taken += lanes * other + min(lanes, all_lanes - held) * same
            self._leave(Row(tensor, stripe + offset, min(all_lanes, held + lanes), now, reader))
        cycles = unmissed = walk.cycles("open")
        if closed:
            cycles += (walk.cycles("closed") - unmissed) * closed / walk.visits
        if taken:
            cycles += (walk.cycles("other") - unmissed) * taken / walk.visits
        return cycles, opening, closed + taken, own

    def visit(self, state: Visitor) -> None:
        """Its places move with `("stripe", tensor)` and `("packed", tensor)`."""
        held = self._held(state.now)
        state.same(len(self.cursors), *((row.tensor, row.lanes, row.reader) for row in held))
        for tensor, place in self.cursors.items():
            self.cursors[tensor] = state.place(("packed", tensor), place)
        moved = [
            Row(tensor, state.place(("stripe", tensor), stripe), lanes, state.cycle(cycle), reader)
            for tensor, stripe, lanes, cycle, reader in held
        ]
        self._restore(moved)

    def _held(self, now: int) -> list[Row]:
        """All that a later transfer can tell from closed ones."""
        refreshed = now - self._rest_cycles
        return [row for _, row in sorted(self._rows.items()) if row.cycle > refreshed]

    def _restore(self, rows: list[Row]) -> None:
        """Leave just these open."""
        self._rows.clear()
        for row in rows:
            self._leave(row)

    def _find(self, tensor: str, stripe: int, refreshed: float, reader: object) -> _Found:
        row = self._rows.get((self._first_stripes[tensor] + stripe) % self.device.slots)
        if not row or row.cycle <= refreshed:
            return _CLOSED
        if row.stripe == stripe and row.tensor == tensor:
            return 1, 0, 0, row.lanes
        return 0, 1, row.reader is reader, 0

    def _leave(self, row: Row) -> None:
        self._rows[(self._first_stripes[row.tensor] + row.stripe) % self.device.slots] = row


class HashedRows(OpenRows):
    """Which stripes share a slot is a matter of luck, so each transfer gets the average of it.

    The rows are kept in the order of their last use.
    """

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self.period_bytes = self.stripe_bytes
        self._most = _REMEMBERED_TURNS * device.slots
        self._survival = [(1 - 1 / device.slots) ** n for n in range(self._most + 1)]

    def _held(self, now: int) -> list[Row]:
        """The oldest first."""
        self._forget(now - self._rest_cycles)
        return list(self._rows.values())

    def _forget(self, refreshed: float) -> None:
        rows = self._rows
        while rows and rows[oldest := next(iter(rows))].cycle <= refreshed:
            del rows[oldest]

    def _find(self, tensor: str, stripe: int, refreshed: float, reader: object) -> _Found:
        self._forget(refreshed)
        rows, same, own, held = self._rows, 0.0, 0.0, 0
        if row := rows.get(key := (tensor, stripe)):
            same, held = self._survival[list(reversed(rows)).index(key)], row.lanes
            other = 1 - same
        else:
            other = 1 - self._survival[len(rows)]
        for row in reversed(rows.values()) if reader and other else ():
            if row.reader is reader:
                # The hash keeps neighbours apart.
                is_near = row.tensor == tensor and abs(row.stripe - stripe) <= 1
                own = 0 if is_near else 1 / self.device.slots
                break
        return same, other, own, held

    def _leave(self, row: Row) -> None:
        rows = self._rows
        rows.pop(key := row[:2], None)
        rows[key] = row
        if len(rows) > self._most:
            del rows[next(iter(rows))]


def open_rows_of(device: Device) -> OpenRows:
    """With none open."""
    return HashedRows(device) if device.geometry.hashed and device.slots > 1 else OpenRows(device)
