"""Time and memory as tiles and ops grow tenfold: python benchmarks/scaling.py"""

import tracemalloc
from functools import partial

from harness import Ratio, best_seconds, report
from kernels import timing_only_tiles

import tilespad


def distinct_ops(count):
    """No two are alike, so none reuses another's plan."""
    ops = [
        {"op": "elu", "inputs": [f"t{n}"], "output": f"t{n + 1}", "alpha": 1 + n / count}
        for n in range(count)
    ]
    tilespad.run({"tensors": {"t0": {"shape": [8, 16384]}}, "ops": ops}, values=False)


def peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def ratios():
    for name, work, count in (("tiles", timing_only_tiles, 10_000), ("ops", distinct_ops, 200)):
        few, many = best_seconds(partial(work, count), partial(work, 10 * count), repeats=3)
        yield Ratio(f"time for ten times the {name}", many / few, 11)
    few, many = (peak_bytes(partial(timing_only_tiles, count)) for count in (10_000, 100_000))
    yield Ratio("timing-only memory for ten times the tiles", many / few, 1.1)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
