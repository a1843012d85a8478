"""A DRAM device in the accelerator's cycles, and which bank and row an address has.

A stripe is the range of addresses that fills a row in each of the banks between which the mapping
interleaves it: its lanes. Stripes take turns among slots, and those in one slot evict each other.
"""

import math
from functools import lru_cache
from typing import Any

from tilespad.accel.spec.dram import nominal_gigabytes_per_second
from tilespad.accel.spec.hardware import Hardware

_ADDRESS_BITS = 48
_ORDER = ("channel", "rank", "group", "bank")


class Device:
    """Addresses count bursts. They may be arrays."""

    def __init__(self, hardware: Hardware) -> None:
        memory = hardware.memory
        geometry, clocks = memory.geometry, memory.timing_clocks
        assert geometry
        assert clocks
        assert memory.channels
        assert memory.clock_ns
        self.geometry, self.channels = geometry, memory.channels
        sizes = self.channels, geometry.ranks, geometry.bank_groups, geometry.banks_per_group
        self._counts = counts = dict(zip(_ORDER, sizes, strict=True))
        self.banks = math.prod(sizes)
        names = [name for name in geometry.mapping if name == "column" or counts.get(name, 1) > 1]
        self._fine, self._coarse = (
            names[: names.index("column")],
            names[names.index("column") + 1 :],
        )
        self.lanes, self.slots = (
            math.prod(counts[name] for name in some) for some in (self._fine, self._coarse)
        )
        self.stripe_bursts = self.lanes * geometry.row_bursts
        self.granule_bursts = geometry.low_bursts if self._fine else geometry.row_bursts
        self.spread_channels = self.channels if "channel" in self._fine else 1

        self.clock = clock = memory.clock_ns * hardware.clock_mhz / 1000
        self.timing = timing = clocks.model_copy(update={k: v * clock for k, v in clocks})
        # Another bandwidth is another speed grade: the bus changes, and the cells do not.
        nominal = nominal_gigabytes_per_second(self.channels, memory.clock_ns, geometry, clocks)
        slower = nominal / memory.gigabytes_per_second
        self.request_cycles = min(clock, timing.burst) * slower
        self.burst_cycles = timing.burst * slower
        self.in_group_cycles = max(timing.burst, timing.ccd_l) * slower
        self.activate_cycles = max(timing.rrd_s, timing.faw / 4)
        # What a burst loses on average when a rival's row may be in the same bank group.
        groups = geometry.bank_groups * geometry.ranks
        self.meeting_cycles = (self.in_group_cycles - self.burst_cycles) / groups
        self.meeting_cycles *= "group" not in self._fine
        # To writing and back, once for each queueful of writes.
        turning = timing.rtrs + timing.cl + self.burst_cycles + timing.wtr
        self.turn_cycles = turning / geometry.queue_bursts
        self.bank_of = lru_cache(maxsize=2**14)(self.banks_of)

    def banks_of(self, address: Any) -> Any:
        """Banks are numbered by channel, then rank, then group."""
        above, lane = divmod(address // self.granule_bursts, self.lanes)
        slot, digits = self._slot_of(address // self.stripe_bursts), {}
        for names, index in (
            (self._fine, self._hashed(lane, above, self.lanes)),
            (self._coarse, slot),
        ):
            for name in names:
                index, digits[name] = divmod(index, self._counts[name])
        bank = address * 0
        for name in _ORDER:
            bank = bank * self._counts[name] + digits.get(name, 0)
        return bank

    def _slot_of(self, stripe: Any) -> Any:
        row, slot = divmod(stripe, self.slots)
        return self._hashed(slot, row, self.slots)

    def _hashed(self, index: Any, above: Any, count: int) -> Any:
        """Turned on by every digit of the address above it, so that no power of two stays put."""
        if not self.geometry.hashed or count == 1:
            return index
        for _ in range(_ADDRESS_BITS // (count.bit_length() - 1)):
            index, above = index + above, above // count
        return index % count


@lru_cache(maxsize=16)
def device_of(hardware: Hardware) -> Device | None:
    """None for a flat DRAM."""
    return Device(hardware) if hardware.memory.geometry else None
