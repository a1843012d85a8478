"""The cost of a simulated tile, and of values beside NumPy: python benchmarks/kernels.py"""

import numpy as np
from harness import Ratio, bare_timeouts, best_seconds, report

import tilespad

SHAPE = (4096, 4096)  # 16 Mi elements


def one_op(op, inputs, **options):
    ops = [{"op": op, "inputs": list(inputs), "output": "y"}]
    return tilespad.run({"ops": ops}, inputs=inputs, **options)


def timing_only_tiles(tiles, hardware="smv"):
    workload = {
        "schedule": {"tile": 1024, "buffers": 2},
        "tensors": {"x": {"shape": [tiles, 1024]}},
        "ops": [{"op": "relu", "inputs": ["x"], "output": "y"}],
    }
    tilespad.run(workload, hardware, values=False)


def numpy_sigmoid(x):
    return (1 / (1 + np.exp(-x.astype(np.float32)))).astype(np.float16)


def ratios():
    tiles, timeouts = 20_000, 500_000
    ours, bare = best_seconds(lambda: timing_only_tiles(tiles), lambda: bare_timeouts(timeouts))
    yield Ratio(
        "timing-only double-buffered tile / bare SimPy timeout",
        ours / tiles / (bare / timeouts),
        100,
    )

    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(np.float16)
    judged, plain = best_seconds(lambda: one_op("sigmoid", {"x": x}), lambda: numpy_sigmoid(x))
    yield Ratio("sigmoid, values and accuracy report / NumPy", judged / plain, 3)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
