"""Which saved points are reused, and which never are."""

from pathlib import Path

import numpy as np
import pytest
from helpers import scenario

import tilespad
from tilespad._support import version
from tilespad.ops.language.definition import DEFINED
from tilespad.sim.studies.sweep import digests
from tilespad.sim.studies.sweep.point import Job

SCENARIO = """
hardware = "chip.toml"
[tensors.x]
file = "x.npy"
[[ops]]
op = "nudged"
inputs = ["x", "w"]
output = "y"
[sweep]
schedule.tile = [8, 16]
"""
PLUGIN = "import tilespad\n@tilespad.operator\ndef nudged(x, w):\n    return x + w  # one\n"


@pytest.fixture
def ran(monkeypatch):
    """The settings of each point that is really run."""
    found, row, known = [], Job.row, set(DEFINED)
    monkeypatch.setattr(Job, "row", lambda job, s, *rest: found.append(s) or row(job, s, *rest))
    yield found
    for name in set(DEFINED) - known:
        del DEFINED[name]


@pytest.fixture
def resumed(cli, ran):
    """Runs a sweep that depends on a file of each kind; gives how many points it ran."""
    Path("s.toml").write_text(SCENARIO)
    Path("chip.toml").write_text('base = "base.toml"')
    Path("base.toml").write_text("cores = 1")
    Path("plugin.py").write_text(PLUGIN)
    for name in ("x.npy", "w.npy"):
        np.save(name, np.ones(32, np.float16))

    def run(*flags):
        ran.clear()
        given = ["s.toml", "--plugin", "plugin.py", "--input", "w=w.npy", "--jobs", "1"]
        code, _, err = cli("sweep", *given, "--resume", "kept", *flags)
        assert code == 0, err
        return len(ran)

    assert (run(), run()) == (2, 0)
    return run


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


CHANGES = {
    "scenario": lambda _: edit("s.toml", '["x", "w"]', '["w", "x"]'),
    "hardware file's base": lambda _: edit("base.toml", "1", "2"),
    "tensor file": lambda _: np.save("x.npy", np.zeros(32, np.float16)),
    "input file": lambda _: np.save("w.npy", np.zeros(32, np.float16)),
    "plugin": lambda _: edit("plugin.py", "one", "two"),
    "version": lambda patch: patch.setattr(version, "VERSION", "99"),
    "source": lambda patch: patch.setattr(digests, "_SOURCE", "edited"),
}


@pytest.mark.parametrize("what", CHANGES)
def test_no_point_is_reused_after_a_change(what, resumed, monkeypatch):
    CHANGES[what](monkeypatch)
    assert resumed() == 2


def test_points_are_reused_when_only_the_grid_or_the_goal_changes(resumed):
    edit("s.toml", "[8, 16]", "[32, 16, 8]")
    assert resumed("--objective", "energy") == 1
    assert resumed("--vary", "schedule.tile=8:32:8") == 1
    assert resumed("--values") == resumed("--set", "hardware.cores=2") == 3


def test_a_change_in_one_varied_file_spares_the_points_of_the_others(resumed):
    Path("other.toml").write_text("cores = 2")
    assert resumed("--vary", "hardware=chip.toml") == 1
    assert resumed("--vary", "hardware=other.toml,chip.toml") == 1
    edit("other.toml", "2", "3")
    assert resumed("--vary", "hardware=other.toml,chip.toml") == 1


def test_damaged_lines_are_run_again(resumed):
    first, second = (path := Path("kept/points.jsonl")).read_bytes().splitlines(keepends=True)
    path.write_bytes(b"[]\n\xff\n" + first.replace(b'"total": ', b'"total": 1') + second[:-9])
    assert (resumed(), resumed()) == (2, 0)


def test_arrays_and_operators_in_memory_count_by_their_contents(ran, tmp_path):
    def count(data, factor):
        def helper(x):
            return x * factor

        tilespad.operator(lambda x: helper(x), name="scaled_up")
        ran.clear()
        inputs = {"x0": np.full(5000, data, np.float16)}
        inputs["x0"][2500] = 0 if data else 1
        options = {"inputs": inputs, "resume": tmp_path, "jobs": 1}
        tilespad.sweep(scenario("scaled_up", (1,)), vary={"hardware.cores": [1]}, **options)
        return len(ran)

    assert [count(1, 2), count(1, 2), count(0, 2), count(1, 3), count(1, 2)] == [1, 0, 1, 1, 0]


def test_an_edit_during_the_sweep_stops_it(tmp_path):
    (chip := tmp_path / "chip.toml").write_text("cores = 1")

    def progress(done, total):
        if done:
            chip.write_text("cores = 16")

    with pytest.raises(tilespad.TilespadError, match="changed during the sweep"):
        tilespad.sweep(scenario("relu", (64,)), chip, progress=progress, resume=tmp_path, jobs=1)
    assert len((tmp_path / "points.jsonl").read_text().splitlines()) == 1
