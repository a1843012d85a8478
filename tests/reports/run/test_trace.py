import itertools
import json
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import ROOT

SCENARIO = """
tensors = { x.shape = [96, 200], w.shape = [200, 64] }
ops = [{ op = "matmul", inputs = ["x", "w"], output = "h" }, { op = "gelu", inputs = ["h"], output = "y" }]
schedule = { tile = 2048, buffers = 2 }
"""
GRAPH = ROOT / "tests" / "fixtures" / "format-2" / "graph.toml"


def checked_trace(cli, *arguments):
    """The result, and its trace's slices by track."""
    _, out, _ = cli("run", *arguments, "--timing-only", "--trace", "t.json", "--json", "-")
    result, events = json.loads(out), json.loads(Path("t.json").read_text())["traceEvents"]
    names = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)

    expected = {
        name: unit["busy_cycles"]
        for name, unit in result["units"].items()
        if unit["busy_cycles"] and name != "sram.global"
    }
    cycles = {
        name: sum(event["args"]["cycles"] for event in track) for name, track in tracks.items()
    }
    assert {name: n for name, n in cycles.items() if not name.startswith("ops")} == expected
    assert set(names.values()) == set(tracks)
    ops = [event for name, track in tracks.items() if name.startswith("ops") for event in track]
    assert sum(event["args"]["owned_cycles"] for event in ops) == result["cycles"]["total"]
    for name, track in tracks.items():
        microseconds = sum(event["dur"] for event in track)
        assert microseconds * result["hardware"]["clock_mhz"] == pytest.approx(
            cycles[name], abs=len(track)
        )
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(track)), name

    counters = defaultdict(list)
    for event in events:
        if event["ph"] == "C":
            counters[event["name"]] += event["args"].values()
    for name, memory in result["memories"].items():
        assert name == "dram" or max(counters[name], default=0) == memory["peak_bytes"]
    assert 0 < max(counters["DRAM bandwidth"]) <= result["peaks"]["dram_bytes_per_cycle"] + 1e-3
    return result, tracks


@pytest.mark.parametrize("hardware", ["smv", "ascend-mini", "ascend-cloud"])
def test_slices_add_up_to_each_units_busy_cycles(cli, hardware):
    Path("s.toml").write_text(SCENARIO)
    result, tracks = checked_trace(cli, "s.toml", "--hardware", hardware)
    assert sum(event["args"]["cycles"] for event in tracks["ops"]) == result["cycles"]["total"]
    kernels = sum(len(track) for name, track in tracks.items() if name.endswith(".vector"))
    assert kernels == result["ops"][1]["tiles"]["count"]


@pytest.mark.parametrize(
    "flags", [[], ["--hardware", "edge-npu"], ["--set", "schedule.staging=copy"]], ids=str
)
def test_overlapping_ops_get_tracks_of_their_own(cli, flags):
    _, tracks = checked_trace(cli, GRAPH, *flags)
    assert "ops (2)" in tracks  # the host works while the cores do
    named = {event["args"]["op"] for event in tracks["core0.matrix"]}
    assert named
    assert named == {"up + active", "down"}  # the products, of which the first has a fused op


def test_too_long_a_trace_is_refused(cli):
    code, _, err = cli(
        "run",
        "broadcast",
        "--timing-only",
        "--trace",
        "t",
        "--shape",
        "x=4096x65536",
        "--set",
        "schedule.tile=8",
        "--shape",
        "full=1",
    )
    assert (code, "drop --trace" in err) == (2, True)
