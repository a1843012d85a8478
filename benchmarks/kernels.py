"""The cost of a simulated tile, and of values beside NumPy: python benchmarks/kernels.py"""

from functools import partial
from unittest.mock import patch

import numpy as np
from harness import Ratio, bare_timeouts, best_seconds, report

import tilespad
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.run import runner

SHAPE = (4096, 4096)  # 16 Mi elements


def one_op(op, inputs, **options):
    ops = [{"op": op, "inputs": list(inputs), "output": "y"}]
    return tilespad.run({"ops": ops}, inputs=inputs, **options)


def timing_only_tiles(tiles, hardware="smv"):
    """Without fast-forward, which would skip nearly all of them."""
    workload = {
        "schedule": {"tile": 1024, "buffers": 2},
        "tensors": {"x": {"shape": [tiles, 1024]}},
        "ops": [{"op": "relu", "inputs": ["x"], "output": "y"}],
    }
    with patch.object(runner, "simulate", partial(simulate, fast_forward=False)):
        tilespad.run(workload, hardware, values=False)


def numpy_sigmoid(x):
    return (1 / (1 + np.exp(-x.astype(np.float32)))).astype(np.float16)


def numpy_softmax(x):
    wide = x.astype(np.float32)
    e = np.exp(wide - wide.max(-1, keepdims=True))
    return (e / e.sum(-1, keepdims=True)).astype(np.float16)


def ratios():
    tiles, timeouts = 20_000, 500_000
    for hardware in ("smv", "ascend-cloud"):
        ours, bare = best_seconds(
            partial(timing_only_tiles, tiles, hardware), partial(bare_timeouts, timeouts)
        )
        name = f"timing-only double-buffered tile on {hardware} / bare SimPy timeout"
        yield Ratio(name, ours / tiles / (bare / timeouts), 50)

    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(np.float16)
    row = x[0].copy()
    for name, ours, plain, target in (
        (
            "sigmoid with the accuracy report",
            lambda: one_op("sigmoid", {"x": x}),
            lambda: numpy_sigmoid(x),
            1.5,
        ),
        (
            "sigmoid",
            lambda: one_op("sigmoid", {"x": x}, accuracy=False),
            lambda: numpy_sigmoid(x),
            1,
        ),
        (
            "broadcast add",
            lambda: one_op("add", {"x": x, "row": row}, accuracy=False),
            lambda: x + row,
            3,
        ),
        (
            "softmax",
            lambda: one_op("softmax", {"x": x}, accuracy=False),
            lambda: numpy_softmax(x),
            3,
        ),
    ):
        our_seconds, numpy_seconds = best_seconds(ours, plain)
        yield Ratio(f"{name}, with values / NumPy", our_seconds / numpy_seconds, target)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
