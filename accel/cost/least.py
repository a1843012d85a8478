"""What a transfer costs in closed form, for one region or for arrays of candidates.

It is a lower bound, whatever the transfer's alignment and its rivals. Told the alignment, it
counts the words that a run touches on average instead, and a descriptor's whole life, which makes
it an estimate. Told the stride too, it prices the rows and banks of a DRAM device.
"""

from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import larger, pieces
from tilespad.accel.cost.row_prices import run_prices
from tilespad.accel.spec.hardware import Hardware


class LeastCost(NamedTuple):
    """The first two add up over the transfers of one core."""

    queue_cycles: Any = 0  # set-up and flushes
    channel_cycles: Any = 0  # of whichever part of its channel is the most in demand
    latency_cycles: Any = 0  # from start to done
    dram_bytes: Any = 0


def least_cost(
    runs: Any, run_bytes: Any, interface: str, hardware: Hardware, *, writing: bool
) -> LeastCost:
    """Through any interface."""
    if interface == "dma":
        return dma_cost(runs, run_bytes, hardware, writing=writing)
    line_bytes = hardware.memory.line_bytes
    lines = runs * pieces(run_bytes, line_bytes)
    if interface == "cache":
        stream = lines * line_bytes / hardware.cache.bytes_per_cycle
        return LeastCost(0, stream, stream)
    acp, hit_cycles = hardware.acp, hardware.l2.hit_cycles
    per_line = max(line_bytes / acp.bytes_per_cycle, hit_cycles / acp.outstanding_lines)
    return LeastCost(0, lines * per_line, larger(lines * per_line, hit_cycles))


def dma_cost(
    runs: Any,
    run_bytes: Any,
    hardware: Hardware,
    *,
    writing: bool,
    aligned_bytes: Any = None,
    stride_bytes: Any = None,
) -> LeastCost:
    """Runs that start at multiples of `aligned_bytes`. docs/model/timing.md has the rules behind this."""
    dma, memory = hardware.dma, hardware.memory

    def touched(word_bytes: int) -> Any:
        if aligned_bytes is None:
            return pieces(run_bytes, word_bytes)
        step = np.gcd(aligned_bytes, word_bytes)
        return (pieces(run_bytes, step) - 1) * step / word_bytes + 1

    wait = memory.latency_of(writing=writing) + writing
    lines, run_beats = runs * touched(memory.line_bytes), touched(dma.bus_bytes)
    beats, bursts = runs * run_beats, runs * pieces(run_beats, dma.burst_beats)
    if writing:
        moving = beats + (bursts - 1) * dma.write_burst_gap_cycles
        moving, limited = moving + (runs - 1) * dma.write_descriptor_gap_cycles, 0.0
    else:
        moving = beats + (runs - 1) * dma.read_descriptor_gap_cycles
        held = wait + run_beats + (0 if aligned_bytes is None else 2 * dma.pipeline_cycles)
        limited = runs * held / dma.read_descriptors
    dram_bytes = runs * run_bytes if memory.geometry else lines * memory.line_bytes
    if memory.geometry and stride_bytes is not None:
        cycles, size_bytes = run_prices(hardware, run_bytes, stride_bytes, writing)
        moving, dram_bytes = larger(moving, runs * cycles), runs * size_bytes
    moving = larger(moving, -pieces(-dram_bytes / hardware.dram_bytes_per_cycle, 1))
    channel = larger(moving, limited, (bursts * wait + beats) / dma.outstanding_bursts)

    def streaming(beats: Any, bursts: Any) -> Any:
        """The busiest slot waits once for each of its bursts."""
        return larger(
            wait + beats,
            pieces(bursts, dma.outstanding_bursts) * wait,
            (bursts * wait + beats) / dma.outstanding_bursts,
        )

    per_line = dma.invalidate_cycles_per_line if writing else dma.flush_cycles_per_line
    queue = dma.setup_cycles + lines * per_line
    last_beats = pieces((run_bytes - 1) % dma.piece_bytes + 1, dma.bus_bytes) if per_line else 1
    latency = 2 * dma.pipeline_cycles + larger(
        queue + streaming(last_beats, pieces(last_beats, dma.burst_beats)),
        dma.setup_cycles + larger(streaming(beats, bursts), wait + moving, limited),
    )
    return LeastCost(queue, channel, latency - 1, dram_bytes)
