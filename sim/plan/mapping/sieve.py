"""Dropping the mappings that repeat another, do not fit or miss a pin; and why none is left."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilespad._support import limits
from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import Array
from tilespad.tiling.allocation import may_be_placed
from tilespad.tiling.demands import Demands, Rows
from tilespad.tiling.grid import Grid
from tilespad.tiling.menu import Menu
from tilespad.tiling.pins import Pins
from tilespad.tiling.request import fitted, needs_text
from tilespad.tiling.reuse import among
from tilespad.tiling.tile_table import TileTable
from tilespad.tiling.tiler import Tiler

# The test that the last mappings failed is the one to report.
_DERIVED, _HALO, _ORDER, _SPLIT, _CORES, _KEEP, _ROOM = range(7)


class NoRoomError(TilespadError):
    """Pins ask for more than the SRAMs hold."""


class Sieve:
    """For one tiler."""

    def __init__(self, tiler: Tiler, menu: Menu) -> None:
        self.tiler, self.menu = tiler, menu
        self._failures: dict[int, Callable[[], TilespadError]] = {}

    def failure(self) -> TilespadError:
        """Why nothing passed."""
        return self._failures[max(self._failures)]()

    def tiles(self, grid: Grid) -> Array:
        """Whether each could do."""
        tiler, allowed, first = self.tiler, np.ones(grid.shape, bool), 0
        for loops in tiler.named.values():  # a name's inner loops fill first
            for outer, inner in itertools.pairwise(loops) if len(allowed.flat) > 1 else ():
                allowed &= (grid.extents[outer] == 1) | (grid.counts[inner] == 1)
        for number, layer in enumerate(tiler.layers):
            pins = layer.schedule.mapping
            for name, wanted in pins.tile.items() if number else ():
                loops = tuple(first + loop for loop in layer.named[name])
                size = math.prod(tiler.loops[loop] for loop in loops)
                is_met = grid.product(grid.extents, loops) == min(wanted, size)
                reason = (
                    "computed depth first, its tile is what its reader's tile reaches; pin that"
                )
                allowed = self._passing(allowed, is_met, _DERIVED, pins, "tile", reason)
            for operand in tiler.streamed:
                if operand.layer == number and operand.name in pins.keep:
                    is_met = np.logical_not(operand.has_halos(tiler.loops, grid.extents))
                    reason = (
                        f"neighbouring tiles of {operand.name!r} overlap, so their halos are loaded "
                        "twice; leave the rows, columns and taps whole"
                    )
                    allowed = self._passing(allowed, is_met, _HALO, pins, "keep", reason)
            reads = [o.name for o in tiler.streamed if o.role == "input"]
            for name in (name for name in pins.keep if reads.count(name) > 1):
                reason = f"{reads.count(name)} layers of its chain load {name!r}; remove it"
                allowed = self._passing(allowed, False, _HALO, pins, "keep", reason)
            first += len(layer.loops)
        may_fit = grid.may_fit(tiler, 1)
        if not (allowed & may_fit).any():  # then the smallest will say how much is lacking
            elements = np.broadcast_to(
                grid.product(grid.extents, range(len(tiler.loops))), grid.shape
            )
            may_fit = elements == elements.min(initial=np.inf, where=allowed)
        return np.asarray(allowed & may_fit)

    def running(self, table: TileTable, rows: Rows, *, is_cut: bool) -> Demands:
        """By their loops alone, before buffers are thought of."""
        pins, split, tiler = self.menu.pins, self.menu.split, self.tiler
        demands = Demands(table, self.menu, rows, is_cut=is_cut)
        reason = (
            "the cores take jobs as they come free, so none can carry sums from one job to another; "
            'set schedule.dealing = "blocks"'
            if self.menu.can_carry_sums
            else "the op makes several passes over a row, so its reduced loops must be innermost"
        )
        allowed = self._passing(demands.ones > 0, demands.is_legal, _ORDER, pins, "order", reason)
        if split is not None:
            is_met = (demands.cores > 1) | (not pins.split or tiler.hardware.cores == 1)
            for level in demands.levels:
                is_met = is_met & (among(level.loop, split) | ~level.is_shared)
            reason = "none of these loops has several tiles for the cores to share; cut one finer"
            if tiler.schedule.dealing != "blocks":
                reason = 'the cores take jobs as they come free; set schedule.dealing = "blocks"'
            allowed = self._passing(allowed, is_met, _SPLIT, pins, "split", reason)
        if tiler.pattern.parts:
            shared = sum((level.loop == 0) & level.is_shared for level in demands.levels)
            is_met = demands.ones * shared > 0
            reason = "the cores cannot share out the parts of the reduced loop; pin less"
            allowed = self._passing(allowed, is_met, _CORES, pins, [*pins.keys, ""][0], reason)
        for pins in (layer.schedule.mapping for layer in tiler.layers):
            if pins.cores:
                reason = (
                    "the tiles cannot be shared out among that many; cut a loop finer, or use fewer"
                )
                is_met = demands.cores == pins.cores
                allowed = self._passing(allowed, is_met, _CORES, pins, "cores", reason)
        rest = (rows.tile * len(self.menu.holds) + rows.holds) * len(
            self.menu.bufferings
        ) + rows.buffering
        keys = demands.fingerprint * np.uint64(rest.max(initial=0) + 1) + rest.astype(np.uint64)
        passed = np.flatnonzero(allowed)
        return demands.picked(passed[np.sort(np.unique(keys[passed], return_index=True)[1])])

    def fitting(self, demands: Demands) -> Array:
        """Whether the buffers may fit, and hold what must be kept."""
        tiler = self.tiler
        if not len(demands.ones):
            return demands.ones > 0
        allowed = demands.is_distinct
        for number, layer in enumerate(tiler.layers):
            pins = layer.schedule.mapping
            each = zip(demands.operands, demands.copies, strict=True) if pins.buffers else ()
            for label in pins.buffers.keys() - {
                o.label for o, n in each if o.layer == number and n.any()
            }:
                reason = f"with this tile or unit, {label!r} has no buffers; remove it"
                allowed = self._passing(allowed, False, _KEEP, pins, "buffers", reason)
        for position, operand in enumerate(tiler.streamed):
            pins, reuses = tiler.layers[operand.layer].schedule.mapping, demands.uses.reuses
            if operand.role == "input" and operand.name in pins.keep and position in reuses:
                held = reuses[position].tiles_to_hold
                most = pins.buffers.get(operand.name, limits.HELD_TILES)
                reason = (
                    f"in this order {operand.name!r} has {int(np.min(held)):,} tiles to hold at once, "
                    f"and at most {most:,} buffers; use larger tiles or another order"
                )
                allowed = self._passing(allowed, held <= most, _KEEP, pins, "keep", reason)
        if allowed.any():
            self._failures[_ROOM] = lambda: self.too_large(demands, allowed)
        return np.asarray(allowed & may_be_placed(demands.needs(), tiler.rooms))

    def most_split(self, families: Sequence[Demands]) -> Iterator[Demands]:
        """Where a split is pinned, those in which the cores share the most of its loops."""
        shared = [sum(level.is_shared for level in one.levels) * one.ones for one in families]
        most = max(some.max() for some in shared) if self.menu.split else 0
        for one, some in zip(families, shared, strict=True):
            if some.min() >= most:
                yield one
            elif some.max() >= most:
                yield one.picked(some == most)

    def too_large(self, demands: Demands, allowed: Any = True) -> TilespadError:
        """For mappings of which none fits."""
        tiler, pins = self.tiler, self.menu.pins
        least = demands.choice(int(np.where(allowed, demands.total_bytes(), np.inf).argmin()))
        needs = needs_text(tiler, least.tile, least.buffers, least.copies)
        if not tiler.fits(least.tile, least.buffers):
            if not tiler.derived:
                fitted(tiler, least.buffers)  # raises if no pin is to blame
            keys = ["tile", "keep", "order"]
        else:
            keys = ["keep", "buffers"]
        for key in (key for key in keys if key in pins.keys):
            others = ", ".join(other for other in pins.keys if other != key)
            given = f"with the pinned {others}, " if others else ""
            error = pins.unmet(key, f"{given}even the smallest mapping {needs}; pin less")
            return NoRoomError(*error.args)
        return TilespadError(f"no mapping fits: even the smallest {needs}")

    def _passing(
        self, allowed: Array, is_met: Any, test: int, pins: Pins, key: str, reason: str
    ) -> Array:
        left = np.asarray(allowed & is_met)
        if allowed.any() and not left.any():
            self._failures[test] = lambda: pins.unmet(key, reason) if key else TilespadError(reason)
        return left
