import json
import shlex

import pytest
from helpers import scenario, timing
from rich.console import Console

import tilespad
from tilespad.reports.run.terminal import print_advice
from tilespad.sim.inputs.workload import Request
from tilespad.sim.studies import advice
from tilespad.sim.studies.candidates import candidates_for

# A depthwise convolution that underfills the array, beside an op that waits for the DRAM.
MIXED = """
hardware = "edge-npu"
schedule = { plan = "ops", staging = "in-place" }
tensors.x = { shape = [1, 8, 56, 56] }
tensors.w = { shape = [8, 1, 3, 3], constant = true }
tensors.big = { shape = [96, 1024] }
ops = [
    { op = "conv", inputs = ["x", "w"], output = "depth wise", groups = 8 },
    { op = "relu", inputs = ["big"], output = "z" },
]
"""


def advised(cli, *arguments):
    code, out, err = cli("run", *arguments, "--timing-only", "--advise", "--json", "-")
    assert code == 0, err
    return json.loads(out)


def test_each_piece_of_advice_gives_the_cycles_that_it_promises(cli):
    result = advised(cli, "broadcast")
    entries = result["advice"]
    assert [entry["cycles"] for entry in entries] == sorted(entry["cycles"] for entry in entries)
    assert entries[0]["settings"] == {"schedule.interface": "acp"}  # flushes are smv's bottleneck
    for entry in entries:
        changed = tilespad.run("broadcast", settings=entry["settings"], values=False).to_dict()
        assert entry["cycles"] == changed["cycles"]["total"] < result["cycles"]["total"]


@pytest.mark.slow
def test_advice_serves_the_bottleneck_and_its_flags_can_be_typed(cli, tmp_path, hasty_mapper):
    (tmp_path / "s.toml").write_text(MIXED)
    result = advised(cli, "s.toml")
    assert result["bottleneck"] == "core0.matrix"
    assert all(word in result["bottleneck_reason"] for word in ("underfilled", "memory for"))
    by_flags = {entry["flags"]: entry for entry in result["advice"]}
    assert by_flags["--set ops.0.schedule.mapping.unit=vector"]["target"] == "matrix"
    assert "changes values" in by_flags["--precision int8 --timing-only"]["change"]
    for flags, entry in by_flags.items():
        typed = json.loads(
            cli("run", "s.toml", *shlex.split(flags), "--no-accuracy", "--json", "-")[1]
        )
        added = tilespad.run("s.toml", settings=entry["settings"], values=False).to_dict()
        assert typed["cycles"]["total"] == added["cycles"]["total"] == entry["cycles"]


@pytest.mark.slow
def test_the_note_names_the_best_listed_entry_for_the_bottleneck(cli):
    result = advised(cli, "long-softmax", "--set", "schedule.interface=acp")
    assert result["bottleneck"] == "core0.vector"
    best = next(entry for entry in result["advice"] if entry["target"] == "vector")
    assert f"{best['change'].lower()}; it gives {best['speedup']:.2f}x" in result["advice_note"]


@pytest.mark.parametrize("key", ["launch_cycles", "start_cycles"])
def test_a_host_that_launches_or_starts_is_advised_on_that_and_not_on_formats(key):
    workload, path = scenario("relu", (4096,), dtype="float32"), f"hardware.host.{key}"
    result = timing(workload, {path: 20_000}, "edge-npu")
    entries = advice.advice_for(Request(workload, "edge-npu", {path: 20_000}), result)["advice"]
    assert result["bottleneck"] == "host"
    assert [one["settings"] for one in entries if one["target"] == "host"] == [{path: 10_000}]
    assert {"precision": "float16"} in [one["settings"] for one in entries]


def test_a_remedy_is_tried_by_its_settings_whatever_its_words():
    result = timing(scenario("relu", (4096,)))
    change = {"change": "Use twenty cores", "settings": {"hardware.cores": 20}}
    result["ops"][0]["cause"] |= {"remedy": "hardware.dma.setup_cycles", "changes": [change]}
    assert {"hardware.cores": 20} in [lever.settings for lever in candidates_for(result)]


def test_many_flags_are_printed_below_the_list():
    settings = {f"ops.{n}.schedule.buffers": 2 for n in range(17)}
    entry = {"change": "Use two buffers", "settings": settings, "speedup": 2.0}
    console = Console(record=True, width=2000)
    print_advice(console, {"advice": [entry]})
    *_, listed, _, flags = console.export_text().splitlines()
    assert listed.endswith("the 17 flags at [1]")
    assert flags.split()[2::2] == [f"{path}=2" for path in settings]


def test_a_bottleneck_that_no_change_relieves_is_said_to_be_tried(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        'tensors.x.shape = [8]\nops = [{ op = "relu", inputs = ["x"], output = "y" }]'
    )
    result = advised(
        cli,
        "s.toml",
        "--set",
        "hardware.dma.pipeline_cycles=10000000",
        "--set",
        "schedule.interface.outputs=dma",
        "--set",
        "schedule.interface.inputs=acp",
    )
    assert result["bottleneck"] == "core0.dma"
    assert not result["advice"]
    assert all(words in result["advice_note"] for words in ("core0.dma", "saves under 1%"))


@pytest.mark.slow
def test_a_decoder_is_advised_on_its_weights_its_cache_and_its_batch(hasty_mapper, monkeypatch):
    settings = {"model.num_hidden_layers": 1, "model.vocab_size": 512, "model.context": 2000}
    result, doubled = (
        timing("smollm2-135m", settings | {"model.batch": batch}, "edge-npu") for batch in (1, 2)
    )
    tried = [lever.settings for lever in candidates_for(result)]
    assert all(one in tried for one in ({"model.cache": "int8"}, {"weights": "int4"}))
    monkeypatch.setattr(advice, "candidates_for", lambda _: [])
    note = advice.advice_for(Request("smollm2-135m", "edge-npu", settings), result)["advice_note"]
    gain = doubled["tokens_per_second"] / result["tokens_per_second"]
    assert f"(--set model.batch=2) gives {gain:.2f}x the tokens" in note
