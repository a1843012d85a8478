"""Seeded graphs with NumPy's values beside them, and seeded memory hierarchies to run them on."""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ROLES = ["weights", "inputs", "accumulators", "vectors"]


def _windows(x, side, stride, fill):
    padded = np.pad(x, [(0, 0), (0, 0), *[(side // 2,) * 2] * 2], constant_values=fill)
    return sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]


class RandomGraph:
    """Branches, residuals, views, host ops and several outputs. `exact` is in float64."""

    def __init__(self, seed, ops=10):
        self._random, self._data = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self._random.choice(["float16", "float32"])
        self.tensors, self.inputs, self.exact, self.ops = {}, {}, {}, []
        sizes = [self._random.choice(some) for some in ([1, 2], [3, 8, 20], [5, 12], [7, 16])]
        self._results = [self._source(sizes, constant=False)]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        while len(self.ops) < ops:
            recent = self._results[-self._random.choice([1, 1, 2, 5]) :]
            name = self._random.choice(recent)
            self._random.choice([*makers, self._add_binary, *[self._add_conv] * 2])(
                name, self.exact[name]
            )
        made = self._results[1:]
        others = self._random.sample(made, min(len(made), self._random.choice([0, 1, 2])))
        self.outputs = list(dict.fromkeys([self._results[-1], *others]))

    @property
    def scenario(self):
        return {"tensors": self.tensors, "ops": self.ops, "outputs": self.outputs}

    def quantise(self):
        """Put a quantize and a dequantize behind most float tensors. `exact` no longer holds."""
        ops, self.ops, real, pick = self.ops, [], {}, self._random.choice

        def add(name):
            x, dtype = self.exact[name], pick([np.int8, np.int8, np.uint8])
            axis = pick([0, x.ndim - 1]) if pick([0, 0, name in self.tensors, 1]) else None
            size = () if axis is None else (x.shape[axis],)
            step = 2 ** np.ceil(np.log2(np.abs(x).max() / 100 + 1e-3)) * np.ones(size)
            zero = np.asarray(
                self._data.integers(0, pick([1, 9]), size) + 128 * (dtype is np.uint8)
            )
            parameters = [f"{name}.scale", f"{name}.zero"]
            self.inputs |= zip(parameters, (np.float32(step), zero.astype(dtype)), strict=True)
            self.tensors |= {one: {"constant": pick([True] * 5 + [False])} for one in parameters}
            real[name] = f"{name}.real"
            for op, x, y in (
                ("quantize", name, f"{name}.q"),
                ("dequantize", f"{name}.q", real[name]),
            ):
                keys = {"axis": axis or 0} | ({"to": self.dtype} if op == "dequantize" else {})
                self.ops.append({"op": op, "inputs": [x, *parameters], "output": y, **keys})

        for name in list(self.tensors):
            if pick([1, 1, 1, 0]):
                add(name)
        for op in ops:
            self.ops.append(op | {"inputs": [real.get(name, name) for name in op["inputs"]]})
            if op.get("to") != "float64" and pick([1, 1, 0]):
                add(op["output"])
        self.outputs = [real.get(name, name) for name in self.outputs]

    def _source(self, shape, scale=1, constant=True):
        name = f"s{len(self.inputs)}"
        self.inputs[name] = (scale * self._data.standard_normal(shape)).astype(self.dtype)
        self.exact[name] = self.inputs[name].astype(float)
        self.tensors[name] = {"constant": constant}
        return name

    def _op(self, op, inputs, exact, usable=True, **attributes):
        name = f"t{len(self.ops)}"
        self.ops.append({"op": op, "inputs": inputs, "output": name, **attributes})
        self.exact[name] = exact
        self._results += [name] * usable
        return name

    def _add_unary(self, name, x):
        op, exact = self._random.choice([("relu", np.maximum(x, 0)), ("tanh", np.tanh(x))])
        self._op(op, [name], exact)

    def _add_binary(self, name, x):
        alike = [other for other in self.exact if self.exact[other].shape == x.shape]
        other = self._random.choice(
            [*(n for n in alike if n in self._results or n in self.inputs), ""]
        )
        other = other or self._source(x.shape[-1:])
        op, function = self._random.choice([("add", np.add), ("maximum", np.maximum)])
        self._op(op, [name, other], function(x, self.exact[other]))

    def _add_conv(self, name, x):
        if x.ndim == 4:
            side, stride = self._random.choice([(1, 1), (3, 1), (3, 1), (3, 2)])
            shape = (self._random.choice([x.shape[1], 6, 24]), x.shape[1], side, side)
            weights, bias = self._source(shape, np.prod(shape[1:]) ** -0.5), self._source(shape[:1])
            y = np.einsum("nchwrs,kcrs->nkhw", _windows(x, side, stride, 0), self.exact[weights])
            y = y + self.exact[bias][:, None, None]
            self._op("conv", [name, weights, bias], y, stride=stride, padding=side // 2)

    def _add_pool(self, name, x):
        if x.ndim == 4:
            op, fill, join = self._random.choice(
                [("max_pool", -np.inf, np.max), ("avg_pool", 0, np.mean)]
            )
            self._op(
                op, [name], join(_windows(x, 3, 2, fill), (-1, -2)), kernel=3, stride=2, padding=1
            )

    def _add_matmul(self, name, x):
        shape = (x.shape[-1], self._random.choice([x.shape[-1], 9, 32]))
        if np.prod(shape) < 20_000:
            known = [other for other in self.inputs if self.exact[other].shape == shape]
            weights = known[-1] if known else self._source(shape, shape[0] ** -0.5)
            self._op("matmul", [name, weights], x @ self.exact[weights])

    def _add_softmax(self, name, x):
        axis = self._random.randrange(x.ndim)
        e = np.exp(x - x.max(axis, keepdims=True))
        self._op("softmax", [name], e / e.sum(axis, keepdims=True), axis=axis)

    def _add_view(self, name, x):
        shapes = [(-1, x.shape[-1]), (1, -1, 1, x.shape[-1]), x.shape[::-1]]
        y = x.reshape(self._random.choice(shapes))
        self._op("reshape", [name], y, shape=list(y.shape))

    def _add_transpose(self, name, x):
        perm = self._random.sample(range(x.ndim), x.ndim)
        return self._op("transpose", [name], x.transpose(perm), perm=perm)

    def _add_regrouping(self, name, x):
        """Reshape, transpose and reshape, as between attention's heads or in a pixel shuffle."""
        axis = self._random.randrange(x.ndim)
        size = x.shape[axis]
        inner = self._random.choice([n for n in (1, 2, 3, 4) if not size % n][-2:])
        cut = x.reshape(*x.shape[:axis], size // inner, inner, *x.shape[axis + 1 :])
        name = self._add_transpose(self._op("reshape", [name], cut, False, shape=cut.shape), cut)
        y, axis = self.exact[self._results.pop()], self._random.randrange(x.ndim)
        y = y.reshape(*y.shape[:axis], -1, *y.shape[axis + 2 :])
        self._op("reshape", [name], y, shape=y.shape)

    def _add_concat(self, name, x):
        axis = self._random.randrange(x.ndim)
        rest = np.delete(x.shape, axis).tolist()
        alike = [
            other
            for other in self._results
            if self.exact[other].ndim == x.ndim
            and np.delete(self.exact[other].shape, axis).tolist() == rest
        ]
        if x.size < 4000:
            branch = self._op("tanh", [name], np.tanh(x))
            parts = self._random.sample([name, branch, self._random.choice(alike)], 3)
            parts = parts[: self._random.choice([2, 3])]
            self._op(
                "concat", parts, np.concatenate([self.exact[n] for n in parts], axis), axis=axis
            )

    def _add_slice(self, name, x):
        axis = self._random.randrange(x.ndim)
        size = x.shape[axis]
        start, end, step = self._random.choice(
            [(-1, -(10**6), -1), (-1, -(10**6), -2), (0, size, 2), (size // 2, size, 1), (0, 3, 1)]
        )
        y = x.take(range(size)[start:end:step], axis)
        self._op("slice", [name], y, starts=[start], ends=[end], axes=[axis], steps=[step])

    def _add_pad(self, name, x):
        axes = self._random.choice([[self._random.randrange(x.ndim)], range(x.ndim)[-2:]])
        pads = [
            self._random.choice([[1, 0], [1, 3]]) if n in axes else [0, 0] for n in range(x.ndim)
        ]
        value = self._random.choice([0, 0, 0.5])
        self._op("pad", [name], np.pad(x, pads, constant_values=value), pads=pads, value=value)

    def _add_expand(self, name, x):
        axis = self._random.randrange(x.ndim)
        if x.shape[axis] > 1:
            x = x.take([0], axis)
            name = self._op("slice", [name], x, False, starts=[0], ends=[1], axes=[axis])
        shape = [*x.shape[:axis], 6, *x.shape[axis + 1 :]]
        self._op("broadcast_to", [name], np.broadcast_to(x, shape), shape=shape)

    def _add_gather(self, name, x):
        axis = self._random.randrange(x.ndim)
        rows = self._data.integers(0, x.shape[axis], 4)
        self.inputs[indices := f"i{len(self.inputs)}"] = rows
        self.exact[indices] = np.zeros(0)
        self._op("gather", [name, indices], np.take(x, rows, axis), axis=axis)

    def _add_host(self, name, x):
        """No preset has float64."""
        wide = self._op("cast", [name], x, usable=False, to="float64")
        self._op("cast", [wide], x, to=self.dtype)


def random_hardware(seed):
    """From SRAMs of a few hundred bytes to ones that hold everything."""
    pick = random.Random(seed).choice
    sizes = [768, 1500, 4096, 16384, 2**18]
    hardware = {
        "base": pick(["ascend-mini", "ascend-mini", "axi-dma", "smv"]),
        "cores": pick([1, 1, 2, 3, 4]),
        "memory": {"gigabytes_per_second": pick([1.5, 11.2, 64])},
        "dma": {"port": pick(["separate"] * 3 + ["shared"])},
        "sram": {},
    }
    if pick([False, True]):
        hardware["scratchpad"] = {"count": pick([1, 3]), "bytes": pick(sizes)}
    else:
        for role in ROLES:
            sram = hardware["sram"].setdefault(pick("abc"), {"bytes": pick(sizes), "holds": []})
            sram["holds"] += dict.fromkeys([role, pick([role, *ROLES])])
    for name in ["global", "second"][: pick([0, 1, 1, 1, 2])]:
        hardware["sram"][name] = {
            "shared": True,
            "bytes": pick([100, 3000, 10_000, 50_000, 2**20]),
            "bytes_per_cycle": pick([7, 64, 256]),
            "holds": pick([ROLES, ROLES, ["weights"], ["inputs", "vectors"]]),
        }
    return hardware


def random_schedule(seed):
    """Mostly the planner's own choices."""
    pick = random.Random(seed).choice
    bound = [
        {"buffers": 1},
        {"staging": "copy"},
        {"dealing": "first-free"},
        {"overlap": False},
        {"tile": "fit"},
    ]
    return {"plan": "graph", "fuse": pick(["auto", False]), **pick([*bound, *[{}] * 10])}
