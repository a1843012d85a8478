"""A DMA channel with a port to itself, timed a stretch of descriptors at a time and remembered.

Nothing can delay its beats, so it follows the rules of `bursts.Pipeline` in one plain loop. That
matters for strided tiles, which have a descriptor for every row.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from tilespad.accel.cost.bursts import IDLE, Descriptor, State, Timing, burst_beats, realign_cycles
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Dma

_MOST_REMEMBERED = 2**13
_STRETCH_BURSTS = 256  # longer stretches recur less often; shorter ones cost more look-ups


class Bursts:
    """A descriptor as a channel sees it. Equal ones are one object, which is quick to hash."""

    __slots__ = ("all_beats", "beats", "gap_cycles", "realign_cycles")

    def __init__(self, gap_cycles: int, beats: Shape, realign_cycles: int) -> None:
        self.gap_cycles = gap_cycles
        self.beats = beats  # of each burst
        self.all_beats = sum(beats)
        self.realign_cycles = realign_cycles


class Stretch:
    """Some descriptors in a row. Equal ones are one object too."""

    __slots__ = ("beats", "bursts", "descriptors", "gap_cycles")

    def __init__(self, descriptors: tuple[Bursts, ...]) -> None:
        self.descriptors = descriptors
        gap_cycles = beats = bursts = 0
        for one in descriptors:
            gap_cycles += one.gap_cycles
            beats += one.all_beats
            bursts += len(one.beats)
        self.gap_cycles, self.beats, self.bursts = gap_cycles, beats, bursts


class Channel:
    """One direction. It keeps no clock, so every core can share it."""

    def __init__(self, dma: Dma, latency_cycles: int, writing: bool) -> None:
        self._dma = dma
        self._latency_cycles = latency_cycles
        self._writing = writing
        remembered = lru_cache(maxsize=_MOST_REMEMBERED)
        self._bursts, self._stretch = remembered(Bursts), remembered(Stretch)
        self.bursts_of = remembered(self._bursts_of)
        self._timed = remembered(self._write if writing else self._read)

    def _bursts_of(self, descriptor: Descriptor) -> Bursts:
        """All that its timing depends on."""
        beats = burst_beats(self._dma, descriptor)
        realign = 0 if self._writing else realign_cycles(self._dma, descriptor, sum(beats))
        return self._bursts(descriptor.gap_cycles, beats, realign)

    def stretches(self, descriptors: tuple[Bursts, ...]) -> list[Stretch]:
        """The descriptors, in the pieces that are timed at once."""
        count = _STRETCH_BURSTS // len(descriptors[0].beats) or 1
        if len(descriptors) <= count:
            return [self._stretch(descriptors)]
        firsts = range(0, len(descriptors), count)
        return [self._stretch(descriptors[first : first + count]) for first in firsts]

    def time(self, state: State, offered: int, stretches: Sequence[Stretch]) -> Timing:
        """Time the descriptors; the first is offered its gap after `offered`."""
        pipeline = self._dma.pipeline_cycles
        clock = beats = bursts = 0
        first_beat = None
        for stretch in stretches:
            if offered + stretch.descriptors[0].gap_cycles - clock > state.horizon:
                state, clock = IDLE, offered
            # Offered earlier than this, every descriptor is ready before the channel is.
            earliest = -stretch.gap_cycles - pipeline
            step = self._timed(state, max(offered - clock, earliest), stretch)
            if len(stretches) == 1 and not clock:
                return step
            if first_beat is None:
                first_beat = clock + step.first_beat
            offered += stretch.gap_cycles
            clock += step.latest_address
            state = step.state
            beats += step.beats
            bursts += step.bursts
        start = clock - step.latest_address
        data_end, done = start + step.data_end, start + step.done
        return Timing(first_beat or 0, data_end, done, clock, state, beats, bursts)

    def _read(self, state: State, offered: int, stretch: Stretch) -> Timing:
        dma, latency = self._dma, self._latency_cycles
        pipeline, interval = dma.pipeline_cycles, dma.address_interval_cycles
        pause = dma.read_descriptor_gap_cycles
        address, data = state.address_free, state.data_free
        # Each list is read as it grows, a whole window behind its end.
        slots = _window(state.slots_free, dma.outstanding_bursts)
        descriptors = _window(state.descriptors_free, dma.read_descriptors)
        next_slots = iter(slots)
        for one, descriptor_free in zip(stretch.descriptors, descriptors, strict=False):
            offered += one.gap_cycles
            if (
                taken := (offered if offered > descriptor_free else descriptor_free) + pipeline
            ) > address:
                address = taken
            for beats in one.beats:
                if (slot_free := next(next_slots)) > address:
                    address = slot_free
                if address + latency > data:
                    data = address + latency
                data += beats
                slots.append(data)
                address += interval
            data += one.realign_cycles
            descriptors.append(data + pipeline)
            data += pause
        first_beat = slots[dma.outstanding_bursts] - stretch.descriptors[0].beats[0]
        latest, done = address - interval, descriptors[-1]
        state = State(
            interval,
            data - latest,
            0,
            _after(slots, dma.outstanding_bursts, latest),
            _after(descriptors, dma.read_descriptors, latest, pipeline),
            max(done, data, address) - latest,
        )
        return Timing(first_beat, slots[-1], done, latest, state, stretch.beats, stretch.bursts)

    def _write(self, state: State, offered: int, stretch: Stretch) -> Timing:
        dma, latency = self._dma, self._latency_cycles
        pipeline, interval = dma.pipeline_cycles, dma.address_interval_cycles
        buffered = pipeline + dma.write_buffer_beats
        burst_pause, pause = dma.write_burst_gap_cycles, dma.write_descriptor_gap_cycles
        address, data, intake = state[:3]
        slots = _window(state.slots_free, dma.outstanding_bursts)
        next_slots = iter(slots)
        offered += pipeline
        for one in stretch.descriptors:
            offered += one.gap_cycles
            if offered > address:
                address = offered
            for beats in one.beats:
                wanted = address if address > intake else intake
                address = slot_free if (slot_free := next(next_slots)) > wanted else wanted
                if address >= data:
                    data = address + 1
                if wanted + pipeline > data:
                    data = wanted + pipeline
                data += beats
                slots.append(data + latency)
                address += interval
                intake = wanted + beats
                if data - buffered > intake:
                    intake = data - buffered
                intake += burst_pause
            intake += pause
        first_beat = slots[dma.outstanding_bursts] - latency - stretch.descriptors[0].beats[0]
        latest, done = address - interval, data + latency + pipeline - 1
        state = State(
            interval,
            data - latest,
            max(intake - latest, 0),
            _after(slots, dma.outstanding_bursts, latest),
            (),
            max(done, data, intake, address) - latest,
        )
        return Timing(first_beat, data, done, latest, state, stretch.beats, stretch.bursts)


channel_for = lru_cache(maxsize=16)(Channel)


def _window(in_flight: Sequence[int], most: int) -> list[int]:
    """When each of `most` places is free, the soonest first."""
    return [*[IDLE.horizon] * (most - len(in_flight)), *in_flight]


def _after(free: list[int], most: int, address: int, slack_cycles: int = 0) -> Shape:
    """Those of the last `most` that can still delay an address, counted from `address`."""
    first = bisect_right(free, address - slack_cycles, len(free) - most)
    return tuple([cycle - address for cycle in free[first:]])
