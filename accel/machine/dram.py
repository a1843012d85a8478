"""A region's tiles on a DRAM device: where they lie, and what each transfer takes there."""

from typing import NamedTuple

from tilespad.accel.cost.rows import Walk, walks_of
from tilespad.accel.cost.transfers import Runs, byte_runs
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.commands import Region, round_up
from tilespad.accel.isa.dtypes import BITS, bytes_for
from tilespad.accel.machine.headroom import Headroom
from tilespad.accel.machine.open_rows import OpenRows
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import with_lines_in_flight

# A transfer may open a fraction of a row on average. Whole parts add up alike in any order.
_PARTS = 1024
_ACTIVATE_PARTS = "dram_activate_parts"


class Access(NamedTuple):
    """One transfer's part in the device. Times are as if nothing competed, and without refresh."""

    walk: Walk
    address: int  # in bursts
    share: float  # of the tile, since a home may hold the rest
    missed: float  # of the rows that it needs, those that it has to open
    cycles: float
    opening_cycles: float  # of those, before its first burst
    closes_own_row: float  # the odds that its reader's last row has to close first


class DramRoute:
    """One region's tiles in the device."""

    def __init__(
        self, rows: OpenRows, hardware: Hardware, region: Region, elements: int, writing: bool
    ) -> None:
        self._rows, self._writing = rows, writing
        self._region = region
        self.headroom = Headroom()  # in bytes, before a packed tensor starts over
        self._burst_bytes = rows.device.geometry.burst_bytes
        self._size_bytes = max(1, bytes_for(elements, region.dtype))
        self._base_bytes = rows.place(region.tensor, self._size_bytes) * rows.stripe_bytes
        if region.interface != "dma":
            lines = {
                "acp": hardware.acp.outstanding_lines,
                "cache": hardware.cache.outstanding_misses,
            }
            hardware = with_lines_in_flight(hardware, lines[region.interface])
        runs, spread = _scattered(region)
        self.bits_apart = spread * BITS[region.dtype]  # neighbouring offsets
        self._walks = walks_of(hardware, writing, runs)

    def access(self, offset: int, share: float, now: int, reader: object, tally: Tally) -> Access:
        """For the tile at `offset`, which this opens the rows for and counts."""
        region, place = self._region, offset * self.bits_apart // 8
        if region.packed:  # the host lays tiles out in the order in which they are taken
            place = self._rows.cursors.get(region.tensor, 0)
            following = place + round_up(region.size_bytes, self._burst_bytes)
            self._rows.cursors[region.tensor] = following if following < self._size_bytes else 0
            self.headroom.note(now, max(0, self._size_bytes - 1 - following))
        stripe, walk = self._walks.at(place)
        cycles, opening, activates, own = self._rows.open(walk, region.tensor, stripe, now, reader)
        tally.events[_ACTIVATE_PARTS] += round(activates * share * _PARTS)
        tally.events["dram_written_bursts"] += round(walk.bursts * share) * self._writing
        address = (self._base_bytes + place) // self._burst_bytes
        missed, opening = min(1, activates / walk.activates), min(opening, cycles)
        return Access(walk, address, share, missed, cycles * share, opening * share, own)


def count_activates(tally: Tally) -> None:
    """As a stage ends."""
    if _ACTIVATE_PARTS in tally.events:
        tally.events["dram_activates"] += round(tally.events.pop(_ACTIVATE_PARTS) / _PARTS)


def _scattered(region: Region) -> tuple[Runs, int]:
    """Timing never sees a gather's indices, so its rows are taken to lie evenly over the table."""
    counts, strides, run_bytes = byte_runs(region)
    spread = max(1, region.gather.rows // max(1, region.gather.picked)) if region.gather else 1
    spread -= spread > 1 and not spread % 2  # or they would fall into step with the banks
    return (counts, tuple(stride * spread for stride in strides), run_bytes), spread
