"""Several runs side by side."""

import json
from pathlib import Path

import pytest
from helpers import scenario, timing
from pages import Page, chain, undrawn_page

from tilespad._cli.report import _names
from tilespad.reports.comparison.figures import speedups_figure, totals_figure
from tilespad.reports.comparison.matching import lettered

OPS = ("relu", "a"), ("gelu", "b"), ("softmax", "c")


def totals(result):
    return [op["cycles"]["total"] for op in result["ops"]]


def test_speedups_by_op_and_phase_and_the_settings_that_differ(reports):
    page = Page((reports / "comparison" / "index.html").read_text(encoding="utf-8"))
    a, b = (json.loads((reports / name).read_text()) for name in ("run.json", "other.json"))
    ratios = [x / y for x, y in zip(totals(a), totals(b), strict=True)]
    assert page.values("ops", "B speed-up") == ratios
    assert page.values("phases", "B speed-up") == [
        a["cycles"][key] / b["cycles"][key] if b["cycles"][key] else None
        for key in ("tensor_prep", "compute", "finalization", "total")
    ]
    assert [[text for text, _ in row.values()] for row in page.tables["settings"]] == [
        ["schedule.staging", "copy", "in-place"]
    ]
    assert "same work" not in page.text
    marks = speedups_figure(lettered([("a", a), ("b", b)])).axes[0].lines[0]
    assert list(marks.get_xdata()) == ratios


def test_ops_without_cycles_are_listed_last():
    workload = scenario("reshape", (8, 16), shape=[-1])
    workload["ops"].append({"op": "relu", "inputs": ["y"], "output": "z"})
    result = timing(workload)
    rows = Page(undrawn_page(result, result)).tables["ops"]
    assert [row["op"][0] for row in rows] == ["z", "y"]


def test_a_speedup_is_a_ratio_of_times():
    a, b = chain(*OPS), chain(*OPS, **{"hardware.clock_mhz": 2000})
    page = Page(undrawn_page(a, b))
    assert page.values("runs", "speed-up") == pytest.approx(
        [1, a["time_seconds"] / b["time_seconds"]]
    )
    bars = totals_figure(lettered([("a", a), ("b", b)])).axes[0].containers[-1]
    assert [bar.get_x() + bar.get_width() for bar in bars] == pytest.approx(
        [1e9 * a["time_seconds"], 1e9 * b["time_seconds"]]
    )


def test_fused_ops_are_compared_together():
    a, b = chain(*OPS[:2]), chain(*OPS[:2], **{"schedule.fuse": True})
    page = Page(undrawn_page(a, b))
    assert page.texts("ops", "op") == ["a + b"]
    assert page.values("ops", "B speed-up") == [sum(totals(a)) / sum(totals(b))]
    lacking = Page(undrawn_page(chain(OPS[0]), b))
    assert lacking.values("ops", "B speed-up") == [None]


def test_repeated_and_missing_names():
    a, b = chain(*OPS), chain(*OPS[:2], ("tanh", "d"), shape=(4, 512))
    for result in (a, b):
        result["ops"][1]["name"] = "a"
    page = Page(undrawn_page(a, b))
    assert page.texts("ops", "op") == ["a", "a #2", "c", "d"]
    assert page.values("ops", "A cycles") == [*totals(a), None]
    assert page.values("ops", "B cycles") == [*totals(b)[:2], None, totals(b)[2]]
    assert page.values("ops", "B speed-up")[1:] == [totals(a)[1] / totals(b)[1], None, None]
    assert "other work" in page.texts("ops", "B speed-up")[0]
    assert "B does not do the same work as A" in page.text


def test_runs_are_named_by_as_much_of_their_paths_as_differs():
    assert _names([Path("x/a.json"), Path("x/b.json")]) == ["a", "b"]
    assert _names([Path("x/old/r.json"), Path("x/new/r.json")]) == ["old/r", "new/r"]


def test_what_cannot_be_compared_is_refused(cli, saved):
    run = saved / "run.json"
    for files, message in (
        ([run, saved / "sweep.json"], "is a sweep"),
        ([run] * 27, "limit of 26"),
    ):
        code, _, err = cli("report", *files, "--out", "out")
        assert (code, message in err, Path("out").exists()) == (2, True, False)
