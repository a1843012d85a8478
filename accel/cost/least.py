"""The least that a transfer can cost, in closed form, whatever its alignment and its rivals."""

import math
from typing import NamedTuple

from tilespad.accel.cost.transfers import byte_runs
from tilespad.accel.isa.commands import Region
from tilespad.accel.spec.hardware import Hardware


class LeastCost(NamedTuple):
    """Lower bounds. The first two add up over the transfers of one core."""

    queue_cycles: float = 0  # set-up and flushes
    channel_cycles: float = 0  # of whichever part of its channel is the most in demand
    latency_cycles: float = 0  # from start to done
    dram_bytes: float = 0


def least_cost(region: Region, hardware: Hardware, *, writing: bool) -> LeastCost:
    """docs/timing.md has the rules that these follow from."""
    dma, memory = hardware.dma, hardware.memory
    counts, _, run_bytes = byte_runs(region)
    runs = math.prod(counts)
    lines = runs * -(-run_bytes // memory.line_bytes)
    if region.interface == "cache":
        stream = lines * memory.line_bytes / hardware.cache.bytes_per_cycle
        return LeastCost(0, stream, stream)
    if region.interface == "acp":
        acp = hardware.acp
        per_line = max(
            memory.line_bytes / acp.bytes_per_cycle, hardware.l2.hit_cycles / acp.outstanding_lines
        )
        return LeastCost(0, lines * per_line, max(lines * per_line, hardware.l2.hit_cycles))

    wait = memory.latency_of(writing=writing) + writing
    run_beats = -(-run_bytes // dma.bus_bytes)
    beats, bursts = runs * run_beats, runs * -(-run_beats // dma.burst_beats)
    if writing:
        moving = (
            beats
            + bursts * dma.write_burst_gap_cycles
            + (runs - 1) * dma.write_descriptor_gap_cycles
        )
        moving -= dma.write_burst_gap_cycles
        limited = 0.0
    else:
        moving = beats + (runs - 1) * dma.read_descriptor_gap_cycles
        limited = runs * (wait + run_beats) / dma.read_descriptors
    dram_bytes = lines * memory.line_bytes
    moving = max(moving, int(dram_bytes / hardware.dram_bytes_per_cycle))
    channel = max(moving, limited, (bursts * wait + beats) / dma.outstanding_bursts)

    def streaming(beats: int, bursts: int) -> float:
        """The busiest slot waits once for each of its bursts."""
        return max(
            wait + beats,
            -(-bursts // dma.outstanding_bursts) * wait,
            (bursts * wait + beats) / dma.outstanding_bursts,
        )

    per_line = dma.invalidate_cycles_per_line if writing else dma.flush_cycles_per_line
    queue = dma.setup_cycles + lines * per_line
    last_piece_beats = (
        -(-((run_bytes - 1) % dma.piece_bytes + 1) // dma.bus_bytes) if per_line else 1
    )
    latency = 2 * dma.pipeline_cycles + max(
        queue + streaming(last_piece_beats, -(-last_piece_beats // dma.burst_beats)),
        dma.setup_cycles + max(streaming(beats, bursts), wait + moving, limited),
    )
    return LeastCost(queue, channel, latency - 1, dram_bytes)
