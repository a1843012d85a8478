"""Homes, multicast and fetches. Every figure is worked out from the rules of docs/model/memories.md."""

import itertools

import numpy as np
import pytest
from helpers import scenario, timing
from segments import (
    DRAM_CYCLES,
    GLOBAL_CYCLES,
    OWN_CYCLES,
    TILE,
    TILE_BYTES,
    A,
    B,
    X,
    block,
    chip,
    ends,
    fetch,
    home,
    in_place,
    load,
    measure,
    on_cores,
    store,
    unary,
    with_values,
)

from tilespad.accel.isa.commands import Block, Compute, Load, Region, Store
from tilespad.accel.isa.stages import in_turn

FLUSHING = {"flush_cycles_per_line": 12, "invalidate_cycles_per_line": 12}


def from_global(jobs, hardware=None):
    held = home(4 * TILE)
    return measure([on_cores(jobs, homes={"x": [held]})], hardware, [held])


@pytest.mark.parametrize("transfer", [load, store])
@pytest.mark.parametrize(
    ("shared", "cycles"),
    [
        ({}, 117),
        ({"latency_cycles": 25}, 10 + 25 + 100 + 2),
        ({"bytes_per_cycle": 8}, 10 + 5 + 400 + 2),
        ({"bytes_per_cycle": 128}, 117),  # the core's bus is the limit
    ],
)
def test_a_shared_sram_has_its_own_latency_and_bandwidth_and_no_flush(transfer, shared, cycles):
    total = from_global([[transfer("x")]], chip(shared, FLUSHING)).total
    source, target = ("global", "own") if transfer is load else ("own", "global")
    assert total.cycles == {"compute": cycles}
    assert (+total.read_bytes, +total.written_bytes) == ({source: TILE_BYTES}, {target: TILE_BYTES})
    assert total.events["flush_cycles"] == total.events["dram_bytes"] == 0


def test_a_tile_outside_the_home_is_flushed_and_comes_from_the_dram():
    total = from_global([[load("x", 4)]], chip(dma=FLUSHING)).total
    assert total.cycles == {"compute": 162 + 100 * 12}
    assert +total.read_bytes == {"dram": TILE_BYTES}


def test_a_copy_within_a_core_is_no_traffic():
    held = home(core=0)
    total = measure([on_cores([[load("x")]], homes={"x": [held]})], filled=[held]).total
    assert total.cycles == {"compute": OWN_CYCLES}
    assert +total.read_bytes == +total.written_bytes == {"own": TILE_BYTES}
    assert +total.events == {"on_cores_cycles": OWN_CYCLES}


@pytest.mark.parametrize(
    ("cores", "bytes_per_cycle", "lost_cycles"),
    [(2, 32, 100), (4, 32, 300), (2, 64, 0), (4, 64, 100)],
)
def test_cores_share_its_bandwidth(cores, bytes_per_cycle, lost_cycles):
    jobs = [[load("x", tile)] for tile in range(cores)]
    found = from_global(jobs, chip({"bytes_per_cycle": bytes_per_cycle}))
    assert found.total_cycles == GLOBAL_CYCLES + lost_cycles
    assert found.meters["sram.global"].busy_cycles == 100 + lost_cycles
    for meter in (found.meters[f"core{n}.dma"] for n in range(cores)):
        assert meter.busy_cycles == GLOBAL_CYCLES
        assert meter.stall_cycles["memory_contention"] == lost_cycles


def test_reads_and_writes_share_its_bandwidth_and_the_dram_is_apart():
    found = from_global([[load("x")], [load("z")]])
    assert (found.tracks["core0.load"].end, found.total_cycles) == (GLOBAL_CYCLES, DRAM_CYCLES)
    held = home()
    both = [on_cores([[load("x")]], homes={"x": [held]})]
    both += [on_cores([[store("y")]], cores=[1], homes={"y": [home(address=0)]})]
    # The store's beats start at 12 and the load's at 16, and 200 of them end at 212.
    assert measure(both, filled=[held]).tracks["core0.load"].end == 213


@pytest.mark.parametrize(("multicast", "reads"), [(True, 1), (False, 4)])
def test_one_read_feeds_every_core(multicast, reads):
    held = home(is_copy=True)
    copies = on_cores([[load("x"), store("y", n)] for n in range(4)], homes={"x": [held]}, op=1)
    found, dram = with_values(in_turn([fetch(held), copies]), chip({"multicast": multicast}))
    loaded = DRAM_CYCLES + 10 + 5 + reads * 100 + 2
    assert [found.tracks[f"core{n}.load"].end for n in range(4)] == [loaded] * 4
    assert found.total_cycles == loaded + DRAM_CYCLES + 300  # four stores share the DRAM
    assert found.tallies[1].read_bytes["global"] == reads * TILE_BYTES
    assert found.tallies[1].written_bytes["own"] == 4 * TILE_BYTES
    assert found.meters["sram.global"].busy_cycles == 100 + reads * 100
    assert np.array_equal(dram["y"][: 4 * TILE], np.tile(X[:TILE], 4))


def test_a_multicast_waits_for_its_last_core():
    found = from_global([[load("x")], [load("z", buffer=B), load("x")]])
    assert found.tracks["core0.load"].end == found.total_cycles == DRAM_CYCLES + 100
    assert found.meters["core0.dma"].stall_cycles["memory_contention"] == 262 - GLOBAL_CYCLES
    assert found.total.read_bytes["global"] == TILE_BYTES


def test_a_tile_that_is_partly_in_the_dram_is_not_multicast():
    held = home(TILE // 2)
    found = measure([on_cores([[load("x")], [load("x")]], homes={"x": [held]})], filled=[held])
    assert found.total_cycles == DRAM_CYCLES  # two halves from each memory
    assert +found.total.read_bytes == {"global": TILE_BYTES, "dram": TILE_BYTES}


def test_a_fetch_fills_a_shared_sram_without_the_cores():
    found = measure([fetch(home())])
    assert found.total_cycles == found.meters["sram.global.dma"].busy_cycles == DRAM_CYCLES
    assert +found.total.read_bytes == {"dram": TILE_BYTES}
    assert +found.total.written_bytes == {"global": TILE_BYTES}
    assert found.total.events["read_bytes"] == 0


@pytest.mark.parametrize(
    ("dram_bytes_per_cycle", "fetch_end"),
    [(32, 262), (48, 212), (64, 162)],  # the load leaves nothing, half of what it wants, or all
)
def test_a_fetch_gets_the_dram_that_a_load_leaves(dram_bytes_per_cycle, fetch_end):
    hardware = chip(dram_bytes_per_cycle=dram_bytes_per_cycle)
    found = measure([fetch(home(), op=1), on_cores([[load("z")]])], hardware)
    assert ends(found) == [DRAM_CYCLES, fetch_end]


def test_a_fetch_gets_the_sram_that_a_load_leaves():
    held = home(address=0)
    stages = [fetch(home(), op=1), on_cores([[load("z")]], homes={"z": [held]})]
    assert ends(measure(stages, filled=[held])) == [GLOBAL_CYCLES, GLOBAL_CYCLES + 100]


def test_a_fetch_on_a_cores_dma_lets_its_loads_through():
    """Four pieces of 128 beats, two at a time. An idle channel adds 62 cycles."""
    pieces, loading = fetch(home(8192, core=0), op=1), on_cores([[load("z")]])
    assert measure([fetch(home(8192, core=0))]).total_cycles == 62 + 4 * 128
    assert ends(measure([loading, pieces])) == [DRAM_CYCLES, DRAM_CYCLES + 62 + 4 * 128]
    behind_two = 62 + 2 * 128 + 100
    assert ends(measure([pieces, loading])) == [behind_two, behind_two + 62 + 2 * 128]


@pytest.mark.parametrize(
    ("held_bytes", "dram_bytes_per_cycle", "cycles"),
    [(800, 32, 162), (800, 8, 62 + 2400 // 8), (2240, 8, 62 + 960 // 8)],
)
def test_a_straddling_tile_has_the_drams_timing_and_divides_its_bytes(
    held_bytes, dram_bytes_per_cycle, cycles
):
    held = home(held_bytes // 2)
    hardware = chip(dram_bytes_per_cycle=dram_bytes_per_cycle)
    total = measure([on_cores([[load("x")]], homes={"x": [held]})], hardware, [held]).total
    assert +total.read_bytes == {"global": held_bytes, "dram": TILE_BYTES - held_bytes}
    assert total.events["dram_bytes"] == TILE_BYTES - held_bytes
    assert total.cycles == {"compute": cycles}


@pytest.mark.parametrize("core", [None, 0])
@pytest.mark.parametrize("cuts", [(0, 1000), (0, 500, 1000)])
def test_a_strided_tile_is_split_between_homes_and_the_dram_and_joined_again(core, cuts):
    """Rows of 160 elements, 320 apart: three rows and 40 elements of the fourth are on chip."""
    homes = {
        "t": [
            home(end, first=first, core=core, address=20000 - 4 * first)
            for first, end in itertools.pairwise(cuts)
        ]
    }
    rows = Region("t", "float16", (10, 160), (320, 1), 160, packed=False)
    tile = Block(A, (10, 160), "float16", 160)
    there = on_cores([[load("x"), Store(rows, 0, tile)]], homes=homes)
    back = on_cores([[Load(rows, 0, tile), store("y")]], homes=homes, op=1)
    found, dram = with_values(in_turn([there, back]))
    assert np.array_equal(dram["y"][:TILE], X[:TILE])
    assert not dram["t"][:1000].any()
    spilled_bytes = TILE_BYTES - 2 * (3 * 160 + 40)
    assert found.tallies[0].written_bytes["dram"] == spilled_bytes
    assert found.tallies[1].read_bytes["dram"] == spilled_bytes


def test_kernels_use_a_tensor_where_it_lies():
    x, t = home(core=0, is_copy=True), home(core=0, address=3 * TILE_BYTES)
    first = Compute(unary("abs"), [in_place("x", x)], [in_place("t", t)], (0, 0))
    second = Compute(unary("neg"), [in_place("t", t)], [block()], (0,))
    stages = [
        fetch(x),
        on_cores([[first]], homes={"x": [x], "t": [t]}, writes=("t",), stored_elements=TILE),
        on_cores([[second, store("y")]], homes={"t": [t]}),
    ]
    found, dram = with_values(in_turn(stages))
    assert np.array_equal(dram["y"][:TILE], -abs(X[:TILE]))
    assert found.total_cycles == 2 * DRAM_CYCLES + 2 * (TILE // 8 + 1)
    assert +found.total.read_bytes == {"dram": TILE_BYTES, "own": 3 * TILE_BYTES}
    assert +found.total.written_bytes == +found.total.read_bytes
    assert found.total.scratchpad_peak_bytes == 4 * TILE_BYTES  # two buffers and both homes


def test_a_home_is_live_from_its_first_stage_to_its_last():
    x, t = home(is_copy=True), home(address=0)
    stages = [
        fetch(x),
        on_cores([[load("x"), store("t")]], homes={"x": [x], "t": [t]}),
        on_cores([[load("t"), store("y")]], homes={"t": [t]}),
    ]
    copied = DRAM_CYCLES + 2 * GLOBAL_CYCLES
    assert measure(in_turn(stages)).occupancy["global"] == [
        (0, TILE_BYTES),
        (DRAM_CYCLES, 2 * TILE_BYTES),
        (copied, TILE_BYTES),
        (copied + GLOBAL_CYCLES + DRAM_CYCLES, 0),
    ]


def test_the_result_counts_and_prices_each_memory():
    """The tensor between two ops is too large for the cores' SRAMs, and so in the shared one."""
    size_bytes = 2**17
    workload = scenario("neg", (size_bytes // 2,))
    workload["ops"].append({"op": "abs", "inputs": ["y"], "output": "z"})
    own = {"bytes": 4096, "pj_per_byte": 2, "leakage_mw": 3}
    shared = {"bytes": 2**18, "pj_per_byte": 5, "leakage_mw": 7, "shared": True}
    settings = {
        "hardware.cores": 2,
        "hardware.sram": {"own": own, "global": shared},
        "hardware.energy.lane_leakage_mw": 0,
        "hardware.energy.dram_pj_per_byte": 100,
        "hardware.memory.device": "flat",
        "schedule": {"fuse": False, "staging": "in-place", "overlap": False},  # so no fetch
    }
    result = timing(workload, settings, "edge-npu")
    memories, energy = result["memories"], result["energy_pj"]
    # Each op's DMA and its kernel both write a core's SRAM once and read it once.
    for name, passes in (("dram", 1), ("global", 1), ("own", 4)):
        assert (
            memories[name]["read_bytes"] == memories[name]["written_bytes"] == passes * size_bytes
        )
    assert memories["global"]["peak_bytes"] == size_bytes
    assert energy["dram"] == 2 * size_bytes * 100
    assert energy["shared_sram"] == 2 * size_bytes * 5
    assert energy["scratchpad"] == 8 * size_bytes * 2
    # A milliwatt for a nanosecond is a picojoule.
    assert energy["leakage"] == pytest.approx((2 * 3 + 7) * result["cycles"]["total"])
