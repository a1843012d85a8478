"""What many mappings of one tiler hold and move, as arrays with an entry for each mapping.

None of it depends on where the operands live.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad.accel.cost.arithmetic import anywhere, total
from tilespad.accel.isa.dtypes import Array
from tilespad.tiling.allocation import Need
from tilespad.tiling.menu import Menu
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Choice, steps_in
from tilespad.tiling.reuse import Level, Reuse, among, on_cores, turns_of, without
from tilespad.tiling.tile_table import TileTable
from tilespad.tiling.uses import Tree, Uses

_RARE = 4  # steps for each new tile
_CHEAP_SHARE = 1 / 16  # of the largest buffer, for all the tiles of a bias or the like

_Nest = tuple[
    list[Level], list[Array], Array
]  # the levels, their tiles on all cores, and the cores


class Rows(NamedTuple):
    """Each mapping's number among a grid's tiles, and in each list of a menu."""

    tile: Array
    nest: Array
    holds: Array
    buffering: Array
    sharing: Array

    @classmethod
    def of(cls, tiles: Array, nests: Array) -> "Rows":
        """With the first of each other list."""
        return cls(tiles, nests, *np.zeros((3, len(tiles)), int))

    def picked(self, chosen: Array) -> "Rows":
        """By a mask or by indices."""
        return Rows(*[column[chosen] for column in self])

    def crossed(self, column: str, values: Any) -> "Rows":
        """Every row with each of these values in a column."""
        repeated = self.picked(np.repeat(np.arange(len(self.tile)), len(values)))
        return repeated._replace(**{column: np.tile(np.array(values, int), len(self.tile))})


class Demands:
    """For tiles that share a layout: either all cut a reduced loop, or none does."""

    def __init__(
        self, table: TileTable, menu: Menu, rows: Rows, *, is_cut: bool, nest: "_Nest | None" = None
    ) -> None:
        self.table, self.menu, self.rows, self.is_cut = table, menu, rows, is_cut
        tiler = self.tiler = table.tiler
        self.operands, self.body = tiler.layout([1] * len(tiler.loops) if is_cut else tiler.loops)
        self.ones = np.ones(len(rows.tile))
        buffers, is_lean = zip(*menu.bufferings, strict=True)
        self.buffers = np.array(buffers).take(rows.buffering)
        self._is_lean = np.array(is_lean).take(rows.buffering)
        self.levels, self._counts, self.cores = nest or self._nest()
        self._total_bytes: dict[frozenset[int], Array] = {}

    def _nest(self) -> "_Nest":
        tiler, menu, table, rows = self.tiler, self.menu, self.table, self.rows
        every = table.counts  # as floats, since their products may pass 2^63
        has_several = every.max(axis=1) > 1
        has_several[list(tiler.reduced)] &= self.is_cut
        orders = np.array([[n for n in nest if has_several[n]] for nest in menu.nests], int).T
        # A level at which all nests have the same loop is much quicker to reckon with.
        nest = [loops[rows.nest] if len(set(loops)) > 1 else int(loops[0]) for loops in orders]
        counts = [every.take(loop * every.shape[1] + rows.tile) for loop in nest]
        ways: list[Any] = [1] * len(nest)
        if any(sharing.ways for sharing in menu.sharings):
            every_way = np.array([s.ways or (1,) * len(tiler.loops) for s in menu.sharings], float)
            starts = rows.sharing * len(tiler.loops)
            ways = [every_way.reshape(-1)[starts + loop] for loop in nest]
        dealt_to = np.array([sharing.cores for sharing in menu.sharings], float)[rows.sharing]
        levels, cores = on_cores(nest, counts, ways, dealt_to, tiler.reduced)
        if tiler.pattern.attention:
            share = self.of_tiles(table.flat(tiler.visited_share(table.extents)))
            for n, level in enumerate(levels):
                fewer = np.maximum(1, level.count * share)
                is_reduced = among(level.loop, tiler.reduced)
                levels[n] = level._replace(count=np.where(is_reduced, fewer, level.count))
        return levels, counts, cores * self.ones

    def picked(self, chosen: Array, **columns: Array) -> "Demands":
        """Some of the rows, perhaps with other holds or bufferings."""
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        taken: dict[int, Array] = {}  # on one core, a level's arrays are one and the same

        def of(values: Any) -> Any:
            if isinstance(values, np.ndarray) and id(values) not in taken:
                taken[id(values)] = values[chosen]
            return taken.get(id(values), values)

        levels = [Level(*map(of, level)) for level in self.levels]
        nest = levels, list(map(of, self._counts)), self.cores[chosen]
        rows = self.rows.picked(chosen)._replace(**columns)
        some = Demands(self.table, self.menu, rows, is_cut=self.is_cut, nest=nest)
        for name in ("buffer_bytes",) if columns else ("buffer_bytes", "copies"):
            if name in vars(self):
                vars(some)[name] = [values[chosen] for values in vars(self)[name]]
        return some

    @cached_property
    def own_tiles(self) -> Array:
        """The output tiles of the busiest core."""
        return np.asarray(turns_of(without(self.levels, self.tiler.reduced)) * self.ones)

    @cached_property
    def turns(self) -> Any:
        """Of its innermost loop."""
        return turns_of(self.levels)

    @cached_property
    def tiles(self) -> Array:
        """Those of all cores."""
        return self.of_tiles(self.table.output_tiles)

    @cached_property
    def steps(self) -> Array:
        """As `Plan.steps`."""
        return self.of_tiles(self.table.steps(self.body))

    def of_tiles(self, values: Array) -> Array:
        """From a value for each tile to one for each row."""
        return values.take(self.rows.tile)

    @cached_property
    def carries_sums(self) -> Array:
        """Whether a reduced loop is cut outside another that is cut."""
        found = is_inside = self.ones == 0
        for level, count in zip(self.levels, self._counts, strict=True) if self.is_cut else ():
            is_reduced, has_several = among(level.loop, self.tiler.reduced), count > 1
            found = found | (is_inside & (has_several > is_reduced))
            is_inside = is_inside | (is_reduced & has_several)
        return np.asarray(found)

    @cached_property
    def is_legal(self) -> Array:
        """Sums that are carried must stay with one core."""
        stays = np.array([sharing.cores == 1 for sharing in self.menu.sharings])[self.rows.sharing]
        return np.asarray(~self.carries_sums | (stays & self.menu.can_carry_sums))

    @cached_property
    def fingerprint(self) -> Array:
        """Equal for rows with one tile whose loops run alike."""
        found = np.zeros(len(self.ones), np.uint64)
        for level, count in zip(self.levels, self._counts, strict=True):
            mixed = found * 1_000_003 + (level.loop + 1 + 64 * level.most).astype(np.uint64)
            found = np.where(count > 1, mixed, found)
        return np.asarray(found * 1_000_003 + self.cores.astype(np.uint64))

    @cached_property
    def uses(self) -> Uses:
        """With each operand's buffers."""
        tiler = self.tiler
        self._has_gained: dict[str, Any] = {}
        tree = Tree(tiler.loops, tiler.reduced, self.operands, self.body, tiler.feeds)
        known = vars(self).get("copies")
        return Uses(tree, self.levels, (lambda n, _: known[n]) if known else self._copies_of)

    @cached_property
    def copies(self) -> list[Array]:
        """For each operand, if it is not used in place."""
        found = self.uses.copies
        return [
            self.ones * (found[position] if position in found else self._plain_copies(position))
            for position in range(len(self.operands))
        ]

    @cached_property
    def is_distinct(self) -> Array:
        """False where holding, or leanness, changes nothing."""
        _ = self.uses
        wanted = {label: self._is_held(label) for label in self.menu.holds[-1]}
        wanted["lean"] = self._is_lean
        idle = [
            is_wanted & ~np.asarray(self._has_gained.get(key, False))
            for key, is_wanted in wanted.items()
        ]
        return np.asarray(~np.any(idle, axis=0))

    @cached_property
    def buffer_bytes(self) -> list[Array]:
        """The size of one buffer of each operand."""
        return [self.of_tiles(self.table.buffer_bytes(operand)) for operand in self.operands]

    def needs(self, in_place: frozenset[int] = frozenset()) -> list[Need]:
        """Of the operands that have buffers."""
        every = zip(self.operands, self.buffer_bytes, self.copies, strict=True)
        return [Need(o.sram_role, *rest) for n, (o, *rest) in enumerate(every) if n not in in_place]

    def total_bytes(self, in_place: frozenset[int] = frozenset()) -> Array:
        """What the buffers take up in a core."""
        if in_place not in self._total_bytes:
            each = (need.size_bytes * need.copies for need in self.needs(in_place))
            self._total_bytes[in_place] = total(each) * self.ones
        return self._total_bytes[in_place]

    def moves(self, position: int) -> Array:
        """How many tiles of an input or output the busiest core loads or stores."""
        operand = self.operands[position]
        buffers = operand.remembered(self.copies[position]) if operand.role == "input" else math.inf
        return np.asarray(self.ones * self.uses.reuses[position].loads(buffers))

    @cached_property
    def open_sums(self) -> Any:
        """How many output tiles are begun before the first of them is finished."""
        if not anywhere(self.carries_sums):
            return 1
        return self.uses.reuses[self.uses.steps[0][0].writes[0]].tiles_to_hold

    @cached_property
    def spills(self) -> dict[int, Array]:
        """How often the partial sums at each position are stored, and as often loaded."""
        if not anywhere(self.carries_sums):
            return {}
        found = {}
        for position in self.uses.steps[0][0].writes:
            reuse = self.uses.reuse_of(self.operands[position].loops, self.levels)
            is_evicted = reuse.tiles_to_hold > self.copies[position]
            found[position] = is_evicted * (reuse.unheld_loads - self.own_tiles)
        return found

    def readers_abreast(self, position: int) -> Any:
        """How many cores load the same tile together: those apart only along loops it ignores."""
        loops, abreast, is_one_tile = self._loops_of(self.operands[position]), self.ones, True
        for level in self.levels:
            varies = among(level.loop, loops)
            abreast = abreast * np.where(varies, 1, level.abreast)
            is_one_tile = is_one_tile & ~(varies & level.is_shared)
        return np.where(is_one_tile, self.cores, abreast)

    def choice(self, row: int, in_place: frozenset[int] = frozenset()) -> Choice:
        """One of the mappings."""
        rows, menu = self.rows, self.menu
        return Choice(
            self.table.grid.tile(rows.tile[row]),
            int(self.buffers[row]),
            menu.nests[rows.nest[row]],
            tuple(int(x[row]) * (n not in in_place) for n, x in enumerate(self.copies)),
            int(self.cores[row]),
            menu.sharings[rows.sharing[row]].ways,
            any(count[row] > 0 for count in self.spills.values()),
        )

    def _loops_of(self, operand: Operand) -> frozenset[int]:
        return operand.turns_with(self.tiler.loops)

    def _is_held(self, label: str) -> Array:
        return np.array([label in labels for labels in self.menu.holds]).take(self.rows.holds)

    def _plain_copies(self, position: int) -> Any:
        most = self.table.most_buffers(position, self.operands[position])
        return np.minimum(self.of_tiles(most), self.buffers)

    def _copies_of(self, position: int, reuse: Reuse) -> Any:
        operand, copies = self.operands[position], self._plain_copies(position)
        pins = self.tiler.layers[operand.layer].schedule.mapping
        if not anywhere(copies):
            return copies
        if operand.label in pins.buffers:
            return pins.buffers[operand.label]
        sums = next(steps_in(self.body, self.tiler.loops))[0].writes
        is_reread = operand.role == "input" or position in self.tiler.feeds or position in sums
        held = reuse.tiles_to_hold if is_reread else 1
        if operand.role == "input" and operand.name in pins.keep:
            return np.maximum(copies, held)
        if not self.menu.is_buffering_free or operand.reloaded:
            return copies
        if operand.reuse:
            is_held = self._is_held(operand.reuse)
        else:
            is_held = held * self.buffer_bytes[position] <= _CHEAP_SHARE * self._largest_bytes
        is_held = is_held & (held > copies) & (held <= limits.BUFFERS)
        is_single = self._is_lean & (copies > 1)
        if anywhere(is_single):
            is_single &= (_RARE * reuse.unheld_loads <= self.turns) & ~is_held & (held != 2)
        for key, gain in ((operand.reuse, is_held), ("lean", is_single)):
            self._has_gained[key] = self._has_gained.get(key, False) | gain
        return np.where(is_held, held, np.where(is_single, 1, copies))

    @cached_property
    def _largest_bytes(self) -> Array:
        return np.asarray(np.max(self.buffer_bytes, axis=0))
