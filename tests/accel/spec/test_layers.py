"""Hardware laid over hardware: named SRAMs, schedule defaults, and presets written out."""

import json
import re
import tomllib

import pytest
from helpers import normal, scenario, timing
from onnx_models import model, node

import tilespad
from tilespad import TilespadError
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import PRESETS, resolve_hardware
from tilespad.sim.inputs.workload import Request, open_workload

RELU = scenario("relu", (4096,))
NAMED = {
    "sram": {
        "matrix": {"bytes": "64 KiB", "holds": ["inputs", "weights", "accumulators"]},
        "vector": {"bytes": "16 KiB", "holds": "vectors"},
        "global": {"bytes": "1 MiB", "shared": True},
    }
}
DEFAULTS = '[schedule]\nStaging = "in-place"\nbuffers = 2\ninterface = "acp"\n'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(hardware=None, settings=None, **tables):
    return open_workload(Request(RELU | {"hardware": hardware} | tables, settings=settings or {}))


def sizes(hardware):
    return {name: sram.bytes for name, sram in hardware.sram.items()}


def refused(*parts):
    return pytest.raises(TilespadError, match=".*".join(map(re.escape, parts)))


def test_naming_an_sram_replaces_the_scratchpads_of_its_own_layer_and_those_below():
    sized = {"scratchpad": {"count": 7, "bytes": 99}}
    named = resolve_hardware(NAMED)
    assert resolve_hardware(NAMED | sized) == resolve_hardware(NAMED | {"base": sized}) == named
    settings = {"hardware.sram.own.bytes": 4096, "hardware.scratchpad.bytes": 64}
    assert sizes(opened(sized, settings).hardware) == {"own": 4096}


@pytest.mark.parametrize("key", ["count", "bytes"])
def test_sizing_scratchpads_over_named_srams_is_refused(key, tmp_path):
    mend = "set hardware.sram.matrix.bytes or hardware.sram.vector.bytes instead"
    for hardware, settings in [
        ({"base": NAMED, "scratchpad": {key: 2}}, {}),
        (NAMED, {f"Hardware.Scratchpad.{key.upper()}": 2}),
        (NAMED, {"hardware.scratchpad": {key: 2}}),
        (NAMED, {f"hardware.scratchpad.{key}": 2, "hardware.sram.vector.bytes": 512}),
    ]:
        with refused(f"hardware.scratchpad.{key}: has no effect", mend):
            opened(hardware, settings)
    (tmp_path / "chip.toml").write_text("sram.own.bytes = 4096")
    (tmp_path / "mine.toml").write_text(f'base = "chip.toml"\nscratchpad.{key} = 2')
    with refused(f"mine.toml: scratchpad.{key}:", "set sram.own.bytes"):
        opened("mine.toml")


def test_false_removes_an_sram_and_the_scratchpads_return_with_the_last():
    assert list(opened(NAMED, {"hardware.sram.GLOBAL": False}).hardware.sram) == [
        "matrix",
        "vector",
    ]
    bare = {"sram": {"matrix": False, "vector": False}, "scratchpad": {"bytes": 512}}
    hardware = resolve_hardware(bare | {"base": NAMED})
    assert (sizes(hardware), hardware.scratchpad.count) == ({"global": 2**20}, 3)
    assert hardware.scratchpad.bytes == 512


def test_a_shared_sram_comes_from_the_command_line_and_leaves_the_scratchpads(cli):
    settings = ["sram.global.bytes=8MiB", "sram.global.shared=true", "scratchpad.bytes=64KiB"]
    flags = [part for setting in settings for part in ("--set", f"hardware.{setting}")]
    code, out, err = cli("run", "broadcast", "--timing-only", "--json", "-", *flags)
    assert code == 0, err
    hardware = json.loads(out)["hardware"]
    assert (hardware["sram"]["global"]["bytes"], hardware["scratchpad"]["bytes"]) == (2**23, 2**16)


def test_names_and_keys_ignore_case_from_layer_to_layer():
    base = {"SRAM": {"Own": {"Bytes": 512, "Holds": ["Vectors"]}}}
    sram = opened(base, {"hardware.sram.OWN.BYTES": 1024}).hardware.sram
    assert (list(sram), sram["own"].bytes, sram["own"].holds) == (["own"], 1024, ("vectors",))


@pytest.mark.parametrize(
    ("sram", "message"),
    [
        ({"a": {"shared": True}}, "sram.a.bytes: is missing"),
        ({"a": {"byts": 64}}, "sram.a.byts: unknown key 'byts'; did you mean 'bytes'"),
        ({"a": {"bytes": 64, "holds": ["weight"]}}, "did you mean 'weights'"),
        ({"a": {"bytes": 64, "holds": []}}, "sram.a: holds nothing"),
        ({"a": {"bytes": 64, "latency_cycles": 3}}, "add shared = true"),
        ({"a": "64 KiB"}, "sram.a: should be a table of keys, not '64 KiB'"),
        ({"a": True}, "sram.a: should be a table of keys"),
        ({"bytes": 64}, "sram: each SRAM has a name; write sram.NAME.bytes"),
        ([{"bytes": 64}], "sram: should be a table of keys"),
        ({"dram": {"bytes": 64}}, "'dram' cannot name an SRAM"),
        ({"globl": False}, "did you mean 'global'"),
    ],
)
def test_a_bad_sram_table_is_explained(sram, message):
    with refused("scenario: hardware.", message):
        opened({"base": NAMED, "sram": sram})


@pytest.mark.parametrize("mode", ["python", "json"])
def test_a_dump_leaves_out_what_is_replaced_and_loads_back(mode):
    hardware = resolve_hardware(NAMED | {"base": "ascend-mini"})
    table = hardware.model_dump(mode=mode)
    assert not {"count", "bytes"} & set(table["scratchpad"])
    assert Hardware.model_validate(table) == resolve_hardware(table) == hardware


def test_schedule_defaults_are_inherited_and_overridden_key_by_key(tmp_path):
    (tmp_path / "chip.toml").write_text(DEFAULTS)
    (tmp_path / "mine.toml").write_text('base = "chip.toml"\nschedule.interface.outputs = "cache"')
    schedule = opened(
        {"base": "mine.toml", "schedule": {"fuse": True, "tile": 64}},
        {"schedule.buffers": 3},
        schedule={"TILE": 128, "interface": {"tensors": {"x0": "dma"}}},
    ).schedule.model_dump()
    expected = {"staging": "in-place", "buffers": 3, "fuse": True, "tile": 128}
    assert {key: schedule[key] for key in expected} == expected
    assert schedule["interface"] == {"inputs": "acp", "outputs": "cache", "tensors": {"x0": "dma"}}


@pytest.mark.parametrize(
    ("below", "above", "tile"), [("graph", "ops", "fit"), ("ops", "graph", "auto")]
)
def test_keys_left_open_follow_the_plan_that_wins(below, above, tile):
    assert opened({"schedule": {"plan": below}}, {"schedule.plan": above}).schedule.tile == tile


def test_an_objective_may_rest_on_the_plan_of_the_hardware():
    workload, settings = scenario("relu", (64,)), {"schedule.objective": "energy"}
    assert timing(workload, settings, "edge-npu")["schedule"]["objective"] == "energy"
    with pytest.raises(tilespad.TilespadError, match="objective steers the planner"):
        timing(workload, settings, "smv")


def test_schedule_defaults_reach_every_kind_of_workload(tmp_path):
    (tmp_path / "chip.toml").write_text(DEFAULTS)
    (tmp_path / "layers.csv").write_text("Layer,M,N,K,\nfc,8,8,8,\n")
    for workload in (RELU, "layers.csv", model([node("Relu", "x")], {"x": normal((4, 4))})):
        nodes = open_workload(Request(workload, "chip.toml")).graph.nodes
        assert {node.schedule.staging for node in nodes} == {"in-place"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schedule.tlie = 4", "schedule.tlie: unknown key 'tlie'; did you mean 'tile'"),
        ("schedule = 4", "schedule: should be a table"),
        ('schedule.interface.tensors.x0 = "acp"', "schedule.interface.tensors: tensors belong"),
    ],
)
def test_a_bad_default_names_its_file(text, message, tmp_path):
    (tmp_path / "chip.toml").write_text(text)
    with refused(f"chip.toml: {message}"):
        opened({"base": "chip.toml"})
    with refused(f"scenario: hardware.{message}"):
        opened(tomllib.loads(text))


def test_a_scenarios_two_tables_are_a_hardware_file(tmp_path):
    (tmp_path / "chip.toml").write_text("[hardware]\ncores = 2\n" + DEFAULTS)
    workload = opened("chip.toml")
    assert (workload.hardware.cores, workload.schedule.buffers) == (2, 2)


def test_a_results_tables_give_the_same_run():
    result = timing(RELU, None, NAMED | tomllib.loads(DEFAULTS))
    again = timing(RELU | {key: result[key] for key in ("hardware", "schedule")})
    for key in ("hardware", "schedule", "cycles", "energy_pj"):
        assert again[key] == result[key]


def test_a_result_with_named_srams_is_saved_and_reported(cli, tmp_path):
    (tmp_path / "chip.toml").write_text('sram.a.bytes = "48 KiB"\nsram.b.bytes = "16 KiB"')
    code, out, err = cli("run", "broadcast", "--hardware", "chip.toml", "--json", "run.json")
    assert (code, "of 64 KiB" in out) == (0, True), err
    assert set(tilespad.load(tmp_path / "run.json").to_dict()["memories"]) == {"dram", "a", "b"}


def test_a_listed_preset_keeps_its_srams_and_schedule(cli, tmp_path, monkeypatch):
    texts = {
        "lower": 'base = "smv"\n[sram.a]\nbytes = 512  # published: C# manual\n'
        "[sram.b]\nbytes = 64  # assumed\n[schedule]\nfuse = true  # assumed\n",
        "upper": '# Summary.\nbase = "lower"\nsram.b = false\n[sram.c]\nbytes = 64  # measured\n'
        'shared = true  # published: C# manual\n[schedule]\ninterface.inputs = "acp"  # assumed\n',
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.toml").write_text(text)
        monkeypatch.setitem(PRESETS, name, tmp_path / f"{name}.toml")
    listed = cli("list", "hardware", "upper")[1]
    assert "\n[sram.a]\nbytes = 512  # assumed: inherited from lower\n" in listed
    assert "\nshared = true  # published: C# manual\n" in listed
    assert "count" not in tomllib.loads(listed)["scratchpad"]
    (tmp_path / "mine.toml").write_text(listed)
    named, saved = opened("upper"), opened("mine.toml")
    assert (saved.hardware, saved.schedule) == (named.hardware, named.schedule)
    assert (list(saved.hardware.sram), saved.schedule.fuse) == (["a", "c"], True)
