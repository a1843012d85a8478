"""When a DMA channel moves each burst, worked out arithmetically and remembered.

A channel is an in-order pipeline, so a burst's timing follows from a few earlier ones: its
`State`. Times are relative to the channel's latest address, which makes states recur.
docs/timing.md gives the rules.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tilespad.accel.hardware import Dma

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


class Channel:
    """The timing of one direction. It keeps no clock, so every core can share it."""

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

    def _burst_beats(self, descriptor: Descriptor) -> Iterator[int]:
        """A burst ends at the burst limit, at a boundary, or with its descriptor."""
        bus, boundary = self._dma.bus_bytes, self._dma.boundary_bytes
        _, head, before_boundary, remaining = descriptor
        limit = self._dma.burst_beats * bus
        while remaining:
            size = min(remaining, limit - head, before_boundary)
            yield -(-(head + size) // bus)
            remaining -= size
            head = (head + size) % bus
            before_boundary = before_boundary - size or boundary

    def _time_descriptor(self, state: State, accepted: int, descriptor: Descriptor) -> Timing:
        dma, latency, writing = self._dma, self._latency_cycles, self._writing
        pipeline, interval = dma.pipeline_cycles, dma.address_interval_cycles
        address_free, data_free, intake_free = state[:3]
        slots = deque(state.slots_free, dma.outstanding_bursts)
        descriptors = deque(state.descriptors_free, dma.read_descriptors)
        if len(descriptors) == descriptors.maxlen:
            accepted = max(accepted, descriptors[0])
        address_free = max(address_free, accepted + pipeline)

        first_beat = None
        all_beats = bursts = address = 0
        for beats in self._burst_beats(descriptor):
            wanted = max(address_free, intake_free)
            address = max(wanted, slots[0]) if len(slots) == slots.maxlen else wanted
            address_free = address + interval
            if writing:
                data_free = max(address + 1, wanted + pipeline, data_free) + beats
                # Data waits in the write buffer for its address, which hides the gap.
                intake_free = max(wanted + beats, data_free - pipeline - dma.write_buffer_beats)
                intake_free += dma.write_burst_gap_cycles
                slots.append(data_free + latency)
            else:
                data_free = max(address + latency, data_free) + beats
                slots.append(data_free)
            if first_beat is None:
                first_beat = data_free - beats
            all_beats += beats
            bursts += 1

        data_end = data_free
        if writing:
            done = data_end + latency + pipeline - 1
            intake_free += dma.write_descriptor_gap_cycles
        else:
            # Shifting data into line leaves one word to push out, unless a spare beat did it.
            words = -(-descriptor.size_bytes // dma.bus_bytes)
            realign = dma.realign_cycles if descriptor.head_bytes and all_beats == words else 0
            done = data_end + realign + pipeline
            data_free += realign + dma.read_descriptor_gap_cycles
            descriptors.append(done)

        after = State(
            interval,
            data_free - address,
            max(intake_free - address, 0),
            tuple(free - address for free in slots if free > address),
            tuple(free - address for free in descriptors if free > address - pipeline),
            max(done, data_free, intake_free, address_free) - address,
        )
        return Timing(first_beat or 0, data_end, done, address, after, all_beats, bursts)


channel_for = lru_cache(maxsize=16)(Channel)
