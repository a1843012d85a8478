"""Random graphs on random memory hierarchies. TILESPAD_FUZZ_ROUNDS tries more."""

import os

import numpy as np
import pytest
from helpers import slow
from random_graphs import RandomGraph, random_hardware, random_schedule

import tilespad
from tilespad.sim.plan.whole_graph import planner

pytestmark = pytest.mark.usefixtures("hasty_mapper")

SEEDS = range(int(os.environ.get("TILESPAD_FUZZ_ROUNDS", 6)))
TOLERANCES = {"float16": 2e-2, "float32": 1e-4}  # of the largest value


def run(graph, hardware, schedule, **options):
    scenario = graph.scenario | {"schedule": schedule}
    return tilespad.run(scenario, hardware, inputs=graph.inputs, **options)


@pytest.mark.parametrize("seed", [*SEEDS[:3], *slow(*SEEDS[3:6]), *SEEDS[6:]])
def test_values_are_numpys_and_do_not_change_the_cycles(seed):
    graph, hardware, schedule = RandomGraph(seed), random_hardware(seed), random_schedule(seed)
    result = run(graph, hardware, schedule)
    for name in graph.outputs:
        exact = graph.exact[name]
        allowed = TOLERANCES[graph.dtype] * max(1, np.abs(exact).max())
        np.testing.assert_allclose(result.outputs[name], exact, rtol=0, atol=allowed)

    full = result.to_dict()
    for op in full["ops"]:
        accuracy = op.pop("accuracy", {"max_abs": 0, "new_nans": 0})
        largest = max(1, *(np.abs(x).max(initial=0) for x in graph.exact.values()))
        assert accuracy["max_abs"] <= TOLERANCES[graph.dtype] * largest
        assert not accuracy["new_nans"]
        first, end = op["span"]
        assert 0 <= first <= op["start_cycle"] <= end <= full["cycles"]["total"]
        assert op["cycles"]["total"] <= end - first
    assert run(graph, hardware, schedule, values=False).to_dict() == full
    for phase, cycles in full["cycles"].items():
        assert sum(op["cycles"][phase] for op in full["ops"]) == cycles
    for memory in full["memories"].values():
        assert 0 <= memory["peak_bytes"] <= memory.get("capacity_bytes", np.inf)
        assert min(memory["read_bytes"], memory["written_bytes"]) >= 0


@pytest.mark.parametrize("seed", [seed + 1000 for seed in SEEDS[::3]])
def test_without_fusion_a_home_changes_no_bit(seed, monkeypatch):
    graph, hardware = RandomGraph(seed), random_hardware(seed)
    hardware["sram"]["global"] = {"shared": True, "bytes": 20_000}
    schedule = {"plan": "graph", "fuse": False}
    kept = run(graph, hardware, schedule, accuracy=False)
    hardware["sram"]["global"]["bytes"] = 1
    for name in ("settle_tensors", "keep_shards"):
        monkeypatch.setattr(planner, name, lambda draft: None)
    spilled = run(graph, hardware, schedule, accuracy=False)
    written = [run.to_dict()["memories"]["dram"]["written_bytes"] for run in (kept, spilled)]
    assert written[0] <= written[1]
    for name in graph.outputs:
        assert kept.outputs[name].tobytes() == spilled.outputs[name].tobytes()
