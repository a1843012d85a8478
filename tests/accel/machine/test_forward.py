"""Fast-forward changes no counter. The expected values come from simulating every command."""

import json

import pytest
from helpers import products, scenario, timing
from long_runs import LongRun, both_ways, counters
from segments import DRAM_CYCLES, chip, load, on_cores, on_host

from tilespad.accel.cost.bursts import Descriptor
from tilespad.accel.isa.stages import HostStage, HostWork, Segment, in_turn
from tilespad.accel.machine.agenda import Agenda
from tilespad.accel.machine.headroom import Headroom
from tilespad.accel.machine.port import SharedPort
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.machine.snapshot import DiffersError, Snapshot

pytestmark = pytest.mark.usefixtures("hasty_mapper")


def skipped_steps(*arguments):
    return sum(quick.skipped_steps for quick, _ in both_ways(*arguments))


@pytest.mark.parametrize(
    ("kind", "seeds", "least_skipping"),
    [
        ("one_op", range(12), 4),
        ("graph", range(5), 3),
        ("layers", range(5), 2),
        pytest.param("one_op", range(12, 36), 7, marks=pytest.mark.slow),
        pytest.param("graph", range(5, 16), 4, marks=pytest.mark.slow),
        pytest.param("layers", range(5, 16), 4, marks=pytest.mark.slow),
    ],
)
def test_random_runs_count_the_same_with_and_without(kind, seeds, least_skipping):
    runs = [getattr(LongRun(seed), kind)() for seed in seeds]
    assert sum(bool(skipped_steps(run.scenario, run.hardware)) for run in runs) >= least_skipping


def test_a_pace_that_holds_for_hundreds_of_tiles_is_not_taken_for_the_steady_one():
    """A core's jobs take 1,279 cycles for a long time, and later 1,281, before they settle."""
    hardware = {"base": "axi-dma", "cores": 8, "vector": {"lanes": 128}}
    hardware["memory"] = {"gigabytes_per_second": 25.6}
    tiles = 8 * 6000
    assert skipped_steps(scenario("relu", [1024 * tiles]), hardware, {"schedule.tile": 1024}) > 0


@pytest.mark.parametrize("staging", ["copy", "in-place"])
def test_tiles_that_come_back_to_their_alignment_only_every_256_jobs(staging):
    settings = {"schedule.tile": 1000, "schedule.staging": staging}
    assert skipped_steps(scenario("relu", [3_000_500]), "axi-dma", settings) >= 1500


def test_all_levels_of_a_product_are_skipped():
    pins = {"mapping": {"tile": {"m": 8, "n": 16, "k": 32}}}
    product = scenario("matmul", [8 * 24 + 3, 32 * 40], [32 * 40, 16 * 24], schedule=pins)
    assert skipped_steps(product, "smv") > 0.95 * 25 * 24 * 40


@pytest.mark.parametrize(
    ("op", "shapes", "keys", "tile"),
    [
        ("conv", [(1, 8, 60, 16), (8, 8, 3, 3)], {"padding": 40}, {"out_rows": 1}),
        ("attention", [(1, 1, 1024, 16), *[(1, 1, 3000, 16)] * 2], {"causal": True}, {"keys": 16}),
    ],
)
def test_a_skip_stops_where_padding_or_a_band_begins(op, shapes, keys, tile):
    pins = {"mapping": {"tile": tile | ({"queries": 1024} if op == "attention" else {})}}
    workload = scenario(op, *shapes, schedule=pins, **keys)
    assert (
        skipped_steps(workload, {"base": "ascend-mini", "cores": 1, "scratchpad": {"bytes": 2**22}})
        > 0
    )


def test_an_outer_loop_knows_how_near_an_edge_the_skipped_tiles_came():
    headroom = Headroom()
    headroom.note(now=5, distance=100)
    headroom.make(move=90, since=4, now=50)
    assert [headroom.allows(move, since=0) for move in (4, 11, -1)] == [2, 0, 0]


def test_a_shared_port_shows_how_far_its_transfer_has_come():
    port = SharedPort(Agenda(), chip(), 1)
    port.offer(False, 0, [Descriptor(0, 0, 96, 96)], task=None)
    port.visit(earlier := Snapshot(0))
    port.visit(Snapshot(0, earlier))
    port._directions[0].end_burst(53)
    with pytest.raises(DiffersError):
        port.visit(Snapshot(0, earlier))


@pytest.mark.parametrize("intruder", ["core", "copy"])
def test_a_stage_that_the_host_may_disturb_is_not_replayed(intruder):
    """Six equal loads in turn. In the fourth, the host starts another core or copies."""
    alike = {"commands_likeness": lambda: "a load"}
    loads = in_turn([on_cores([[load("x")]], op=op, **alike) for op in range(6)])
    other = on_cores([[load("y")]], op=6, cores=[1])
    if intruder == "copy":
        other = HostStage(op=6, kind="compute", work=HostWork(3200, 3200, 3200))
    segment = Segment([*loads, *in_turn([on_host("compute", 530, op=6), other])], ops=7)
    quick, slow = (simulate(chip(), segment, fast_forward=is_on) for is_on in (True, False))
    assert counters(quick) == counters(slow)
    assert slow.times[3].end - slow.times[3].start > DRAM_CYCLES


def test_a_trillion_elements_take_no_longer_than_a_few():
    """With one core, each further tile adds as many cycles as the one before."""
    few, more, most = (
        timing(scenario("relu", [4096 * tiles]), {"schedule.tile": 4096})["cycles"]["compute"]
        for tiles in (10, 12, 2**28)
    )
    assert most == few + (more - few) * (2**28 - 10) // 2


@pytest.mark.parametrize("hardware", ["ascend-mini", "ascend-310"])
def test_layers_that_are_alike_are_replayed(hardware):
    layers = products(4, [1024] * 13) | {"schedule": {"plan": "graph"}}
    assert skipped_steps(layers, hardware) > 0


def test_a_language_model_is_replayed_layer_by_layer():
    settings = {"model.context": 64, "model.num_hidden_layers": 8, "model.vocab_size": 512}
    assert skipped_steps("smollm2-135m", "ascend-310", settings) > 0


def test_a_short_run_has_the_very_same_timeline():
    ((quick, slow),) = both_ways(scenario("tanh", [300 * 512]), "smv", {"schedule.tile": 512})
    assert quick.skipped_steps > 250
    assert len(slow.tracks["core0.vector"].commands()) == 300
    assert all(track.commands() == slow.tracks[n].commands() for n, track in quick.tracks.items())


def test_a_trace_still_has_every_command(cli, tmp_path):
    shape = ("--shape", f"x={300 * 4096}")
    assert cli("run", "double-buffering", "--timing-only", *shape, "--trace", "t.json")[0] == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {event["args"].get("tile") for event in events if "args" in event} >= set(range(300))
