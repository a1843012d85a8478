"""The timings of `channel.Channel` from compiled code, for which a transfer need not be cut up."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tilespad.accel import compiled
from tilespad.accel.cost.bursts import IDLE, State, Timing
from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Shape
from tilespad.accel.spec.hardware import Hardware

# Within these, no cycle and no address can overflow 64 bits.
_MOST_BYTES = 2**24
_HIGHEST_ADDRESS = 2**60
_MOST_IN_FLIGHT = 64  # a deeper queue has large states, which `Channel` shares among its transfers


class CompiledTransfer:
    """Some runs, starting at one alignment."""

    def __init__(self, timed: Callable[[State, int], tuple[Any, ...]]) -> None:
        self._timed = timed
        self.dram_bytes: int = timed(IDLE, 0)[-1]

    def time(self, state: State, offered: int) -> Timing:
        """As `Transfer.time`."""
        first_beat, data_end, done, latest, after, beats, bursts, _ = self._timed(state, offered)
        return Timing(first_beat, data_end, done, latest, State(*after), beats, bursts)


class CompiledChannel:
    """One direction, in which addresses `period_bytes` apart behave alike."""

    def __init__(self, hardware: Hardware, writing: bool, period_bytes: int) -> None:
        dma, memory = hardware.dma, hardware.memory
        self._rules = compiled.native.channel(
            dma, memory, memory.latency_of(writing=writing), writing
        )
        self._period_bytes = period_bytes

    def transfer(
        self, counts: Shape, strides: Shape, run_bytes: int, phase_bytes: int
    ) -> CompiledTransfer | None:
        """None if it is too large."""
        reach_bytes = sum([n * abs(stride) for n, stride in zip(counts, strides, strict=True)])
        first_byte = phase_bytes + round_up(reach_bytes, self._period_bytes)  # so none is negative
        if math.prod(counts) * run_bytes > _MOST_BYTES or first_byte > _HIGHEST_ADDRESS:
            return None
        runs = counts[::-1] or (1,), strides[::-1] or (0,), run_bytes, first_byte
        return CompiledTransfer(partial(compiled.native.transfer, self._rules, *runs))


def compiled_channel(
    hardware: Hardware, writing: bool, period_bytes: int
) -> CompiledChannel | None:
    """None for deep queues, or if nothing was compiled."""
    in_flight = max(hardware.dma.outstanding_bursts, hardware.dma.read_descriptors)
    is_usable = compiled.IS_BUILT and in_flight <= _MOST_IN_FLIGHT
    return CompiledChannel(hardware, writing, period_bytes) if is_usable else None
