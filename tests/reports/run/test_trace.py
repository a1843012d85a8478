import itertools
import json
from collections import defaultdict
from pathlib import Path

import pytest

SCENARIO = """
tensors = { x.shape = [96, 200], w.shape = [200, 64] }
ops = [{ op = "matmul", inputs = ["x", "w"], output = "h" }, { op = "gelu", inputs = ["h"], output = "y" }]
schedule = { tile = 2048, buffers = 2 }
"""


@pytest.mark.parametrize("hardware", ["smv", "ascend-mini", "ascend-cloud"])
def test_slices_add_up_to_each_units_busy_cycles(cli, hardware):
    Path("s.toml").write_text(SCENARIO)
    _, out, _ = cli("run", "s.toml", "--hardware", hardware, "--trace", "t.json", "--json", "-")
    result, events = json.loads(out), json.loads(Path("t.json").read_text())["traceEvents"]
    names = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)

    expected = {
        name: unit["busy_cycles"] for name, unit in result["units"].items() if unit["busy_cycles"]
    }
    cycles = {
        name: sum(event["args"]["cycles"] for event in track) for name, track in tracks.items()
    }
    assert cycles == expected | {"ops": result["cycles"]["total"]}
    for name, track in tracks.items():
        microseconds = sum(event["dur"] for event in track)
        assert microseconds * result["hardware"]["clock_mhz"] == pytest.approx(
            cycles[name], abs=len(track)
        )
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(track)), name
    kernels = sum(len(track) for name, track in tracks.items() if name.endswith(".vector"))
    assert kernels == result["ops"][1]["tiles"]["count"]

    counters = defaultdict(list)
    for event in events:
        if event["ph"] == "C":
            counters[event["name"]] += event["args"].values()
    assert max(counters["scratchpad"]) == result["scratchpad_peak_bytes"]
    assert 0 < max(counters["DRAM bandwidth"]) <= result["peaks"]["dram_bytes_per_cycle"] + 1e-3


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
