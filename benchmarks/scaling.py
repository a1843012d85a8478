"""Time and memory as tiles and ops grow tenfold: python benchmarks/scaling.py"""

import itertools
from functools import partial

from harness import Ratio, best_seconds, peak_megabytes, report
from kernels import timing_only_tiles

import tilespad

ALPHAS = itertools.count(1)
# The command line without fast-forward, which would skip nearly all of the tiles.
EVERY_TILE = """
import functools, sys
from tilespad._cli.main import main
from tilespad.sim.run import runner
runner.simulate = functools.partial(runner.simulate, fast_forward=False)
sys.exit(main())
"""


def distinct_ops(count):
    """No two are alike, even across runs, so that no cache favours the smaller run."""
    ops = [
        {"op": "elu", "inputs": [f"t{n}"], "output": f"t{n + 1}", "alpha": next(ALPHAS)}
        for n in range(count)
    ]
    tilespad.run({"tensors": {"t0": {"shape": [8, 16384]}}, "ops": ops}, values=False)


def ratios():
    for name, work, count in (("tiles", timing_only_tiles, 10_000), ("ops", distinct_ops, 200)):
        few, many = best_seconds(partial(work, count), partial(work, 10 * count), repeats=3)
        yield Ratio(f"time for ten times the {name}", many / few, 11)
    command = ("run", "double-buffering", "--timing-only", "--shape")
    few, many = (
        peak_megabytes(*command, f"x={tiles}x4096", program=("-c", EVERY_TILE))
        for tiles in (20_000, 200_000)
    )
    yield Ratio("timing-only memory for ten times the tiles", many / few, 1.1)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
