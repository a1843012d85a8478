"""Merging quantize and dequantize into other ops changes the time, and hardly the values."""

import numpy as np
import pytest
from helpers import slow
from random_graphs import RandomGraph, random_hardware, random_schedule

import tilespad


@pytest.mark.parametrize("seed", [0, 1, 4, *slow(5, 8, 9)])
@pytest.mark.usefixtures("hasty_mapper")
def test_random_graphs_give_the_values_of_their_ops_one_by_one(seed):
    graph = RandomGraph(seed, 6)
    graph.quantise()
    own = {"schedule": {"staging": "in-place"}}
    apart = [op | own if "quantize" in op["op"] else op for op in graph.ops]
    wanted = tilespad.run(graph.scenario | {"ops": apart}, inputs=graph.inputs)
    scenario = graph.scenario | {"schedule": random_schedule(seed)}
    found = tilespad.run(scenario, random_hardware(seed), inputs=graph.inputs)
    for name, values in wanted.outputs.items():
        two_steps = 0.035 * np.abs(values).max()
        np.testing.assert_allclose(found.outputs[name], values, 0, two_steps, strict=True)
    listed = [op for op in found.to_dict()["ops"] if "/" not in op["name"]]
    assert [op["name"] for op in listed] == [op["output"] for op in graph.ops]
    assert "fused" in {op["placement"] for op in listed if op["op"] == "dequantize"}
