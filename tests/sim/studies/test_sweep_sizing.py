"""Sweeps over chips: time, area and power, keys varied together, and what they print and draw."""

import csv
import json
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, scenario, timing
from pages import Page, undrawn_page

import tilespad
from tilespad.reports.common.style import rendered

pytestmark = pytest.mark.usefixtures("hasty_mapper")

GELU = scenario("gelu", (8, 1024))
MATMUL = scenario("matmul", (64, 64), (64, 64))
CLOCK, LANES = "hardware.clock_mhz", "hardware.vector.lanes"
ROWS, COLS = "hardware.matrix.rows", "hardware.matrix.cols"
CHIPS = {LANES: [16, 64, 256], CLOCK: [200, 2000]}


def swept(vary, workload=GELU, **options):
    return tilespad.sweep(workload, "ascend-mini", vary=vary, jobs=1, **options)


def marks(axes, name):
    return [
        tuple(xy) for line in axes.lines if line.get_label() == name for xy in line.get_xydata()
    ]


@pytest.fixture(scope="module")
def runs():
    """Each of CHIPS by itself."""
    grid = [{LANES: lanes, CLOCK: mhz} for lanes in CHIPS[LANES] for mhz in CHIPS[CLOCK]]
    results = [timing(GELU, settings, "ascend-mini") for settings in grid]
    return [
        {
            "settings": settings,
            "time": result["cycles"]["total"] / settings[CLOCK] / 1e6,
            "energy": result["energy_pj"]["total"],
            "area": result["area_mm2"]["total"],
            "power": result["power_mw"],
        }
        for settings, result in zip(grid, results, strict=True)
    ]


@pytest.fixture(scope="module")
def budgeted(runs):
    """The limits leave out the widest chips and the fast clock."""
    limits = {"area_mm2": 1.01 * runs[2]["area"], "power_mw": 1.01 * runs[2]["power"]}
    return swept(CHIPS, limits=limits)


def test_the_faster_clock_wins_though_it_takes_more_cycles(cli):
    flags = ["activations", "--hardware", "ascend-mini", "--vary", f"{CLOCK}=200,2000"]
    _, out, _ = cli("sweep", *flags, "--jobs", "1", "--json", "s.json")
    sweep = tilespad.load("s.json")
    slow, fast = sweep.to_dict()["points"]
    assert slow["cycles"]["total"] < fast["cycles"]["total"]
    assert (sweep.to_dict()["best"], slow["pareto"], fast["pareto"]) == (fast, False, True)
    assert "Best for time" in out
    [axes] = sweep.figure("cycles").axes
    assert [bar.get_y() + bar.get_height() for bar in axes.containers[-1]] == pytest.approx(
        [slow["cycles"]["total"] / 200e6, fast["cycles"]["total"] / 2000e6]
    )
    _, out, _ = cli("sweep", *flags, "--jobs", "1", "--objective", "cycles")
    assert "Warning: The clocks differ" in out
    assert out.endswith(f"--set {CLOCK}=200\n")


@pytest.mark.parametrize(
    ("vary", "objective"),
    [({"hardware": ["smv", "ascend-mini"]}, "time"), ({"hardware.cores": [1, 2]}, "cycles")],
)
def test_time_decides_only_where_clocks_differ(vary, objective):
    assert tilespad.sweep(GELU, vary=vary, jobs=1).to_dict()["objective"] == objective


@pytest.mark.parametrize("objective", ["time", "area", "power"])
def test_objectives(runs, objective):
    best = min(runs, key=lambda run: (run[objective], run["time"]))
    sweep = swept(CHIPS, objective=objective)
    assert sweep.to_dict()["best"]["settings"] == best["settings"]
    assert sweep.figure("heatmap").axes[0].images[0].get_array().max() == pytest.approx(
        max(run[objective] for run in runs) / best[objective]
    )


def test_limits_choose_the_best_and_the_front_is_over_time_energy_and_area(runs, budgeted):
    sweep = budgeted.to_dict()
    assert sweep["best"]["settings"] == {LANES: 64, CLOCK: 200}
    costs = [(run["time"], run["energy"], run["area"]) for run in runs]
    assert [point["pareto"] for point in sweep["points"]] == [
        not any(b != a and all(y <= x for x, y in zip(a, b, strict=True)) for b in costs)
        for a in costs
    ]


def test_the_csv_and_the_page_carry_area_power_and_rate(runs, budgeted, tmp_path):
    budgeted.save(tmp_path / "s.csv")
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text().splitlines()))
    page = Page(undrawn_page(budgeted.to_dict()))
    for column, heading, values in (
        ("area_mm2.total", "area", [run["area"] for run in runs]),
        ("power_mw", "power", [run["power"] for run in runs]),
        ("time_seconds", "time", [run["time"] for run in runs]),
        ("runs_per_second", "runs/s", [1 / run["time"] for run in runs]),
    ):
        assert [float(row[column]) for row in rows] == pytest.approx(values)
        assert page.values("points", heading) == pytest.approx(values)


def test_the_sizing_figure_has_the_limits_and_the_best_in_both_panels(runs, budgeted):
    for axes, name in zip(budgeted.figure("sizing").axes, ("area", "power"), strict=True):
        [best] = marks(axes, "best")
        assert best == pytest.approx((runs[2][name], 1 / runs[2]["time"]))
        assert {x for x, _ in marks(axes, "limit")} == {1.01 * runs[2][name]}
    with pytest.raises(tilespad.TilespadError, match="unknown figure"):
        swept({"schedule.buffers": [1, 2]}).figure("sizing")


def test_where_no_point_meets_the_limits_the_nearest_is_named(cli):
    flags = ["--vary", f"{LANES}=64,16", "--limit", "area_mm2=0.001", "--limit", "power_mw=1e9"]
    code, out, _ = cli("sweep", "fp16-lanes", *flags, "--jobs", "1", "--json", "s.json")
    area = timing("fp16-lanes", {LANES: 16})["area_mm2"]["total"]
    nearest = f"The nearest has area_mm2 = {area:.4g}, at vector.lanes = 16."
    assert code == 0
    assert f"There is no point with area_mm2 <= 0.001 and power_mw <= 1000000000.\n{nearest}" in out
    sweep = tilespad.load("s.json")
    assert nearest in Page(undrawn_page(sweep.to_dict())).text
    assert rendered(sweep.figure("sizing"), "svg")


def test_keys_varied_together(tmp_path):
    vary = {f"{ROWS} + {COLS}": iter([8, 32]), "hardware.cores": [1, 2]}
    sweep = swept(vary, MATMUL, limits={COLS: 8})
    document = sweep.to_dict()
    assert document["vary"] == {f"{ROWS}+{COLS}": [8, 32], "hardware.cores": [1, 2]}
    grid = [{ROWS: n, COLS: n, "hardware.cores": cores} for n in (8, 32) for cores in (1, 2)]
    assert [(point["settings"], point["cycles"]) for point in document["points"]] == [
        (settings, timing(MATMUL, settings, "ascend-mini")["cycles"]) for settings in grid
    ]
    assert [record["within_limits"] for record in sweep.records] == [True, True, False, False]
    sweep.save(tmp_path / "s.json")
    assert "sizing" in tilespad.load(tmp_path / "s.json").figures()
    assert Page(undrawn_page(document)).values("points", "hardware.matrix.cols") == [
        8,
        8,
        32,
        32,
    ]


def test_shapes_vary_together_and_a_name_may_hold_a_plus_sign():
    workload = scenario("add", (4, 8), (4, 8), name="a+b")
    vary = {"tensors.x0.shape+tensors.x1.shape": "4x16,4x32", "ops.a+b.schedule.buffers": [1]}
    points = swept(vary, workload).to_dict()["points"]
    assert [point["traffic_bytes"]["written"] for point in points] == [128, 256]


def test_a_setting_pins_one_path_of_a_tables_key():
    workload = MATMUL | {"sweep": {f"{ROWS}+{COLS}": [8, 32]}}
    assert swept(None, workload, settings={ROWS: 4}).to_dict()["vary"] == {COLS: [8, 32]}


@pytest.mark.parametrize(
    ("vary", "settings", "count"),
    [
        ({LANES: [16, 64]}, {}, 2),
        ({LANES: [16, 64], "schedule.tile": [512, "fit"]}, {}, 2),
        ({LANES: [16, 64], "schedule.plan": ["ops", "graph"]}, {}, 2),
        ({LANES: [16, 64]}, {"schedule.tile": "best"}, 0),
        ({LANES: [16, 64]}, {"ops.y.schedule.tile": 512}, 0),
        ({LANES: [16], "schedule.buffers": [1, 2]}, {}, 0),
    ],
)
def test_tiles_left_at_fit_get_a_warning_where_the_hardware_varies(vary, settings, count):
    sweep = swept(vary, settings=settings).to_dict()
    page = Page(undrawn_page(sweep))
    assert sum("fit" in text for text in page.texts("points", "standing")) == count
    assert (f"{count} of {len(sweep['points'])} points leave" in page.text) == bool(count)


def test_a_format_that_only_some_chips_widen_is_noted():
    workload = scenario("matmul", (64, 64), (64, 64))
    sweep = swept({"hardware.matrix.rates": [{}, {"int8": 2}]}, workload, precision="int8")
    _, note = sweep.to_dict()["notes"]
    assert note.startswith("int8 factors are widened")
    assert note.endswith("(At 1 of 2 feasible points.)")


def test_keys_that_change_no_cycles_may_still_have_an_effect():
    def idle(vary, **settings):
        return [entry["message"] for entry in swept(vary, settings=settings).to_dict()["no_effect"]]

    assert idle({CLOCK: [100, 200]}, **{"hardware.memory.gigabytes_per_second": 1000}) == []
    assert idle({"hardware.technology_nm": [45, 7]}) == []
    [message] = idle({f"{ROWS}+{COLS}": [16, 64]})
    assert "changed no cycles, though it changed the energy and area" in message


def test_a_resumed_sweep_tells_chips_apart_and_serves_objectives_with_one_aim(tmp_path):
    def resumed(vary, **options):
        counts = []
        options |= {"settings": {"schedule.plan": "graph"}}
        sweep = swept(vary, resume=tmp_path, progress=lambda n, _: counts.append(n), **options)
        assert sweep.to_dict() == swept(vary, **options).to_dict()
        return counts[0]

    assert resumed({"hardware.technology_nm": [45]}) == 0
    vary = {"hardware.technology_nm": [45, 7]}
    reused = [resumed(vary, objective=name) for name in ("time", "area", "power", "energy")]
    assert reused == [1, 2, 0, 2]


def test_power_is_planned_for_energy_and_the_printed_flags_say_so(cli):
    flags = ["fp16-lanes", "--set", "schedule.plan=graph"]
    asked = ["--vary", "hardware.cores=1,2", "--objective", "power", "--jobs", "1"]
    repeating = shlex.split(cli("sweep", *flags, *asked, "--json", "s.json")[1].splitlines()[-1])
    assert repeating[-1] == "schedule.objective=energy"
    run = json.loads(cli(*repeating[1:], "--json", "-")[1])
    assert run["power_mw"] == tilespad.load("s.json").to_dict()["best"]["power_mw"]


def test_an_earlier_sweep_that_ranked_clocks_by_cycles_opens_with_a_warning(tmp_path):
    saved = json.loads((ROOT / "tests/fixtures/format-2/sweep.json").read_text())
    assert "clocks differ" not in undrawn_page(saved)
    next(p for p in saved["points"] if "cycles" in p and p != saved["best"])["time_seconds"] /= 10
    (path := tmp_path / "s.json").write_text(json.dumps(saved))
    text = Page(undrawn_page(tilespad.load(path).to_dict())).text
    assert "The clocks differ" in text
    assert "This front is over cycles" in text
    Path(path).write_text(json.dumps(saved | {"objective": "area"}))
    with pytest.raises(tilespad.TilespadError, match="lack 'area_mm2'"):
        tilespad.load(path)
