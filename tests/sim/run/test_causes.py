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
    assert remedies(op)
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
