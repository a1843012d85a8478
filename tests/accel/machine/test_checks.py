"""A planner's or an arbiter's mistake stops the run, with or without values."""

from dataclasses import replace

import pytest
from segments import (
    DRAM_CYCLES,
    GLOBAL_CYCLES,
    TILE,
    TILE_BYTES,
    block,
    fetch,
    home,
    in_place,
    load,
    measure,
    on_cores,
    on_host,
    store,
    unary,
)

from tilespad._support.errors import InvariantError
from tilespad.accel.isa.commands import Compute
from tilespad.accel.isa.stages import in_turn
from tilespad.accel.machine.arbiter import Arbiter


def reader(held, **fields):
    return on_cores([[load("x")]], homes={"x": [held]}, **fields)


def test_bytes_are_free_only_after_their_last_reader():
    old, new = home(), home(address=3 * TILE_BYTES - 2)
    in_time = in_turn([fetch(old), reader(old), fetch(new)])
    assert measure(in_time).total_cycles == 2 * DRAM_CYCLES + GLOBAL_CYCLES
    with pytest.raises(InvariantError, match="overlaps the live bytes"):
        measure(in_turn([fetch(old), fetch(new), reader(old)]))


def test_a_buffer_may_not_overlap_a_home():
    held = home(core=0, address=2 * TILE_BYTES - 2)
    with pytest.raises(InvariantError, match=r"name='b'.* overlaps the live bytes"):
        measure(in_turn([fetch(held), reader(held)]))


@pytest.mark.parametrize(("core", "memory"), [(None, "global"), (0, "own")])
def test_a_memory_may_be_full_but_not_overfull(core, memory):
    last = 2**16 - TILE_BYTES
    assert measure([fetch(home(core=core, address=last))]).total_cycles == DRAM_CYCLES
    with pytest.raises(InvariantError, match=f"{memory} is overfull"):
        measure([fetch(home(core=core, address=last + 2))])


def test_a_home_may_not_hold_more_than_its_bytes():
    with pytest.raises(InvariantError, match="3202 bytes of elements overrun home"):
        measure([fetch(replace(home(), end=TILE + 1))])


@pytest.mark.parametrize("writer", ["none", "fetch", "store"])
def test_a_home_is_not_read_until_its_writers_have_ended(writer):
    held = home()
    storing = on_cores([[store("x")]], homes={"x": [held]}, cores=[1])
    running = {"none": [], "fetch": [fetch(held)], "store": [storing]}[writer]
    with pytest.raises(InvariantError, match="home is read before it is written"):
        measure([*running, reader(held)])


def test_a_reader_needs_just_the_parts_of_a_home_that_its_tensor_is_made_of():
    held = home(2 * TILE)

    def stages(parts):
        first = on_cores([[load("x"), store("y")]], homes={"y": [held]})
        second = on_cores([[load("x"), store("z", 1)]], homes={"z": [held]}, cores=[1])
        view = on_host("compute", reads=parts, writes=("t",))
        reading = on_cores([[load("t")]], homes={"t": [held]})
        second.waits.append(first)
        return [*in_turn([first, view, reading]), second]

    assert measure(stages(("y",))).total.read_bytes["global"] == TILE_BYTES
    with pytest.raises(InvariantError, match="home is read before it is written"):
        measure(stages(("y", "z")))


def test_a_core_cannot_reach_anothers_sram_but_can_do_without_a_copy():
    copy, only = home(core=1, is_copy=True), home(core=1)
    assert measure([reader(copy)], filled=[copy]).total_cycles == DRAM_CYCLES
    with pytest.raises(InvariantError, match="load of 'x' at element 0 needs another core's SRAM"):
        measure([reader(only)], filled=[only])


@pytest.mark.parametrize(
    "held", [home(TILE - 1, core=0), home(core=1), home()], ids=["short", "another's", "shared"]
)
def test_a_kernel_reaches_only_its_own_cores_homes(held):
    kernel = Compute(unary("neg"), [in_place("x", held)], [block()], (0,))
    with pytest.raises(InvariantError, match="a kernel writing a reaches outside home"):
        measure([on_cores([[kernel]], homes={"x": [held]})], filled=[held])


def test_a_core_runs_one_stage_at_a_time():
    held = home(core=0)
    kernel = Compute(unary("neg"), [in_place("x", held)], [in_place("x", held)], (0, 0))
    stages = [on_cores([[kernel]], homes={"x": [held]}, buffers=()) for _ in range(2)]
    with pytest.raises(InvariantError, match="two stages at once use core 0"):
        measure(stages, filled=[held])


@pytest.mark.parametrize(("core", "name"), [(None, "the DMA of global"), (0, "the DMA of core 0")])
def test_a_dma_runs_one_fetch_at_a_time(core, name):
    with pytest.raises(InvariantError, match=f"two stages at once use {name}"):
        measure([fetch(home(core=core)), fetch(home(core=core, address=0))])


@pytest.mark.parametrize(
    ("tensor", "message"),
    [("x", "sram.global is exceeded: 200 cycles' bytes in 117"), ("z", "memory .* 200 .* in 162")],
)
def test_an_arbiter_that_gives_everyone_everything_is_caught(monkeypatch, tensor, message):
    monkeypatch.setattr(Arbiter, "_share_memories", lambda self: None)
    held = home(2 * TILE)
    stage = on_cores([[load(tensor, 0)], [load(tensor, 1)]], homes={"x": [held]})
    with pytest.raises(InvariantError, match=f"the bandwidth of {message}"):
        measure([stage], filled=[held])


def test_bandwidth_is_also_checked_across_stages(monkeypatch):
    monkeypatch.setattr(Arbiter, "_share_memories", lambda self: None)
    with pytest.raises(InvariantError, match="memory is exceeded: 200 cycles' bytes in 162"):
        measure([fetch(home()), on_cores([[load("z")]])])


def test_stages_that_wait_for_each_other_are_caught():
    first, second = in_turn([on_host("launch"), on_cores([[load("x")]])])
    first.waits.append(second)
    with pytest.raises(InvariantError, match="deadlock: stages wait in a circle"):
        measure([first, second])
