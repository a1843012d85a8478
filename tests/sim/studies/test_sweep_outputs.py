"""What a sweep prints, saves and draws."""

import csv
import json
from pathlib import Path

import pytest
from helpers import scenario
from pages import undrawn_page

import tilespad
from tilespad.reports.folder import report_files
from tilespad.reports.sweep.cycles import cycles_figure
from tilespad.reports.sweep.heatmap import heatmap_figure
from tilespad.reports.sweep.records import csv_bytes
from tilespad.reports.sweep.tradeoffs import error_figure, pareto_figure

VARY = {"schedule.buffers": [1, 2], "schedule.tile": [1024, 4096, 16384]}


@pytest.fixture(scope="module")
def sweep():
    return tilespad.sweep(scenario("gelu", (8, 4096)), vary=VARY, jobs=1)


def marks(axes, name):
    return [
        tuple(xy) for line in axes.lines if line.get_label() == name for xy in line.get_xydata()
    ]


def test_the_command_writes_what_python_gives(cli):
    vary = {"tensors.x.shape": "8x128,[4,64]", "hardware.scratchpad.bytes": "1KiB:2KiB:x2"}
    flags = [part for item in vary.items() for part in ("--vary", "=".join(item))]
    code, _, _ = cli("sweep", "fp16-lanes", *flags, "--json", "s.json", "--csv", "s.csv")
    expected = tilespad.sweep("fp16-lanes", vary=vary)
    assert (code, tilespad.load("s.json").to_dict()) == (0, expected.to_dict())
    expected.save("again.csv")
    assert Path("again.csv").read_bytes() == Path("s.csv").read_bytes()


def test_bad_flags_exit_with_2_and_write_nothing(cli):
    for flags in (["schedule.tile"], ["schedule.tile=8", "--vary", "schedule.tile=16"], ["t=1"]):
        code, out, err = cli("sweep", "fp16-lanes", "--vary", *flags, "--resume", "kept")
        assert (code, out, list(Path().iterdir())) == (2, "", [])
        assert err.startswith("tilespad: error: ")


def test_a_damaged_file_is_refused(sweep, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(sweep.to_dict() | {"points": [3]}))
    with pytest.raises(tilespad.TilespadError, match="damaged"):
        tilespad.load(tmp_path / "s.json")


def test_records_and_csv_load_into_pandas(sweep, tmp_path):
    pandas = pytest.importorskip("pandas")
    sweep.save(tmp_path / "s.csv")
    for frame in (pandas.DataFrame(sweep.records), pandas.read_csv(tmp_path / "s.csv")):
        best = frame.loc[frame["cycles.total"].idxmin()]
        assert {key: best[key] for key in VARY} == sweep.to_dict()["best"]["settings"]
        assert list(frame["infeasible"].notna()) == [False] * 5 + [True]


def test_text_that_looks_like_a_formula_stays_text():
    values = ["=1+1", "+a", "-a", " @a", "\t=a", -1]
    points = [{"settings": {"=k": value}, "infeasible": "@why"} for value in values]
    rows = list(csv.reader(csv_bytes({"points": points}).decode().splitlines()))
    assert [row[0] for row in rows] == ["'=k", "'=1+1", "'+a", "'-a", "' @a", "\\t=a", "-1"]
    assert rows[1][-1] == "'@why"


def test_figures_show_the_points_in_their_places(sweep):
    document = sweep.to_dict()
    totals = [point.get("cycles", {}).get("total", 0) for point in document["points"]]
    best = totals.index(document["best"]["cycles"]["total"])
    panels = cycles_figure(document).axes
    assert [
        bar.get_y() + bar.get_height() for axes in panels for bar in axes.containers[-1]
    ] == totals
    assert marks(panels[best // 3], "best") == [(best % 3, totals[best])]
    heat = heatmap_figure(document).axes[0]
    assert marks(heat, "infeasible") == [(2, 1)]
    assert heat.images[0].get_array()[0, 1] == pytest.approx(totals[1] / totals[best])
    front = [point for point in document["points"] if point.get("pareto")]
    assert marks(pareto_figure(document).axes[0], "Pareto front") == [
        (point["scratchpad_peak_bytes"], point["cycles"]["total"]) for point in front
    ]


def test_figures_take_odd_names_and_sweeps_with_nothing_feasible():
    workload = scenario("relu", (64,), name=r"$\oops{$")
    vary = {r"ops.$\oops{$.schedule.tile": [9, 10], "hardware.cores": [1, 2]}
    document = tilespad.sweep(workload, vary=vary, jobs=1).to_dict()
    assert set(report_files(document)) >= {"cycles.png", "heatmap.png", "pareto.png"}


@pytest.mark.parametrize("types", [["float32", "float16"], ["float32"]], ids=["some", "all"])
def test_points_on_the_host_have_no_error_and_meet_a_limit_on_it(cli, types):
    Path("s.toml").write_text(
        'hardware = { base = "smv", vector.types = ["float16"] }\n'
        'tensors.x.shape = [64]\nops = [{ op = "gelu", inputs = ["x"], output = "y" }]\n'
    )
    vary = ["--vary", f"tensors.x.dtype={','.join(types)}", "--vary", "hardware.cores=1,2"]
    flags = ["--values", "--limit", "max_abs=0", "--jobs", "1", "--json", "s.json"]
    code, _, err = cli("sweep", "s.toml", *vary, *flags)
    assert code == 0, err
    sweep = tilespad.load("s.json").to_dict()
    judged = [point for point in sweep["points"] if "accuracy" in point]
    assert [point["settings"]["tensors.x.dtype"] for point in judged] == types[1:] * 2
    assert sweep["best"]["settings"]["tensors.x.dtype"] == "float32"
    assert ("max ULP" in undrawn_page(sweep)) == bool(judged)
    if judged:
        (axes,) = error_figure(sweep).axes
        assert (len(marks(axes, "feasible, over a limit")), marks(axes, "best")) == (2, [])
