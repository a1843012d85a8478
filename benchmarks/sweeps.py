"""How sweeps scale with workers and with points: python benchmarks/sweeps.py [--scale 0.1]"""

import argparse
import gc
import tracemalloc

from harness import Ratio, best_seconds, report

import tilespad

LONG_SWEEP_SECONDS = 60


def gelu(tiles):
    return {
        "schedule": {"tile": 1024, "buffers": 2},
        "tensors": {"x": {"shape": [tiles, 1024]}},
        "ops": [{"op": "gelu", "inputs": ["x"], "output": "y"}],
    }


def launch_costs(points):
    """Points that differ, yet cost alike."""
    return range(10, 10 + points)


def sweep(workload, points, jobs=1):
    return tilespad.sweep(
        workload, vary={"hardware.host.launch_cycles": launch_costs(points)}, jobs=jobs
    )


def runs(workload, points):
    for cycles in launch_costs(points):
        tilespad.run(workload, settings={"hardware.host.launch_cycles": cycles}, values=False)


def peak_and_kept_bytes(workload, points):
    """The most memory in use during a sweep, and what its result alone holds."""
    gc.collect()
    tracemalloc.start()
    result = sweep(workload, points)
    gc.collect()
    with_result, peak = tracemalloc.get_traced_memory()
    del result
    gc.collect()
    without_result, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak, with_result - without_result


def ratios(scale):
    large, small = gelu(1000), gelu(16)
    [sample] = best_seconds(lambda: runs(large, 40), repeats=3)
    points = max(4, round(scale * LONG_SWEEP_SECONDS * 40 / sample))
    one, two = best_seconds(
        lambda: sweep(large, points, 1), lambda: sweep(large, points, 2), repeats=1
    )
    yield Ratio(f"one worker / two, {points} points in {one:.0f} s", one / two, 1.7, at_least=True)

    # Cheap points, so that the sweep's own work shows.
    few = max(10, round(scale * 300))
    swept, alone, tenfold = best_seconds(
        lambda: sweep(small, few),
        lambda: runs(small, few),
        lambda: sweep(small, 10 * few),
        repeats=3,
    )
    yield Ratio(f"sweep of {few} points / the sum of its runs", swept / alone, 1.2)
    yield Ratio(f"time of {10 * few} points / {few} points", tenfold / swept, 11)

    (peak, kept), (more_peak, more_kept) = (peak_and_kept_bytes(small, n) for n in (few, 10 * few))
    growth = (more_peak - peak) / (more_kept - kept)
    yield Ratio("growth of peak memory / growth of the rows kept", growth, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the sizes; the targets need 1")
    raise SystemExit(report(ratios(parser.parse_args().scale)))
