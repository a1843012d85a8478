"""When a DMA channel moves each burst, worked out arithmetically and remembered.

A channel is an in-order pipeline, so a burst's timing follows from a few earlier ones: its
`State`. Times are relative to the channel's latest address, which makes states recur.
docs/timing.md gives the rules.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tilespad.accel.spec.hardware import Dma

_MOST_REMEMBERED = 2**15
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

    def __init__(self, dma: Dma, latency_cycles: int, writing: bool, state: State = IDLE) -> None:
        self._dma = dma
        self._latency_cycles = latency_cycles
        self._writing = writing
        self._address_free, self._data_free, self._intake_free = state[:3]
        self._slots = deque(state.slots_free, dma.outstanding_bursts)
        self._descriptors = deque(state.descriptors_free, dma.read_descriptors)
        self._wanted = self.latest_address = 0
        self.done = 0

    def bursts(self, offered: int, descriptor: Descriptor) -> Generator[tuple[int, int], int, None]:
        """Yields each burst's earliest first beat and its beats, and is sent the cycle it ends."""
        dma, latency, slots = self._dma, self._latency_cycles, self._slots
        pipeline = dma.pipeline_cycles
        if len(self._descriptors) == dma.read_descriptors:
            offered = max(offered, self._descriptors[0])
        self._address_free = max(self._address_free, offered + pipeline)
        all_beats = 0
        for beats in _burst_beats(dma, descriptor):
            self._wanted = wanted = max(self._address_free, self._intake_free)
            address = max(wanted, slots[0]) if len(slots) == slots.maxlen else wanted
            self.latest_address = address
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
            # Shifting data into line leaves one word to push out, unless a spare beat did it.
            words = -(-descriptor.size_bytes // dma.bus_bytes)
            realign = dma.realign_cycles if descriptor.head_bytes and all_beats == words else 0
            self.done = self._data_free + realign + pipeline
            self._data_free += realign + dma.read_descriptor_gap_cycles
            self._descriptors.append(self.done)

    def cycles(self) -> tuple[int, ...]:
        """Every time that it goes by, even in the middle of a descriptor."""
        free = (self._address_free, self._data_free, self._wanted)
        intake = (self._intake_free,) if self._writing else ()
        return *free, *intake, *self._slots, *self._descriptors

    def state(self) -> State:
        """What later descriptors depend on."""
        address, pipeline = self.latest_address, self._dma.pipeline_cycles
        return State(
            self._address_free - address,
            self._data_free - address,
            max(self._intake_free - address, 0),
            tuple(free - address for free in self._slots if free > address),
            tuple(free - address for free in self._descriptors if free > address - pipeline),
            max(self.done, self._data_free, self._intake_free, self._address_free) - address,
        )


class Channel:
    """One direction with a port to itself. It keeps no clock, so every core can share it."""

    def __init__(self, dma: Dma, latency_cycles: int, writing: bool) -> None:
        self._dma = dma
        self._latency_cycles = latency_cycles
        self._writing = writing
        self._descriptor = lru_cache(maxsize=_MOST_REMEMBERED)(self._time_descriptor)

    def time(self, state: State, offered: int, descriptors: Sequence[Descriptor]) -> Timing:
        """Time `descriptors`; the first is offered its gap after `offered`."""
        earliest = -self._dma.pipeline_cycles
        clock = beats = bursts = 0
        first_beat = None
        for descriptor in descriptors:
            offered += descriptor.gap_cycles
            if offered - clock > state.horizon:
                state, clock = IDLE, offered
            step = self._descriptor(state, max(offered - clock, earliest), descriptor)
            if first_beat is None:
                first_beat = clock + step.first_beat
            clock += step.latest_address
            state = step.state
            beats += step.beats
            bursts += step.bursts
        start = clock - step.latest_address
        data_end, done = start + step.data_end, start + step.done
        return Timing(first_beat or 0, data_end, done, clock, state, beats, bursts)

    def _time_descriptor(self, state: State, offered: int, descriptor: Descriptor) -> Timing:
        pipeline = Pipeline(self._dma, self._latency_cycles, self._writing, state)
        bursts = pipeline.bursts(offered, descriptor)
        first_beat, all_beats = next(bursts)
        end, count = first_beat + all_beats, 1
        with suppress(StopIteration):
            while True:
                start, beats = bursts.send(end)
                end, all_beats, count = start + beats, all_beats + beats, count + 1
        address = pipeline.latest_address
        return Timing(first_beat, end, pipeline.done, address, pipeline.state(), all_beats, count)


channel_for = lru_cache(maxsize=16)(Channel)


def _burst_beats(dma: Dma, descriptor: Descriptor) -> Iterator[int]:
    """A burst ends at the burst limit, at a boundary, or with its descriptor."""
    bus, limit = dma.bus_bytes, dma.burst_beats * dma.bus_bytes
    _, head, before_boundary, remaining = descriptor
    while remaining:
        size = min(remaining, limit - head, before_boundary)
        yield -(-(head + size) // bus)
        remaining -= size
        head = (head + size) % bus
        before_boundary = before_boundary - size or dma.boundary_bytes
