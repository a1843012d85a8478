"""A comparison's headline, and the settings that it says differ."""

import json

import pytest
from helpers import ROOT, timing
from pages import Page, chain, undrawn_page

from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import memories_of
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.reports.comparison.matching import lettered
from tilespad.reports.comparison.settings import BEFORE_THE_KEY, differences
from tilespad.reports.comparison.verdict import verdict_of

OPS = ("relu", "a"), ("tanh", "b")
SHARED = {"hardware.sram.big.bytes": 2**20, "hardware.sram.big.shared": True}


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([1, 1.22], "A (a) is the faster 1.22x as fast as B (b)"),
        ([2, 1], "B (b) is the faster 2.00x as fast as A (a)"),
        ([1, 1.0004], "A (a) is the faster 1.0004x as fast as B (b)"),
        ([4, 3, 2], "C (c) is the fastest 1.50x as fast as B (b), and 2.00x as fast as A (a)"),
        ([1, 3, 1], "A and C tie as the fastest 3.00x as fast as B (b)"),
        ([1, 1], "A tie  both runs take 1 s"),
        ([1, 0], "B (b) is the faster no time at all"),
    ],
)
def test_the_headline_names_the_fastest_run(seconds, expected):
    runs = lettered([(name, {"time_seconds": s}) for name, s in zip("abc", seconds, strict=False)])
    assert " ".join(verdict_of(runs)).replace("\u00d7", "x") == expected


@pytest.mark.parametrize(
    ("both", "explicit"),
    [
        ({}, {"schedule.buffers": resolve_hardware("smv").scratchpad.buffers}),
        ({"hardware.memory.latency_cycles": 77}, {"hardware.memory.write_latency_cycles": 77}),
        ({}, {"precision": "float16"}),
        ({}, {"schedule.interface.tensors.t1": "dma"}),
        ({"ops.a.schedule.tile": 512, "ops.b.schedule.tile": 512}, {"schedule.tile": 512}),
    ],
)
def test_stating_what_held_anyway_is_no_difference(both, explicit):
    a, b = chain(*OPS, **both), chain(*OPS, **both, **explicit)
    assert a["cycles"] == b["cycles"]
    assert differences([a, b]) == ({}, "")


def test_a_named_srams_defaults_are_those_of_the_simulator():
    a = chain(*OPS, **SHARED)
    sram = memories_of(Hardware(**a["hardware"]))["big"]._asdict() | {"bank_bytes": 2**20}
    unset = [key for key, value in a["hardware"]["sram"]["big"].items() if value is None]
    b = chain(*OPS, **SHARED, **{f"hardware.sram.big.{key}": sram[key] for key in unset})
    assert (len(unset), differences([a, b]).rows) == (6, {})


def test_what_only_looks_equal_is_listed():
    a, b = (chain(*OPS, **{"schedule.tile": "best"}, **s) for s in ({}, {"schedule.buffers": 1}))
    assert differences([a, b]).rows == {"schedule.buffers": ["searched (default)", "1"]}
    a, b = chain(*OPS, **{"ops.a.schedule.tile": 512}), chain(*OPS, **{"schedule.tile": 512})
    assert differences([a, b]).rows == {"schedule.tile": ["fit", "512"]}
    assert differences([a, chain(*OPS)]).rows == {"ops.a.schedule.tile": ["512", "fit"]}


def test_an_old_file_differs_from_its_rerun_in_no_key():
    folder = ROOT / "tests/fixtures/format-1"
    old, new = json.loads((folder / "result.json").read_text()), timing(folder / "scenario.toml")
    rows, caption = differences([old, new])
    assert set(rows) <= {"tilespad version"}
    assert "older file lacks" in caption
    for table, field in Hardware.model_fields.items():
        for key, inner in getattr(field.annotation, "model_fields", {}).items():
            is_new = key not in old["hardware"].get(table, {})
            if is_new and not inner.is_required() and inner.default not in (None, {}):
                assert BEFORE_THE_KEY[f"{table}.{key}"] == inner.default


def test_tensors_are_listed_up_to_a_cap_and_without_names_too():
    a, b = chain(*OPS), chain(*OPS, shape=(4, 64), precision="float32")
    assert differences([a, b]).rows == {
        "tensors.t0": ["8x512 float16", "4x64 float32"],
        "precision": ["float16 (as stored)", "float32"],
    }
    del a["ops"][0]["inputs"][0]["name"]
    assert differences([a, b]).rows["ops.a, input 1"] == ["8x512 float16", "4x64 float32"]
    many = ({"tensors": {f"x{k}": {"shape": [n]} for k in range(20)}} for n in (8, 16))
    ops = [{"op": "relu", "inputs": [f"x{k}"], "output": f"y{k}"} for k in range(20)]
    rows, caption = differences([timing(one | {"ops": ops}) for one in many])
    assert (len(rows), caption) == (12, "Only 12 of the 20 tensors that differ are listed.")


def test_the_runs_table_tells_close_values_apart():
    a, b = chain(*OPS), chain(*OPS, **{"hardware.host.start_cycles": 1})
    page = Page(undrawn_page(a, b))
    for heading in ("speed-up", "time", "energy"):
        assert len(set(page.texts("runs", heading))) == 2


@pytest.mark.parametrize(
    ("path", "value", "row"),
    [
        ("ops.a.approximate", "tanh", ("ops.a.approximate", ["none", "tanh"])),
        ("tensors.t0.constant", True, ("tensors.t0", ["8x512 float16", "8x512 float16, constant"])),
        ("outputs", ["t1", "t2"], ("outputs", ['["t2"]', '["t1", "t2"]'])),
    ],
)
def test_attributes_constants_and_outputs_are_listed(path, value, row):
    ops = ("gelu", "a"), ("relu", "b")
    assert row in differences([chain(*ops), chain(*ops, **{path: value})]).rows.items()
