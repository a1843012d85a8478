"""Where a walk through a plan's loops stands, and how far it can go on over tiles that are alike."""

from copy import copy

from tilespad.accel.isa.dtypes import Shape
from tilespad.ops.language.patterns import Axis, Band
from tilespad.tiling.operands import Clip, clip, span
from tilespad.tiling.plan import Plan

Digits = list[tuple[int, int, int]]  # loops, fastest first, with their count of tiles and extent


class Position:
    """Each loop's size, and where its tile starts and how long that is."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.sizes = list(plan.loops)
        self.firsts = [0] * len(plan.loops)
        self.extents = list(plan.choice.tile)

    def digits(self, loops: Shape) -> Digits:
        """How the turns of these loops are counted."""
        tile = self._plan.choice.tile
        return [(n, -(-self.sizes[n] // tile[n]), tile[n]) for n in loops[::-1]]

    def move(self, turn: int, digits: Digits) -> None:
        """Go to a turn."""
        for loop, count, extent in digits:
            turn, index = divmod(turn, count)
            self.firsts[loop] = first = index * extent
            left = self.sizes[loop] - first
            self.extents[loop] = extent if extent < left else left

    def enter_part(self) -> bool:
        """The last parts of a reduced loop may be short. False if this tile lies past the end."""
        plan = self._plan
        assert plan.parts
        part, loop, size = plan.parts
        self.sizes[loop] = min(plan.loops[loop], size - self.firsts[part] * plan.loops[loop])
        self.extents[loop] = min(plan.choice.tile[loop], self.sizes[loop] - self.firsts[loop])
        return self.extents[loop] > 0

    def alternate_queries(self) -> None:
        """From both ends in turn, so that every core gets queries with few keys and with many."""
        loop = self._plan.reduced[0] - 1
        digits = self.digits((loop,))
        ((_, count, extent),) = digits
        turn, is_late = divmod(self.firsts[loop] // extent, 2)
        self.move(count - 1 - turn if is_late else turn, digits)

    def follow(self) -> None:
        """Set the earlier layers' loops to what their readers' tiles reach."""
        firsts, extents, derived = self.firsts, self.extents, self._plan.derived
        for loop, axis in enumerate(derived, len(firsts) - len(derived)):
            if not isinstance(axis, Axis):
                continue
            firsts[loop], extents[loop] = firsts[axis.loop], span(axis, extents)
            if window := axis.window:
                start = firsts[loop] * window.step + firsts[window.tap_loop] * window.dilation
                firsts[loop] = max(0, start - window.padding)
                extents[loop] -= sum(self.clip(axis))

    def clip(self, axis: Axis) -> Clip:
        """What the tile's windows have outside their tensor."""
        loop, _, window = axis
        assert window
        firsts, extents, tap = self.firsts, self.extents, window.tap_loop
        return clip(window, firsts[loop], extents[loop], firsts[tap], extents[tap])

    def visited(self, band: Band | None, keys: int) -> range:
        """The turns on which some query sees a key; or else one, for the sums to start from."""
        first, last = 0, self.sizes[keys] - 1
        if band:
            low, high = self._band_here(band, keys)
            first = min(max(0, low), last)
            last = max(first, min(high + self.extents[keys - 1] - 1, last))
        extent = self._plan.choice.tile[keys]
        return range(first // extent, last // extent + 1)

    def edge(self, band: Band, keys: int) -> Band | None:
        """None if every query of the tile sees every key."""
        low, high = self._band_here(band, keys)
        rows, columns = self.extents[keys - 1 : keys + 1]
        within = Band(max(low, 1 - rows), min(high, columns - 1))
        return None if within == (1 - rows, columns - 1) else within

    def _band_here(self, band: Band, keys: int) -> Band:
        """Counted from the tile's first query and first key."""
        plan, firsts = self._plan, self.firsts
        first_key = firsts[keys] + (firsts[plan.parts.loop] * plan.loops[keys] if plan.parts else 0)
        return Band(*(bound + firsts[keys - 1] - first_key for bound in band))

    def can_repeat(self, earlier: Shape, times: int) -> bool:
        """Whether it came from the `earlier` firsts along one loop, and can go so many times as far
        again without meeting a first or last turn, or an edge of a tensor or a band."""
        plan = self._plan
        moved = [loop for loop in plan.nest if self.firsts[loop] != earlier[loop]]
        if len(moved) != 1:
            return not moved
        (loop,) = moved
        keys, extent = plan.reduced[0] if plan.reduced else None, plan.choice.tile[loop]
        part, in_parts = plan.parts[:2] if plan.parts else (None, None)
        if plan.band and loop in (part, plan.reduced[0] - 1):
            return False
        if loop == in_parts and loop in plan.outer:  # its length differs between the parts
            return False
        start, here = earlier[loop] // extent, self.firsts[loop] // extent
        turns = self.visited(plan.band if loop == keys else None, loop)
        spare = int(loop in plan.pipelined)  # such a loop works on two turns at once
        low, high = start - 1 - spare, here + times * (here - start) + spare
        if not turns[0] <= low < start < here <= high < turns[-1]:
            return False
        # Edges only come nearer or recede, so the turns between two that are alike are so too.
        return self._edges(loop, low) == self._edges(loop, high)

    def _edges(self, loop: int, turn: int) -> list[object]:
        """All that any tile of this turn could meet."""
        plan, there = self._plan, copy(self)
        there.sizes, there.firsts, there.extents = self.sizes[:], self.firsts[:], self.extents[:]
        there.move(turn, digits := self.digits((loop,)))
        edges: list[object] = []
        if plan.parts:
            there.enter_part()
            edges.append(there.sizes[plan.parts.reduced])
        if plan.band and loop == plan.reduced[0]:
            edges.append(there.edge(plan.band, loop))
        there.firsts, there.extents = [0] * len(plan.loops), list(plan.loops)
        there.move(turn, digits)
        there.follow()
        return [*edges, *there.extents, *map(there.clip, plan.windows)]
