"""Sweeps, advice and calibration on hardware with named SRAMs and a schedule of its own."""

import json

import pytest
from helpers import scenario

import tilespad
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.run.runner import Options, run_workload
from tilespad.sim.studies.candidates import candidates_for
from tilespad.sim.studies.sweep.grid import grid_for

RELU = scenario("relu", (2**16,))
CHIP = """
base = "axi-dma"
cores = 2
sram.matrix = { bytes = "64 KiB", holds = ["inputs", "weights", "accumulators"] }
sram.vector = { bytes = "16 KiB", holds = ["vectors"] }
sram.global = { bytes = "1 MiB", shared = true }
schedule.plan = "graph"
"""


@pytest.fixture
def chip(tmp_path):
    (tmp_path / "chip.toml").write_text(CHIP)
    return str(tmp_path / "chip.toml")


def test_a_sweep_counts_all_the_sram_and_explains_an_unused_one(chip):
    vary = {"hardware.sram.global.bytes": "1MiB,2MiB"}
    settings = {"schedule.plan": "ops"}
    sweep = tilespad.sweep(RELU, chip, vary=vary, settings=settings, jobs=1).to_dict()
    built_kib = [point["scratchpad_bytes"] / 1024 for point in sweep["points"]]
    assert built_kib == [2 * (64 + 16) + 1024, 2 * (64 + 16) + 2048]
    assert "puts anything in a shared SRAM" in json.dumps(sweep)


def test_the_default_grid_ends_at_the_sram_for_vectors_and_has_the_planners_choice(chip):
    grid = grid_for(Request(RELU, chip), None, {})
    assert grid["schedule.tile"][-2:] == [16 * 1024 // 2, "auto"]
    assert grid["schedule.buffers"] == [1, 2, 3, "auto"]


def test_values_that_rule_each_other_out_are_infeasible_points():
    vary = {"hardware.matrix.dataflow": ["mac", "ws"], "hardware.matrix.weight_buffers": [1, 2]}
    points = tilespad.sweep(RELU, vary=vary, jobs=1).to_dict()["points"]
    assert ["infeasible" in point for point in points] == [False, True, False, False]


def changes_tried(hardware, settings):
    """For a run of two ops that keeps every unit busy."""
    result = run_workload(open_workload(Request(RELU, hardware, settings)), Options(False)).result
    result["ops"] *= 2
    for unit in result["units"].values():
        unit["busy_cycles"] = result["cycles"]["total"]
    changes = [lever.settings for lever in candidates_for(result)]
    for changed in changes:
        open_workload(Request(RELU, hardware, settings | changed))
    return changes


def test_advice_doubles_named_srams_and_leaves_the_planner_its_keys(chip, hasty_mapper):
    tried = changes_tried(chip, {})
    assert {"hardware.sram.matrix.bytes": 2**17, "hardware.sram.vector.bytes": 2**15} in tried
    assert {"hardware.sram.global.bytes": 2**21} in tried
    assert {"hardware.sram.global.bytes_per_cycle": 2 * 2 * 16} in tried  # two buses of 16 bytes
    assert not [key for changed in tried for key in changed if key.startswith("schedule")]
    assert {"schedule.fuse": True} in changes_tried(chip, {"schedule.fuse": False})


def test_advice_offers_the_planner_to_ops_and_no_sram_that_they_cannot_use(chip):
    tried = changes_tried(chip, {"schedule.plan": "ops"})
    assert {"schedule.plan": "graph"} in tried
    assert not [key for changed in tried for key in changed if "global" in key]


def test_measured_rows_ignore_the_srams_and_a_calibration_keeps_them(chip, cli, tmp_path):
    def errors(hardware):
        code, out, err = cli("validate", "t.csv", "--hardware", hardware, "--json", "-")
        assert code == 0, err
        return json.loads(out)["groups"]

    rows = [f"read,0,1,{64 * n},{64 * n},{40 + 4 * n}" for n in range(1, 41)]
    header = "direction,start_addr_bytes,rows,row_bytes,stride_bytes,total_cycles"
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    assert errors(chip) == errors("axi-dma")
    code, _, err = cli("calibrate", "t.csv", "--hardware", chip, "--out", "fit.toml")
    assert code == 0, err
    base, fitted = (open_workload(Request(RELU, hardware)) for hardware in (chip, "fit.toml"))
    assert (fitted.hardware.sram, fitted.schedule) == (base.hardware.sram, base.schedule)
