"""What runs of some length and stride cost on a DRAM device, for arrays of candidates."""

from functools import lru_cache
from typing import Any

import numpy as np

from tilespad.accel.cost.rows import Walk, dram_path
from tilespad.accel.spec.hardware import Hardware

_LONG_BYTES = 2**15  # a longer run is priced as a stream
_SAMPLE_BYTES, _SAMPLE_RUNS = 2**17, 64
_SIZES_PER_DOUBLING = 2
_STRIDES = 2**42


def run_prices(
    hardware: Hardware, run_bytes: Any, stride_bytes: Any, writing: bool
) -> tuple[Any, Any]:
    """For each run of a long walk: its cycles, and the bytes that the device could move in the time
    that it takes from it. A stride of 0 is for a run that the next tile continues."""
    path = dram_path(hardware)
    if not np.any(stride_bytes):
        cycles, size_bytes = _price(path, _SAMPLE_BYTES, 0, writing)
        return cycles * (run_bytes / _SAMPLE_BYTES), size_bytes * (run_bytes / _SAMPLE_BYTES)
    run_bytes, stride_bytes = np.broadcast_arrays(run_bytes, np.abs(stride_bytes))
    is_stream = (stride_bytes <= run_bytes) | (run_bytes >= _LONG_BYTES)
    step = 2 ** np.maximum(0, np.floor(np.log2(run_bytes / _SIZES_PER_DOUBLING)))
    sizes = np.where(is_stream, _SAMPLE_BYTES, run_bytes // step * step).astype(np.int64)
    keys = sizes * _STRIDES + np.where(is_stream, 0, stride_bytes % _STRIDES).astype(np.int64)
    ordered = np.sort(keys, axis=None)  # `np.unique` is several times slower
    known = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    inverse = known.searchsorted(keys)
    table = np.array([_price(path, *divmod(key, _STRIDES), writing) for key in known.tolist()])
    # Below a burst, a few more bytes cost nothing.
    geometry = hardware.memory.geometry
    assert geometry
    growth = np.where(is_stream | (run_bytes > geometry.burst_bytes), run_bytes / sizes, 1)
    cycles, size_bytes = (column[inverse] * growth for column in table.T)
    return cycles, size_bytes


@lru_cache(maxsize=2**14)
def _price(
    hardware: Hardware, run_bytes: int, stride_bytes: int, writing: bool
) -> tuple[float, float]:
    runs = min(_SAMPLE_RUNS, _SAMPLE_BYTES // run_bytes)
    walk = Walk(hardware, writing, ((runs,), (stride_bytes,), run_bytes), 0)
    device, timing = walk.device, walk.device.timing
    cycles = max(walk.cycles("open"), walk.cycles("other") - timing.rp - timing.rcd)
    channel_cycles = max(walk.bursts * device.burst_cycles, walk.activating_cycles)
    size_bytes = channel_cycles / device.channels * hardware.dram_peak_bytes_per_cycle
    return cycles / hardware.memory.awake_share / runs, size_bytes / runs
