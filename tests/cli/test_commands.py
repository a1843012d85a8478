import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import reference_path

import tilespad


def write_scenario(op="gelu", name="y"):
    text = f"[tensors.x]\nshape = [4, 100]\n[[ops]]\nop = '{op}'\ninputs = ['x']\noutput = 'y'\n"
    Path("s.toml").write_text(text + f"name = {json.dumps(name)}\n")
    return "s.toml"


@pytest.mark.parametrize(
    ("op", "file"), [("gelu", "ffn-before-gelu"), ("softmax", "attention-scores")]
)
def test_real_tensors(cli, op, file):
    arguments = (
        "run",
        write_scenario(op),
        "--input",
        f"x={reference_path(f'activations/{file}.npy')}",
    )
    code, out, _ = cli(*arguments)
    assert code == 0
    assert all(word in out for word in ("tensor_prep", "finalization", "The bottleneck is", "ULP"))
    assert json.loads(cli(*arguments, "--json", "-")[1])["ops"][0]["accuracy"]["max_ulp"] <= 1


def test_nothing_is_written_unless_asked(cli):
    code, out, _ = cli(
        "run", "broadcast", "--json", "-", "--timing-only", "--set", "schedule.tile=1x4096"
    )
    expected = tilespad.run("broadcast", settings={"schedule.tile": [1, 4096]}, values=False)
    assert (code, json.loads(out), os.listdir()) == (0, expected.to_dict(), [])


def test_outputs_and_figures(cli, monkeypatch):
    monkeypatch.setattr("tilespad.reports.folder.FORMATS", ["png", "svg"])  # PDFs only take time
    code, _, _ = cli(
        "run", write_scenario(), "--save-outputs", "o.npz", "--report", "r", "--json", "r/r.json"
    )
    assert code == 0
    assert np.array_equal(np.load("o.npz")["y"], tilespad.run("s.toml").outputs["y"])
    assert all(
        Path("r", name).read_bytes().startswith(b"\x89PNG")
        for name in ("phases.png", "timeline.png")
    )


@pytest.mark.parametrize("name", ["[bold]x[/bold]", "$x_1$", ":smile:"])
def test_names_stay_text(cli, name):
    assert name in cli("run", write_scenario(name=name))[1]


def test_control_characters_never_reach_the_terminal(cli):
    assert r"a\x1b[2Jb" in cli("run", write_scenario(name="a\x1b[2Jb"))[1]


def test_explain(cli):
    code, out, _ = cli("explain", "long-softmax")
    assert code == 0
    assert all(
        text in out
        for text in ("in 8 tiles", "scratchpad1", "reduce_sum.float32", "load   long_rows+16384")
    )


@pytest.mark.parametrize(
    ("what", "entry"),
    [("ops", "elu(x; alpha=1)"), ("hardware", "smv"), ("examples", "activations")],
)
def test_list(cli, what, entry):
    assert entry in cli("list", what)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "activation"], "did you mean 'activations'"),
        (["run", "gone.toml"], "gone.toml: no such file"),
        (["run", "activations", "--set", "schedule.tile"], "write a name and a value"),
        (["run", "activations", "--json", "no/such/r.json"], "does not exist"),
        (["run", "activations", "--json", "."], "is a folder"),
        (["run", "activations", "--timing-only", "--save-outputs", "o.npz"], "no outputs to save"),
        (["run", "activations", "--trace", "-"], "only --json writes to standard output"),
        (["sweep", "activations", "--csv", "-"], "only --json writes to standard output"),
        (["list", "hardware", "smw"], "did you mean 'smv'"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out, os.listdir()) == (2, "", [])
    assert message in err


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_earlier_output_whole(cli, monkeypatch, failure):
    for name in ("r.json", "o.npz"):
        Path(name).write_text("earlier")
    outcomes = iter([None, failure])

    def fsync(descriptor):
        if outcome := next(outcomes):
            raise outcome

    monkeypatch.setattr(os, "fsync", fsync)
    code, _, _ = cli("run", write_scenario(), "--json", "r.json", "--save-outputs", "o.npz")
    assert code == (2 if isinstance(failure, OSError) else 130)
    assert sorted(os.listdir()) == ["o.npz", "r.json", "s.toml"]
    assert Path("r.json").read_text() == Path("o.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    "line",
    ["run s.toml --{}", "run s.toml {}", "{}", "llm s.toml --batch {}", "run s.toml --json {}"],
)
def test_what_was_typed_cannot_act_on_the_terminal(cli, line):
    write_scenario()
    _, _, err = cli(*line.format("\x1b[2J\x9b").split())
    assert r"\x1b[2J\x9b" in err
    assert err.replace("\n", "").isprintable()


def test_an_output_never_replaces_a_file_of_the_report(cli, monkeypatch):
    monkeypatch.setattr("tilespad.reports.folder.report_files", lambda _: {"index.html": b""})
    code, _, err = cli("run", write_scenario(), "--report", "r", "--json", "r/index.html")
    assert (code, os.listdir()) == (2, ["s.toml"])
    assert "is a file of the report" in err


def run_apart(*arguments, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "tilespad", *arguments]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run(
        command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=buffered, check=False
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line", ["run broadcast --timing-only --json -", "explain broadcast", "list examples"]
)
def test_a_full_standard_output_gets_a_message(line):
    with open("/dev/full", "w") as full:
        done = run_apart(*line.split(), stdout=full)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("tilespad: error: standard output cannot be")


def test_a_kernel_that_prints_leaves_the_json_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.py").write_text(
        "import tilespad\n@tilespad.operator\ndef loud(x):\n    print('traced')\n    return x * x\n"
    )
    done = run_apart("run", write_scenario("loud"), "--plugin", "p.py", "--json", "-")
    assert json.loads(done.stdout)["ops"][0]["op"] == "loud"
    assert "traced" in done.stderr


def test_a_folded_workload_blames_no_unit(cli):
    arguments = (write_scenario(), "--set", "tensors.x.constant=true")
    _, out, _ = cli("sweep", *arguments, "--vary", "hardware.cores=1,2", "--jobs", "1")
    assert "changed the area: no op needs any cycles" in out
    assert "host" not in out


def test_explain_marks_the_inputs_of_a_folded_onnx_node(cli):
    onnx = pytest.importorskip("onnx")
    parser = pytest.importorskip("onnx.parser")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    graph = "g () => (float[2] y) <float[2] w = {1.0, 2.0}> { y = Relu(w) }"
    onnx.save(parser.parse_model(header + graph), "m.onnx")
    assert "relu(...)" in cli("explain", "m.onnx")[1]


@pytest.mark.parametrize(
    ("vary", "is_shown"), [("hardware=smv,ascend-mini", True), ("hardware.cores=1,2", False)]
)
def test_a_sweep_shows_time_where_clocks_differ(cli, vary, is_shown):
    _, out, _ = cli("sweep", write_scenario(), "--vary", vary, "--jobs", "1")
    assert (" time " in out) == is_shown


def test_a_converted_topology_is_not_called_float16(cli):
    Path("t.csv").write_text("Layer,M,N,K,\nA,8,8,8,\n")
    assert "float16" in cli("explain", "t.csv")[1]
    assert "float16" not in cli("explain", "t.csv", "--precision", "float32")[1]
    varied = ("--vary", "tensors.dtype=int8,float32", "--vary", "hardware=smv,axi-dma")
    code, out, _ = cli("sweep", "t.csv", *varied, "--jobs", "1")
    assert (code, "float16" in out) == (0, False)
