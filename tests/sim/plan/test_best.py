import itertools
import random
from contextlib import suppress

import pytest
from helpers import scenario, timing
from hypothesis import given
from hypothesis import strategies as st

import tilespad
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.plan.by_op import planner, search
from tilespad.sim.plan.by_op.batch import Batch
from tilespad.sim.plan.by_op.bounds import least_cycles, least_of_any_tile
from tilespad.tiling.launch import stages_of
from tilespad.tiling.request import scheduled
from tilespad.tiling.tilers import tiler_for

CASES = {
    "elementwise": scenario("sigmoid", (7, 1500)),
    "softmax": scenario("softmax", (60, 200)),
    "pooling": scenario("max_pool", (1, 14, 14, 48), kernel=3, stride=2, layout="NHWC"),
}


def distinct_tiles(opened, buffers):
    """Every element count that fits, but only one of those that are cut to the same tile."""
    alignment, counts = opened.hardware.scratchpad.alignment_elements, {}
    (pattern,) = opened.graph.nodes[0].lowering.patterns
    with suppress(tilespad.TilespadError):  # from here on, none fits
        # Smaller tiles are slow to simulate, and far from the best.
        for count in range(16 * alignment, 2**14, alignment):
            schedule = opened.schedule.overridden_by({"tile": count, "buffers": buffers})
            counts.setdefault(scheduled(tiler_for(pattern, opened.hardware, schedule)), count)
    return counts.values()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("preset", "scratchpad_bytes"), [("smv", 2048), ("axi-dma", 2048), ("ascend-mini", 12288)]
)
@pytest.mark.slow
def test_best_matches_an_exhaustive_search(case, preset, scratchpad_bytes):
    room = {"hardware.scratchpad.bytes": scratchpad_bytes}

    def run(**schedule):
        return timing(CASES[case], room | {"schedule": schedule}, preset)

    best, opened = run(tile="best"), open_workload(Request(CASES[case], preset, room))
    every = [
        run(tile=tile, buffers=buffers)["cycles"]["total"]
        for buffers in (1, 2, 3)
        for tile in distinct_tiles(opened, buffers)
    ]
    found = best["ops"][0]["search"]
    assert best["cycles"]["total"] <= 1.01 * min(every)
    assert best["cycles"]["total"] <= found["fit_cycles"] == run()["cycles"]["total"]
    assert found["simulated"] <= 0.05 * found["points"]


# Each with the extents to try: the output tile's, then the depth. A finer grid finds no faster tile.
CONTRACTIONS = {
    "matmul": (scenario("matmul", (48, 64), (64, 48)), [[16, 32, 48], [16, 32, 48], [16, 32, 64]]),
    "conv": (
        scenario("conv", (1, 6, 6, 32), (32, 32, 3, 3), layout="NHWC"),
        [[1], [2, 4], [2, 4], [8, 11, 14, 16, 32], [16, 32]],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "preset", "scratchpad_bytes", "most_excess"),
    [
        ("matmul", "smv", 8192, 0),
        ("matmul", "axi-dma", 8192, 0),
        ("matmul", "ascend-mini", 24576, 0.026),
        ("conv", "smv", 8192, 0.008),
        ("conv", "axi-dma", 8192, 0),
        ("conv", "ascend-mini", 24576, 0.124),
    ],
)
def test_best_is_near_a_search_over_tile_shapes(case, preset, scratchpad_bytes, most_excess):
    workload, extents = CONTRACTIONS[case]

    def cycles(**schedule):
        settings = {"hardware.scratchpad.bytes": scratchpad_bytes, "schedule": schedule}
        return timing(workload, settings, preset)["cycles"]["total"]

    every = []
    for *tile, buffers in itertools.product(*extents, (1, 2, 3)):
        with suppress(tilespad.TilespadError):  # it does not fit
            every.append(cycles(tile=tile, buffers=buffers))
    assert cycles(tile="best") <= (1 + most_excess) * min(every)


@given(
    workload=st.sampled_from(
        [
            *CASES.values(),
            scenario("add", (9, 700), (700,)),
            scenario("mul", (6, 7, 20), (6, 1, 1)),
            scenario("reduce_sum", (300, 40), axis=0),
            scenario("softmax", (2, 3000)),
            scenario("transpose", (30, 70)),
            scenario("avg_pool", (1, 5, 20, 20), kernel=5, stride=1, padding="same"),
            scenario("matmul", (40, 90), (90, 50)),
            scenario("conv", (1, 12, 9, 9), (10, 12, 3, 3), (10,), padding="same"),
        ]
    ),
    preset=st.sampled_from(["smv", "axi-dma", "ascend-mini"]),
    schedule=st.fixed_dictionaries(
        {
            "tile": st.integers(4, 100).map(lambda n: 16 * n),
            "buffers": st.integers(1, 3),
            "overlap": st.booleans(),
            "staging": st.sampled_from(["copy", "in-place"]),
            "interface": st.sampled_from(["dma", "dma", "acp", "cache"]),
            "dealing": st.sampled_from(["blocks", "first-free"]),
        }
    ),
    cores=st.integers(1, 5),
)
def test_bounds_are_really_bounds(workload, preset, schedule, cores):
    opened = open_workload(
        Request(workload | {"schedule": schedule}, preset, {"hardware.cores": cores})
    )
    tiler = tiler_for(opened.graph.nodes[0].lowering.patterns[0], opened.hardware, opened.schedule)
    plan = tiler.plan(scheduled(tiler))
    stages = stages_of([plan], opened.schedule, [range(cores)])
    cycles = simulate(opened.hardware, Segment(stages)).total_cycles
    (bound,) = least_cycles(Batch(tiler, [plan.choice]))
    assert 0 < least_of_any_tile(tiler.plan(tiler.fit(1)), opened.hardware) <= bound <= cycles


def test_given_buffers_are_kept_and_the_answer_can_be_asked_for():
    best = timing(CASES["elementwise"], {"schedule": {"tile": "best", "buffers": 2}})
    tiles = best["ops"][0]["tiles"]
    again = timing(CASES["elementwise"], {"schedule": {"tile": tiles["shape"], "buffers": 2}})
    assert (tiles["buffers"], again["cycles"]) == (2, best["cycles"])


def test_identical_ops_are_searched_once(monkeypatch):
    calls = []
    monkeypatch.setattr(
        planner, "best_choices", lambda *a, best=planner.best_choices: calls.append(a) or best(*a)
    )
    workload = scenario("tanh", (4000,))
    workload["ops"].append({"op": "tanh", "inputs": ["y"], "output": "z"})
    first, second = tilespad.run(workload, settings={"schedule.tile": "best"}).to_dict()["ops"]
    assert (len(calls), first["cycles"]) == (1, second["cycles"])


def check_against_fit(workload, settings, preset):
    """Gives the ops that were searched."""
    best, fit = (
        timing(workload, settings | {"schedule.tile": tile}, preset)["ops"]
        for tile in ("best", "fit")
    )
    searched = [(one, other) for one, other in zip(best, fit, strict=True) if "search" in one]
    for one, other in searched:
        assert one["cycles"]["total"] <= one["search"]["fit_cycles"] == other["cycles"]["total"]
    return [one for one, _ in searched]


def copies_joined(copies, shape, axis):
    workload = scenario("concat", shape, axis=axis)
    workload["ops"][0]["inputs"] *= copies
    return workload


@pytest.mark.parametrize(
    ("copies", "shape", "preset", "cores"),
    [(4, (64, 64), "ascend-cloud", 32), (2, (8, 3), "ascend-mini", 4)],
)
def test_parts_that_warm_the_cache_for_each_other(copies, shape, preset, cores):
    settings = {"hardware.cores": cores, "schedule.interface": "cache"}
    assert check_against_fit(copies_joined(copies, shape, 1), settings, preset)


@pytest.mark.parametrize("seed", range(32))
def test_an_op_of_several_parts_is_never_slower_than_fit(seed):
    pick = random.Random(seed).choice
    rows, columns = pick([2, 8, 13]), pick([3, 16, 37])
    workload = pick(
        [
            copies_joined(pick([2, 3]), (rows, columns), pick([0, 1])),
            scenario("concat", (rows, columns), (rows, 5), (rows, columns), axis=1),
            scenario("pad", (rows, columns), pads=[pick([0, 1]), 2, 1, pick([0, 7])]),
            scenario("conv_transpose", (1, 4, rows, 5), (4, columns, 3, 3), stride=2),
        ]
    )
    settings = {
        "hardware.cores": pick([1, 2, 4]),
        "hardware.host.threads": pick([1, 4]),
        "schedule.interface": pick(["dma", "acp", "cache"]),
        "schedule.staging": pick(["copy", "in-place"]),
        "schedule.dealing": pick(["blocks", "first-free"]),
        "schedule.plan": "ops",
    }
    preset = pick(["smv", "axi-dma", "ascend-mini", "gemmini"])
    assert check_against_fit(workload, settings, preset)


def test_parts_that_share_a_search_keep_their_own_alignment():
    workload = scenario("concat", *[(9, 45)] * 3, axis=1)
    assert check_against_fit(workload, {"schedule.staging": "in-place"}, "axi-dma")


def test_parts_that_share_a_search_count_it_once():
    settings = {"schedule.tile": "best"}
    two, three = (timing(copies_joined(n, (40, 30), 0), settings)["ops"][0] for n in (2, 3))
    assert two["search"]["simulated"] == three["search"]["simulated"]


@pytest.mark.parametrize("widths", [(192, 176, 160), range(1, 211)])
def test_the_parts_of_an_op_share_200_simulations(widths, monkeypatch):
    calls = []
    timed = search.Search._simulated
    monkeypatch.setattr(search.Search, "_simulated", lambda *a: calls.append(a) or timed(*a))
    side = 13 if len(widths) == 3 else 1
    workload = scenario("concat", *((1, width, side, side) for width in widths), axis=1)
    (op,) = check_against_fit(workload, {}, "ascend-mini")
    assert op["search"]["simulated"] == len(calls) == 200
