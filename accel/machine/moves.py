"""How far each tile's address moves in a period, and whether the memories could tell."""

import math
from collections.abc import Hashable, Mapping

from tilespad.accel.isa.dtypes import BITS
from tilespad.accel.machine.core import Core
from tilespad.accel.machine.dealing import Mark
from tilespad.accel.machine.headroom import Headroom
from tilespad.accel.machine.routes import Route
from tilespad.accel.machine.snapshot import DiffersError
from tilespad.accel.machine.unit import Run


class Moves:
    """The period began at the cycle `since`, when packed tensors stood at `packed_places`."""

    def __init__(self, run: Run, since: int, packed_places: Mapping[str, int]) -> None:
        self.by_mover: dict[Hashable, int] = {}
        self.periods_to_realign = 1  # until every address has its old phase
        self.most_times = math.inf  # before a tile meets the edge of a home or of a packed tensor
        self._rows, self._since, self._packed_places = run.open_rows, since, packed_places
        self._approaches: dict[Headroom, int] = {}

    def add(self, core: Core, mark: Mark) -> None:
        """Take in one core's. Raises `DiffersError` if they part from another's that they meet."""
        cursor, rounds = core.feed.cursor, core.feed.rounds
        assert cursor
        moves = cursor.moves(mark.cursor)
        self.by_mover.update({(cursor, region): move for region, move in moves.items()})
        for route in core.routes:
            region, move = route.region, moves[route.region]
            if route.coherent or (rounds and region.tensor in rounds.tensors):
                self._agree(region.tensor, move)
            if not region.packed:
                self._align(move * BITS[region.dtype], route.period_bytes)
            if route.homes:
                self._approach(route.headroom, move)
            if route.in_device:
                self._add_device(route, move)

    def make(self, times: int, now: int) -> None:
        """An outer loop must know how near the edges the skipped tiles came."""
        for headroom, move in self._approaches.items():
            headroom.make(times * move, self._since, now)

    def _add_device(self, route: Route, move: int) -> None:
        rows, tensor, in_device = self._rows, route.region.tensor, route.in_device
        assert rows
        assert in_device
        if route.region.packed:
            move_bytes = rows.cursors.get(tensor, 0) - self._packed_places.get(tensor, 0)
            self._approach(in_device.headroom, move_bytes)
            self.by_mover["packed", tensor] = move_bytes
            move_bits = 8 * move_bytes
        else:
            move_bits = move * in_device.bits_apart
        self._align(move_bits, rows.period_bytes)
        self._agree(("stripe", tensor), move_bits // (8 * rows.stripe_bytes))

    def _agree(self, mover: Hashable, move: int) -> None:
        if self.by_mover.setdefault(mover, move) != move:
            raise DiffersError

    def _align(self, move_bits: int, period_bytes: int) -> None:
        periods = 8 * period_bytes // math.gcd(move_bits, 8 * period_bytes)
        self.periods_to_realign = math.lcm(self.periods_to_realign, periods)

    def _approach(self, headroom: Headroom, move: int) -> None:
        self._approaches[headroom] = max(move, self._approaches.get(headroom, 0))
        self.most_times = min(self.most_times, headroom.allows(move, self._since))
