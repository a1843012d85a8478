"""Seeded workloads with enough tiles or layers to repeat, and a run with fast-forward on and off."""

import itertools
import random
from collections import Counter
from unittest.mock import patch

from random_graphs import RandomGraph, random_hardware

import tilespad
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.run import runner


def counters(measurement):
    """All that a measurement has, but for how its timeline's spans were merged."""
    return {
        "tallies": [asdict_of(tally) for tally in (*measurement.tallies, measurement.total)],
        "times": measurement.times,
        "occupancy": measurement.occupancy,
        "tenancies": measurement.tenancies,
        "errands": measurement.errands,
        "meters": {
            name: (meter.busy_cycles, {k: v for k, v in meter.stall_cycles.items() if v})
            for name, meter in measurement.meters.items()
        },
        "tracks": {
            lane: (track.end, sum(span[2] for span in track.spans(100)), opening_of(track))
            for lane, track in measurement.tracks.items()
        },
    }


def opening_of(track):
    return list(itertools.islice(track.unrolled(), 24))


def asdict_of(tally):
    """A replayed op counts the kernels of the one that it repeats, which are alike but not equal."""
    kernels = Counter()
    for kernel, cycles in tally.kernels.items():
        kernels[kernel.unit, kernel.shape] += cycles
    counts = vars(tally) | {"kernels": kernels}
    return {name: +value if isinstance(value, dict) else value for name, value in counts.items()}


def both_ways(scenario, hardware, settings=None):
    """Each segment's measurements with fast-forward and without, which must agree."""
    pairs = []

    def twice(*arguments, **keywords):
        quick = simulate(*arguments, **keywords)
        slow = simulate(*arguments, **keywords, fast_forward=False)
        assert counters(quick) == counters(slow)
        assert not slow.skipped_steps
        pairs.append((quick, slow))
        return quick

    with patch.object(runner, "simulate", twice):
        tilespad.run(scenario, hardware, settings=settings, values=False)
    return pairs


class LongRun:
    """`scenario` and `hardware`, with ragged edges, contention, caches and DRAM devices."""

    def __init__(self, seed):
        self._seed, self._random = seed, random.Random(seed)
        self._pick = self._random.choice
        self._tensors, self._ops = {}, []

    @property
    def scenario(self):
        return {"tensors": self._tensors, "ops": self._ops, "schedule": self._schedule}

    def one_op(self):
        """On a preset's memories, planned by itself."""
        pick = self._pick
        self.hardware = {
            "base": pick(["smv", "axi-dma", "ascend-mini", "ascend-mini"]),
            "cores": pick([1, 1, 1, 2, 3, 4]),
            "memory": self._memory(),
            "dma": {"port": pick(["separate", "separate", "shared"])},
            "l2": {"bytes": pick([2048, 16384])},
            "cache": {"bytes": pick([512, 4096])},
        }
        self._schedule = {
            "staging": pick(["copy", "in-place"]),
            "buffers": pick([1, 2, 2, 2, 3]),
            "overlap": pick([True] * 5 + [False]),
            "dealing": pick(["blocks"] * 3 + ["first-free"]),
            "interface": pick(["dma"] * 6 + ["acp", "cache", {"outputs": "acp"}]),
        }
        self._any_op()()
        return self

    def graph(self):
        """With homes, fetches, multicasts and fused chains."""
        pick = self._pick
        shared = {"shared": True, "bytes": pick([60_000, 200_000, 2**21]), "bytes_per_cycle": 64}
        self.hardware = {
            "base": pick(["smv", "ascend-mini"]),
            "cores": pick([1, 1, 2, 3]),
            "memory": self._memory(),
            "scratchpad": {"count": 1, "bytes": pick([2048, 4096, 8192])},
            "sram": pick([{}, *[{"global": shared}] * 3]),
        }
        self._schedule = {"plan": "graph"}
        shape, x = [1, pick([2, 4]), pick([512, 801]), pick([16, 32])], "t0"
        self._tensor(x, shape)
        for n in range(pick([1, 2, 3])):
            kind = pick(["conv", "conv", "matmul", "softmax", "add"])
            other = {"conv": [shape[1], shape[1], 3, 3], "matmul": [shape[3]] * 2}.get(kind, shape)
            inputs = [x] if kind == "softmax" else [x, self._tensor(f"w{n}", other)]
            keys = {"padding": 1} if kind == "conv" else {}
            self._ops.append({"op": kind, "inputs": inputs, "output": (x := f"t{n + 1}"), **keys})
        return self

    def layers(self):
        """A random block, several times over, on inputs of its own or on the same ones."""
        pick, block = self._pick, RandomGraph(self._seed, ops=self._pick([2, 4]))
        self.hardware = random_hardware(self._seed)
        self.hardware["memory"] = self._memory()
        self.hardware["host"] = {"launch_cycles": pick([0, 20, 2000])}
        self._schedule = {"plan": "graph", "staging": pick(["auto"] * 3 + ["copy"])}
        for layer in range(pick([6, 14])):
            shared = set(self._random.sample(list(block.inputs), pick([0, 0, 1])))

            def own(name, layer=layer, shared=shared):
                return name if name in shared else f"{name}.{layer}"

            for name, array in block.inputs.items():
                keys = {"shape": array.shape, "dtype": array.dtype.name}
                self._tensors[own(name)] = keys | block.tensors.get(name, {})
            for op in block.ops:
                names = {"inputs": list(map(own, op["inputs"])), "output": own(op["output"])}
                self._ops.append(op | names)
        return self

    def _memory(self):
        pick = self._pick
        if pick([True, True, False]):
            return {"gigabytes_per_second": pick([1.5, 11.2, 25.6, 64])}
        geometry = {"hashed": pick([True, True, False]), "row_bytes": 1024}
        geometry |= pick([{}, {"ranks": 1, "bank_groups": 2, "banks_per_group": 2}])
        return {"device": pick(["ddr4", "lpddr4", "hbm2"]), "channels": 1, "geometry": geometry}

    def _tensor(self, name, shape):
        self._tensors[name] = {"shape": list(shape), "constant": self._pick([False, name != "t0"])}
        return name

    def _any_op(self):
        makers = [self._elementwise, self._rows, self._matmul, self._conv, self._attention]
        return self._pick([*makers, self._matmul, self._transpose])

    def _cut(self, **extents):
        """Sizes for loops with one of these extents each. One or two of them are long."""
        pick, self._tile = self._pick, {name: self._pick(some) for name, some in extents.items()}
        counts = {name: pick([1, 1, 2, 3]) for name in extents}
        long = self._random.sample(list(extents), min(len(extents), pick([1, 1, 2])))
        counts |= {name: pick([90, 150, 301] if len(long) == 1 else [17, 34]) for name in long}
        return [
            counts[name] * extent - pick([0, extent // 3]) for name, extent in self._tile.items()
        ]

    def _add(self, op, shapes, **keys):
        inputs = [self._tensor(f"t{n}", shape) for n, shape in enumerate(shapes)]
        pins = {"tile": self._tile}
        is_in_blocks = self._schedule["dealing"] == "blocks"
        if op in ("matmul", "conv") and self._pick([False, True]) and is_in_blocks:
            pins["order"] = self._random.sample(list(self._tile), len(self._tile))
        schedule = {"mapping": pins}
        self._ops.append({"op": op, "inputs": inputs, "output": "y", "schedule": schedule, **keys})

    def _elementwise(self):
        rows, cols = self._cut(axis0=[1, 4], axis1=[32, 96, 512])
        self._add("add", [(rows, cols), self._pick([(rows, 1), (cols,)])])

    def _transpose(self):
        self._add("transpose", [self._cut(axis0=[16, 32], axis1=[16, 32])], perm=[1, 0])

    def _rows(self):
        rows, cols = self._cut(axis0=[1, 4], axis1=[32, 512])
        op = self._pick(["softmax", "reduce_mean", "layer_norm"])
        self._add(op, [(rows, cols), *[(cols,)] * 2 * (op == "layer_norm")], axis=1)

    def _matmul(self):
        m, n, k = self._cut(m=[8, 16], n=[16, 32], k=[32, 128])
        self._add("matmul", [(m, k), (k, n)])

    def _conv(self):
        rows, cols, made, read = self._cut(
            out_rows=[1, 4], out_cols=[16, 32], out_channels=[16], in_channels=[16]
        )
        side, stride, padding = self._pick([(1, 1, 0), (3, 1, 1), (3, 2, 1), (3, 1, 9)])
        if 2 * padding >= min(rows, cols) * stride:
            padding = side // 2
        image = [(size - 1) * stride + side - 2 * padding for size in (rows, cols)]
        shapes = [(1, read, *image), (made, read, side, side)]
        self._add("conv", shapes, stride=stride, padding=padding)

    def _attention(self):
        heads, queries, keys = self._cut(heads=[1], queries=[16], keys=[16, 32])
        shapes = [(1, heads, tokens, 16) for tokens in (queries, keys, keys)]
        self._add(
            "attention",
            shapes,
            **self._pick([{}, {"causal": True}, {"causal": True, "window": 900}]),
        )
