"""Seeded single ops with NumPy's values beside them, and seeded pins for their mappings."""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CONV_LOOPS = ["batch", "groups", "out_channels", "out_rows", "out_cols", "in_channels"]
TAPS = ["kernel_rows", "kernel_cols"]


class RandomOp:
    """`sizes` has its loops by name, and `exact` its result in float64."""

    def __init__(self, seed):
        self._random, self._data = random.Random(seed), np.random.default_rng(seed)
        self._pick = self._random.choice
        self.dtype, self.inputs = self._pick(["float16", "float32"]), {}
        self._pick([self._matmul, self._gemm, self._conv, self._conv, self._rows, self._pool])()

    def scenario(self, pins):
        op = {**self.op, "inputs": list(self.inputs), "output": "y"}
        return {"ops": [op | {"schedule": {"mapping": pins}}]}

    def pins(self):
        pick, sample, loops = self._pick, self._random.sample, list(self.sizes)

        def some(names, *counts):
            return sample(names, min(len(names), pick(counts)))

        extents = {n: max(1, -(-size // pick([1, 2, 3, 5]))) for n, size in self.sizes.items()}
        every = {
            "tile": {name: pick([extents[name], 16]) for name in some(loops, 1, 2, 8, 8)},
            "order": some(loops, 1, 2, 8, 8),
            "keep": some(list(self.inputs), 1, 1, 2),
            "split": some([n for n in loops if self.sizes[n] > 1], 0, 1, 1, 1, 2),
            "unit": pick(["matrix", "vector"]) if "k" in loops or "groups" in loops else "vector",
        }
        return {key: every[key] for key in some(list(every), 1, 2, 3, 5)}

    def _input(self, name, *shape, scale=1):
        self.inputs[name] = (scale * self._data.standard_normal(shape)).astype(self.dtype)
        return self.inputs[name].astype(float)

    def _product(self, *batch):
        m, n, k = (self._pick([1, 7, 24, 40]) for _ in range(3))
        self.sizes = {"m": m, "n": n, "k": 3 * k}
        return self._input("x", *batch, m, 3 * k) @ self._input("w", 3 * k, n, scale=k**-0.5)

    def _matmul(self):
        batch = self._pick([(), (3,), (2, 2)])
        self.op, self.exact = {"op": "matmul"}, self._product(*batch)
        self.sizes["batch"] = int(np.prod(batch))

    def _gemm(self):
        self.op, self.exact = {"op": "gemm"}, self._product()
        self.exact = self.exact + self._input("b", self.sizes["n"])

    def _windows(self, x, side, stride, fill):
        padded = np.pad(x, [(0, 0), (0, 0), *[(side // 2,) * 2] * 2], constant_values=fill)
        return sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]

    def _conv(self):
        groups, k, c = self._pick([(1, 6, 5), (1, 3, 20), (2, 3, 4), (6, 1, 1)])
        side, stride = self._pick([(1, 1), (3, 1), (3, 2)])
        x = self._input("x", self._pick([1, 2]), groups * c, 7, 6)
        w = self._input("w", groups * k, c, side, side, scale=1 / side / c**0.5)
        windows = self._windows(x, side, stride, 0)
        n, _, rows, cols = windows.shape[:4]
        windows = windows.reshape(n, groups, c, *windows.shape[2:])
        y = np.einsum("ngchwrs,gkcrs->ngkhw", windows, w.reshape(groups, k, *w.shape[1:]))
        self.exact = y.reshape(n, -1, rows, cols) + self._input("b", groups * k)[:, None, None]
        self.op = {"op": "conv", "groups": groups, "stride": stride, "padding": side // 2}
        self.sizes = dict(
            zip(CONV_LOOPS + TAPS, (n, groups, k, rows, cols, c, side, side), strict=True)
        )

    def _pool(self):
        self.exact = self._windows(self._input("x", 2, 5, 9, 40), 3, 2, -np.inf).max((-1, -2))
        self.op = {"op": "max_pool", "kernel": 3, "stride": 2, "padding": 1}
        names = ["batch", "channels", "out_rows", "out_cols", *TAPS]
        self.sizes = dict(zip(names, (*self.exact.shape, 3, 3), strict=True))

    def _rows(self):
        x = self._input("x", self._pick([1, 3, 37]), self._pick([48, 203]))
        axis, op = (
            self._pick([0, 1, 1]),
            self._pick(["softmax", "reduce_mean", "layer_norm", "tanh"]),
        )
        self.sizes = {"axis0": x.shape[0], "axis1": x.shape[1]}
        self.op = {"op": op} | ({} if op == "tanh" else {"axis": axis})
        axes = tuple(range(axis, 2))
        self.exact = {
            "softmax": np.exp(x) / np.exp(x).sum(axis, keepdims=True),
            "reduce_mean": x.mean(axis),
            "layer_norm": (x - x.mean(axes, keepdims=True))
            / np.sqrt(x.var(axes, keepdims=True) + 1e-5),
            "tanh": np.tanh(x),
        }[op]
