"""Where the bytes of a stage's transfers come from and go to: the DRAM, a home, or both."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.transfers import Transfer, Transfers, byte_runs, run_starts, transfers_for
from tilespad.accel.counters.meters import CACHES, Tally, TransferKind
from tilespad.accel.isa.commands import Block, Compute, Region
from tilespad.accel.isa.dtypes import BITS, Array
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.isa.stages import Home, home_on
from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.machine.dram import DramRoute, count_activates
from tilespad.accel.machine.headroom import Headroom
from tilespad.accel.machine.unit import Run, Task, describe
from tilespad.accel.spec.hardware import DRAM, Hardware
from tilespad.accel.spec.memories import memories_of, reaching
from tilespad.accel.values.sram import SramBytes
from tilespad.accel.values.tensors import Tensors

_COUNTS: tuple[str, ...] = ("flush_cycles", "dram_bytes", "cached_bytes")
_COUNTS += ("home_bytes", "repeated_bytes", "shared_bytes")


class Route:
    """One region's way between its tensor and a buffer, and what has taken it."""

    def __init__(self, routes: "Routes", region: Region, writing: bool) -> None:
        elements = routes.tensor_elements[region.tensor]
        self.in_device = None
        if rows := routes.run.open_rows:
            self.in_device = DramRoute(rows, routes.hardware, region, elements, writing)
        if region.gather:
            elements = elements // region.gather.rows * region.gather.picked
        self.lowest_offset, self.highest_offset = -region.reach[0], elements - region.reach[1]
        self.coherent = routes.coherent if region.interface != "dma" else None
        self.homes: Sequence[Home] = routes.homes.get(region.tensor, ())
        self.tally, self.working = routes.tally, routes.tally.working
        self.uses: defaultdict[Block, int] = defaultdict(int)
        self.flush_cycles = self.dram_bytes = self.cached_bytes = 0
        self.home_bytes = self.repeated_bytes = self.shared_bytes = 0
        self.region = region
        self._writing = writing
        self._runs = byte_runs(region)
        self._element_bits = BITS[region.dtype]
        self._from_dram = routes.from_dram
        self.period_bytes = self._from_dram.period_bytes  # offsets this far apart are timed alike
        if self.homes:
            self.headroom = Headroom()  # in elements, before a tile meets an end of a home
            self.memory = memories_of(routes.run.hardware)[self.homes[0].buffer.memory]
            self._from_home = transfers_for(reaching(routes.run.hardware, self.memory))
            self.period_bytes = math.lcm(self.period_bytes, self._from_home.period_bytes)
        # The host starts each packed tile on a boundary.
        self.fixed = self._transfer(self._from_dram, 0) if region.packed else None

    def from_dram(self, offset: int) -> Transfer:
        """The transfer of the tile at `offset`. Every tensor starts on a boundary."""
        return self._transfer(self._from_dram, offset)

    def by_way_of_home(self, task: Task, core: int, now: int) -> Transfer:
        """Divide the tile between the memories. One that is partly in the DRAM has its timing."""
        offset, region = task.command.offset, self.region
        low, high = offset + region.reach[0], offset + region.reach[1]
        reached = [home for home in self.homes if home.core in (None, core)]
        first, end = (reached[0].first, reached[-1].end) if reached else (0, 0)
        if low < end:
            self.headroom.note(now, max(0, (end if first <= low else first) - high))
        if first <= low and high <= end:
            share, transfer = 1.0, self._transfer(self._from_home, offset)
            home_bytes, word_bytes = region.size_bytes, transfer.dram_bytes
        else:
            for other in self.homes:
                is_only_there = not other.is_copy and other not in reached
                if is_only_there and self._share_in(other.first, other.end, offset):
                    raise InvariantError(f"the {describe(task.command)} needs another core's SRAM")
            share = self._share_in(first, end, offset)
            transfer = self.from_dram(offset)
            home_bytes = word_bytes = round(share * region.size_bytes)
            task.dram_share = 1 - share
            # Up, but not for a float's own error: 30% of 3,200 bytes is 960.
            task.dram_bytes = math.ceil((1 - share) * transfer.dram_bytes - 1e-6)
        if share:
            task.homes = reached
            self.home_bytes += home_bytes
            if self.memory.shared:
                task.shared, task.shared_bytes = self.memory, word_bytes
                if not self._writing and (multicast := task.command.multicast):
                    if task.dram_bytes:
                        task.command.multicast = None
                    elif core != multicast.reader:
                        self.repeated_bytes += home_bytes
                        word_bytes = 0
                self.shared_bytes += word_bytes
        return transfer

    def kind(self) -> TransferKind:
        """Of the transfers so far."""
        way = self.region.interface if self.coherent else DRAM
        if 2 * self.home_bytes > sum(self.uses.values()) * self.region.size_bytes:
            way = self.memory.name
        return TransferKind(not self._writing, way, math.prod(self._runs[0]), self._runs[2])

    def visit(self, state: Visitor) -> None:
        """Its counts."""
        state.counts(self.uses)
        for name in _COUNTS:
            setattr(self, name, state.count(getattr(self, name)))

    def _transfer(self, known: Transfers, offset: int) -> Transfer:
        phase_bytes = 0 if self.region.packed else offset * self._element_bits // 8
        return known.get(self._writing, self._runs, phase_bytes % known.period_bytes)

    @cached_property
    def _run_starts(self) -> Array:
        return run_starts(*self.region.runs[:2])

    def _share_in(self, first: int, end: int, offset: int) -> float:
        low, high = self.region.reach
        if offset + high <= first or end <= offset + low:
            return 0
        starts, length = offset + self._run_starts, self.region.runs[2]
        inside = np.minimum(starts + length, end) - np.maximum(starts, first)
        return int(inside.clip(0).sum()) / (length * len(starts))


class _ByRegion(dict[Region, Route]):
    def __init__(self, routes: "Routes", writing: bool) -> None:
        self._routes = routes
        self._writing = writing

    def __missing__(self, region: Region) -> Route:
        route = self[region] = Route(self._routes, region, self._writing)
        return route


class Routes:
    """What lies behind the DMAs of one stage. `hardware` is the system as those DMAs see it."""

    def __init__(
        self,
        run: Run,
        hardware: Hardware,
        tensor_elements: Mapping[str, int],
        homes: Mapping[str, Sequence[Home]],
        coherent: CoherentPorts,
        values: tuple[Tensors, SramBytes] | None,
    ) -> None:
        self.run, self.hardware = run, hardware
        self.tally = Tally()
        self.tensor_elements = tensor_elements
        self.homes = homes
        self.coherent = coherent
        self.values = values
        self.from_dram = transfers_for(hardware)
        self.loads, self.stores = _ByRegion(self, False), _ByRegion(self, True)
        self._written_in_place = 0

    def __iter__(self) -> Iterator[Route]:
        yield from self.loads.values()
        yield from self.stores.values()

    def visit(self, state: Visitor) -> None:
        """All that the stage has counted."""
        state.same(len(self.loads), len(self.stores))
        self._written_in_place = state.count(self._written_in_place)
        for part in (self.tally, *self):
            part.visit(state)

    def use_in_place(self, command: Compute, core: int) -> None:
        """Check that the tiles which a kernel uses where they lie are in its core's homes."""
        blocks = [block for block in (*command.reads, *command.writes) if block.region]
        for block, offset in zip(blocks, command.offsets, strict=True):
            assert block.region
            home, (low, high) = home_on(self.homes[block.region.tensor], core), block.region.reach
            first, end = (home.first, home.end) if home and home.core == core else (0, 0)
            if all(block.shape) and not (first <= offset + low and offset + high <= end):
                raise InvariantError(f"{describe(command)} reaches outside {block.buffer.name}")
        # Partial sums are read back. The name tells, since several tensors may lie in one home.
        read = {block.region.tensor for block in command.reads if block.region}
        if not any(block.region and block.region.tensor in read for block in command.writes):
            self._written_in_place += sum(math.prod(b.shape) for b in command.writes if b.region)

    def close(self) -> int:
        """Add up the stage's transfers. Gives how many elements it wrote."""
        tally, memories = self.tally, memories_of(self.run.hardware)
        stored = self._written_in_place
        for routes, event, far, near in (
            (self.loads, "read_bytes", tally.read_bytes, tally.written_bytes),
            (self.stores, "written_bytes", tally.written_bytes, tally.read_bytes),
        ):
            for region, route in routes.items():
                ends: Counter[str] = Counter()
                for block, uses in route.uses.items():
                    size_bytes, memory = uses * region.size_bytes, block.buffer.memory
                    near[memory] += size_bytes
                    far[DRAM] += size_bytes
                    tally.events[f"sram.{memory}" if memories[memory].shared else event] += (
                        size_bytes
                    )
                    stored += uses * math.prod(region.shape) * (routes is self.stores)
                    ends[memory] += size_bytes
                self._count_ways(route, ends, is_load=routes is self.loads)
                tally.transfers[route.kind()] += sum(route.uses.values())
                far[DRAM] -= route.home_bytes + route.cached_bytes
                tally.events["flush_cycles"] += route.flush_cycles
                tally.events["dram_bytes"] += route.dram_bytes
                if route.homes:
                    far[route.memory.name] += route.home_bytes - route.repeated_bytes
                    if route.memory.shared:
                        tally.events[f"sram.{route.memory.name}"] += route.shared_bytes
                    else:  # a copy within a core is no traffic into it or out of it
                        tally.events[event] -= route.home_bytes
        count_activates(tally)
        vars(self).clear()  # the routes refer back to this, which would keep the tensors
        return stored

    def _count_ways(self, route: Route, ends: Counter[str], *, is_load: bool) -> None:
        """`ends` has the bytes by their buffers' memories, each of which takes its share of all."""
        all_bytes = ends.total()
        far_bytes = {DRAM: all_bytes - route.home_bytes - route.cached_bytes}
        far_bytes[CACHES] = route.cached_bytes
        if route.homes:
            far_bytes[route.memory.name] = route.home_bytes
        for near, near_bytes in ends.items():
            for far, size_bytes in far_bytes.items():
                if size_bytes:
                    way = (far, near) if is_load else (near, far)
                    self.tally.moved_bytes[way] += size_bytes * near_bytes // all_bytes
