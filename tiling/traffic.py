"""The bytes that several cores move, when each must load for itself what one would keep resident."""

import math

import numpy as np

from tilespad.accel.isa.dtypes import BYTES, Array
from tilespad.tiling.operands import Operand, clip, window_span
from tilespad.tiling.plan import Choice, tile_counts
from tilespad.tiling.tiler import Tiler

_MOST_JOBS = 2**16  # with more, the cores' first loads hardly count


def traffic_on_cores(tiler: Tiler, choice: Choice) -> int:
    """For a single pass, with the jobs dealt out in blocks."""
    counts = tile_counts(tiler.loops, choice.tile)
    shape = [counts[loop] for loop in choice.order]
    jobs = math.prod(shape)
    if not 1 < jobs <= _MOST_JOBS:
        return tiler.traffic_bytes(choice)
    numbers = np.arange(jobs)
    index = dict(zip(choice.order, np.unravel_index(numbers, shape), strict=True))
    core = numbers * min(jobs, tiler.hardware.cores) // jobs
    total = 0
    for operand in tiler.streamed:
        if operand.role == "output":
            total += operand.distinct_bytes(tiler.loops, choice.tile)
            continue
        # A job loads its tile unless an earlier one on its core differs only along loops through
        # which that tile stays resident.
        inside = math.prod(counts[loop] for loop in tiler.reduced if loop in operand.loops)
        key = core
        for loop in reversed(choice.order):
            if loop in operand.loops or inside > choice.buffers:
                key = key * counts[loop] + index[loop]
            inside *= counts[loop] if loop in operand.loops else 1
        loading = np.unique(key, return_index=True)[1]
        total += int(_job_bytes(tiler, choice, operand, index)[loading].sum())
    return total


def _job_bytes(tiler: Tiler, choice: Choice, operand: Operand, index: dict[int, Array]) -> Array:
    """The operand's bytes that each job reads."""

    def pieces(loop: int) -> list[tuple[int, int]]:
        size, tile = tiler.loops[loop], choice.tile[loop]
        return [(first, min(tile, size - first)) for first in range(0, size, tile)]

    size_bytes = np.full(len(index[choice.order[0]]), BYTES[operand.access.tensor.dtype])
    for axis in operand.access.axes:
        if axis.loop in tiler.reduced:
            size_bytes *= tiler.loops[axis.loop]
            continue
        extents = [extent for _, extent in pieces(axis.loop)]
        if window := axis.window:
            extents = [
                sum(
                    window_span(window, extent, taps) - sum(clip(window, first, extent, tap, taps))
                    for tap, taps in pieces(window.tap_loop)
                )
                for first, extent in pieces(axis.loop)
            ]
        size_bytes *= np.array(extents)[index[axis.loop]]
    return size_bytes
