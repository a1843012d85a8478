"""The mappings of one tiler that are worth pricing again for each setting."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.accel.spec.memories import own_memories, shared_memories
from tilespad.sim.plan.mapping.effort import Scope
from tilespad.sim.plan.mapping.sieve import Sieve
from tilespad.tiling.candidates import candidate_tiles, neighbours
from tilespad.tiling.demands import Demands, Rows
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import is_copied
from tilespad.tiling.menu import Menu
from tilespad.tiling.prices import Prices, Source, Weights
from tilespad.tiling.request import check_roles, scheduled
from tilespad.tiling.tile_table import TileTable
from tilespad.tiling.tiler import Tiler

_REFINED_SIZES = 7  # the largest ones, each half a doubling of bytes
_FEW_TILES = 24
# How many mappings are tried on a tile: only the usual, all but the like of others, or all.
_PLAIN, _COARSE, _EVERYTHING = range(3)
_CUTS_PER_CORE = 2  # a core gains from some tiles to overlap, however large they could be


class Picks(NamedTuple):
    """Tiles, each in one of a menu's nests."""

    extents: Array  # by loop and pick
    nests: Array


def candidates(tiler: Tiler, menu: Menu) -> tuple[Callable[[int], Grid], Mapping[int, int]]:
    """Grids of up to so many of the tiles that `schedule.tile` and pins allow; and what those fix."""
    schedule, fewest_buffers = tiler.schedule, menu.bufferings[0].buffers
    check_roles(tiler)
    if is_tile_open(tiler):
        is_reordered = bool(menu.pins or tiler.pattern.parts or tiler.derived)
        if is_reordered or (
            schedule.fuse is not False and tiler.fits(tiler.smallest(), fewest_buffers)
        ):
            return partial(candidate_tiles, tiler, menu.fixed), menu.fixed
    tile = _tile_by_op(tiler, fewest_buffers)
    alone = Grid.of_tiles(tiler, [tuple(menu.fixed.get(n, size) for n, size in enumerate(tile))])
    if not is_tile_open(tiler):
        return lambda _: alone, dict(enumerate(alone.tile(0)))
    # Unfused sums are cut as under "ops", so that their values are the same.
    fixed = {loop: tile[loop] for loop in tiler.reduced}
    return lambda most: candidate_tiles(tiler, fixed, most).joined(alone), fixed


def is_tile_open(tiler: Tiler) -> bool:
    """Whether `schedule.tile` leaves it to the mapper. A pinned tile goes before that key."""
    schedule = tiler.schedule
    policies = ("auto", "best") if schedule.plan == "graph" else ("fit", "best")
    return schedule.tile in policies or bool(schedule.mapping.tile)


def _tile_by_op(tiler: Tiler, fewest_buffers: int) -> Shape:
    """What plan = "ops" takes, or else what fits with fewer buffers."""
    for buffers in range(tiler.default_buffers, fewest_buffers - 1, -1):
        with suppress(TilespadError):
            return scheduled(tiler.under("ops", buffers)).tile
    return scheduled(tiler.under("graph", fewest_buffers)).tile


class Shortlister:
    """It prices the usual mappings on a fine grid of tiles and most on a coarse one, and moves from
    the best to their neighbours.

    With `on_chip`, it also finds those that are good only once the operands have homes. It ranks
    those in the DRAM under each of the `slowdowns` of that memory.
    """

    def __init__(
        self,
        tiler: Tiler,
        menu: Menu,
        weights: Weights,
        scope: Scope,
        *,
        on_chip: bool,
        slowdowns: Sequence[float] = (1,),
    ) -> None:
        self._tiler, self._menu, self._weights, self._scope = tiler, menu, weights, scope
        self._sieve, self._slowdowns = Sieve(tiler, menu), slowdowns
        nearest = (shared_memories(tiler.hardware) or own_memories(tiler.hardware))[0]
        self._places = [Source(), *[Source(nearest, 1)] * on_chip]

    def picks(self) -> Picks:
        """Among all the tiles that are allowed. Raises if none will do."""
        (grid_of, fixed), scope = candidates(self._tiler, self._menu), self._scope
        if not is_tile_open(self._tiler):
            return self.picks_among([grid_of(scope.tiles)])
        grids = [grid_of(tiles) for tiles in (scope.tiles, scope.fine_tiles) if tiles]
        return self.picks_among(grids, fixed)

    def picks_among(self, grids: Sequence[Grid], fixed: Mapping[int, int] | None = None) -> Picks:
        """A coarse grid, and perhaps a fine one. Told the `fixed` loops, it moves along others."""
        table, breadths = self._first_tiles(grids)
        kept, families = list[Picks](), []
        for is_cut in (False, True):
            tiles = np.flatnonzero(self._as_cut(table.is_cut) == is_cut)
            rows = Rows.of(tiles, 0 * tiles).crossed("nest", range(len(self._menu.nests)))
            if len(tiles) > _FEW_TILES:
                if not breadths[tiles].any():
                    breadths[tiles] = _COARSE
                families.append(self._expanded(table, rows, breadths, is_cut=is_cut))
            elif len(tiles):
                kept.append(_picks_of(table, rows))
        for rounds_left in range(0 if fixed is None else self._scope.rounds, -1, -1):
            if not (families := [demands for demands in families if len(demands.ones)]):
                break
            ranks, sizes = self._ranks(families)
            kept += [
                _picks_of(demands.table, demands.rows.picked(some < self._scope.kept))
                for demands, some in zip(families, ranks, strict=True)
            ]
            families = [
                self._near(demands, (rank == 0) & (size > most - _REFINED_SIZES), fixed or {})
                for demands, rank, size in zip(families, ranks, sizes, strict=True)
                if rounds_left and (most := size.max(initial=-1, where=rank == 0)) >= 0
            ]
        if not kept:
            raise self._sieve.failure()
        return Picks(*(np.concatenate(parts, axis=-1) for parts in zip(*kept, strict=True)))

    def priced(self, picks: Picks) -> list[Prices]:
        """All mappings of those that leave the reduced loops whole, and of the others."""
        grid, tiles = Grid(self._tiler, list(picks.extents)).distinct()
        table, count, families = TileTable(self._tiler, grid), len(self._menu.nests), []
        distinct = np.flatnonzero(np.bincount(tiles * count + picks.nests))
        every = Rows.of(*np.divmod(distinct, count))
        for is_cut in (False, True):
            if len((rows := every.picked(self._as_cut(table.is_cut[every.tile]) == is_cut)).tile):
                families.append(self._expanded(table, rows, _EVERYTHING, is_cut=is_cut))
        if not (families := [demands for demands in families if len(demands.ones)]):
            raise self._sieve.failure()
        return list(map(Prices, self._sieve.most_split(families)))

    def _first_tiles(self, grids: Sequence[Grid]) -> tuple[TileTable, Array]:
        """With how many mappings are tried on each."""
        scope, parts = self._scope, self._worth_pricing(grids)
        grid, numbers = reduce(Grid.joined, parts).distinct()
        breadths = np.full(grid.shape, _PLAIN)
        breadths[numbers[: parts[0].shape[0]]] = _COARSE
        # The usual mappings have two buffers each, for which the largest tiles leave no room.
        order = np.argsort(grid.product(grid.counts, range(len(grid.own))), kind="stable")
        breadths[order[: scope.largest]] = _COARSE
        plain = order[breadths[order] == _PLAIN]
        most = scope.most_usual * min(
            self._tiler.hardware.cores, 4
        )  # tiles must also share out well
        if len(plain) > most:
            is_kept = breadths > _PLAIN
            is_kept[plain[np.linspace(0, len(plain) - 1, int(most)).astype(int)]] = True
            grid, breadths = grid.subset(is_kept), breadths[is_kept]
        return TileTable(self._tiler, grid), breadths

    def _as_cut(self, is_cut: Array) -> Array:
        """Tiles that are priced with one layout are priced together, in half the time."""
        return is_cut | (self._tiler.is_cut_alike and not self._weights.on_chip_pj)

    def _worth_pricing(self, grids: Sequence[Grid]) -> list[Grid]:
        """The tiles that could do, in a row, without those that are needlessly small."""
        tiler, scope, masks = self._tiler, self._scope, list(map(self._sieve.tiles, grids))
        cuts = [grid.for_each(grid.product(grid.counts, range(len(grid.own)))) for grid in grids]

        def fewest_among(masks: Sequence[Array]) -> float:
            return float(
                min(n.min(initial=np.inf, where=m) for n, m in zip(cuts, masks, strict=True))
            )

        smallest = cuts[0].max(initial=0, where=masks[0])  # in case no other fits after all
        # The sieve counts on one buffer each, and traffic grows faster than a tile shrinks.
        fewest = fewest_among(masks) * self._menu.bufferings[0].buffers ** 2
        fewest = max(fewest, _CUTS_PER_CORE * tiler.hardware.cores)
        if math.prod(tiler.loops[loop] for loop in tiler.reduced) <= scope.short_sum:
            uncut = [mask & ~grid.is_cut for grid, mask in zip(grids, masks, strict=True)]
            if fewest_among(uncut) <= 2 * fewest < smallest / scope.most_cuts:
                masks, smallest = uncut, cuts[0].max(initial=0, where=uncut[0])
        return [
            grid.subset(mask & ((count <= scope.most_cuts * fewest) | (count == smallest)))
            for grid, mask, count in zip(grids, masks, cuts, strict=True)
        ]

    def _expanded(self, table: TileTable, rows: Rows, breadths: Any, *, is_cut: bool) -> Demands:
        """With the sharings, holds and bufferings that could do, at each tile's breadth."""
        menu, sieve, breadths = self._menu, self._sieve, np.full(len(table.is_cut), breadths)
        suits = np.array([self._suits(breadth) for breadth in range(_EVERYTHING + 1)])
        chosen, sharing = np.nonzero(suits[breadths[rows.tile], rows.nest])
        running = sieve.running(table, rows.picked(chosen)._replace(sharing=sharing), is_cut=is_cut)
        is_tried = np.ones((len(suits), 1, len(menu.holds), len(menu.bufferings)), bool)
        is_tried[:_EVERYTHING, ..., 3:] = is_tried[_PLAIN, :, 1:] = False
        is_tried[_PLAIN, ..., : min(2, len(menu.bufferings) - 1)] = False
        is_tried = is_tried & self._could_gain[:, :, None]
        is_tried = is_tried[breadths[running.rows.tile], running.rows.nest]
        if not self._scope.is_wide and menu.is_buffering_free and (breadths == _COARSE).any():
            # Single buffers are tried only on the tiles that have no room for two.
            has_room = table.flat(table.grid.may_fit(self._tiler, 2))[running.rows.tile, None]
            is_tried[..., 0] &= ~has_room
            is_tried[..., 2] &= has_room
        chosen, holds, buffering = np.nonzero(is_tried)
        every = running.picked(chosen, holds=holds, buffering=buffering)
        return every.picked(sieve.fitting(every))

    def _near(self, demands: Demands, chosen: Array, fixed: Mapping[int, int]) -> Demands:
        """The chosen mappings on neighbouring tiles."""
        rows, is_cut = demands.rows.picked(chosen), demands.is_cut
        near, origins = neighbours(self._tiler, demands.table.grid.subset(rows.tile), fixed)
        allowed = self._sieve.tiles(near) & (self._as_cut(near.is_cut) == is_cut)
        grid, tiles = near.subset(allowed).distinct()
        rows = rows.picked(origins[allowed])._replace(tile=tiles)
        running = self._sieve.running(TileTable(self._tiler, grid), rows, is_cut=is_cut)
        return running.picked(self._sieve.fitting(running))

    def _suits(self, breadth: int) -> Array:
        """By nest and sharing. Loops are divided in ways only for sums that are carried, or pins."""
        tiler, menu = self._tiler, self._menu
        most = max(sharing.cores for sharing in menu.sharings)
        has_one = self._scope.is_wide or breadth == _EVERYTHING
        counts = {most, 1} if has_one else {most}
        in_blocks = [
            not s.ways and (breadth == _EVERYTHING or s.cores in counts) for s in menu.sharings
        ]
        has_one = has_one or not any(sharing.ways for sharing in menu.sharings)
        in_ways = [
            breadth > _PLAIN and (bool(s.ways) or (s.cores == 1 and has_one)) for s in menu.sharings
        ]
        is_plain = [set(nest[len(tiler.parallel) :]) == set(tiler.reduced) for nest in menu.nests]
        suits = [in_blocks if plain else in_ways for plain in is_plain]
        return np.asarray(np.array(suits) | bool(menu.pins))

    @cached_property
    def _could_gain(self) -> Array:
        """By nest and set of holds: whether each of them could save a load."""
        tiler, menu = self._tiler, self._menu
        operands = tiler.layout(tiler.smallest())[0]

        def reloaded(nest: Shape) -> Iterator[str]:
            for operand in operands:
                loops = operand.turns_with(tiler.loops)
                varies = [loop in loops for loop in nest if tiler.loops[loop] > 1]
                if varies != sorted(varies, reverse=True) or tiler.pattern.kind == "reduction":
                    yield operand.reuse

        by_nest = (set(reloaded(nest)) for nest in menu.nests)
        return np.array([[some <= labels for some in menu.holds] for labels in by_nest])

    def _ranks(self, families: Sequence[Demands]) -> tuple[list[Array], list[Array]]:
        """Each row's best rank in its kind, with all operands in one of the places; and its size."""
        scope, ends = self._scope, np.cumsum([len(demands.ones) for demands in families])[:-1]
        total_bytes, cores, bufferings = np.concatenate(
            [
                (d.total_bytes(), d.cores, 2 * d.rows.buffering + d.of_tiles(d.table.is_cut))
                for d in families
            ],
            axis=1,
        )
        best, sizes = np.full(len(cores), np.inf), (2 * np.log2(total_bytes)).astype(int)
        is_alone = (cores == 1) & (self._tiler.hardware.cores > 1) & scope.is_wide
        kinds = ((sizes * 8 + bufferings) * 2 + is_alone).astype(np.int16)
        for parts in zip(*(self._costs(Prices(demands)) for demands in families), strict=True):
            costs, least = np.concatenate(parts), np.full(sizes.max() + 1, np.inf)
            np.minimum.at(least, sizes, costs)
            limits = scope.hopeless * np.minimum.accumulate(least)
            limits = np.minimum(limits, scope.worst * least.min())
            order = np.flatnonzero((costs <= limits[sizes]) | is_alone)
            order = order[np.lexsort((costs[order], kinds[order]))]
            ranks = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
            best[order] = np.minimum(best[order], ranks)
        return np.split(best, ends), np.split(sizes, ends)

    def _costs(self, prices: Prices) -> Iterator[Array]:
        for place in self._places:
            sources = [Source() if is_copied(o) else place for o in self._tiler.streamed]
            found = prices.estimate(sources, frozenset())
            for times in (1,) if place.memory else self._slowdowns:
                yield prices.costs(found.slowed(times), self._weights)


def _picks_of(table: TileTable, rows: Rows) -> Picks:
    return Picks(np.array([extent[rows.tile] for extent in table.grid.own]), rows.nest)
