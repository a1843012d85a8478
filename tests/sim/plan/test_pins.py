"""Mappings of the user's own. TILESPAD_FUZZ_ROUNDS tries more random ones."""

import os
import random

import numpy as np
import pytest
from helpers import products, scenario, slow, timing
from random_graphs import RandomGraph, random_hardware
from random_pins import RandomOp

import tilespad
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.studies.explain import explanation

pytestmark = pytest.mark.usefixtures("hasty_mapper")

SEEDS = range(1, 1 + int(os.environ.get("TILESPAD_FUZZ_ROUNDS", 12)))
PRODUCT = scenario("matmul", (96, 128), (128, 64))
TILE = {"m": 32, "n": 32, "k": 32}
A, B, Y = 2 * 96 * 128, 2 * 128 * 64, 2 * 96 * 64  # bytes
IN_TURN = {"schedule.plan": "ops", "schedule.staging": "in-place", "schedule.buffers": 1}


def pinned(pins, settings=IN_TURN, workload=PRODUCT, hardware="edge-npu"):
    return timing(workload, {**settings, "ops.y.schedule.mapping": pins}, hardware)


@pytest.mark.parametrize(
    ("pins", "read", "written"),
    [
        ({"order": ["m", "n", "k"]}, 2 * A + 3 * B, Y),
        ({"order": ["m", "n", "k"], "keep": ["x0"]}, A + 3 * B, Y),
        ({"order": ["m", "n", "k"], "keep": ["x0", "x1"]}, A + B, Y),
        # Three of the four turns of k leave fp32 sums, which the next takes up.
        ({"order": ["n", "k", "m"]}, 2 * A + B + 3 * 2 * Y, Y + 3 * 2 * Y),
        ({"order": ["k", "m", "n"]}, A + 3 * B + 3 * 2 * Y, Y + 3 * 2 * Y),
        ({"order": ["n", "k", "m"], "buffers": {"partial sums": 3}}, 2 * A + B, Y),
    ],
)
def test_an_order_and_what_is_kept_move_the_bytes_counted_by_hand(pins, read, written):
    result = pinned({"tile": TILE, **pins})
    assert result["traffic_bytes"] == {"read": read, "written": written}
    assert result["ops"][0]["mapping"]["order"] == pins["order"]


@pytest.mark.parametrize(("split", "read"), [("m", A + 2 * B), ("n", 2 * A + B)])
def test_each_core_loads_its_share_of_a_split_loop(split, read):
    pins = {"tile": TILE, "order": ["m", "n", "k"], "keep": ["x0", "x1"], "split": [split]}
    result = pinned(pins, hardware="ascend-mini")
    assert (result["traffic_bytes"]["read"], result["ops"][0]["cores"]) == (read, [0, 1])


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"tile": {"rows": 4}}, "mapping.tile: unknown loop 'rows'"),
        ({"tile": 64}, "should be a table by loop"),
        ({"order": ["m", "m"]}, "has a name twice"),
        ({"keep": ["y"]}, "mapping.keep: unknown input 'y'"),
        ({"buffers": {"z": 2}}, "mapping.buffers: unknown operand 'z'"),
        ({"tile": {"k": 128}, "buffers": {"partial sums": 2}}, "'partial sums' has no buffers"),
        ({"tile": {"m": 96, "n": 64, "k": 128}}, "mapping.tile = .* cannot be met: .* 8192 bytes"),
        ({"order": ["m"], "tile": {"m": 16}, "keep": ["x1"]}, r'keep = \["x1"\] cannot be met'),
        ({"tile": {"n": 64}, "split": ["n"]}, "split = .* has several tiles"),
        ({"tile": {"k": 128}, "split": ["k"]}, "split = .* no parts to share"),
        ({"cores": 3}, "cores = 3 cannot be met: the hardware has 2"),
        ({"unit": "dma"}, 'runs on the unit "matrix"'),
        ({"planned_with": {"tile": {"zz": 3}}}, "mapping.planned_with.tile: unknown loop 'zz'"),
        ({"planned_with": {"keep": ["y"]}}, "mapping.planned_with.keep: unknown input 'y'"),
        ({"planned_with": {"buffers": {"z": 2}}}, "planned_with.buffers: unknown operand 'z'"),
        ({"planned_with": {"planned_with": {}}}, "planned_with of its own"),
        ({"tile": {"zz": 3}, "planned_with": {}}, "mapping.tile: unknown loop 'zz'"),
    ],
)
def test_a_pin_that_cannot_be_met_is_named(pins, message):
    with pytest.raises(tilespad.TilespadError, match=f"op 'y' .*{message}"):
        pinned(pins, IN_TURN | {"hardware.scratchpad.bytes": 8192}, hardware="ascend-mini")


def test_pins_are_refused_where_they_could_have_no_effect():
    with pytest.raises(tilespad.TilespadError, match="its placement is host"):
        pinned({"unit": "vector"}, workload=scenario("exp", (8,), dtype="float64"))
    with pytest.raises(tilespad.TilespadError, match="pins belong to one op"):
        timing(PRODUCT, {"schedule.mapping.unit": "vector"})


@pytest.mark.parametrize("plan", ["ops", "graph"])
def test_any_of_a_results_mappings_pinned_give_its_cycles(plan):
    tensors = {name: {"shape": [48, 48]} for name in "abc"}
    ops = [
        {"op": "matmul", "inputs": ["a", "b"], "output": "p"},
        {"op": "relu", "inputs": ["p"], "output": "r"},
        {"op": "matmul", "inputs": ["r", "c"], "output": "q"},
        {"op": "softmax", "inputs": ["q"], "output": "y"},
    ]
    workload, settings = {"tensors": tensors, "ops": ops}, {"schedule.plan": plan}
    free = timing(workload, settings, "ascend-mini")
    pins = {
        f"ops.{o['name']}.schedule.mapping": o["mapping"] for o in free["ops"] if "mapping" in o
    }
    assert free["ops"][2]["mapping"]["keep"][-1] == "c"
    for some in (pins, dict([pins.popitem()])):
        assert timing(workload, settings | some, "ascend-mini")["cycles"] == free["cycles"]


@pytest.mark.parametrize("seed", [2, *slow(7, 20), *SEEDS[12:]])
def test_the_mappings_of_a_run_with_a_pin_give_its_cycles_too(seed):
    graph, hardware = RandomGraph(seed, ops=6), random_hardware(seed)

    def run(pins):
        settings = {f"ops.{name}.schedule.mapping": one for name, one in pins.items()}
        settings["schedule.plan"] = "graph"
        result = tilespad.run(
            graph.scenario, hardware, inputs=graph.inputs, values=False, settings=settings
        ).to_dict()
        return result["cycles"], {o["name"]: o["mapping"] for o in result["ops"] if "mapping" in o}

    name, free = next((name, one) for name, one in run({})[1].items() if one["buffers"])
    pins = {"buffers": {operand: count + 1 for operand, count in free["buffers"].items()}}
    cycles, mappings = run({name: pins})
    assert mappings[name]["planned_with"] == pins
    assert run(mappings)[0] == cycles


@pytest.mark.parametrize("plan", ["ops", "graph"])
def test_a_pin_that_is_deleted_from_a_reported_mapping_no_longer_acts(plan):
    def run(pins):
        result = pinned(pins, {"schedule.plan": plan})
        return result["cycles"]["total"], result["ops"][0]["mapping"]

    cycles, mapping = run({"tile": TILE, "order": ["n", "k", "m"]})
    assert run(mapping) == (cycles, mapping)
    for left in ({"order": mapping["order"]}, {}):
        alone = run(left)
        assert run(left | {"planned_with": mapping["planned_with"]}) == alone
        assert alone[0] < cycles


def test_planned_with_need_not_fit_the_hardware():
    settings, pins = IN_TURN | {"hardware.scratchpad.bytes": 16384}, {"tile": TILE}
    too_large = {"planned_with": {"tile": {"m": 96, "n": 64, "k": 128}}}
    assert pinned(pins | too_large, settings)["cycles"] == pinned(pins, settings)["cycles"]


def test_a_chained_layers_order_is_checked_whatever_it_was_planned_with():
    def run(pins):
        settings = {f"ops.{name}.schedule.mapping": one for name, one in pins.items()}
        result = timing(products(64, [32, 64, 32]), settings, "edge-npu")
        return {op["name"]: op["mapping"] for op in result["ops"]}

    mappings = run({"t1": {"depth_first": True}, "t2": {"tile": {"m": 16, "k": 32}}})
    order = {"order": ["k", "n", "m"]}
    edited = mappings["t1"] | order
    origin = edited.pop("planned_with")
    for rest in ({}, {"planned_with": origin}, {"planned_with": origin | order}):
        with pytest.raises(tilespad.TilespadError, match=r"'t1'.*follows its reader's order"):
            run(mappings | {"t1": edited | rest})


def test_an_onnx_node_takes_pins_and_keeps_its_epilogue():
    networks = pytest.importorskip("networks")
    net = networks.Network(None, folded=True)
    features = net.node("Relu", "act", net.conv_and_norm("image", "/stem/Conv", "bn", 8, 3))
    pins = {"tile": {"out_rows": 2, "in_channels": 1}, "order": ["in_channels", "out_rows"]}
    settings = {"ops./stem/Conv.schedule.mapping": pins}
    conv, relu = timing(net.classifier("net", features, 8), settings, "edge-npu")["ops"][-5:-3]
    assert conv["mapping"]["tile"].items() >= pins["tile"].items()
    assert (conv["mapping"]["order"][:2], relu["placement"]) == (pins["order"], "fused")


def test_explain_prints_the_loop_nest():
    pins = {"tile": TILE, "order": ["n", "k", "m"]}
    workload = open_workload(
        Request(PRODUCT, "edge-npu", IN_TURN | {"ops.y.schedule.mapping": pins})
    )
    assert """
    for n in 2 tiles of 32
      for k in 4 tiles of 32
        load x1 [32 x 32] in 1 buffer(s), each tile once
        for m in 3 tiles of 32
          load x0 [32 x 32] in 1 buffer(s), each tile 2 times
""" in "\n".join(explanation(workload))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pins_give_numpys_values_or_are_named_in_an_error(seed):
    op, hardware = RandomOp(seed), random_hardware(seed)
    pins, settings = op.pins(), {"schedule.plan": random.Random(seed + 1).choice(["graph", "ops"])}
    try:
        result = tilespad.run(op.scenario(pins), hardware, inputs=op.inputs, settings=settings)
    except tilespad.TilespadError as error:
        if any(f"mapping.{key} = " in str(error) for key in pins):
            return
        raise
    allowed = {"float16": 2e-2, "float32": 1e-4}[op.dtype] * max(1, abs(op.exact).max())
    np.testing.assert_allclose(result.outputs["y"], op.exact, rtol=0, atol=allowed)
    (entry,) = result.to_dict()["ops"]
    for name, extent in pins.get("tile", {}).items():
        assert entry["mapping"]["tile"][name] == min(extent, op.sizes[name])
    assert entry["mapping"]["unit"] == pins.get("unit", entry["mapping"]["unit"])
    if "split" in pins and hardware["cores"] > 1:
        assert (len(entry["cores"]) > 1) == bool(pins["split"])


@pytest.mark.parametrize("plan", ["ops", "graph"])
def test_pins_bind_the_largest_stage_and_cap_the_cores_of_the_others(plan):
    workload, settings = scenario("concat", (1, 64), (512, 64)), {"schedule.plan": plan}
    (entry,) = pinned({"tile": {"axis0": 16}, "cores": 2}, settings, workload, "ascend-cloud")[
        "ops"
    ]
    assert (entry["cores"], entry["mapping"]["tile"]["axis0"]) == ([0, 1], 16)
    pins = {"split": ["k"], "cores": 2, "buffers": {"y": 3}}
    (entry,) = pinned(pins, settings, PRODUCT, "ascend-cloud")["ops"]
    assert (entry["cores"], entry["mapping"]["buffers"]["y"]) == ([0, 1], 3)
