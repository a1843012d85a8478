"""When a DMA channel moves each burst, worked out arithmetically.

A channel is an in-order pipeline, so a burst's timing follows from a few earlier ones: its
`State`. Times are relative to the channel's latest address, which makes states recur.
docs/model/timing.md gives the rules.
"""

from collections import deque
from collections.abc import Generator
from typing import NamedTuple

from tilespad.accel.spec.hardware import Dma

_LONG_AGO = -(2**62)


class State(NamedTuple):
    """What a channel still has in flight, in cycles after its latest address."""

    address_free: int
    data_free: int
    intake_free: int  # when a write channel can take its next burst from the scratchpad
    slots_free: tuple[int, ...]  # one for each outstanding burst
    descriptors_free: tuple[int, ...]
    horizon: int  # a descriptor offered later than this finds the channel idle


IDLE = State(_LONG_AGO, _LONG_AGO, _LONG_AGO, (), (), _LONG_AGO)


class Descriptor(NamedTuple):
    """A contiguous run, reduced to what its timing depends on."""

    gap_cycles: int  # offered this long after the one before
    head_bytes: int  # how far into a bus word it starts
    before_boundary_bytes: int
    size_bytes: int


class Timing(NamedTuple):
    """A run of descriptors, in cycles after the channel's latest address before them."""

    first_beat: int
    data_end: int
    done: int
    latest_address: int
    state: State
    beats: int
    bursts: int


class Pipeline:
    """One direction's rules, burst by burst."""

    def __init__(self, dma: Dma, latency_cycles: int, writing: bool) -> None:
        self._dma = dma
        self._latency_cycles = latency_cycles
        self._writing = writing
        self._address_free = self._data_free = self._intake_free = _LONG_AGO
        self._slots = deque[int](maxlen=dma.outstanding_bursts)
        self._descriptors = deque[int](maxlen=dma.read_descriptors)
        self._wanted = self.done = 0

    def bursts(self, offered: int, descriptor: Descriptor) -> Generator[tuple[int, int], int, None]:
        """Yields each burst's earliest first beat and its beats, and is sent the cycle it ends."""
        dma, latency, slots = self._dma, self._latency_cycles, self._slots
        pipeline = dma.pipeline_cycles
        if len(self._descriptors) == dma.read_descriptors:
            offered = max(offered, self._descriptors[0])
        self._address_free = max(self._address_free, offered + pipeline)
        all_beats = 0
        for beats in burst_beats(dma, descriptor):
            self._wanted = wanted = max(self._address_free, self._intake_free)
            address = max(wanted, slots[0]) if len(slots) == slots.maxlen else wanted
            self._address_free = address + dma.address_interval_cycles
            ready = max(address + 1, wanted + pipeline) if self._writing else address + latency
            self._data_free = end = yield max(ready, self._data_free), beats
            slots.append(end + latency if self._writing else end)
            if self._writing:  # data waits in the write buffer for its address, which hides the gap
                taken = max(wanted + beats, end - pipeline - dma.write_buffer_beats)
                self._intake_free = taken + dma.write_burst_gap_cycles
            all_beats += beats

        if self._writing:
            self.done = self._data_free + latency + pipeline - 1
            self._intake_free += dma.write_descriptor_gap_cycles
        else:
            realign = realign_cycles(dma, descriptor, all_beats)
            self.done = self._data_free + realign + pipeline
            self._data_free += realign + dma.read_descriptor_gap_cycles
            self._descriptors.append(self.done)

    def cycles(self) -> tuple[int, ...]:
        """Every time that it goes by, even in the middle of a descriptor."""
        free = (self._address_free, self._data_free, self._wanted)
        intake = (self._intake_free,) if self._writing else ()
        return *free, *intake, *self._slots, *self._descriptors


def realign_cycles(dma: Dma, descriptor: Descriptor, beats: int) -> int:
    """Shifting a read into line leaves one word to push out, unless a spare beat did it."""
    words = -(-descriptor.size_bytes // dma.bus_bytes)
    return dma.realign_cycles if descriptor.head_bytes and beats == words else 0


def burst_beats(dma: Dma, descriptor: Descriptor) -> tuple[int, ...]:
    """A burst ends at the burst limit, at a boundary, or with its descriptor."""
    bus, limit = dma.bus_bytes, dma.burst_beats
    _, head, before_boundary, remaining = descriptor
    beats: list[int] = []
    while remaining:
        size = min(remaining, before_boundary)
        whole, rest = divmod(-(-(head + size) // bus), limit)
        beats += [limit] * whole + [rest] * bool(rest)
        remaining -= size
        head = (head + size) % bus
        before_boundary = dma.boundary_bytes or remaining
    return tuple(beats)
