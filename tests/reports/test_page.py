"""The page and the figures of a run and of a sweep."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from helpers import scenario
from matplotlib.colors import to_hex
from pages import NAMES, Page, chain, undrawn_page

import tilespad
from tilespad.reports.catalog import drawings_of
from tilespad.reports.common.style import PHASE_COLOURS, settled
from tilespad.reports.folder import report_files

HEADINGS = {
    "tensor prep": "tensor_prep",
    "compute": "compute",
    "finalization": "finalization",
    "total cycles": "total",
}


def read(reports, kind):
    html = (reports / kind / "index.html").read_text(encoding="utf-8")
    return Page(html), json.loads((reports / f"{kind}.json").read_text())


def test_the_runs_numbers_are_the_jsons(reports):
    page, result = read(reports, "run")
    ops = result["ops"]
    for heading, key in HEADINGS.items():
        assert page.texts("ops", heading) == [f"{op['cycles'][key]:,}" for op in ops]
        assert page.values("placements", heading) == [result["cycles"][key]]
        assert sum(page.values("types", heading)) == result["cycles"][key]
    for heading, key in (("max ULP", "max_ulp"), ("max abs", "max_abs")):
        assert page.values("ops", heading) == [op["accuracy"][key] for op in ops]
    assert page.values("ops", "energy") == [op["energy_pj"]["total"] for op in ops]
    assert page.values("ops", "moved") == [sum(op["traffic_bytes"].values()) for op in ops]
    assert page.values("units", "busy") == [u["busy_cycles"] for u in result["units"].values()]
    opening = [f"{result['cycles']['total']:,} cycles", result["bottleneck_reason"], NAMES[0]]
    places = [page.text.index(text) for text in (*opening, "hardware.cores=2", "Phases by")]
    assert places == sorted(places)


def test_the_sweeps_numbers_are_the_jsons(reports):
    page, sweep = read(reports, "sweep")
    for heading, key in HEADINGS.items():
        assert page.values("points", heading) == [
            point.get("cycles", {}).get(key) for point in sweep["points"]
        ]
    assert f"{sweep['best']['cycles']['total']:,} cycles" in page.text
    assert sweep["points"][0]["infeasible"] in page.text


def test_the_figures_draw_the_jsons_numbers(saved):
    loaded = tilespad.load(saved / "run.json")
    result, axes = loaded.to_dict(), {name: f.axes for name, f in loaded.figures().items()}
    ops, total = result["ops"], result["cycles"]["total"]
    for (phase, colour), bars in zip(
        PHASE_COLOURS.items(), axes["phases"][0].containers, strict=True
    ):
        assert list(bars.datavalues) == [op["cycles"][phase] for op in ops]
        assert to_hex(bars[0].get_facecolor()) == colour.lower()
    busy = axes["stalls"][0].containers[0].datavalues
    assert busy[0] == result["units"]["host"]["busy_cycles"] / total
    assert busy[2] == result["units"]["core0.dma"]["busy_cycles"] / total
    assert sum(bars.datavalues for bars in axes["stalls"][0].containers) == pytest.approx(1)
    assert sum(axes["area"][0].containers[0].datavalues) == pytest.approx(
        result["area_mm2"]["total"]
    )
    counters, cycles = ops[3]["counters"], ops[3]["cycles"]["compute"]
    roof, mark = axes["roofline"][0].lines
    assert roof.get_xydata()[1].tolist() == [256 / 25.6, 256]
    assert mark.get_xydata().tolist() == [
        [8 * 64 * 64 / counters["dram_bytes"], 8 * 64 * 64 / cycles]
    ]
    areas = [panel.patches[0].get_data() for panel in axes["scratchpad"]]
    held = sum(op["scratchpad_peak_bytes"] * op["cycles"]["compute"] for op in ops)
    drawn = sum(1024 * kib @ (edges[1:] - edges[:-1]) for kib, edges, _ in areas)
    launching = sum(end - start for start, end, _ in result["timeline"]["lanes"]["host.launch"])
    assert held - launching * result["scratchpad_peak_bytes"] <= drawn <= held
    assert {edges[-1] for _, edges, _ in areas} == {total}
    assert axes["energy"][0].get_xlabel() == "energy (\u00b5J)"
    microjoules = sum(axes["energy"][0].containers[0].datavalues)
    assert microjoules == pytest.approx(result["energy_pj"]["total"] / 1e6)
    assert list(axes["error"][1].containers[0].datavalues) == [
        o["accuracy"]["max_abs"] for o in ops
    ]


def test_merged_spans_keep_their_area():
    result = chain(("gelu", "y"), shape=(3000, 64), **{"schedule.tile": 64})
    axes = drawings_of(result)["timeline"]().axes[0]
    row = [text.get_text() for text in axes.get_yticklabels()].index("core0.vector")
    pale, solid = (path.vertices.reshape(-1, 5, 2) for path in axes.collections[row].get_paths())
    sides = abs(solid[:, 2] - solid[:, 0])
    assert len(solid) <= 500
    assert sides[:, 0] @ sides[:, 1] / abs(pale[0, 2, 1] - pale[0, 0, 1]) == pytest.approx(
        sum(busy for _, _, busy in result["timeline"]["lanes"]["core0.vector"])
    )


def test_names_appear_as_typed(reports):
    page, _ = read(reports, "run")
    assert page.texts("ops", "name") == NAMES
    assert (page.tags.count("script"), page.tags.count("img")) == (3, 0)
    for figure in ("run/phases", "run/roofline", "run/error", "comparison/speedups"):
        root = ElementTree.parse(reports / f"{figure}.svg")
        texts = [text.text for text in root.iter("{http://www.w3.org/2000/svg}text")]
        assert [name for name in NAMES if not any(t.startswith(name) for t in texts)] == []


@pytest.mark.slow
def test_the_same_json_gives_the_same_bytes_whatever_the_users_style(saved, tmp_path):
    (tmp_path / "matplotlibrc").write_text("font.size: 20\nsavefig.facecolor: red\n")
    script = f"import tilespad; tilespad.load({str(saved / 'run.json')!r}).report('again')"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    files = report_files(tilespad.load(saved / "run.json").to_dict())
    assert [n for n in files if (tmp_path / "again" / n).read_bytes() != files[n]] == []
    assert files["phases.png"].startswith(b"\x89PNG")
    assert b"/Type3" not in files["timeline.pdf"]


def test_a_run_without_cycles_gets_from_the_flag_what_it_gets_from_its_json(cli, tmp_path):
    (tmp_path / "s.toml").write_text(
        'tensors.x.shape = [4, 4]\nops = [{op = "reshape", inputs = ["x"], output = "y", shape = [16]}]'
    )
    assert cli("run", "s.toml", "--json", "r.json", "--report", "a")[0] == 0
    assert cli("report", "r.json", "--out", "b")[0] == 0
    page = (tmp_path / "a" / "index.html").read_bytes()
    assert page == (tmp_path / "b" / "index.html").read_bytes()
    assert b"The run takes no cycles" in page


def test_many_ops_and_cores_stay_readable(monkeypatch):
    monkeypatch.setattr("tilespad.reports.run.explorer.MOST_OPS", 25)
    ops = [("relu" if n < 29 else "gelu", f"/encoder/layer.{n}/" + "long/" * 20) for n in range(30)]
    result = chain(*ops, shape=(64, 64), **{"hardware.cores": 64, "schedule.tile": 64})
    page = Page(undrawn_page(result))
    assert page.values("ops", "#") == [30, *range(1, 25)]
    assert "The 25 costliest of 30 ops" in page.text
    assert page.values("units", "busy")[-1] == 64 * result["units"]["core9.vector"]["busy_cycles"]
    for name in ("phases", "timeline", "stalls"):
        figure = settled(drawings_of(result)[name]())
        assert figure.get_figheight() < 10
        for axes in figure.axes:
            for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
                boxes = [label.get_window_extent() for label in labels]
                assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_estimates_and_wrong_nans_are_marked(saved):
    result = tilespad.load(saved / "run.json").to_dict()
    result["ops"][1] |= {"placement": "host", "estimated": True}
    result["ops"][2]["accuracy"]["new_nans"] = 3
    page = Page(undrawn_page(result))
    assert ["estimated" in text for text in page.texts("ops", "total cycles")] == [0, 1, 0, 0]
    assert ["estimated" in text for text in page.texts("placements", "total cycles")] == [0, 1]
    assert "are estimates" in page.text
    assert "+3 NaN or inf" in page.texts("ops", "max ULP")[2]


def test_only_figures_with_data_are_offered():
    result = tilespad.run(scenario("relu", (64,)), values=False)
    with pytest.raises(tilespad.TilespadError, match="Choose from: area, energy, phases, roofline"):
        result.figure("error")


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_a_notebook_gets_the_answer_and_a_figure(saved, kind):
    loaded = tilespad.load(saved / f"{kind}.json")
    page, document = Page(loaded._repr_html_()), loaded.to_dict()
    assert f"{document.get('best', document)['cycles']['total']:,} cycles" in page.text
    assert NAMES[0] in page.text
    assert [tag for tag in page.tags if tag in ("img", "script", "style")] == ["img"]
