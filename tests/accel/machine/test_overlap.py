"""Stages that run side by side: who owns each cycle, and the host's share of the DRAM."""

import pytest
from segments import (
    DRAM_CYCLES,
    GLOBAL_CYCLES,
    TILE_BYTES,
    chip,
    ends,
    fetch,
    home,
    load,
    measure,
    on_cores,
    on_host,
)

from tilespad._support.structure import PHASES
from tilespad.accel.isa.stages import HostStage, HostWork, in_turn


def owned(measurement):
    return [[tally.cycles[phase] for phase in PHASES] for tally in measurement.tallies]


def whole_op(op, prep_cycles):
    return in_turn(
        [
            on_host("tensor_prep", prep_cycles, op=op),
            on_host("launch", op=op),
            on_cores([[load("x")]], op=op),
            on_host("finalization", 100, op=op),
        ]
    )


def test_the_manuals_two_ops():
    found = measure([*whole_op(0, 100), *whole_op(1, 400)])
    assert owned(found) == [[100, 20 + 162, 100], [400 - 162, 20 + 162, 100]]
    assert ends(found) == [620, 902]
    assert found.meters["host"].busy_cycles == 902 - 162
    assert found.meters["core0.dma"].busy_cycles == 2 * 162


def test_finalization_counts_only_where_it_shows():
    found = measure([on_host("finalization", 200), on_cores([[load("x")]], op=1)])
    assert owned(found) == [[0, 0, 200 - DRAM_CYCLES], [0, DRAM_CYCLES, 0]]


@pytest.mark.parametrize(("quick_op", "cycles"), [(0, [117, 162 - 117]), (1, [162, 0])])
def test_the_earlier_of_two_ops_owns_their_common_cycles(quick_op, cycles):
    held = home()
    quick = on_cores([[load("x")]], homes={"x": [held]}, op=quick_op)
    slow = on_cores([[load("z")]], cores=[1], op=1 - quick_op)
    found = measure([quick, slow], filled=[held])
    assert owned(found) == [[0, n, 0] for n in cycles]
    assert found.times[quick_op] == (0, 0, GLOBAL_CYCLES)


def test_a_fetch_counts_as_compute_and_opens_its_ops_span():
    held = home(is_copy=True)
    first = on_host("tensor_prep", 200, reads=("z",))
    ahead = fetch(held, op=1)
    reader = on_cores([[load("x")]], homes={"x": [held]}, op=1, waits=[first, ahead])
    found = measure([first, ahead, reader])
    assert owned(found) == [[200 - DRAM_CYCLES, 0, 0], [0, DRAM_CYCLES + GLOBAL_CYCLES, 0]]
    assert found.times[1] == (0, 200, 200 + GLOBAL_CYCLES)


def test_a_core_that_waits_for_a_fetch_says_so():
    held = home(is_copy=True)
    found = measure(in_turn([fetch(held), on_cores([[load("x")]], homes={"x": [held]})]))
    assert found.meters["core0.dma"].stall_cycles["waiting_for_fetch"] == DRAM_CYCLES


def test_the_host_launches_before_it_starts_an_op_of_its_own():
    launched = in_turn([on_host("launch", op=1), on_cores([[load("x")]], op=1)])
    found = measure([on_host("compute", 100), *launched])
    assert ends(found) == [20 + 100, 20 + DRAM_CYCLES]
    assert owned(found) == [[0, 100, 0], [0, 20 + DRAM_CYCLES - 100, 0]]


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "tensor_prep", "reads": ("z",)},
        {"kind": "compute", "reads": ("z",), "writes": ("y",)},
        {"kind": "finalization", "writes": ("y",)},
    ],
    ids=lambda fields: fields["kind"],
)
@pytest.mark.parametrize(
    ("copy_cycles_per_byte", "host_end", "host_lost_cycles", "load_end"),
    [
        # Both want the whole DRAM, and get half each for 200 cycles.
        (1 / 16, 200 + 100, 100, DRAM_CYCLES + 100),
        # The host wants 8 bytes a cycle and gets them; the load's 3,200 go at 24.
        (1 / 4, 800, 0, 62 + 134),
    ],
)
def test_the_host_competes_for_the_dram(
    fields, copy_cycles_per_byte, host_end, host_lost_cycles, load_end
):
    copy = HostStage(work=HostWork(TILE_BYTES, TILE_BYTES, TILE_BYTES), **fields)
    hardware = chip(copy_cycles_per_byte=copy_cycles_per_byte)
    found = measure([copy, on_cores([[load("x")]], op=1)], hardware)
    assert ends(found) == [host_end, load_end]
    assert found.meters["host"].stall_cycles["memory_bandwidth"] == host_lost_cycles
    assert +found.total.read_bytes == {"dram": 2 * TILE_BYTES}
