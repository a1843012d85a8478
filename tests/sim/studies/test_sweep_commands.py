"""The commands that a sweep prints and shows repeat its points, as running them proves."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import scenario
from pages import Page, undrawn_page

import tilespad
from tilespad._support.flags import parsed_value, typed_value

SCENARIO = """
tensors = {x.shape = [8, 64], w = {shape = [64, 64], constant = true}}
ops = [{op = "matmul", inputs = ["x", "w"], output = "it's y"}, {op = "twice", inputs = ["it's y"], output = "z"}]
"""
PLUGIN = "import tilespad\n@tilespad.operator\ndef twice(x):\n    return x + x\n"


def rerun(cli, line):
    program, *arguments = shlex.split(line)
    code, out, error = cli(*arguments, "--json", "-")
    assert program == "tilespad"
    return error if code else json.loads(out)


def check_every_point(cli, sweep):
    rows = Page(undrawn_page(sweep)).tables["points"]
    for point, row in zip(sweep["points"], rows, strict=True):
        text = list(row.values())[-1][0]
        run = rerun(cli, text[text.index("tilespad run") :])
        if "infeasible" in point:
            assert point["infeasible"] in run
        else:
            assert (run["cycles"], run["energy_pj"]) == (point["cycles"], point["energy_pj"])


def test_the_printed_line_has_the_sweeps_own_settings(cli):
    flags = "--set schedule.staging=in-place --set hardware.cores=2 --set Schedule.Tile=64"
    flags += " --vary schedule.tile=2048,8192 --vary hardware.vector.lanes=8,16 --jobs 1"
    out = cli("sweep", "activations", *flags.split(), "--json", "s.json")[1]
    sweep = tilespad.load("s.json").to_dict()
    assert sweep["settings"] == {"schedule.staging": "in-place", "hardware.cores": 2}
    assert rerun(cli, out.splitlines()[-1])["cycles"] == sweep["best"]["cycles"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--input", "x=x.npy", "--values", "--hardware", "my chip.toml"],
        ["--shape", "x=24x64", "--precision", "float32", "--weights", "int8"],
    ],
)
def test_every_points_command_has_every_flag(cli, flags):
    Path("a b.toml").write_text(SCENARIO)
    Path("mine.py").write_text(PLUGIN)
    Path("my chip.toml").write_text('base = "smv"\ncores = 2')
    np.save("x.npy", np.ones((16, 64), np.float16))
    flags += ["--plugin", "mine.py", "--set", "ops.it's y.schedule.buffers=2", "--jobs", "1"]
    code, _, error = cli(
        "sweep", "a b.toml", *flags, "--vary", "ops.z.schedule.tile=9,64", "--json", "s.json"
    )
    assert code == 0, error
    check_every_point(cli, tilespad.load("s.json").to_dict())


def test_what_python_gave_is_typed_or_else_marked(cli):
    hardware = {"base": "smv", "vector": {"lanes": 16}}
    sweep = tilespad.sweep(
        "fp16-lanes", hardware, vary={"hardware.clock_mhz": [333.3, 1e3]}, jobs=1
    )
    check_every_point(cli, sweep.to_dict())
    assert "command_note" not in sweep.to_dict()
    given = {"inputs": {"x0": np.ones(64, np.float16)}, "vary": {"hardware.cores": [1]}}
    saved = tilespad.sweep(scenario("relu", (64,)), **given).to_dict()
    assert saved["command_note"].endswith("WORKLOAD, FILE.npy.")


@pytest.mark.parametrize(
    "value",
    ["dma", "4", "8x8", "True", " a", "", "a\x1b\x7f\n", 1e-5, -np.inf, [8], {"a b": ["1", False]}],
)
def test_a_typed_value_reads_back_as_itself(value):
    text = typed_value(value)
    assert (text.isprintable(), repr(parsed_value(text.strip()))) == (True, repr(value))


def test_digits_tell_neighbours_apart():
    vary = {"hardware.clock_mhz": [1000, 1000.5, 1001]}
    page = Page(undrawn_page(tilespad.sweep("fp16-lanes", vary=vary, jobs=1).to_dict()))
    assert [len(set(page.texts("points", name))) for name in ("time", "runs/s", "energy")] == [
        3
    ] * 3
