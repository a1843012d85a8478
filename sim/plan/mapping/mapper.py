"""Choosing one tiler's tile, loop order, buffers and cores, wherever its operands live.

Candidates are pruned by capacity and priced, and the best few simulated.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tilespad.accel.counters.energy import dram_pj_per_byte
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import Homes
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import pools_of, shared_memories
from tilespad.sim.plan.mapping.effort import THOROUGH, Effort, for_pins
from tilespad.sim.plan.mapping.scouting import scouted
from tilespad.sim.plan.mapping.shortlist import Shortlister, candidates, is_tile_open
from tilespad.sim.plan.mapping.sieve import Sieve
from tilespad.sim.plan.mapping.trials import TIE, Priced, Simulated, Trials, is_foreseeable, plan_of
from tilespad.tiling.allocation import Room, can_place, may_be_placed
from tilespad.tiling.candidates import neighbours
from tilespad.tiling.grid import Grid, ascending
from tilespad.tiling.menu import Menu
from tilespad.tiling.plan import Plan
from tilespad.tiling.prices import Estimate, Prices, Source, Weights
from tilespad.tiling.tiler import Tiler

# What a mapping costs beside its cycles. Free SRAM is where later ops' weights go.
_ROOM_WEIGHT = 0.004  # of the cycles, for taking all the room
_HIDDEN_HOST_WEIGHT = 0.25
_REREAD, _WAITING = 1.5, 1.1  # times an op's own bytes, and times its kernels' cycles
_EARLY_DRAM_WEIGHT = 0.1  # before any setting is known
_RECENT_SETTINGS = 16


class Setting(NamedTuple):
    """All that a mapping's cost depends on, beside the pattern."""

    sources: tuple[Source, ...]  # for each input and output
    rooms: tuple[Room, ...]
    cores: int
    dram_weight: float  # what a cycle of the DRAM's costs, beside one of the op's own
    is_first: bool = False  # nothing hides the host's preparation

    def as_priced(self) -> "Setting":
        """Equal for those that differ only in which of some like SRAMs holds what."""
        sources = tuple(source.as_priced() for source in self.sources)
        rooms = (Room("", 0, room.size_bytes, room.holds) for room in self.rooms)
        return self._replace(sources=sources, rooms=tuple(sorted(rooms)))


class _Costed(NamedTuple):
    """A family of mappings in one setting."""

    prices: Prices
    found: Estimate
    cost: Array
    rows: Array  # of those that may fit


def dram_energy_weight(hardware: Hardware, cycles_per_pj: float) -> float:
    """What the energy of a cycle of the DRAM's is worth."""
    return cycles_per_pj * dram_pj_per_byte(hardware) * hardware.dram_bytes_per_cycle


class Mapper:
    """Serves every pattern that differs from its own in the tensors' names alone.

    It raises if nothing fits, or a pin cannot be met. `cycles_per_pj` is what energy is worth.
    """

    def __init__(self, tiler: Tiler, effort: Effort, cycles_per_pj: float = 0) -> None:
        self._tiler, self._menu = tiler, Menu(tiler)
        self._effort, self._cycles_per_pj = effort, cycles_per_pj
        self._buffer_sizes = cache(tiler.buffer_sizes)
        self._costed = lru_cache(_RECENT_SETTINGS)(self._costs_in)
        self._best: dict[Setting, Priced | None] = {}
        self._simulated: dict[tuple[Source, ...], Simulated] = {}
        self._chosen: dict[Setting, Priced] = {}
        # The last bit of a sum follows its tile's shape, which homes must then not change.
        is_exact = tiler.schedule.fuse is False and tiler.schedule.plan == "graph"
        is_fixed = is_exact and bool(
            tiler.pattern.kind in ("contraction", "attention") or tiler.pattern.parts
        )
        size_bytes = sum(operand.access.tensor.size_bytes for operand in tiler.streamed)
        is_small = size_bytes < effort.least_bytes and not self._menu.pins
        self._can_refine = is_tile_open(tiler) and not is_exact
        self._can_refine &= effort == THOROUGH or not is_small
        is_bound = is_exact or any(layer.schedule.mapping for layer in tiler.layers)
        scope = for_pins(effort) if is_bound else effort.scope
        self._scope = scope.coarse() if is_small else scope
        # Without a shared SRAM, several cores give no tensor of a chain a home that its mapper sees.
        has_homes = not tiler.derived or pools_of(tiler.hardware, tiler.hardware.cores)
        on_chip = bool(has_homes) and not is_fixed
        if effort.is_careful or is_bound:
            shortlister = self._shortlister(on_chip=on_chip)
            self._families = shortlister.priced(shortlister.picks())
        else:
            self._families = scouted(tiler, self._early_weights(), self._scope, on_chip=on_chip)
            if not tiler.derived and self._is_starved():
                self._scope = for_pins(effort)
                shortlister = self._shortlister(on_chip=on_chip)
                self._families = self._families + shortlister.priced(shortlister.picks())
        if is_fixed or self._menu.pins:
            best = self.price(self._in_dram())
            if best is None:
                raise Sieve(tiler, self._menu).too_large(self._families[0].demands)
            if is_fixed:
                self._families = self._among(Grid.of_tiles(tiler, [best.choice.tile]))

    def in_place(self, sources: Sequence[Source]) -> frozenset[int]:
        """The operands that kernels use where they lie."""
        return frozenset(
            position
            for position, (memory, share) in enumerate(sources)
            if memory and share == 1 and self._tiler.can_use_in_place(position, memory)
        )

    def price(self, setting: Setting) -> Priced | None:
        """The best estimate; None if nothing fits."""
        if setting not in self._best:
            self._best[setting] = next(self._ranked(setting, self._families), None)
        return self._best[setting]

    def choose(
        self, tiler: Tiler, setting: Setting, homes: Homes, slight_cycles: float = 0
    ) -> tuple[Plan, Priced]:
        """The plan for one of the patterns that this serves, and its cycles.

        In a large graph, one that takes less than `slight_cycles` is not worth simulating.
        """
        tiler = tiler.within(setting.rooms, self.in_place(setting.sources))
        if setting not in self._chosen:
            self._chosen[setting] = self._search(tiler, setting, homes, slight_cycles)
        best = self._chosen[setting]
        return plan_of(tiler, best.choice, homes), best

    def _search(self, tiler: Tiler, setting: Setting, homes: Homes, slight_cycles: float) -> Priced:
        effort, families = self._effort, self._families
        cheapest = self.price(setting)
        assert cheapest
        is_settled = cheapest.cycles < slight_cycles or is_foreseeable(cheapest, tiler.hardware)
        if is_settled and not effort.is_careful:
            effort = effort._replace(simulations=0)
        known = self._simulated.setdefault(setting.sources, {})
        trials = Trials(tiler, homes, self._weights(setting).dram_cycle, effort.steps, known)
        run = trials.explore if effort == THOROUGH else trials.run
        run(self._ranked(setting, families), effort.simulations, effort.worth)
        centre = None
        for _ in range(effort.refinements * self._can_refine):
            best = trials.best() or next(self._ranked(setting, families))
            if centre == (centre := best.choice.tile):
                break
            around = Grid.of_tiles(self._tiler, [centre])
            fixed = candidates(self._tiler, self._menu)[1]
            near = neighbours(self._tiler, around, fixed, in_pairs=True)[0]
            if near.shape == (1,):
                break
            on_chip = any(memory for memory, _ in setting.sources)
            families = self._families + self._among(near, on_chip=on_chip)
            run(self._ranked(setting, families), effort.simulations // 3, effort.worth)
        cheapest = next(self._ranked(setting, families)) if centre else cheapest
        return trials.winner(next(self._ranked(setting, families, TIE * cheapest.cost)))

    def _is_starved(self) -> bool:
        """Whether the best mapping so far waits for tiles that it loads again and again.

        Its time then hangs on the last byte of room, and on how slow the DRAM really is.
        """
        tiler, hardware = self._tiler, self._tiler.hardware
        sizes = [operand.access.tensor.size_bytes for operand in tiler.streamed]
        inputs = sorted(sizes[: len(tiler.pattern.inputs)])
        if any(min(inputs[-2:], default=0) <= m.size_bytes for m in shared_memories(hardware)):
            return False  # a factor can have a home
        if not (best := next(self._ranked(self._in_dram(), self._families), None)):
            return False
        least_cycles = _REREAD * sum(sizes) / hardware.dram_bytes_per_cycle
        is_waiting = best.cycles > _WAITING * best.kernel_cycles
        return is_waiting and best.dram_cycles > max(least_cycles, best.cycles / 2)

    def _in_dram(self) -> Setting:
        """The op alone on the chip, with no operand at home there."""
        tiler = self._tiler
        sources = (Source(),) * len(tiler.streamed)
        return Setting(sources, tuple(tiler.rooms), tiler.hardware.cores, 0)

    def _among(self, grid: Grid, *, on_chip: bool = True) -> list[Prices]:
        shortlister = self._shortlister(on_chip=on_chip)
        return shortlister.priced(shortlister.picks_among([grid]))

    def _shortlister(self, *, on_chip: bool) -> Shortlister:
        weights = self._early_weights()
        return Shortlister(self._tiler, self._menu, weights, self._scope, on_chip=on_chip)

    def _early_weights(self) -> Weights:
        return self._weights(Setting((), (), 0, _EARLY_DRAM_WEIGHT, is_first=True))

    def _weights(self, setting: Setting) -> Weights:
        is_exposed = setting.is_first or self._tiler.schedule.staging == "copy"
        dram = setting.dram_weight + dram_energy_weight(self._tiler.hardware, self._cycles_per_pj)
        return Weights(1 if is_exposed else _HIDDEN_HOST_WEIGHT, dram, self._cycles_per_pj)

    def _ranked(
        self, setting: Setting, families: Sequence[Prices], most_cost: float | None = None
    ) -> Iterator[Priced]:
        """The mappings that fit, cheapest first; or up to `most_cost`, by their DRAM traffic."""
        in_place = self.in_place(setting.sources)
        costed, keys = self._costed(setting.as_priced(), in_place, tuple(families), most_cost)
        starts = list(accumulate((len(one.rows) for one in costed), initial=0))
        for index in ascending(keys):
            family = bisect_right(starts, index) - 1
            prices, found, cost, rows = costed[family]
            row = rows[index - starts[family]]
            choice = prices.demands.choice(row, in_place)
            wanted = self._buffer_sizes(choice.tile, choice.buffers, choice.copies)
            if can_place(wanted, setting.rooms):
                parts = (*found[:3], prices.kernel_cycles, cost)
                yield Priced(choice, *(float(part[row]) for part in parts))

    def _costs_in(
        self,
        setting: Setting,
        in_place: frozenset[int],
        families: Sequence[Prices],
        most_cost: float | None,
    ) -> tuple[list[_Costed], Array]:
        """With what the rows of all of them are ranked by."""
        room_bytes = max(1, sum(room.size_bytes for room in setting.rooms))
        weights, costed, keys = self._weights(setting), [], [np.empty(0)]
        for prices in families:
            demands = prices.demands
            may_fit = may_be_placed(demands.needs(in_place), setting.rooms)
            if not (may_fit := may_fit & (demands.cores <= setting.cores)).any():
                continue
            found = prices.estimate(setting.sources, in_place)
            key = cost = prices.costs(found, weights)
            cost *= 1 + _ROOM_WEIGHT * demands.total_bytes(in_place) / room_bytes
            if most_cost is not None:
                key = np.where(cost <= most_cost, found.dram_cycles + cost * 1e-3, math.inf)
            (rows,) = (may_fit & np.isfinite(key)).nonzero()
            costed.append(_Costed(prices, found, cost, rows))
            keys.append(key[rows])
        return costed, np.concatenate(keys)
