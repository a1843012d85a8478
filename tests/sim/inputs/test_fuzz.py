"""Spoilt files and random systems: each gives a sound result or a TilespadError, never a crash.

Set TILESPAD_FUZZ_ROUNDS to run more than the quick slice.
"""

import io
import os
import random
import re

import numpy as np
import pytest
from helpers import ROOT, normal
from hypothesis import given
from hypothesis import strategies as st

import tilespad
from tilespad._support import limits
from tilespad.accel.spec.presets import PRESETS

ROUNDS = int(os.environ.get("TILESPAD_FUZZ_ROUNDS", "60"))
SCENARIO = """\
outputs = ["y"]
[hardware]
base = "smv"
scratchpad.bytes = "2 KiB"
[schedule]
tile = 256
buffers = 2
interface = { inputs = "acp", outputs = "dma" }
[tensors.x]
shape = [1, 4, 9, 9]
seed = 3
[tensors.w]
values = 0.5
shape = [6, 4, 3, 3]
dtype = "float16"
constant = true
[[ops]]
op = "conv"
inputs = ["x", "w"]
output = "h"
stride = [2, 1]
padding = "same"
[[ops]]
op = "reduce_mean"
inputs = ["h"]
output = "y"
axis = [2, 3]
schedule = { fuse = true }
"""
CONFIG = """\
[architecture_presets]
ArrayHeight: 8
ArrayWidth = 16
IfmapSramSzkB: 4
FilterSramSzkB: 4
OfmapSramSzkB: 4
Bandwidth: 10
Dataflow: os
[run_presets]
InterfaceBandwidth: USER
"""
TOPOLOGY = """\
Layer,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,
a,9,9,3,3,4,6,2,
"""
TOKENS = [
    '""',
    "0",
    "-1",
    "1.5",
    "7",
    "nan",
    "inf",
    "true",
    "[]",
    "{}",
    "[[1]]",
    "[0]",
    '"x"',
    '"é"',
    "1e400",
]
TOKENS += [
    "9" * 30,
    "9" * 5000,
    "2020-01-01",
    "{a=1}",
    '"\\u0000"',
    ",",
    "\n",
    '"best"',
    "[1, 2, 3]",
    "null",
]


def spoilt(data, generator):
    for _ in range(generator.randint(1, 2)):
        at, kind = generator.randrange(len(data) or 1), generator.random()
        values = list(re.finditer(rb'"[^"\n]*"|\[[^]\n]*\]|[\d.]+|true', data))
        if kind < 0.7 and values:
            found = generator.choice(values)
            data = data[: found.start()] + generator.choice(TOKENS).encode() + data[found.end() :]
        elif kind < 0.85:
            lines = data.split(b"\n")
            lines.insert(
                generator.randrange(len(lines)), lines.pop(generator.randrange(len(lines)))
            )
            data = b"\n".join(lines)
        else:
            data = (
                data[:at]
                + generator.randbytes(generator.randint(0, 2))
                + data[at + generator.choice([0, 1, 9999]) :]
            )
    return data


def head_of(name):
    return b"\n".join((ROOT / "validation" / name).read_bytes().split(b"\n")[:5])


def npy_bytes():
    file = io.BytesIO()
    np.save(file, normal((1, 4, 9, 9)))
    return file.getvalue()[:128] + bytes(648)


READERS = {
    "s.toml": (SCENARIO.encode, ["run", "s.toml"]),
    "sweep.toml": (
        (SCENARIO + '[sweep]\n"schedule.tile" = "128:256:x2"\nhardware.cores = [1, 2]\n').encode,
        ["sweep", "sweep.toml", "--jobs", "1"],
    ),
    "h.toml": (
        lambda: re.sub(rb"#.*", b"", PRESETS["smv"].read_bytes()),
        ["run", "clean.toml", "--hardware", "h.toml"],
    ),
    "h.cfg": (CONFIG.encode, ["run", "clean.toml", "--hardware", "h.cfg"]),
    "net.csv": (TOPOLOGY.encode, ["run", "net.csv"]),
    "transfers.csv": (lambda: head_of("transfers.csv"), ["validate", "transfers.csv"]),
    "pipelines.csv": (lambda: head_of("pipelines.csv"), ["validate", "pipelines.csv"]),
    "x.npy": (npy_bytes, ["run", "clean.toml", "--input", "x=x.npy"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_spoilt_files(name, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_PER_OP", 20_000)
    make, command = READERS[name]
    (tmp_path / "clean.toml").write_text(SCENARIO)
    (tmp_path / name).write_bytes(make())
    assert cli(*command)[0] == 0
    for seed in range(ROUNDS):
        (tmp_path / name).write_bytes(data := spoilt(make(), random.Random(seed)))
        try:
            code, _, err = cli(*command)
        except Exception as error:
            error.add_note(
                f"seed {seed}: {[line[:99] for line in data.splitlines() if line not in make().splitlines()]}"
            )
            raise
        assert code == 0 or (code == 2 and "tilespad: error: " in err and len(err) < 2000), seed


HARDWARE = st.fixed_dictionaries(
    {"base": st.sampled_from(["smv", "axi-dma", "ascend-cloud"])},
    optional={
        "cores": st.integers(1, 9),
        "clock_mhz": st.sampled_from([3, 333.3, 5000]),
        "scratchpad": st.fixed_dictionaries(
            {
                "count": st.integers(1, 4),
                "bytes": st.integers(300, 9000),
                "alignment_elements": st.integers(1, 12),
            }
        ),
        "vector": st.fixed_dictionaries(
            {"lanes": st.integers(1, 70), "registers": st.integers(3, 9)}
        ),
        "matrix": st.fixed_dictionaries(
            {
                "rows": st.integers(1, 20),
                "cols": st.integers(1, 20),
                "dataflow": st.sampled_from(["ws", "os", "is", "mac", "cube"]),
            }
        ),
        "dma": st.fixed_dictionaries(
            {
                **{
                    key: st.integers(1, 40)
                    for key in (
                        "bus_bytes",
                        "burst_beats",
                        "outstanding_bursts",
                        "read_descriptors",
                    )
                },
                **{key: st.integers(1, 300) for key in ("boundary_bytes", "piece_bytes")},
                **{
                    key: st.integers(0, 9)
                    for key in ("flush_cycles_per_line", "realign_cycles", "write_buffer_beats")
                },
                **{
                    key: st.integers(1, 9) for key in ("pipeline_cycles", "address_interval_cycles")
                },
                "port": st.sampled_from(["shared", "separate"]),
            }
        ),
        "memory": st.fixed_dictionaries(
            {
                "gigabytes_per_second": st.sampled_from([0.3, 7, 900]),
                "latency_cycles": st.integers(1, 99),
                "line_bytes": st.integers(1, 70),
            }
        ),
        "l2": st.fixed_dictionaries({"bytes": st.integers(1, 9000)}),
        "host": st.fixed_dictionaries(
            {"threads": st.integers(1, 9), "launch_cycles": st.integers(0, 9)}
        ),
    },
)
SCHEDULES = st.fixed_dictionaries(
    {
        "tile": st.sampled_from(["fit", "fit", "fit", "best", 240]),
        "buffers": st.integers(1, 3),
        "overlap": st.booleans(),
        "fuse": st.booleans(),
        "interface": st.fixed_dictionaries(
            {key: st.sampled_from(["dma", "dma", "acp", "cache"]) for key in ("inputs", "outputs")}
        ),
        "staging": st.sampled_from(["copy", "in-place"]),
        "dealing": st.sampled_from(["blocks", "first-free"]),
    }
)
# Each keeps the shape [1, n, n, n]: the op, its attributes, and NumPy's answer.
STEPS = [
    ("tanh", {}, np.tanh),
    ("add", {}, lambda a, b: a + b),
    ("maximum", {}, lambda a, b: np.maximum(a, b)),
    ("matmul", {}, lambda a, b: a @ b),
    ("softmax", {"axis": 1}, lambda a: np.exp(a - np.logaddexp.reduce(a, 1, keepdims=True))),
    ("rms_norm", {"epsilon": 1}, lambda a: a / np.sqrt((a * a).mean(-1, keepdims=True) + 1)),
    ("transpose", {"perm": [0, 3, 1, 2]}, lambda a: a.transpose(0, 3, 1, 2)),
    (
        "max_pool",
        {"kernel": [2, 1], "stride": 1, "padding": "same"},
        lambda a: np.maximum(a, np.concatenate([a[:, :, 1:], a[:, :, -1:]], 2)),
    ),
]


@given(hardware=HARDWARE, schedule=SCHEDULES, size=st.integers(1, 11), data=st.data())
def test_random_systems(hardware, schedule, size, data):
    exact = {"t0": normal((1, size, size, size), np.float32, scale=0.3).astype(np.float64)}
    ops = []
    for op, attributes, formula in data.draw(
        st.lists(st.sampled_from(STEPS), min_size=1, max_size=4)
    ):
        count = 2 if op in ("add", "maximum", "matmul") else 1
        inputs = [data.draw(st.sampled_from(list(exact)[::-1])) for _ in range(count)]
        ops.append({"op": op, "inputs": inputs, "output": f"t{len(exact)}", **attributes})
        exact[f"t{len(exact)}"] = formula(*(exact[name] for name in inputs))
    workload = {"hardware": hardware, "schedule": schedule, "ops": ops}
    inputs = {"t0": exact["t0"].astype(np.float32)}
    try:
        result = tilespad.run(workload, inputs=inputs, accuracy=False)
    except tilespad.TilespadError as error:
        refusal = str(error)
    else:
        refusal = ""
        for name, found in result.outputs.items():
            np.testing.assert_allclose(found, exact[name], rtol=1e-3, atol=1e-4)
        assert result.to_dict() == tilespad.run(workload, inputs=inputs, values=False).to_dict()
    assert re.search("^$|fit|aligned", refusal)
