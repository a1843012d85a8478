"""Files that earlier versions saved open whole. Add a folder for each format, and change none."""

import json
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT

import tilespad
from tilespad._support.version import FORMAT

FIXTURES = ROOT / "tests" / "fixtures"
SAVED = sorted(FIXTURES.glob("format-*/*.json"))


def test_a_stored_graph_scenario_runs_on_its_stored_hardware_and_schedule():
    """Its cycles are the planner's to improve, so they are not pinned."""
    folder = FIXTURES / "format-2"
    saved = tilespad.load(folder / "result.json").to_dict()
    scenario = tomllib.loads((folder / "graph.toml").read_text(encoding="utf-8"))
    scenario |= {"hardware": saved["hardware"], "schedule": saved["schedule"]}
    result = tilespad.run(scenario, values=False).to_dict()
    assert list(result["memories"]) == list(saved["memories"])
    assert result["counters"]["multiply_adds"] == saved["counters"]["multiply_adds"]


def test_every_format_has_a_result_and_a_sweep():
    names = ("result.json", "sweep.json")
    assert {FIXTURES / f"format-{n + 1}" / name for n in range(FORMAT) for name in names} <= {
        *SAVED
    }


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_file_opens_and_reports(path, tmp_path, monkeypatch):
    monkeypatch.setattr("tilespad.reports.folder.FORMATS", ["svg"])  # the others only take time
    saved = json.loads(path.read_text(encoding="utf-8"))
    loaded = tilespad.load(path)
    assert isinstance(loaded, tilespad.Sweep if "points" in saved else tilespad.Result)
    assert loaded.to_dict() == saved
    page = Path(loaded.report(tmp_path)).read_text(encoding="utf-8")
    assert f'id="total">{(saved.get("best") or saved)["cycles"]["total"]:,}<' in page


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/scenario.toml")), ids=lambda path: path.parent.name
)
def test_a_stored_scenario_and_its_hardware_give_the_stored_cycles(path):
    def outcomes(entries):
        return [(entry.get("placement"), entry.get("cycles")) for entry in entries]

    saved, swept = (
        json.loads(path.with_name(name).read_text(encoding="utf-8"))
        for name in ("result.json", "sweep.json")
    )
    for hardware in (None, saved["hardware"]):
        result = tilespad.run(path, hardware).to_dict()
        assert outcomes(result["ops"]) == outcomes(saved["ops"])
        assert result["hardware"]["cores"] == 2
    assert outcomes(tilespad.sweep(path, jobs=1).to_dict()["points"]) == outcomes(swept["points"])
