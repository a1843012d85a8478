"""DMA, the coherent port and the private cache. docs/model/memories.md works out the first cases."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import normal, run_op, scenario, timing

from tilespad.accel.machine.caches import CoherentPorts
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.ops.language.patterns import Tensor
from tilespad.sim.plan.by_op.residency import L2Contents
from tilespad.tiling.schedule import Schedule

ONE_TILE = scenario("relu", (1, 2048))  # 128 lines
LAUNCH, RELU, FLUSH = 200, 771, 128 * 12
DMA_LOAD, DMA_STORE = 100 + FLUSH + 505, 100 + FLUSH + 512
ACP_HITS, ACP_MISSES, CACHE_MISSES = 4 * 20 + 8, 4 * 80 + 40, 16 * 22 + 8
ACP = {"schedule.interface": "acp"}
IN_PLACE = {"schedule.staging": "in-place"}
MIXED = {"inputs": "cache", "outputs": "dma", "tensors": {"x1": "acp"}}


def l2_lines(entry):
    return entry["counters"]["l2_hit_lines"], entry["counters"]["l2_miss_lines"]


@pytest.mark.parametrize(
    ("interface", "staging", "load", "store", "flush_cycles", "dram_bytes"),
    [
        ("dma", "copy", DMA_LOAD, DMA_STORE, 2 * FLUSH, 8192),
        ("acp", "copy", ACP_HITS, ACP_HITS, 0, 0),
        ("acp", "in-place", ACP_MISSES, ACP_HITS, 0, 4096),
        ("cache", "copy", CACHE_MISSES, CACHE_MISSES, 0, 0),
        ({"inputs": "acp"}, "copy", ACP_HITS, DMA_STORE, FLUSH, 4096),
        ({"outputs": "cache"}, "copy", DMA_LOAD, CACHE_MISSES, FLUSH, 4096),
        ({"inputs": "cache", "tensors": {"x0": "acp"}}, "copy", ACP_HITS, DMA_STORE, FLUSH, 4096),
    ],
)
def test_one_tile(interface, staging, load, store, flush_cycles, dram_bytes):
    result = timing(ONE_TILE, {"schedule.interface": interface, "schedule.staging": staging})
    assert result["cycles"]["compute"] == LAUNCH + load + RELU + store
    assert result["counters"]["flush_cycles"] == flush_cycles
    assert result["counters"]["dram_bytes"] == dram_bytes


@pytest.mark.parametrize("staging", ["copy", "in-place"])
def test_values_are_the_same_and_cycles_are_not(staging):
    x, y = normal((9, 1001)), normal((1001,), seed=1)
    cycles = set()
    for interface in ("dma", "acp", "cache", MIXED):
        schedule = {"interface": interface, "staging": staging, "tile": 512, "buffers": 2}
        result = run_op("add", x, y, settings={"schedule": schedule})
        np.testing.assert_array_equal(result.outputs["y"], x + y)
        cycles.add(result.to_dict()["cycles"]["compute"])
    assert len(cycles) == 4


@pytest.mark.parametrize("key", ["flush_cycles_per_line", "invalidate_cycles_per_line"])
def test_each_line_is_flushed_once(key):
    workload, lines = scenario("relu", (3, 2048)), 3 * 128
    serial = {"schedule.tile": 2048, "schedule.overlap": False}
    usual, dearer = (timing(workload, serial | {f"hardware.dma.{key}": n}) for n in (12, 13))
    assert usual["counters"]["flush_cycles"] == 2 * lines * 12
    assert dearer["cycles"]["total"] - usual["cycles"]["total"] == lines


@pytest.mark.parametrize("lines", [1, 5, 32, 33, 100])
@pytest.mark.parametrize("in_flight", [1, 8, 32])
def test_counting_lines_agrees_with_stepping_through_them(lines, in_flight):
    issued = []  # one line a cycle, each holding a slot for the L2's 20 cycles
    for line in range(lines):
        slot_free = issued[line - in_flight] + 20 if line >= in_flight else 0
        issued.append(max(slot_free, issued[-1] + 1 if issued else 0))
    port = {"hardware.acp.bytes_per_cycle": 32, "hardware.acp.outstanding_lines": in_flight}
    result = timing(scenario("relu", (1, 16 * lines)), ACP | port)
    stalls = result["units"]["core0.vector"]["stall_cycles"]
    assert stalls["waiting_for_load"] == issued[-1] + 20 + 1


def test_queued_transfers_keep_to_the_limit_on_misses():
    settings = {"schedule.interface.inputs": "cache", "schedule.interface.outputs": "acp"}
    settings |= IN_PLACE | {"schedule.tile": 128, "schedule.buffers": 4}
    cycles = timing(scenario("relu", (1, 128 * 100)), settings)["cycles"]["compute"]
    assert LAUNCH + 100 * 82 < cycles < LAUNCH + 102 * 82  # a tile is 8 misses of 2 + 20 + 60


@pytest.mark.parametrize("tile", [16, 2048])
@pytest.mark.parametrize(("l2_kib", "hits"), [(32, 256), (16, 256), (8, 128), (2, 32)])
def test_hits_depend_on_the_size_of_the_l2(l2_kib, hits, tile):
    """The host has just touched 8 KiB and its copy."""
    settings = {"schedule.interface.inputs": "acp", "schedule.tile": tile}
    result = timing(scenario("relu", (1, 4096)), settings | {"hardware.l2.bytes": l2_kib * 1024})
    assert l2_lines(result) == (hits, 256 - hits)


def test_a_constant_is_cold_because_the_host_does_not_copy_it():
    workload = scenario("add", (2048,), (2048,))
    assert l2_lines(timing(workload, ACP)) == (3 * 128, 0)
    assert l2_lines(timing(workload, ACP | {"tensors.x1.constant": True})) == (2 * 128, 128)


@pytest.mark.parametrize(
    ("first", "reads", "l2_kib", "hits"),
    [
        ({}, "y", 64, 128),  # the host gathered y
        ({}, "x0", 64, 128),  # and read x0 to copy it
        ({}, "y", 4, 128),  # y came last
        ({}, "x0", 12, 0),  # pushed out by y and the two staged copies
        ({}, "x0", 14, 64),
        ({"staging": "in-place"}, "y", 64, 0),  # the DMA went round the L2
        ({"staging": "in-place", "interface": "acp"}, "y", 64, 128),
    ],
)
def test_hits_depend_on_what_the_previous_op_left(first, reads, l2_kib, hits):
    second = {"staging": "in-place", "interface": {"inputs": "acp"}}
    workload = scenario("relu", (1, 2048), schedule=first)
    workload["ops"].append({"op": "relu", "inputs": [reads], "output": "z", "schedule": second})
    result = timing(workload, {"hardware.l2.bytes": l2_kib * 1024})
    assert l2_lines(result["ops"][1]) == (hits, 128 - hits)


def test_a_view_shares_its_lines_with_the_tensor_behind_it():
    x, viewed, y = (Tensor(name, (2048,), "float16") for name in ("x", "viewed", "y"))
    schedule = Schedule(staging="in-place", interface={"inputs": "acp"})
    l2 = L2Contents(resolve_hardware("smv"))

    def run(placement, source, result):
        lowering = SimpleNamespace(outputs=(result,))
        return l2.run(
            SimpleNamespace(
                placement=placement, inputs=(source,), lowering=lowering, schedule=schedule
            )
        )

    assert run("accelerator", x, y) == {"x": 0}
    run("view", x, viewed)
    assert run("accelerator", viewed, y) == {"viewed": 1}
    assert run("accelerator", x, y) == {"x": 1}


def test_a_tile_that_was_pushed_out_misses_when_it_is_read_again():
    ports = CoherentPorts(resolve_hardware({"l2": {"bytes": 8192}}), {"x": 1})
    tiles = ["a", "b", "a", "c", "b"]  # two fit
    missed = [ports.time("acp", 0, "x", tile, 128, False).dram_bytes for tile in tiles]
    assert missed == [0, 0, 0, 0, 4096]


@pytest.mark.parametrize(("cache_kib", "hits"), [(64, 2 * 512), (8, 0)])
def test_the_private_cache_serves_later_passes_if_the_row_fits(cache_kib, hits):
    """Softmax reads a long row, here of 512 lines, three times."""
    settings = {"schedule.interface.inputs": "cache", "hardware.cache.bytes": cache_kib * 1024}
    counters = timing(scenario("softmax", (1, 8192)), settings | {"schedule.tile": 1024})[
        "counters"
    ]
    assert (counters["cache_hit_lines"], counters["cache_miss_lines"]) == (hits, 3 * 512 - hits)


@pytest.mark.parametrize("table", ["schedule", "ops.y.schedule"])
@pytest.mark.parametrize("name", ["X", "fc.weight"])
def test_a_tensor_is_named_exactly(table, name):
    workload = {
        "schedule": {"interface": {"outputs": "acp", "tensors": {"x": "cache"}}},
        "tensors": {"x": {"shape": [2048]}, name: {"shape": [2048]}},
        "ops": [{"op": "add", "inputs": ["x", name], "output": "y"}],
    }
    counters = timing(workload, {f"{table}.interface.tensors.{name}": "acp"})["counters"]
    # Nothing is left on the DMA, and x alone, 128 lines, goes through the private cache.
    assert (counters["flush_cycles"], counters["cache_miss_lines"]) == (0, 128)
