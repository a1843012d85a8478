"""Released presets keep their numbers under released settings.

`fixtures/released-runs.jsonl` was recorded with the first release, and is never regenerated.
"""

import json

import pytest
from helpers import ROOT, timing

FIXTURES = ROOT / "tests" / "fixtures"
WORKLOADS = json.loads((FIXTURES / "released-workloads.json").read_text())
RUNS = list(map(json.loads, (FIXTURES / "released-runs.jsonl").read_text().splitlines()))


def numbers_of(result):
    units = result["units"]
    return {
        "ops": [[op["start_cycle"], *op["cycles"].values()] for op in result["ops"]],
        "tiles": [op["tiles"]["shape"] for op in result["ops"]],
        "bottlenecks": [part.get("bottleneck") for part in (result, *result["ops"])],
        "bytes": [*result["traffic_bytes"].values(), result["counters"]["dram_bytes"]],
        "peak": result["scratchpad_peak_bytes"],
        "picojoules": round(result["energy_pj"]["total"]),
        "units": {
            name: [units[name]["busy_cycles"], units[name]["stall_cycles"]]
            for name in ("host", "memory", "core0.dma", "core0.vector")
        },
    }


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("preset", ["smv", "axi-dma", "ascend-mini", "ascend-cloud"])
def test_released_numbers_hold(preset, workload):
    runs = [run for run in RUNS if (run["preset"], run["workload"]) == (preset, workload)]
    assert runs
    for run in runs:
        found = numbers_of(timing(WORKLOADS[workload], run["settings"], preset))
        assert found == run["numbers"], run["settings"]
