"""The host: how long its threads take over some work."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tilespad.accel.cost.arithmetic import larger, smaller
from tilespad.accel.cost.rows import Walk, walks_of
from tilespad.accel.isa.stages import HostWork
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import with_lines_in_flight

_MOST_HALVINGS = 16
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

    # Where there are only descriptors to build, a block holds at least one.
    only_descriptors = work.descriptors and not work.copied_bytes and not work.operations
    least_bytes = -(-size_bytes // work.descriptors) if only_descriptors else 1

    def split(block_bytes: int) -> tuple[float, int]:
        """The slowest thread's cycles, and how many blocks are handed to the pool."""
        block_bytes = max(block_bytes, least_bytes)
        blocks = -(-size_bytes // block_bytes)
        if blocks == 1:
            return alone_cycles, 0
        rounds = -(-blocks // host.threads)
        # The first thread has the most; the short last block is its own only if it has one extra.
        short_bytes = blocks * block_bytes - size_bytes if (blocks - 1) % host.threads == 0 else 0
        share = (rounds * block_bytes - short_bytes) / size_bytes
        return share * alone_cycles + rounds * host.block_cycles, blocks

    sizes: Iterable[int] = _halvings(size_bytes) if host.threads > 1 else [size_bytes]
    if isinstance(host.block, int):
        sizes = [host.block]
    slowest_cycles, blocks = min(map(split, sizes))
    busy_cycles = math.ceil(slowest_cycles)
    dram_cycles = math.ceil(2 * work.copied_bytes / hardware.dram_bytes_per_cycle)
    if walks := host_walks(work, hardware):
        walking = sum(count * walk.cycles("other") for count, walk in walks)
        packing = work.copied_bytes / hardware.dram_peak_bytes_per_cycle
        dram_cycles = max(dram_cycles, math.ceil((walking + packing) / hardware.memory.awake_share))
    stall_cycles = max(0, dram_cycles - busy_cycles)
    thread_cycles = math.ceil(alone_cycles) + blocks * host.block_cycles
    return HostTime(busy_cycles + stall_cycles, stall_cycles, thread_cycles)


def host_walks(work: HostWork, hardware: Hardware) -> list[tuple[int, Walk]]:
    """Its strided copies on a DRAM device, each with how often it is made."""
    if not hardware.memory.geometry:
        return []
    eager = with_lines_in_flight(hardware, _LINES_IN_FLIGHT)
    return [(count, walks_of(eager, writing, runs).at(0)[1]) for count, writing, runs in work.walks]


def _halvings(size_bytes: int) -> Iterator[int]:
    for _ in range(_MOST_HALVINGS):
        yield size_bytes
        size_bytes = -(-size_bytes // 2)
