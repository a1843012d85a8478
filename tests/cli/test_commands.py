import json
import os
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


def test_outputs_and_figures(cli):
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
        for text in ("8 chunks", "scratchpad 1", "reduce_sum.float32", "load   long_rows+16384")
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
