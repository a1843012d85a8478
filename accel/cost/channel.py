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


# The cycles after the one before at which it is offered, its beats, and the pause that follows.
# Then whether it takes a place for a descriptor, and whether it gives that back.
_Burst = tuple[int, int, int, bool, bool]


class Bursts:
    """A descriptor as a channel sees it. Equal ones are one object, which is quick to hash."""

    __slots__ = ("beats", "each", "gap_cycles")

    def __init__(self, each: tuple[_Burst, ...]) -> None:
        self.each = each
        self.gap_cycles = each[0][0]
        self.beats = sum([burst[1] for burst in each])


class Stretch:
    """Some descriptors in a row. Equal ones are one object too."""

    __slots__ = ("beats", "each", "gap_cycles")

    def __init__(self, descriptors: tuple[Bursts, ...]) -> None:
        each: list[_Burst] = []
        gap_cycles = beats = 0
        for one in descriptors:
            each += one.each
            gap_cycles += one.gap_cycles
            beats += one.beats
        self.each, self.gap_cycles, self.beats = each, gap_cycles, beats


class Channel:
    """One direction. It keeps no clock, so every core can share it."""

    def __init__(self, dma: Dma, latency_cycles: int, writing: bool) -> None:
        self._dma = dma
        self._latency_cycles = latency_cycles
        self._writing = writing
        # With enough to spare, a descriptor is always free before a burst's slot is.
        has_spare = dma.read_descriptors - dma.outstanding_bursts >= 2 * dma.pipeline_cycles
        self._descriptors = 0 if writing or has_spare else dma.read_descriptors
        remembered = lru_cache(maxsize=_MOST_REMEMBERED)
        self._bursts, self._stretch = remembered(Bursts), remembered(Stretch)
        self.bursts_of = remembered(self._bursts_of)
        self._timed = remembered(self._write if writing else self._read)

    def _bursts_of(self, descriptor: Descriptor) -> Bursts:
        """All that its timing depends on."""
        dma, is_counted = self._dma, self._descriptors > 0
        first, *others = beats = burst_beats(dma, descriptor)
        if self._writing:
            pause = dma.write_burst_gap_cycles
            last_pause = pause + dma.write_descriptor_gap_cycles
        else:
            pause = 0
            last_pause = (
                realign_cycles(dma, descriptor, sum(beats)) + dma.read_descriptor_gap_cycles
            )
        plain = {count: (0, count, pause, False, False) for count in set(others)}
        each = [
            (descriptor.gap_cycles, first, pause, is_counted, False),
            *[plain[n] for n in others],
        ]
        gap, last, _, opens, _ = each.pop()
        return self._bursts((*each, (gap, last, last_pause, opens, is_counted)))

    def stretches(self, descriptors: tuple[Bursts, ...]) -> list[Stretch]:
        """The descriptors, in the pieces that are timed at once."""
        count = _STRETCH_BURSTS // len(descriptors[0].each) or 1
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
            if offered + stretch.each[0][0] - clock > state.horizon:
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
        to_done = pipeline - dma.read_descriptor_gap_cycles
        offered += pipeline
        address, data = max(state.address_free, offered), state.data_free
        # Each list is read as it grows, a whole window behind its end.
        slots = _window(state.slots_free, dma.outstanding_bursts)
        descriptors = _window(state.descriptors_free, self._descriptors)
        next_descriptors = iter(descriptors)
        for (gap, beats, pause, opens, closes), slot_free in zip(stretch.each, slots, strict=False):
            if gap and (offered := offered + gap) > address:
                address = offered
            if opens and (taken := next(next_descriptors) + pipeline) > address:
                address = taken
            if slot_free > address:
                address = slot_free
            data = (ready if (ready := address + latency) > data else data) + beats
            slots.append(data)
            address += interval
            data += pause
            if closes:
                descriptors.append(data + to_done)
        first_beat = slots[dma.outstanding_bursts] - stretch.each[0][1]
        latest, done = address - interval, data + to_done
        state = State(
            interval,
            data - latest,
            0,
            _after(slots, dma.outstanding_bursts, latest),
            _after(descriptors, self._descriptors, latest, pipeline),
            max(done, data, address) - latest,
        )
        return Timing(first_beat, slots[-1], done, latest, state, stretch.beats, len(stretch.each))

    def _write(self, state: State, offered: int, stretch: Stretch) -> Timing:
        dma, latency = self._dma, self._latency_cycles
        pipeline, interval = dma.pipeline_cycles, dma.address_interval_cycles
        buffered = pipeline + dma.write_buffer_beats
        offered += pipeline
        address, data, intake = max(state.address_free, offered), state.data_free, state.intake_free
        slots = _window(state.slots_free, dma.outstanding_bursts)
        for (gap, beats, pause, _, _), slot_free in zip(stretch.each, slots, strict=False):
            if gap and (offered := offered + gap) > address:
                address = offered
            wanted = address if address > intake else intake
            address = slot_free if slot_free > wanted else wanted
            if address >= data:
                data = address + 1
            data = (ready if (ready := wanted + pipeline) > data else data) + beats
            slots.append(data + latency)
            address += interval
            intake = wanted + beats
            intake = (taken if (taken := data - buffered) > intake else intake) + pause
        first_beat = slots[dma.outstanding_bursts] - latency - stretch.each[0][1]
        latest, done = address - interval, data + latency + pipeline - 1
        state = State(
            interval,
            data - latest,
            max(intake - latest, 0),
            _after(slots, dma.outstanding_bursts, latest),
            (),
            max(done, data, intake, address) - latest,
        )
        return Timing(first_beat, data, done, latest, state, stretch.beats, len(stretch.each))


channel_for = lru_cache(maxsize=16)(Channel)


def _window(in_flight: Sequence[int], most: int) -> list[int]:
    """When each of `most` places is free, the soonest first."""
    return [*[IDLE.horizon] * (most - len(in_flight)), *in_flight]


def _after(free: list[int], most: int, address: int, slack_cycles: int = 0) -> Shape:
    """Those of the last `most` that can still delay an address, counted from `address`."""
    first = bisect_right(free, address - slack_cycles, len(free) - most)
    return tuple([cycle - address for cycle in free[first:]])
