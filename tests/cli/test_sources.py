"""No output replaces a file that its command reads."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT
from onnx_models import model, node
from safetensors.numpy import save_file

import tilespad

FILES = {
    "s.toml": "hardware = 'hw.toml'\n[tensors.x]\nfile = 'x.npy'\n"
    "[[ops]]\nop = 'relu'\ninputs = ['x']\noutput = 'y'\n",
    "hw.toml": "base = 'base.toml'\n",
    "base.toml": "base = 'axi-dma'\n",
    "chip.cfg": "[architecture_presets]\nArrayHeight: 8\nArrayWidth: 8\nDataflow: ws\n"
    "IfmapSramSzkB: 64\nFilterSramSzkB: 64\nOfmapSramSzkB: 64\nBandwidth: 4\n",
    "layers.csv": "Layer, M, N, K,\na, 8, 8, 8,\n",
    "plugin.py": "open('table.txt').close()\n",
    "table.txt": "1 2 3",
    "lm/model.safetensors.index.json": json.dumps({"weight_map": {"w": "shard.safetensors"}}),
}


@pytest.fixture
def refused(cli):
    """Lays out inputs of every kind, and checks that a command line leaves them all alone."""
    for folder in ("lm", "out"):
        os.mkdir(folder)
    for name, text in FILES.items():
        Path(name).write_text(text)
    for name in ("x.npy", "other.npy"):
        np.save(name, np.ones(64, np.float16))
    shutil.copy(ROOT / "validation/transfers.csv", "measured.csv")
    shutil.copy(ROOT / "src/tilespad/examples/gpt2.json", "lm/config.json")
    save_file({"w": np.ones(2, np.float16)}, "lm/shard.safetensors")
    net = model([node("Add", "x w")], {"x": (np.float32, [512])}, {"w": np.ones(512, "f4")})
    onnx.save(net, "net.onnx", save_as_external_data=True, location="net.data")

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def check(line):
        before = contents()
        code, _, err = cli(*line.split())
        assert (code, "would overwrite an input" in err) == (2, True), err
        assert contents() == before

    return check


@pytest.mark.parametrize(
    "line",
    [
        "run s.toml --json s.toml",
        "run s.toml --save-outputs x.npy",
        "run s.toml --trace out/../base.toml",
        "run s.toml --input x=other.npy --json other.npy",
        "run s.toml --plugin plugin.py --json plugin.py",
        "run s.toml --plugin plugin.py --json table.txt",
        "run layers.csv --hardware chip.cfg --json chip.cfg",
        "run layers.csv --json layers.csv",
        "run net.onnx --json net.onnx",
        "run net.onnx --timing-only --json net.data",
        "llm lm --json lm/config.json",
        "llm lm --json lm/model.safetensors.index.json",
        "llm lm --trace lm/shard.safetensors",
        "sweep s.toml --csv x.npy",
        "sweep s.toml --vary tensors.x.file=x.npy,other.npy --csv other.npy",
        "sweep s.toml --resume out --json out/points.jsonl",
        "accuracy exp --hardware hw.toml --json base.toml",
        "validate measured.csv --json measured.csv",
        "validate measured.csv --hardware hw.toml --json base.toml",
        "calibrate measured.csv --hardware hw.toml --out base.toml",
    ],
)
def test_every_command_spares_every_kind_of_input(refused, line):
    refused(line)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_the_file_itself_and_is_refused_before_the_run(refused, link, monkeypatch):
    monkeypatch.delattr("tilespad._cli.run.run_workload")
    for name, line in (
        ("alias", "run s.toml --json alias"),
        ("out/phases.pdf", "run s.toml --report out"),
        ("out/points.jsonl", "sweep s.toml --resume out"),
    ):
        link(os.path.abspath("x.npy"), name)
        refused(line)


def test_a_report_spares_its_results(refused, monkeypatch):
    monkeypatch.setattr("tilespad.reports.folder.report_files", lambda _: {"index.html": b""})
    tilespad.run("s.toml").save("out/index.html")
    refused("report out/index.html --out out")


@pytest.mark.slow
def test_a_file_that_only_a_worker_opens(refused, own_operators):
    Path("plugin.py").write_text(
        "import os, tilespad\nPARENT = os.getpid()\n@tilespad.operator\ndef scaled(x):\n"
        "    return x * (2 if os.getpid() == PARENT else len(open('table.txt').read()))\n"
    )
    Path("s.toml").write_text(FILES["s.toml"].replace("relu", "scaled"))
    refused("sweep s.toml --plugin plugin.py --jobs 2 --csv table.txt")


def test_python_spares_what_a_result_came_from_but_saves_a_loaded_one_again(refused):
    for result in (tilespad.run("s.toml"), tilespad.sweep("s.toml", vary={"schedule.tile": [64]})):
        with pytest.raises(tilespad.TilespadError, match="would overwrite an input"):
            result.save("x.npy")
        result.save("r.json")
        tilespad.load("r.json").save("r.json")
        assert tilespad.load("r.json").to_dict() == result.to_dict()
