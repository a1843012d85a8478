"""Saved JSON is untrusted: it is refused with a message, or it makes a harmless page."""

import copy
import json
from pathlib import Path

import pytest
from helpers import ROOT
from pages import undrawn_page
from pydantic import TypeAdapter

import tilespad
from tilespad._support.structure import SavedResult
from tilespad._support.structure_checks import check_result, check_sweep

MARKUP = '"><blink>'
GONE = object()


def changed(document, path, value):
    """Copies only what lies along the path."""
    document = copy.copy(document)
    key, *rest = path
    if rest:
        document[key] = changed(document[key], rest, value)
    elif value is GONE:
        del document[key]
    else:
        document[key] = value
    return document


def paths(value, path=()):
    """Every key, and the last entry of every list."""
    keys = value if isinstance(value, dict) else range(len(value))[-1:]
    for key in keys:
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("run", ["format"], 99, "newer than"),
        ("run", ["format"], GONE, "not a tilespad result"),
        ("run", ["program", "name"], "other", "not a tilespad result"),
        ("run", ["peaks"], GONE, "`peaks` is missing"),
        (
            "run",
            ["ops", 1, "cycles", "compute"],
            MARKUP,
            "`ops[1].cycles.compute` should be a count",
        ),
        ("run", ["ops", 1], GONE, "is not the sum over the ops"),
        ("run", ["cycles", "total"], 1, "is not the sum of the phases"),
        ("run", ["energy_pj", "dram"], 0, "is not the sum of the components"),
        ("run", ["area_mm2", "matrix"], 0, "`area_mm2.total` is not the sum of the components"),
        ("run", ["hardware", "clock_mhz"], 0, "should be a positive number"),
        ("run", ["schedule", "tile"], float("nan"), "not finite"),
        ("run", ["schedule", "tile"], json.loads("[" * 200 + "]" * 200), "nested too deep"),
        ("run", ["scratchpad_peak_bytes"], 10**400, "should be a count"),
        ("run", ["counters", "l2_hit_lines"], True, "`counters.l2_hit_lines` should be a count"),
        ("run", ["memories", "dram", "peak_bytes"], GONE, "dram.peak_bytes` is missing"),
        ("run", ["ops", 0, "span"], [2, 1], "`ops[0].span` should be [first, end], not [2, 1]"),
        ("run", ["matrix_utilisation"], 1.5, "should be a share from 0 to 1"),
        ("sweep", ["points", 1, "pareto"], 1, "`points[1].pareto` should be true or false"),
        ("sweep", ["points", 0, "pareto"], True, "is infeasible, yet has measurements"),
        ("sweep", ["points", 0], GONE, "one entry for each combination"),
        ("sweep", ["points", 0, "settings"], {}, "do not follow `vary`"),
        ("sweep", ["best", "bottleneck"], "other", "`best` is not one of"),
    ],
    ids=lambda value: str(value)[:20] if value is not GONE else "gone",
)
def test_a_bad_file_is_refused_by_load_and_by_report(cli, saved, kind, path, value, message):
    document = json.loads((saved / f"{kind}.json").read_text())
    Path("bad.json").write_text(json.dumps(changed(document, path, value)))
    with pytest.raises(tilespad.TilespadError, match=r"^bad\.json: ") as refusal:
        tilespad.load("bad.json")
    assert message in str(refusal.value)
    assert cli("report", "bad.json", "--out", "out") == (
        2,
        "",
        f"tilespad: error: {refusal.value}\n",
    )
    assert not Path("out").exists()


def test_memories_stand_in_for_the_scratchpads_size_and_unknown_keys_pass(saved):
    document = changed(json.loads((saved / "run.json").read_text()), ["hardware", "scratchpad"], {})
    memories = {"ub": {"read_bytes": 1, "written_bytes": 2, "peak_bytes": 3, "later": None}}
    check_result(document | {"memories": memories, "later": [1]})


def test_a_result_without_memories_needs_the_scratchpads_size():
    document = json.loads((ROOT / "tests/fixtures/format-1/result.json").read_text())
    with pytest.raises(tilespad.TilespadError, match=r"scratchpad\.count` is missing"):
        check_result(changed(document, ["hardware", "scratchpad", "count"], GONE))


def test_the_schema_lists_every_key_that_a_run_writes():
    result = tilespad.run(
        ROOT / "tests/fixtures/format-1/scenario.toml", settings={"schedule.tile": "best"}
    ).to_dict()
    listed = TypeAdapter(SavedResult).validate_python(result)  # drops the keys that it lacks
    assert listed | {"hardware": result["hardware"]} == result


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "check"), [("run", check_result), ("sweep", check_sweep)])
def test_whatever_passes_the_check_makes_a_page_without_its_markup(saved, kind, check):
    whole = json.loads((saved / f"{kind}.json").read_text())
    passed = 0
    for path in paths(whole):
        if path[0] == "hardware" and len(path) > 2 and path[1] != "scratchpad":
            continue  # all are listed alike, and there are many
        for value in (GONE, MARKUP, {MARKUP: [MARKUP]}):
            document = changed(whole, path, value)
            try:
                check(document)
            except tilespad.TilespadError:
                continue
            passed += 1
            assert "<blink" not in undrawn_page(document), path
            assert kind == "sweep" or "<blink" not in undrawn_page(whole, document), path
    assert passed
