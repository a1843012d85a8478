"""What the mappings of one pattern would take, for many tiles at once and without simulating.

Kernels and transfers are priced by the machine's own functions. What is added here is only how a
core overlaps them, and that just ranks: the mapper simulates the best few.
"""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad.accel.cost.arithmetic import anywhere, larger, smaller, total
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

    def as_priced(self) -> "Source":
        """Equal for SRAMs that are alike to a transfer, as a core's scratchpads are."""
        return (
            Source(_nameless(self.memory), self.share) if self.memory and self.share else Source()
        )


@lru_cache(maxsize=64)
def _nameless(memory: OnChip) -> OnChip:
    return memory._replace(name="", size_bytes=0, holds=frozenset(), leakage_mw=0)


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
    moving_pj: Callable[[], Array]  # in the SRAMs, for transfers; few objectives ask for it

    def slowed(self, times: float) -> "Estimate":
        """Roughly, if the DRAM took so many times as long."""
        if times == 1:
            return self
        dram_cycles = times * self.dram_cycles
        return self._replace(cycles=larger(self.cycles, dram_cycles), dram_cycles=dram_cycles)


class _Turns:
    """How often the busiest core moves one operand in one direction, wherever that lives."""

    def __init__(self, count: Array, buffers: Array, kernel_cycles: Array) -> None:
        self.count, self.buffers, self.is_single = count, buffers, buffers == 1
        self.later = count - 1
        self.repeats = larger(0, self.later)
        self.kernel_cycles = kernel_cycles / larger(1, count)  # for each


class _Transfers(NamedTuple):
    """What those turns take."""

    turns: _Turns
    one: LeastCost  # of an average tile
    cycles: Array  # of one, among those of the other cores
    wait_cycles: Array  # of one, during which others can move
    first_cycles: Array
    rest_cycles: Array
    pj_per_byte: float
    # Of all turns.
    dram_bytes: Any  # on all cores together
    shared_cycles: Any
    queue_cycles: Array


class _Loading(NamedTuple):
    """What the loads' counts and buffers decide, with an entry in each list for each load."""

    is_serial: Array
    lone_repeats: Any  # the most of any load that cannot run ahead
    hidden_cycles: list[Array]
    behind: list[list[Array | None]]  # whether it queues behind each other load


class Prices:
    """Of the mappings in `demands`."""

    def __init__(self, demands: Demands) -> None:
        self.demands = demands
        self._tiler, self._table = demands.tiler, demands.table
        self._hardware = demands.tiler.hardware
        self._turns: dict[tuple[int, bool], _Turns] = {}
        self._loadings: dict[tuple[tuple[_Turns, ...], bool], _Loading] = {}
        self._known: dict[tuple[int, Source, bool, bool], _Transfers] = {}
        self._estimates: dict[tuple[Source | None, ...], Estimate] = {}

    def fed_by(self, hardware: Hardware) -> "Prices":
        """As `TileTable.fed_by`. The two share what the kernels take, and what is moved."""
        _ = self.kernel_cycles, self._for_steps, self._last_step, self._scale
        other = copy.copy(self)
        other._hardware, other._table = hardware, self._table.fed_by(hardware)
        other._known, other._estimates = {}, {}
        vars(other).pop("host_cycles", None)
        return other

    @cached_property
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
            cost += weights.on_chip_pj * (found.moving_pj() + self._kernels_pj + host_pj)
        return np.asarray(cost * self._for_steps)

    @cached_property
    def _for_steps(self) -> Array:
        steps = self.demands.steps
        doublings = np.log2(np.maximum(1, steps / _FEW_STEPS))
        return np.where(steps > limits.STEPS_PER_OP, 1e6, 1 + _SHARE_PER_DOUBLING * doublings)

    @cached_property
    def _last_step(self) -> Any:
        return total(full for _, full, _ in self._steps)

    @cached_property
    def _scale(self) -> Array:
        """From the busiest core to the average one."""
        demands = self.demands
        return np.asarray(demands.tiles / (demands.own_tiles * demands.cores))

    def estimate(self, sources: Sequence[Source], in_place: frozenset[int]) -> Estimate:
        """`sources` has an entry for each input and output."""
        moved = tuple(None if n in in_place else s.as_priced() for n, s in enumerate(sources))
        if moved not in self._estimates:
            self._estimates[moved] = self._estimate(*self._all_transfers(moved))
        return self._estimates[moved]

    def _estimate(self, loads: list[_Transfers], stores: list[_Transfers]) -> Estimate:
        hardware, demands, overlap = self._hardware, self.demands, self._tiler.schedule.overlap
        moved, kernels, last_step = loads + stores, self.kernel_cycles, self._last_step
        loading = self._loading(
            tuple(t.turns for t in loads), not overlap and bool(loads and stores)
        )
        is_serial = loading.is_serial
        (head, reading), (tail, writing) = _first_and_rest(loads), _first_and_rest(stores)

        wait = larger(0, *(load.one.latency_cycles - load.one.channel_cycles for load in loads))
        stalls = wait * loading.lone_repeats
        for load, hidden, queues in zip(loads, loading.hidden_cycles, loading.behind, strict=True):
            ahead = total(
                other.cycles * is_ahead
                for other, is_ahead in zip(loads, queues, strict=True)
                if is_ahead is not None
            )
            exposed = larger(0, ahead + load.cycles - hidden) - larger(0, ahead - hidden)
            stalls = stalls + load.turns.repeats * exposed
        # A lone output buffer drains while the next loads arrive, or its sums grow.
        behind = (head * is_serial if overlap else 0) if self._steps else 0
        if overlap and self._has_own_sums:
            behind = behind + (kernels / demands.own_tiles - last_step)
        for store in stores[:1]:
            drains = is_serial | store.turns.is_single
            later = larger(*(t.turns.later for t in stores))
            stalls = stalls + drains * later * larger(0, tail - behind)

        scale = self._scale
        dram_cycles = scale * total(t.dram_bytes for t in moved) / hardware.dram_bytes_per_cycle
        shared_cycles = scale * total(t.shared_cycles for t in moved)
        memory_cycles = larger(dram_cycles, shared_cycles)
        one_port = reading + writing if hardware.dma.port == "shared" else 0
        queue = total(t.queue_cycles for t in moved)
        # A buffer is held from the start of its transfer to the end of its kernels.
        held = [_held(t, t.turns.kernel_cycles) for t in (loads if self._steps else moved)]
        if self._steps:
            held += [_held(t, last_step) for t in stores]
        else:  # a copy's one buffer is held for both transfers
            held = [total(held)]
        cycles = larger(
            head + kernels + stalls + tail,
            head + larger(reading, writing, one_port, *held) + last_step + tail,
            (memory_cycles + kernels) * (demands.buffers == 1),  # they idle during every kernel
            larger(memory_cycles, queue) + wait + last_step * np.where(is_serial, 1, 0.5),
        )

        def moving_pj() -> Any:
            each = (t.turns.count * (t.one.dram_bytes * t.pj_per_byte) for t in moved)
            return scale * demands.cores * total(each)

        return Estimate(cycles, dram_cycles, shared_cycles, moving_pj)

    def _loading(self, loads: tuple[_Turns, ...], takes_turns: bool) -> _Loading:
        """A load hides behind the kernels that run before its turn; rare ones queue behind the rest."""
        if (key := (loads, takes_turns)) not in self._loadings:
            buffers = self.demands.buffers
            is_serial = (buffers == 1) | takes_turns
            turns = larger(1, *(load.count for load in loads))
            depth = smaller(buffers, larger(1, *(load.buffers for load in loads)))
            ahead_cycles = np.where(is_serial, 0, (depth - 1) * self.kernel_cycles / turns)
            pairs = [(load, is_serial | load.is_single) for load in loads]
            self._loadings[key] = _Loading(
                is_serial,
                larger(0, *(load.later * is_lone for load, is_lone in pairs)),
                [ahead_cycles * ~is_lone for _, is_lone in pairs],
                [
                    [other.count >= load.count for other in loads[:n]]
                    + [None]
                    + [other.count > load.count for other in loads[n + 1 :]]
                    for n, load in enumerate(loads)
                ],
            )
        return self._loadings[key]

    def _all_transfers(
        self, sources: Sequence[Source | None]
    ) -> tuple[list[_Transfers], list[_Transfers]]:
        """An operand without a source is used in place."""
        demands, found = self.demands, (list[_Transfers](), list[_Transfers]())

        def add(position: int, source: Source, writing: bool, is_spill: bool) -> None:
            if (key := (position, source, writing, is_spill)) not in self._known:
                turns = self._turns_of(position, is_spill)
                self._known[key] = self._transfers(position, source, turns, writing)
            found[writing].append(self._known[key])

        for position, source in enumerate(sources):
            if source is not None and position in demands.uses.levels:
                add(position, source, demands.operands[position].role == "output", False)
        for position in set(demands.spills):
            source = sources[position] if position < len(sources) else Source()
            if source is not None:
                add(position, source, False, True)
                add(position, source, True, True)
        return found

    def _turns_of(self, position: int, is_spill: bool) -> _Turns:
        if (key := (position, is_spill)) not in self._turns:
            demands = self.demands
            count = demands.spills[position] if is_spill else demands.moves(position)
            buffers = demands.copies[position if anywhere(demands.copies[position]) else 0]
            self._turns[key] = _Turns(count, buffers, self.kernel_cycles)
        return self._turns[key]

    def _transfers(self, position: int, source: Source, turns: _Turns, writing: bool) -> _Transfers:
        demands, (memory, share), count = self.demands, source, turns.count
        one, dram_bytes, shared_cycles = LeastCost(), 0, 0
        pj_per_byte = self._memory_of(position).pj_per_byte
        if share < 1:
            far = self._cost(position, None, writing)
            one = LeastCost(*((1 - share) * part for part in far)) if share else far
            dram_bytes = one.dram_bytes * demands.cores
        if memory:
            near = self._cost(position, memory, writing)
            mixed = (a + share * b for a, b in zip(one, near, strict=True))
            one = LeastCost(*mixed) if share < 1 else near
            pj_per_byte += share * memory.pj_per_byte
            if memory.shared:
                feeds = memory.multicast and share == 1 and self._tiler.schedule.dealing == "blocks"
                readers = demands.cores / (demands.readers_abreast(position) if feeds else 1)
                shared_cycles = share * near.dram_bytes / memory.bytes_per_cycle * readers
        alone = larger(one.channel_cycles, one.queue_cycles)
        cycles = larger(alone, dram_bytes / self._hardware.dram_bytes_per_cycle, shared_cycles)
        return _Transfers(
            turns,
            one,
            cycles,
            wait_cycles=one.latency_cycles - alone,
            first_cycles=cycles * (count > 0),
            rest_cycles=turns.repeats * cycles,
            pj_per_byte=pj_per_byte,
            dram_bytes=count * dram_bytes,
            shared_cycles=count * shared_cycles,
            queue_cycles=count * one.queue_cycles,
        )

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
        in_turn, longest = total(units.values()) * demands.ones, larger(0, *units.values())
        if len(units) < 2 or self._tiler.derived:  # a chain's layers wait for each other
            return np.asarray(in_turn)
        if self._tiler.pattern.attention:  # the units overlap within a job, and about half in all
            chunks = demands.turns / demands.own_tiles
            return np.asarray(longest + (in_turn - longest) * (0.25 + 0.75 / chunks))
        # One unit works beside the other, except on the first tile or the last.
        between = next(iter(self._tiler.feeds), demands.uses.steps[0][0].writes[0])
        turns = demands.turns if self._tiler.feeds else demands.own_tiles
        # Sums that grow side by side take a buffer each, and leave none for the other unit.
        in_use = 1 if self._tiler.feeds else demands.open_sums
        has_spare = (demands.copies[between] > 1) & (demands.copies[between] != in_use)
        return np.asarray(np.where(has_spare, longest + (in_turn - longest) / turns, in_turn))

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
        demands, pj = self.demands, 0
        steps = [step for step, _ in demands.uses.steps if step.kernel]
        for step, (_, full, cycles) in zip(steps, self._steps, strict=True):
            cost, tally = self._table.kernel_cost(step, demands.operands), Tally()
            tally.operations.update(cost.operations)
            moved = zip(step.reads + step.writes, cost.read_bytes + cost.written_bytes, strict=True)
            for position, size_bytes in moved:
                name = self._memory_of(position).name
                tally.read_bytes[name] = tally.read_bytes[name] + size_bytes
            once = sum(energy_pj(tally, self._hardware).values())
            pj = pj + demands.of_tiles(self._table.flat(once)) * cycles / full
        return np.asarray(pj * demands.tiles / demands.own_tiles)

    def _memory_of(self, position: int) -> OnChip:
        role, own = self.demands.operands[position].sram_role, own_memories(self._hardware)
        return next((memory for memory in own if role in memory.holds), own[0])


def _first_and_rest(transfers: Sequence[_Transfers]) -> tuple[Any, Any]:
    """The time until one tile of each is done, and the time of all the others."""
    first = larger(0, *(t.wait_cycles for t in transfers)) + total(
        t.first_cycles for t in transfers
    )
    return first, total(t.rest_cycles for t in transfers)


def _held(transfers: _Transfers, kernel_cycles: Any) -> Any:
    turns = transfers.turns
    return turns.later * (transfers.one.latency_cycles + kernel_cycles) / turns.buffers
