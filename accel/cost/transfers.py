"""A region as the DMA sees it: descriptors, the cache lines they touch, and their timing."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tilespad.accel.cost.bursts import IDLE, Descriptor, State, Timing
from tilespad.accel.cost.channel import Bursts, Stretch, channel_for
from tilespad.accel.cost.compiled_channel import compiled_channel
from tilespad.accel.isa.commands import Region
from tilespad.accel.isa.dtypes import Array, Shape, bytes_for
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.narrowing import narrowed

_MOST_REMEMBERED = 256
_MOST_KEPT_RUNS = 512
Runs = tuple[Shape, Shape, int]  # counts, strides and length, in bytes


def whole_cycles(cycles: float) -> int:
    """Rounded up, but not for a float's own error: 448 bytes at 11.2 a cycle take 40 cycles."""
    return math.ceil(cycles - 1e-6)


def memory_delay_cycles(stream_cycles: int, size_bytes: int, bytes_per_cycle: float) -> int:
    """What a memory's bandwidth adds to a lone transfer, whose beats would span `stream_cycles`."""
    cycles = size_bytes / bytes_per_cycle
    return whole_cycles(cycles) - stream_cycles if cycles > stream_cycles else 0


def byte_runs(region: Region) -> Runs:
    """The contiguous runs that a transfer of `region` reads or writes in memory."""
    return ((), (), region.size_bytes) if region.packed else tensor_runs(region)


def tensor_runs(region: Region) -> Runs:
    """Those in the tensor itself, from which the host may first pack the tile."""
    counts, strides, length = region.runs
    strides_bytes = tuple(bytes_for(stride, region.dtype) for stride in strides)
    return counts, strides_bytes, bytes_for(length, region.dtype)


def run_starts(counts: Shape, strides: Shape) -> Array:
    """Where each run starts, counted from the first."""
    starts = np.zeros(1, np.int64)
    for count, stride in zip(counts, strides, strict=True):
        starts = np.add.outer(starts, np.arange(count) * stride).reshape(-1)
    return starts


class Transfer:
    """Some runs, starting at one alignment, in one direction."""

    def __init__(self, cut: "_Cutter", runs: Runs, phase_bytes: int) -> None:
        self._cut = cut
        self._runs = runs
        self._phase_bytes = phase_bytes
        self._timings: dict[tuple[State, int], Timing] = {}
        self._alone: Timing | None = None
        self._stretches: list[Stretch] | None = None
        self._compiled = cut.compiled and cut.compiled.transfer(*runs, phase_bytes)
        if self._compiled:
            self.lines = self._compiled.dram_bytes // cut.line_bytes
        else:
            each = self._each_run()
            self.lines = sum([run.lines for run in each])
            # A transposing transfer has a run for each element, which is too much to keep.
            self._stretches = self._in_stretches(each) if len(each) <= _MOST_KEPT_RUNS else None
        self.flush_cycles = self.lines * cut.cycles_per_line
        self.dram_bytes = self.lines * cut.line_bytes
        # Offered earlier than this, every descriptor is ready before the channel is.
        self._earliest = -self.flush_cycles - cut.dma.pipeline_cycles

    @property
    def alone(self) -> Timing:
        """On an idle channel."""
        self._alone = self._alone or self.time(IDLE, 0)
        return self._alone

    def time(self, state: State, offered: int) -> Timing:
        """The transfer on a channel in `state`, when its first flush starts at `offered`."""
        key = (state, offered if offered > self._earliest else self._earliest)
        timing = self._timings.get(key)
        if timing is None:
            if len(self._timings) >= _MOST_REMEMBERED:
                self._timings.clear()
            if self._compiled:
                timing = self._compiled.time(*key)
            else:
                stretches = self._stretches or self._in_stretches(self._each_run())
                timing = self._cut.channel.time(*key, stretches)
            self._timings[key] = timing
        return timing

    def descriptors(self) -> list[Descriptor]:
        """In order."""
        return [descriptor for run in self._each_run() for descriptor in run.descriptors]

    def _each_run(self) -> list["_Run"]:
        (counts, strides, size_bytes), cut = self._runs, self._cut
        by_start, phase, period = cut.runs_of(size_bytes), self._phase_bytes, cut.period_bytes
        return [by_start[(phase + start) % period] for start in _listed_starts(counts, strides)]

    def _in_stretches(self, each: list["_Run"]) -> list[Stretch]:
        bursts = each[0].bursts if len(each) == 1 else tuple([b for r in each for b in r.bursts])
        return self._cut.channel.stretches(bursts)


class Transfers:
    """Every transfer met so far on one kind of hardware."""

    def __init__(self, hardware: Hardware) -> None:
        cutters = _Cutter(hardware, writing=False), _Cutter(hardware, writing=True)
        self.period_bytes = cutters[0].period_bytes
        self.get = lru_cache(maxsize=8192)(
            lambda writing, runs, phase_bytes: Transfer(cutters[writing], runs, phase_bytes)
        )


_shared_transfers = lru_cache(maxsize=8)(Transfers)


def transfers_for(hardware: Hardware) -> Transfers:
    """Systems with one DMA and one memory share them, as the points of a sweep may."""
    return _shared_transfers(narrowed(hardware, "dma", "memory"))


@lru_cache(maxsize=64)
def _listed_starts(counts: Shape, strides: Shape) -> list[int]:
    starts: list[int] = run_starts(counts, strides).tolist()
    return starts


class _Run(NamedTuple):
    lines: int
    descriptors: tuple[Descriptor, ...]
    bursts: tuple[Bursts, ...]


class _RunsByStart(dict[int, _Run]):
    """Those of one length."""

    def __init__(self, cut: "_Cutter", size_bytes: int) -> None:
        self._cut = cut
        self._size_bytes = size_bytes

    def __missing__(self, start: int) -> _Run:
        alike = self._cut.lowest_alike(start, self._size_bytes)
        run = self[start] = self[alike] if alike < start else self._cut.run(start, self._size_bytes)
        return run


class _Cutter:
    """Cuts a run into descriptors. Where lines are flushed, each piece waits only for its own."""

    def __init__(self, hardware: Hardware, *, writing: bool) -> None:
        self.dma = dma = hardware.dma
        self.channel = channel_for(dma, hardware.memory.latency_of(writing=writing), writing)
        self.line_bytes = hardware.memory.line_bytes
        self.cycles_per_line = (
            dma.invalidate_cycles_per_line if writing else dma.flush_cycles_per_line
        )
        self._splits = dma.boundary_bytes and (
            dma.burst_beats > 1 or dma.boundary_bytes % dma.bus_bytes > 0
        )
        self._word_bytes = math.lcm(dma.bus_bytes, self.line_bytes)
        # Addresses this far apart behave alike.
        self.period_bytes = math.lcm(self._word_bytes, dma.boundary_bytes if self._splits else 1)
        self.compiled = compiled_channel(hardware, writing, self.period_bytes)
        self.runs_of = lru_cache(maxsize=64)(partial(_RunsByStart, self))

    def lowest_alike(self, start: int, size_bytes: int) -> int:
        """Clear of boundaries, only a run's place within its bus word and its line counts."""
        boundary = self.dma.boundary_bytes
        is_clear = self.period_bytes == boundary and start + size_bytes <= boundary
        return start % self._word_bytes if is_clear else start

    def run(self, start: int, size_bytes: int) -> _Run:
        dma, line_bytes = self.dma, self.line_bytes
        piece_bytes = dma.piece_bytes if self.cycles_per_line else size_bytes
        descriptors = []
        lines = 0
        for done in range(0, size_bytes, piece_bytes):
            address, size = start + done, min(piece_bytes, size_bytes - done)
            room = dma.boundary_bytes - address % dma.boundary_bytes if self._splits else size
            new_lines = (address + size - 1) // line_bytes - start // line_bytes + 1 - lines
            lines += new_lines
            gap_cycles = new_lines * self.cycles_per_line
            descriptors.append(
                Descriptor(gap_cycles, address % dma.bus_bytes, min(room, size), size)
            )
        return _Run(lines, tuple(descriptors), tuple(map(self.channel.bursts_of, descriptors)))
