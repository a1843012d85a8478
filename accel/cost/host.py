"""The host: how long its threads take over some work."""

import math
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import anywhere, larger, pieces, smaller
from tilespad.accel.cost.rows import Walk, walks_of
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.isa.stages import HostWork
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import with_lines_in_flight

_EXACT_BYTES = 2**53  # in a float, and more than any tensor has
_HALVINGS = 0.5 ** np.arange(16)
_LINES_IN_FLIGHT = 4096  # what the host waits for is in its own costs


class HostTime(NamedTuple):
    """One phase of the host's work."""

    cycles: int
    stall_cycles: int  # the part spent waiting for the DRAM
    thread_cycles: int  # added up over the threads


def serial_cycles(work: HostWork, hardware: Hardware) -> float:
    """On one thread."""
    host = hardware.host
    return (
        work.copied_bytes * host.copy_cycles_per_byte
        + work.runs * host.copy_cycles_per_run
        + work.descriptors * host.descriptor_cycles
        + work.operations * host.operation_cycles
    )


def least_host_cycles(work: HostWork, hardware: Hardware) -> Any:
    """If the threads shared it evenly. The work's counts may be arrays."""
    alone, host = serial_cycles(work, hardware), hardware.host
    copying = 2 * work.copied_bytes / hardware.dram_bytes_per_cycle
    return larger(smaller(alone, alone / host.threads + host.block_cycles), copying)


def host_time(work: HostWork, hardware: Hardware) -> HostTime:
    """Threads take equal blocks in turn. A copy crosses the DRAM twice, which bounds them all."""
    host = hardware.host
    if work.launches or work.starts:
        cycles = work.launches * host.launch_cycles + work.further_passes * host.pass_cycles
        cycles += work.starts * host.start_cycles
        return HostTime(cycles, 0, cycles)
    size_bytes, alone_cycles = work.size_bytes, serial_cycles(work, hardware)
    if not size_bytes:
        return HostTime(0, 0, 0)

    slowest, handed = _splits(work, hardware)
    slowest_cycles, blocks = min(zip(slowest.tolist(), handed.tolist(), strict=True))
    busy_cycles = math.ceil(slowest_cycles)
    dram_cycles = math.ceil(2 * work.copied_bytes / hardware.dram_bytes_per_cycle)
    if walks := host_walks(work, hardware):
        walking = sum(count * walk.cycles("other") for count, walk in walks)
        packing = work.copied_bytes / hardware.dram_peak_bytes_per_cycle
        dram_cycles = max(dram_cycles, math.ceil((walking + packing) / hardware.memory.awake_share))
    stall_cycles = max(0, dram_cycles - busy_cycles)
    thread_cycles = math.ceil(alone_cycles) + int(blocks) * host.block_cycles
    return HostTime(busy_cycles + stall_cycles, stall_cycles, thread_cycles)


def host_cycles(work: HostWork, hardware: Hardware) -> Any:
    """The cycles of `host_time` for staging without `host_walks`. The work's counts are arrays."""
    if not anywhere(work.size_bytes):
        return 0
    slowest = _splits(work._replace(size_bytes=np.maximum(1, work.size_bytes)), hardware)[0].min(0)
    return np.ceil(np.maximum(slowest, 2 * work.copied_bytes / hardware.dram_bytes_per_cycle))


def host_walks(work: HostWork, hardware: Hardware) -> list[tuple[int, Walk]]:
    """Its strided copies on a DRAM device, each with how often it is made."""
    if not hardware.memory.geometry:
        return []
    eager = with_lines_in_flight(hardware, _LINES_IN_FLIGHT)
    return [(count, walks_of(eager, writing, runs).at(0)[1]) for count, writing, runs in work.walks]


def _splits(work: HostWork, hardware: Hardware) -> tuple[Array, Array]:
    """A row for each size of block: the slowest thread's cycles, and the blocks for the pool."""
    host, size_bytes = hardware.host, np.asarray(work.size_bytes, float)
    if isinstance(host.block, int):
        block_bytes = np.minimum(size_bytes, min(host.block, _EXACT_BYTES))[None]
    else:
        shares = _HALVINGS if host.threads > 1 else _HALVINGS[:1]
        block_bytes = np.ceil(np.multiply.outer(shares, size_bytes))
    # Where there are only descriptors to build, a block holds at least one.
    only_descriptors = (work.descriptors > 0) & (work.copied_bytes + work.operations == 0)
    if anywhere(only_descriptors):
        least_bytes = pieces(size_bytes, larger(work.descriptors, 1))
        block_bytes = np.maximum(block_bytes, only_descriptors * least_bytes)
    blocks = np.ceil(size_bytes / block_bytes)
    rounds = np.ceil(blocks / host.threads)
    # The first thread has the most; the short last block is its own only if it has one extra.
    short_bytes = (blocks * block_bytes - size_bytes) * (blocks - 1 == (rounds - 1) * host.threads)
    share = (rounds * block_bytes - short_bytes) / size_bytes
    handed_over = blocks * (blocks > 1)
    slowest = share * serial_cycles(work, hardware) + (blocks > 1) * rounds * host.block_cycles
    return slowest, handed_over
