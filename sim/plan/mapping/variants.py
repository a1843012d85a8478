"""The choices that change an op's patterns: its unit, and a reduced loop in parts over the cores."""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from tilespad._support.errors import TilespadError, located
from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.cost.matrix import multiply_adds_per_cycle
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import BYTES
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.mapping.effort import THOROUGH, Effort
from tilespad.sim.plan.mapping.mapper import Mapper
from tilespad.sim.plan.mapping.ops import Cost, Op, rough_cost, total_cost
from tilespad.sim.plan.mapping.pinned import check_operands, check_pins, own_schedule
from tilespad.sim.plan.mapping.shortlist import is_tile_open
from tilespad.sim.plan.mapping.trials import TIE
from tilespad.tiling.contraction import ContractionTiler, LaneContractionTiler
from tilespad.tiling.mapping import leading
from tilespad.tiling.menu import core_counts
from tilespad.tiling.movement import through_lanes
from tilespad.tiling.parts import in_parts, splittable
from tilespad.tiling.pins import Pins
from tilespad.tiling.tile_table import uncut_kernel_cycles
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import once_each, tiler_for

_ONE_PART = "one tile takes all of the reduced loop, so it has no parts to share; cut it finer"
_CLOSE = 1.25  # estimates that differ by less are settled by simulation, if there is time
_FOR_PARTS = 1.25  # they also take cores, homes and time from neighbouring ops
_DEEP = 32  # terms in a sum, over the side of a square of all outputs
_FAR = 1.5  # times as quick
_KERNEL_WEIGHT = 0.25  # homes may yet take the transfers away


class _Variant(NamedTuple):
    unit: str
    loop: int | None = None
    length: int = 0  # of a part


class Variants:
    """Makes an op of each group. Groups that differ in their tensors' names share their mappers."""

    def __init__(self, hardware: Hardware, effort: Effort, cycles_per_pj: float = 0) -> None:
        self.hardware, self.effort, self.cycles_per_pj = hardware, effort, cycles_per_pj
        self._may_have_parts = True
        self._known: dict[Hashable, list[tuple[_Variant, Sequence[Mapper]]]] = {}

    def without_parts(self) -> "Variants":
        """The same, with each sum on one core unless a pin says otherwise."""
        other = copy.copy(self)
        other._may_have_parts = False
        return other

    def op_of(self, group: Group) -> Op:
        """In its best variant."""
        if group.placement != "accelerator":
            return Op(group)
        key = group if group.schedule.mapping else group.signature
        with located(group.nodes[0].label):
            if key not in self._known:
                self._known[key] = self._ranked(group)
            whole = [known for known in self._known[key] if known[0].loop is None]
            variant, mappers = ((not self._may_have_parts and whole) or self._known[key])[0]
            return Op(group, self._tilers(group, variant), mappers)

    def mapper_of(self, tiler: Tiler) -> Mapper:
        """With the effort and the objective of the whole plan."""
        return Mapper(tiler, self.effort, self.cycles_per_pj)

    def _ranked(self, group: Group) -> list[tuple[_Variant, Sequence[Mapper]]]:
        check_pins(self._tilers(group, _Variant(""), as_pinned=True))
        plain = self._tilers(group, _Variant(""))
        pins = Pins() if group.schedule.mapping.depth_first else group.schedule.mapping
        found: dict[_Variant, tuple[Op, Cost]] = {}
        failures = []
        for variant in self._variants(plain[0], found) if len(plain) == 1 else _units(plain):
            try:
                tilers = self._tilers(group, variant)
                check_operands(tilers, pins)
                op = Op(group, tilers, once_each(self.mapper_of, tilers))
            except TilespadError as failure:
                if not found and not pins:  # another unit would hide that one has no room
                    raise
                failures.append(failure)
                continue
            # Unfused values must not depend on how much fits on the chip.
            is_exact = group.schedule.fuse is False
            cost = rough_cost(op, self.hardware, self.hardware.cores, in_dram=is_exact)
            found[variant] = op, cost
        if not found:
            raise failures[0] if failures else pins.unmet("split", _ONE_PART)
        costs = {variant: cost.cost for variant, (_, cost) in found.items()}
        close = [variant for variant in found if costs[variant] <= _CLOSE * min(costs.values())]
        is_in_dram = not any(found[variant][1].shared_cycles for variant in found)
        if self.effort == THOROUGH and len(close) > 1 and is_in_dram:
            costs |= {variant: self._simulated(found[variant][0]) for variant in close}
        else:
            for variant, (_, cost) in found.items():
                costs[variant] += _KERNEL_WEIGHT * cost.kernel_cycles
                costs[variant] *= _FOR_PARTS if variant.length and self.effort != THOROUGH else 1
        costs[next(iter(costs))] /= TIE  # the plainest
        return [(v, found[v][0].mappers) for v in sorted(costs, key=costs.__getitem__)]

    def _simulated(self, op: Op) -> float:
        return total_cost([priced for _, priced in op.alone(self.hardware)]).cost

    def _variants(self, tiler: Tiler, found: dict[_Variant, tuple[Op, Cost]]) -> Iterator[_Variant]:
        """The plainest first. `found` grows meanwhile, so those that cannot win are left out."""
        hardware, schedule, pins = self.hardware, tiler.schedule, tiler.schedule.mapping
        is_free = schedule.plan == "graph"
        units = [pins.unit or tiler.unit]
        if isinstance(tiler, ContractionTiler) and not pins.unit and is_free:
            units.append("vector")
            if not (self.effort.is_careful or pins) and _is_far_quicker_on_lanes(tiler):
                units.reverse()
        loops = splittable(tiler)
        named = [loop for loop in loops if tiler.names[loop] in (pins.split or ())]
        must_split = bool(pins.parts or named) and hardware.cores > 1
        may_split = pins.split is None and is_free and is_tile_open(tiler)

        def could_win(unit: str) -> bool:
            least, launch_cycles = _least_kernel_cycles(tiler, unit), hardware.host.launch_cycles
            if found and unit == tiler.unit:
                least = uncut_kernel_cycles(tiler)
            return bool(self.cycles_per_pj) or all(
                least < cost.cycles
                and cost.kernel_cycles - least > (TIE - 1) * (cost.cycles + launch_cycles)
                for _, cost in found.values()
            )

        for unit in () if must_split else units:
            if could_win(unit):
                yield _Variant(unit)
        for unit in units if must_split or may_split else ():
            for variant in _part_lengths(tiler, unit, (named or loops)[:1]):
                if must_split or not found or self._could_win_in_parts(tiler, variant, found):
                    yield variant

    def _could_win_in_parts(
        self, tiler: Tiler, variant: _Variant, found: dict[_Variant, tuple[Op, Cost]]
    ) -> bool:
        hardware = self.hardware
        assert variant.loop is not None
        best = min((cost for _, cost in found.values()), key=lambda cost: cost.cycles)
        count = pieces(tiler.loops[variant.loop], variant.length)
        outputs = math.prod(tiler.loops[loop] for loop in tiler.parallel)
        fills_cores = outputs >= 2 * hardware.cores * hardware.matrix.rows * hardware.matrix.cols
        is_deep = math.prod(tiler.loops) > _DEEP * outputs**1.5
        if fills_cores and not (is_deep or best.dram_cycles or self.effort.is_careful):
            return False
        sum_bytes = 4 * count * outputs
        rate: float = hardware.cores * hardware.dma.bus_bytes
        rate = min(rate, hardware.dram_bytes_per_cycle) if best.dram_cycles else rate
        moving = sum(operand.access.tensor.size_bytes for operand in tiler.streamed) / rate
        joining = 2 * sum_bytes / rate + 4 * hardware.memory.latency_cycles * bool(best.dram_cycles)
        least = max(moving, _least_kernel_cycles(tiler, variant.unit)) + joining
        return bool(least * (1 if self.effort == THOROUGH else _FOR_PARTS) < best.cycles)

    def _tilers(self, group: Group, variant: _Variant, *, as_pinned: bool = False) -> list[Tiler]:
        hardware, schedule = self.hardware, group.schedule
        if schedule.mapping.depth_first and not as_pinned:  # its other pins bind the chain
            schedule = schedule.with_pins(Pins(unit=schedule.mapping.unit))
        patterns = group.lowering.patterns
        if schedule.mapping.unit == "vector":
            patterns = tuple(through_lanes(p, hardware.vector.lanes) or p for p in patterns)
        tilers = [tiler_for(p, hardware, schedule, unit=variant.unit) for p in patterns]
        if variant.loop is not None:
            patterns = tuple(in_parts(tilers[0], variant.loop, variant.length))
            tilers = [tiler_for(p, hardware, schedule, unit=variant.unit) for p in patterns]
        main = tilers[leading(tilers)]
        for tiler in tilers if schedule.mapping or variant.length else ():
            tiler.is_minor = (tiler.loops, tiler.unit) != (main.loops, main.unit)
            tiler.schedule = own_schedule(tiler)
        return tilers


def _units(tilers: Sequence[Tiler]) -> list[_Variant]:
    """For an op with several patterns, whose products all run on one unit."""
    schedule = tilers[0].schedule
    if not any(isinstance(tiler, ContractionTiler) for tiler in tilers):
        return [_Variant("")]
    is_free = schedule.plan == "graph" and not schedule.mapping.unit
    return [_Variant(schedule.mapping.unit or ""), *[_Variant("vector")] * is_free]


def _is_far_quicker_on_lanes(tiler: ContractionTiler) -> bool:
    """If so, the matrix unit's mappings need seldom be priced."""
    most = uncut_kernel_cycles(tiler) / _FAR
    return _least_kernel_cycles(tiler, "vector") < most and (
        uncut_kernel_cycles(LaneContractionTiler(tiler.pattern, tiler.hardware, tiler.schedule))
        < most
    )


def _least_kernel_cycles(tiler: Tiler, unit: str) -> float:
    """With every lane or cell of every core at work."""
    hardware, points = tiler.hardware, math.prod(tiler.loops)
    if tiler.pattern.attention:
        points = points // math.prod(tiler.loops[n] for n in tiler.whole) // 2
    if not isinstance(tiler, ContractionTiler):
        return points / hardware.cores / hardware.vector.lanes
    if unit == "matrix":
        return points / hardware.cores / multiply_adds_per_cycle(hardware.matrix, tiler.dtype)
    slots: int = pieces(min(4, 2 * BYTES[tiler.dtype]), BYTES[hardware.vector.format])
    return slots * points / hardware.cores / hardware.vector.lanes


def _part_lengths(tiler: Tiler, unit: str, loops: Sequence[int]) -> Iterator[_Variant]:
    pins, lengths = tiler.schedule.mapping, set()
    for loop in loops:
        size, tile = tiler.loops[loop], pins.tile.get(tiler.names[loop], 1)
        counts = core_counts(pins.cores or tiler.hardware.cores)[:0:-1]
        for count in [pins.parts] if pins.parts else counts if len(counts) < 4 else counts[::2]:
            length = max(pieces(size, count), tile)
            if length > tiler.alignment or (tiler.pads_rows and loop == tiler.lane_loop):
                length = round_up(length, tiler.alignment)
            if pins.parts and pieces(size, length) != count:
                raise pins.unmet(
                    "parts",
                    f"whole tiles of {tiler.names[loop]} make {pieces(size, length)} part(s)",
                )
            if length < size and length not in lengths:
                lengths.add(length)
                yield _Variant(unit, loop, length)
