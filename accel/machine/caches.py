"""The coherent interfaces, modelled by counting lines: the port into the L2, and a private cache."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from tilespad.accel.cost.transfers import whole_cycles
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.spec.hardware import Hardware

Tile = tuple[str, int, Shape]  # its tensor, its offset and its shape


class Recency:
    """A least-recently-used cache of whole items, of which the oldest may be partly evicted."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._held_bytes = 0
        self._items: OrderedDict[Any, int] = OrderedDict()

    def held(self, item: Hashable) -> int:
        """How many of the item's bytes are cached."""
        return self._items.get(item, 0)

    def drop(self, item: Hashable) -> int:
        """Forget the item, and say how many of its bytes were cached."""
        held = self._items.pop(item, 0)
        self._held_bytes -= held
        return held

    def touch(self, item: Hashable, size_bytes: int) -> bool:
        """Use the item. Reading it again from its start hits only if all of it stayed."""
        whole = self.drop(item) >= size_bytes
        self._items[item] = size_bytes
        self._held_bytes += size_bytes
        while (excess := self._held_bytes - self._capacity_bytes) > 0:
            oldest, held = next(iter(self._items.items()))
            if held > excess:
                self._items[oldest] -= excess
                self._held_bytes -= excess
            else:
                self.drop(oldest)
        return whole

    def visit(self, state: Visitor) -> None:
        """Its items must be tiles, whose places move with their tensor's name."""
        state.same(len(self._items), self._held_bytes)
        state.same(*((tensor, shape, held) for (tensor, _, shape), held in self._items.items()))
        self._items = OrderedDict(
            ((tensor, state.place(tensor, offset), shape), held)
            for (tensor, offset, shape), held in self._items.items()
        )


class LineTiming(NamedTuple):
    """A transfer of lines: a wait that the previous transfer can hide, then its own time."""

    latency_cycles: int
    stream_cycles: int
    dram_bytes: int


class CoherentPorts:
    """Every core's way into the shared L2 during one operator."""

    def __init__(self, hardware: Hardware, hit_shares: Mapping[str, float]) -> None:
        self._hardware = hardware
        self._hit_shares = hit_shares
        self.events: Counter[str] = Counter()
        self._l2 = Recency(hardware.l2.bytes)
        self._private: dict[int, Recency] = {}
        self._touched: set[Tile] = set()
        self._first_touched_lines: Counter[str] = Counter()

    def time(
        self, interface: str, core: int, tensor: str, tile: Tile, lines: int, writing: bool
    ) -> LineTiming:
        """Move a tile's `lines` through `interface`."""
        hardware, events = self._hardware, self.events
        line_bytes = hardware.memory.line_bytes
        size_bytes = lines * line_bytes
        if interface == "cache":
            cache = hardware.cache
            width, in_flight, lookup = (
                cache.bytes_per_cycle,
                cache.outstanding_misses,
                cache.hit_cycles,
            )
            events["cache_bytes"] += size_bytes
            if self._private.setdefault(core, Recency(cache.bytes)).touch(tile, size_bytes):
                events["cache_hit_lines"] += lines
                return LineTiming(lookup, -(-size_bytes // width), 0)
            events["cache_miss_lines"] += lines
        else:
            width, in_flight, lookup = (
                hardware.acp.bytes_per_cycle,
                hardware.acp.outstanding_lines,
                0,
            )

        hits = self._l2_hits(tensor, tile, lines)
        misses = lines - hits
        events["l2_hit_lines"] += hits
        events["l2_miss_lines"] += misses
        hit_cycles = lookup + hardware.l2.hit_cycles
        miss_cycles = hit_cycles + hardware.memory.latency_of(writing=writing)
        stream = sum(
            count * max(line_bytes / width, cycles / in_flight)
            for count, cycles in ((hits, hit_cycles), (misses, miss_cycles))
        )
        # The last lines in flight free their slots for nobody, so they arrive back to back.
        count, latency = (misses, miss_cycles) if misses else (hits, hit_cycles)
        rate = min(width, hardware.dram_bytes_per_cycle) if misses else width
        saved = ((count - 1) % in_flight + 1) * max(0, latency / in_flight - line_bytes / rate)
        stream_cycles = math.ceil(stream)
        alone_cycles = whole_cycles(latency + stream - saved)
        return LineTiming(max(0, alone_cycles - stream_cycles), stream_cycles, misses * line_bytes)

    def visit(self, state: Visitor) -> None:
        """A tensor that the L2 held before must stand still, since its tiles hit only once."""
        state.same(len(self._private), *self._first_touched_lines.values())
        for tensor, share in self._hit_shares.items():
            if share:
                state.place(tensor, 0)
        state.counts(self.events)
        for cache in (self._l2, *self._private.values()):
            cache.visit(state)

    def _l2_hits(self, tensor: str, tile: Tile, lines: int) -> int:
        """What the L2 held before the operator serves a tile once; after that, recency decides."""
        if self._l2.touch(tile, lines * self._hardware.memory.line_bytes):
            return lines
        share = self._hit_shares.get(tensor, 0)
        if not share or tile in self._touched:
            return 0
        self._touched.add(tile)
        # Rounding the running total keeps small tiles from losing their fractions of a line.
        before = self._first_touched_lines[tensor]
        self._first_touched_lines[tensor] += lines
        return int((before + lines) * share) - int(before * share)
