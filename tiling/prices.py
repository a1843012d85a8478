"""What the mappings of one pattern would take, for many tiles at once and without simulating.

Kernels and transfers are priced by the machine's own functions. What is added here is only how a
core overlaps them, and that just ranks: the mapper simulates the best few.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad.accel.cost.arithmetic import larger, smaller
from tilespad.accel.cost.least import LeastCost
from tilespad.accel.counters.energy import energy_pj, host_pj_per_cycle
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip, own_memories
from tilespad.tiling.demands import Demands
from tilespad.tiling.reuse import turns_of

_SHARE_STEPS = 16
# These settle ties for the quicker simulation.
_CYCLES_PER_STEP = 0.5
_SHARE_PER_DOUBLING, _FEW_STEPS = 0.002, 64


class Source(NamedTuple):
    """Where an operand lives: this share of it in `memory`, and the rest in the DRAM."""

    memory: OnChip | None = None
    share: float = 0

    @classmethod
    def of(cls, memory: OnChip, share: float) -> "Source":
        """With the share rounded down to a few steps, so that prices recur."""
        return cls(memory, min(1, share * _SHARE_STEPS // 1 / _SHARE_STEPS))


class Weights(NamedTuple):
    """What things cost, in cycles of the op's own."""

    host_cycle: float
    dram_cycle: float
    on_chip_pj: float = 0


class Estimate(NamedTuple):
    """An entry for each mapping."""

    cycles: Array
    dram_cycles: Array
    shared_cycles: Array  # of the shared SRAMs' bandwidth
    moving_pj: Array  # in the SRAMs, for transfers

    def slowed(self, times: float) -> "Estimate":
        """Roughly, if the DRAM took so many times as long."""
        if times == 1:
            return self
        dram_cycles = times * self.dram_cycles
        return self._replace(cycles=larger(self.cycles, dram_cycles), dram_cycles=dram_cycles)


class _Transfers(NamedTuple):
    """Those of one operand in one direction, on the busiest core."""

    count: Any
    buffers: Any
    one: LeastCost  # of an average tile
    dram_bytes: Any  # for each, on all cores together
    shared_cycles: Any
    cycles: Any  # of one, among those of the other cores
    pj: Any


class Prices:
    """Of the mappings in `demands`."""

    def __init__(self, demands: Demands) -> None:
        self.demands = demands
        self._tiler, self._table = demands.tiler, demands.table
        self._hardware = demands.tiler.hardware
        self._moves = cache(demands.moves)
        self._known: dict[tuple[int, Source, bool, bool], _Transfers] = {}

    def fed_by(self, hardware: Hardware) -> "Prices":
        """As `TileTable.fed_by`. The two share what the kernels take, and what is moved."""
        _ = self.kernel_cycles, self._for_steps
        other = copy.copy(self)
        other._hardware, other._table, other._known = hardware, self._table.fed_by(hardware), {}
        return other

    @property
    def host_cycles(self) -> Array:
        """For staging."""
        return self.demands.of_tiles(self._table.host_cycles())

    def costs(self, found: Estimate, weights: Weights) -> Array:
        """One number for each mapping, in cycles. Those too long to simulate come last."""
        steps = self.demands.steps
        cost = found.cycles + weights.dram_cycle * found.dram_cycles + _CYCLES_PER_STEP * steps
        cost += weights.host_cycle * self.host_cycles
        if weights.on_chip_pj:
            host_pj = self.host_cycles * host_pj_per_cycle(self._hardware)
            cost += weights.on_chip_pj * (found.moving_pj + self._kernels_pj + host_pj)
        return np.asarray(cost * self._for_steps)

    @cached_property
    def _for_steps(self) -> Array:
        steps = self.demands.steps
        doublings = np.log2(np.maximum(1, steps / _FEW_STEPS))
        return np.where(steps > limits.STEPS_PER_OP, 1e6, 1 + _SHARE_PER_DOUBLING * doublings)

    def estimate(self, sources: Sequence[Source], in_place: frozenset[int]) -> Estimate:
        """`sources` has an entry for each input and output."""
        hardware, demands, overlap = self._hardware, self.demands, self._tiler.schedule.overlap
        loads, stores = self._all_transfers(sources, in_place)
        moved, tiles, kernels = loads + stores, demands.own_tiles, self.kernel_cycles
        is_serial = (demands.buffers == 1) | (not overlap and bool(loads and stores))
        last_step = sum(full for _, full, _ in self._steps)
        (head, reading), (tail, writing) = _first_and_rest(loads), _first_and_rest(stores)

        # A load hides behind the kernels that run before its turn; rare ones queue behind the rest.
        turns = larger(1, *(load.count for load in loads))
        depth = smaller(demands.buffers, larger(1, *(load.buffers for load in loads)))
        ahead_cycles = np.where(is_serial, 0, (depth - 1) * kernels / turns)
        wait = larger(0, *(load.one.latency_cycles - load.one.channel_cycles for load in loads))
        is_lone = [is_serial | (load.buffers == 1) for load in loads]
        pairs = list(zip(loads, is_lone, strict=True))
        stalls = wait * larger(0, *((load.count - 1) * lone for load, lone in pairs))
        for load, lone in pairs:
            hidden = ahead_cycles * ~lone
            ahead = sum(
                other.cycles * (other.count > load.count if later else other.count >= load.count)
                for later, other in _others(loads, load)
            )
            exposed = larger(0, ahead + load.cycles - hidden) - larger(0, ahead - hidden)
            stalls = stalls + larger(0, load.count - 1) * exposed
        # A lone output buffer drains while the next loads arrive, or its sums grow.
        behind = (head * is_serial if overlap else 0) if self._steps else 0
        behind = behind + (kernels / tiles - last_step) * overlap * self._has_own_sums
        for store in stores[:1]:
            drains = is_serial | (store.buffers == 1)
            count = larger(*(one.count for one in stores))
            stalls = stalls + drains * (count - 1) * larger(0, tail - behind)

        scale = demands.tiles / (tiles * demands.cores)  # some cores have fewer
        dram_cycles = (
            scale * sum(t.count * t.dram_bytes for t in moved) / hardware.dram_bytes_per_cycle
        )
        shared_cycles = scale * sum(one.count * one.shared_cycles for one in moved)
        memory_cycles = larger(dram_cycles, shared_cycles)
        one_port = reading + writing if hardware.dma.port == "shared" else 0
        queue = sum(one.count * one.one.queue_cycles for one in moved)
        # A buffer is held from the start of its transfer to the end of its kernels.
        held = [
            (t.count - 1) * (t.one.latency_cycles + kernels / larger(1, t.count)) / t.buffers
            for t in (moved if not self._steps else loads)
        ]
        held += [(t.count - 1) * (t.one.latency_cycles + last_step) / t.buffers for t in stores]
        if not self._steps:  # a copy's one buffer is held for both transfers
            held = [sum(held[: len(moved)])]
        cycles = larger(
            head + kernels + stalls + tail,
            head + larger(reading, writing, one_port, *held) + last_step + tail,
            (memory_cycles + kernels) * (demands.buffers == 1),  # they idle during every kernel
            larger(memory_cycles, queue) + wait + last_step * np.where(is_serial, 1, 0.5),
        )
        moving_pj = scale * demands.cores * sum(one.count * one.pj for one in moved)
        return Estimate(cycles, dram_cycles, shared_cycles, moving_pj)

    def _all_transfers(
        self, sources: Sequence[Source], in_place: frozenset[int]
    ) -> tuple[list[_Transfers], list[_Transfers]]:
        demands, found = self.demands, (list[_Transfers](), list[_Transfers]())

        def add(position: int, source: Source, writing: bool, is_spill: bool) -> None:
            if (key := (position, source, writing, is_spill)) not in self._known:
                count = demands.spills[position] if is_spill else self._moves(position)
                self._known[key] = self._transfers(position, source, count, writing)
            found[writing].append(self._known[key])

        for position, source in enumerate(sources):
            if position not in in_place and position in demands.uses.levels:
                add(position, source, demands.operands[position].role == "output", False)
        for position in demands.spills.keys() - in_place:
            for writing in (False, True):
                add(
                    position,
                    sources[position] if position < len(sources) else Source(),
                    writing,
                    True,
                )
        return found

    def _transfers(self, position: int, source: Source, count: Any, writing: bool) -> _Transfers:
        demands, (memory, share) = self.demands, source
        one, dram_bytes, shared_cycles = LeastCost(), 0, 0
        pj_per_byte = self._memory_of(position).pj_per_byte
        if share < 1:
            far = self._cost(position, None, writing)
            one = LeastCost(*((1 - share) * part for part in far)) if share else far
            dram_bytes = one.dram_bytes * demands.cores
        if memory and share:
            near = self._cost(position, memory, writing)
            one = LeastCost(*(a + share * b for a, b in zip(one, near, strict=True)))
            pj_per_byte += share * memory.pj_per_byte
            if memory.shared:
                feeds = memory.multicast and share == 1 and self._tiler.schedule.dealing == "blocks"
                readers = demands.cores / (demands.readers_abreast(position) if feeds else 1)
                shared_cycles = share * near.dram_bytes / memory.bytes_per_cycle * readers
        dram_cycles = dram_bytes / self._hardware.dram_bytes_per_cycle
        cycles = larger(one.channel_cycles, one.queue_cycles, dram_cycles, shared_cycles)
        buffers = demands.copies[position if demands.copies[position].any() else 0]
        pj = one.dram_bytes * pj_per_byte
        return _Transfers(count, buffers, one, dram_bytes, shared_cycles, cycles, pj)

    def _cost(self, position: int, memory: OnChip | None, writing: bool) -> LeastCost:
        """One transfer of the operand's average tile."""
        cost = self._table.transfer(self.demands.operands[position], memory, writing)
        return LeastCost(*map(self.demands.of_tiles, cost))

    @cached_property
    def kernel_cycles(self) -> Array:
        """Until the busiest core's last kernel ends, if it never waited for a transfer."""
        demands, units = self.demands, dict[str, Any]()
        for unit, _, cycles in self._steps:
            units[unit] = units.get(unit, 0) + cycles
        total, longest = sum(units.values()) * demands.ones, larger(0, *units.values())
        if len(units) < 2 or self._tiler.derived:  # a chain's layers wait for each other
            return np.asarray(total)
        if self._tiler.pattern.attention:  # the units overlap within a job, and about half in all
            chunks = demands.turns / demands.own_tiles
            return np.asarray(longest + (total - longest) * (0.25 + 0.75 / chunks))
        # One unit works beside the other, except on the first tile or the last.
        between = next(iter(self._tiler.feeds), demands.uses.steps[0][0].writes[0])
        turns = demands.turns if self._tiler.feeds else demands.own_tiles
        # Sums that grow side by side take a buffer each, and leave none for the other unit.
        in_use = 1 if self._tiler.feeds else demands.open_sums
        has_spare = (demands.copies[between] > 1) & (demands.copies[between] != in_use)
        return np.where(has_spare, longest + (total - longest) / turns, total)

    @cached_property
    def _has_own_sums(self) -> bool:
        """Whether only a tile's last kernel writes to its output's buffer."""
        return self.demands.operands[self.demands.uses.steps[0][0].writes[0]].role == "scratch"

    @cached_property
    def _steps(self) -> list[tuple[str, Array, Array]]:
        """Each kernel's unit, its cycles on a full tile, and its cycles in all."""
        demands, found = self.demands, []
        for step, levels in demands.uses.steps:
            if step.kernel is None:
                continue
            time = self._table.step_time(step, demands.operands)
            full, across, along = map(demands.of_tiles, time[1:])
            # The busiest core starts with a full tile.
            if self._hardware.cores > 1:
                ahead = across + (1 - across) / demands.own_tiles
                across = np.where(demands.cores > 1, ahead, across)
            found.append((time.unit, full, turns_of(levels) * full * across * along))
        return found

    @cached_property
    def _kernels_pj(self) -> Array:
        demands, total = self.demands, 0
        steps = [step for step, _ in demands.uses.steps if step.kernel]
        for step, (_, full, cycles) in zip(steps, self._steps, strict=True):
            cost, tally = self._table.kernel_cost(step, demands.operands), Tally()
            tally.operations.update(cost.operations)
            moved = zip(step.reads + step.writes, cost.read_bytes + cost.written_bytes, strict=True)
            for position, size_bytes in moved:
                name = self._memory_of(position).name
                tally.read_bytes[name] = tally.read_bytes[name] + size_bytes
            once = sum(energy_pj(tally, self._hardware).values())
            total = total + demands.of_tiles(self._table.flat(once)) * cycles / full
        return np.asarray(total * demands.tiles / demands.own_tiles)

    def _memory_of(self, position: int) -> OnChip:
        role, own = self.demands.operands[position].sram_role, own_memories(self._hardware)
        return next((memory for memory in own if role in memory.holds), own[0])


def _first_and_rest(transfers: Sequence[_Transfers]) -> tuple[Any, Any]:
    """The time until one tile of each is done, and the time of all the others."""
    waits = (
        t.one.latency_cycles - larger(t.one.channel_cycles, t.one.queue_cycles) for t in transfers
    )
    first = larger(0, *waits) + sum(t.cycles * (t.count > 0) for t in transfers)
    return first, sum(larger(0, t.count - 1) * t.cycles for t in transfers)


def _others(loads: Sequence[_Transfers], load: _Transfers) -> Iterator[tuple[bool, _Transfers]]:
    """The other loads, and whether each stands after this one."""
    later = False
    for other in loads:
        if other is load:
            later = True
        else:
            yield later, other
