"""Each op's cause is the one that its case was built to have, and its remedies work."""

import re
import shlex

import pytest
from helpers import document_of, scenario, timing
from networks import resnet18

import tilespad
from tilespad._support.flags import parsed_value

ROWS = scenario("relu", (64, 1024))
TINY = scenario("relu", (64,))
PRODUCT = scenario("matmul", (256, 256), (256, 256))
DEPTHWISE = scenario("conv", (1, 32, 28, 28), (32, 1, 3, 3), groups=32)
RELUS = {
    "tensors": {"a": {"shape": [2**17]}},
    "ops": [{"op": "relu", "inputs": [x], "output": y} for x, y in ("ab", "bc", "cd")],
}
DENSE = {
    "tensors": {"x": {"shape": [256, 512]}, "w": {"shape": [512, 1024], "constant": True}},
    "ops": [
        {"op": "matmul", "inputs": ["x", "w"], "output": "h"},
        {"op": "gelu", "inputs": ["h"], "output": "g"},
    ],
}
IN_PLACE = {"schedule.plan": "ops", "schedule.staging": "in-place"}
STREAMED = IN_PLACE | {"schedule.buffers": 2}
FLOODED = IN_PLACE | {"hardware.dma.bus_bytes": 256, "hardware.memory.device": "hbm2"}


def on(base, **keys):
    return base | {f"hardware.{key.replace('__', '.')}": value for key, value in keys.items()}


CASES = [
    (
        "host copies tiles in",
        scenario("add", (64, 1024), (64, 1024)),
        "ascend-mini",
        {"hardware.host.threads": 1},
    ),
    (
        "host copies tiles out",
        scenario("add", (256, 1), (1, 256)),
        "ascend-mini",
        {"hardware.host.threads": 1},
    ),
    ("host builds descriptors", ROWS, "axi-dma", on(IN_PLACE, host__descriptor_cycles=50_000)),
    ("launch overhead", TINY, "edge-npu", on({}, host__launch_cycles=5000)),
    (
        "runs on the host",
        scenario("exp", (4096,), dtype="float32"),
        "axi-dma",
        on({}, vector__types=["float16"]),
    ),
    ("launch overhead", TINY, "edge-npu", on({}, host__start_cycles=5000)),
    ("cache line flushes", ROWS, "smv", STREAMED),
    ("DMA set-up", ROWS, "axi-dma", on(STREAMED, dma__setup_cycles=20_000)),
    ("DMA bus width", ROWS, "edge-npu", on(STREAMED, dma__bus_bytes=4, dma__burst_beats=256)),
    ("short DMA bursts", ROWS, "edge-npu", on(STREAMED, dma__burst_beats=1)),
    ("memory latency", TINY, "edge-npu", on(IN_PLACE, memory__latency_cycles=5000)),
    ("waits for inputs", TINY, "edge-npu", on({}, memory__latency_cycles=5000)),
    (
        "coherent port bandwidth",
        ROWS,
        "smv",
        on(STREAMED, acp__bytes_per_cycle=1) | {"schedule.interface": "acp"},
    ),
    ("DRAM bandwidth", ROWS, "axi-dma", on(STREAMED, memory__gigabytes_per_second=1)),
    (
        "DRAM row misses",
        scenario("slice", (256, 2**17), starts=[0], ends=[32], axes=[1]),
        "ascend-mini",
        on(IN_PLACE, memory__device="ddr4"),
    ),
    (
        "shared SRAM bandwidth",
        RELUS,
        "ascend-310",
        on({"schedule.fuse": False}, sram__global__bytes_per_cycle=64, sram__unified__bytes=16384),
    ),
    ("matrix arithmetic", PRODUCT, "edge-npu", FLOODED),
    ("matrix unit underfilled", DEPTHWISE, "edge-npu", FLOODED),
    ("matrix tile overhead", PRODUCT, "tpu-v6e", on({}, host__start_cycles=0)),
    ("vector arithmetic", scenario("gelu", (64, 1024)), "axi-dma", STREAMED),
    ("scratchpad bandwidth", ROWS, "axi-dma", on(STREAMED, scratchpad__bytes_per_cycle=1)),
    ("vector lanes underfilled", scenario("reduce_sum", (512, 16), axis=1), "edge-npu", FLOODED),
    ("cores unevenly used", scenario("gelu", (32, 1024)), "ascend-cloud", IN_PLACE),
    (
        "no overlap",
        scenario("sigmoid", (64, 1024)),
        "axi-dma",
        on(IN_PLACE, vector__lanes=64, scratchpad__bytes_per_cycle=512) | {"schedule.buffers": 1},
    ),
]
KINDS = {
    "host": "host|launch",
    "memory": "DRAM|waits",
    "global": "shared SRAM",
    "dma": "DMA|DRAM|flushes|latency|port|overlap|cores",
    "vector": "vector|scratchpad|overlap|cores",
    "matrix": "matrix|overlap|cores",
}


def remedies(op):
    """The settings of each, read as a shell and the command line would."""
    groups = re.findall(r"\(([^()]+=[^()]+)\)", op["cause"]["remedy"])
    pairs = ([word.split("=", 1) for word in shlex.split(group)] for group in groups)
    return [{path: parsed_value(text) for path, text in words} for words in pairs]


def slowest(result):
    return max(result["ops"], key=lambda op: op["cycles"]["total"])


def agrees(op):
    is_named = re.search(KINDS[op["bottleneck"].split(".")[-1]], op["cause"]["what"])
    return is_named and op["bottleneck"] in op["unit_cycles"]


@pytest.mark.parametrize(
    ("what", "workload", "hardware", "settings"), CASES, ids=[c[0] for c in CASES]
)
def test_the_cause_is_found_and_each_remedy_speeds_the_op_up(
    what, workload, hardware, settings, hasty_mapper
):
    result = timing(workload, settings, hardware)
    op = slowest(result)
    assert op["cause"]["what"] == what
    assert agrees(op)
    as_data = [list(one["settings"]) for one in op["cause"]["changes"]]
    assert list(map(list, remedies(op))) == as_data != []
    for remedy in remedies(op):
        changed = timing(workload, settings | remedy, hardware)["ops"][result["ops"].index(op)]
        assert changed["cycles"]["total"] < 0.97 * op["cycles"]["total"], remedy


def test_a_lone_ops_units_work_as_long_as_the_runs():
    result = timing(PRODUCT, hardware="axi-dma")
    busy = {name: unit["busy_cycles"] for name, unit in result["units"].items()}
    assert result["ops"][0]["unit_cycles"] == {name: n for name, n in busy.items() if n}


def test_a_remedy_is_for_the_ops_own_schedule_where_it_has_one():
    _, workload, hardware, settings = CASES[0]
    own = settings | {"schedule.staging": "in-place", "ops.y.schedule.staging": "copy"}
    assert remedies(timing(workload, own, hardware)["ops"][0])[0] == {
        "ops.y.schedule.staging": "in-place"
    }


def test_a_remedy_stays_within_the_limits_of_its_keys():
    deepest = on(
        STREAMED, dma__burst_beats=1, dma__outstanding_bursts=4096, memory__latency_cycles=10**5
    )
    op = timing(scenario("relu", (1024, 1024)), deepest, "edge-npu")["ops"][0]
    assert op["cause"]["what"] == "short DMA bursts"
    assert remedies(op) == [{"hardware.memory.latency_cycles": 50_000}]


def test_the_runs_sentence_tells_a_tiles_fixed_cost_from_padding():
    full = timing(PRODUCT, on({}, matrix__issue_cycles=50_000), "tpu-v6e")
    assert "50,000 to be issued" in full["ops"][0]["cause"]["why"]
    assert "fixed cost of each tile" in full["bottleneck_reason"]
    assert "underfilled" in timing(DEPTHWISE, FLOODED, "edge-npu")["bottleneck_reason"]


@pytest.mark.slow
def test_units_that_work_side_by_side_are_not_said_to_take_turns(hasty_mapper):
    op = timing(DENSE, hardware="ascend-910")["ops"][0]
    on_core = [cycles for unit, cycles in op["unit_cycles"].items() if unit.startswith("core")]
    assert max(on_core) < 0.7 * op["cycles"]["total"] < 0.9 * sum(on_core)
    assert op["cause"]["what"] != "no overlap"


@pytest.mark.parametrize(
    ("own", "others", "path"),
    [
        (2048, 2048, "schedule.buffers"),
        (2048, 16384, "ops.y.schedule.buffers"),
        (16384, 2048, None),
    ],
)
def test_a_second_buffer_is_named_where_the_given_tile_has_room_for_it(own, others, path):
    _, workload, hardware, settings = CASES[-1]
    second = {"op": "relu", "inputs": ["y"], "output": "z", "schedule": {"tile": others}}
    workload = workload | {"ops": [*workload["ops"], second]}
    settings = settings | {"schedule.tile": own, "hardware.scratchpad.bytes": 32768}
    op = timing(workload, settings, hardware)["ops"][0]
    assert op["cause"]["what"] == "no overlap"
    named = [one for one in remedies(op) if "buffers" in str(one)]
    assert named == [{path: 2}] * bool(path)
    for remedy in named:
        changed = timing(workload, settings | remedy, hardware)["ops"][0]
        assert changed["cycles"]["total"] < 0.9 * op["cycles"]["total"]


def test_bytes_that_are_fetched_ahead_are_not_counted_against_an_op(hasty_mapper):
    ops = timing("activations", hardware="gemmini")["ops"]
    (op,) = (op for op in ops if op["name"] == "rectified")
    cycles = re.search(r"takes ([\d,]+) cycles at the peak", op["cause"]["why"])[1]
    assert int(cycles.replace(",", "")) <= op["span"][1] - op["start_cycle"]


def test_staging_in_place_is_not_named_where_packed_weights_would_become_strided():
    workload = scenario("matmul", (256, 1024), (1024, 512))
    weights = workload["ops"][0]["inputs"][1]
    workload["tensors"][weights]["constant"] = True
    copied, in_place = (timing(workload, one, "ascend-cloud")["ops"][0] for one in ({}, IN_PLACE))
    assert in_place["cycles"]["total"] > copied["cycles"]["total"]
    assert copied["cause"]["what"] == "host copies tiles in"
    assert "in-place" not in copied["cause"]["remedy"]


@pytest.mark.parametrize(
    ("key", "cycles", "doing"),
    [("pass", 4000, None), ("pass", 16_000, "launching"), ("start", 20_000, "starting")],
)
def test_the_host_is_the_bottleneck_where_halving_its_work_helps(key, cycles, doing, hasty_mapper):
    softmax = {"op": "softmax", "inputs": ["g"], "output": "y"}
    workload = DENSE | {"ops": [*DENSE["ops"], softmax]}
    result, halved = (
        timing(workload, {f"hardware.host.{key}_cycles": n}, "tpu-v6e")
        for n in (cycles, cycles // 2)
    )
    total = result["cycles"]["total"]
    assert 2 * result["units"]["host"]["busy_cycles"] > total
    is_limit = halved["cycles"]["total"] < 0.95 * total
    assert (result["bottleneck"] == "host") == is_limit == bool(doing)
    assert (slowest(result)["bottleneck"] == "host") == is_limit
    assert not doing or f"mostly {doing}" in result["bottleneck_reason"]


def test_ops_that_overlap_on_many_cores_agree_that_their_launches_set_the_pace():
    ops = [{"op": "relu", "inputs": [name], "output": 2 * name} for name in "abcdefgh"]
    workload = {"tensors": {name: {"shape": [256]} for name in "abcdefgh"}, "ops": ops}
    result = timing(workload, on({}, host__launch_cycles=100), "ascend-910")
    assert result["bottleneck"] == "host"
    assert {op["cause"]["what"] for op in result["ops"][1:]} == {"launch overhead"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hardware", "plan"), [("smv", "ops"), ("ascend-mini", "ops"), ("gemmini", "graph")]
)
def test_first_remedies_speed_up_a_networks_ops(hardware, plan, hasty_mapper):
    def run(settings):
        settings = {"schedule.plan": plan} | settings
        return document_of(tilespad.run(model, hardware, settings=settings, values=False))["ops"]

    model = resnet18(side=32, folded=True)
    ops, by_remedy = run({}), {}
    assert all(("cause" in op) == (op["placement"] in ("accelerator", "host")) for op in ops)
    for n, op in enumerate(ops):
        if op["cycles"]["total"]:
            assert agrees(op)
            by_remedy.setdefault(repr(remedies(op)[0]), []).append(n)
    for places in sorted(by_remedy.values(), key=len)[-2:]:
        changed = run(remedies(ops[places[0]])[0])
        before, after = (sum(its[n]["cycles"]["total"] for n in places) for its in (ops, changed))
        assert after < 0.95 * before, ops[places[0]]["cause"]
