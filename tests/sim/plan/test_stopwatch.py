"""The compiled stopwatch and the batched bounds. The expected cycles are the machine's."""

import random
import shutil
from functools import cache

import pytest
from helpers import scenario, slow, timing
from random_searches import random_search

from tilespad._support.errors import InvariantError
from tilespad.accel import compiled
from tilespad.accel.cost import transfers
from tilespad.accel.cost.host import host_time
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.sim.plan.by_op import planner, stopwatch
from tilespad.sim.plan.by_op.batch import Batch
from tilespad.sim.plan.by_op.bounds import least_cycles
from tilespad.sim.plan.by_op.search import launch_cycles
from tilespad.tiling.launch import staging_work
from tilespad.tiling.plan import Choice
from tilespad.tiling.tilers import tiler_for

BEST = {"schedule.tile": "best", "schedule.staging": "in-place"}
needs_it = pytest.mark.skipif(
    not (compiled.IS_BUILT or shutil.which("c++")), reason="the stopwatch needs a C++ compiler"
)


def batches_of(seed, monkeypatch, *, plain):
    """For each of an op's patterns and layouts, some random tiles, buffer counts and loop orders."""
    tilers, pick = [], random.Random(seed).choice
    with monkeypatch.context() as patch:
        patch.setattr(
            planner, "scheduled", lambda t, fit=planner.scheduled: tilers.append(t) or fit(t)
        )
        workload, settings, preset = random_search(seed, plain=plain)
        timing(workload, settings | {"schedule.tile": "fit", "schedule.buffers": 1}, preset)
    for tiler in tilers[:2]:
        by_layout, least = {}, tiler.smallest()
        for _ in range(60):
            tile = tuple(
                size if n in tiler.whole else max(least[n], pick([size, size // 2, size // 3, 4]))
                for n, size in enumerate(tiler.loops)
            )
            choice = Choice(
                tuple(map(min, tile, tiler.loops)), pick([1, 2, 3]), pick(tiler.orders())
            )
            if tiler.fits(choice.tile, choice.buffers) and tiler.plan(choice).steps < 200:
                by_layout.setdefault(tiler.layout(choice.tile)[1], {})[choice] = None
        yield from (Batch(tiler, list(choices)[:4]) for choices in by_layout.values())


def on_the_stopwatch(batch):
    watch = stopwatch.Stopwatch(batch)
    return [watch.cycles(batch, column) for column in batch.columns]


def on_the_machine(batch):
    tiler = batch.tiler
    plans = map(tiler.plan, batch.choices)
    return [launch_cycles([plan], tiler.hardware, tiler.schedule, {}) for plan in plans]


@pytest.mark.parametrize("seeds", [range(40), *slow(range(40, 200))])
@needs_it
def test_the_stopwatch_agrees_with_the_machine(seeds, monkeypatch):
    compared = 0
    for seed in seeds:
        for batch in batches_of(seed, monkeypatch, plain=True):
            assert on_the_stopwatch(batch) == on_the_machine(batch), seed
            compared += len(batch.choices)
    assert compared > 3 * len(seeds)


@needs_it
def test_a_product_whose_factors_are_resident_still_waits_its_turn():
    settings = {"hardware.matrix.overlaps_transfers": False}
    opened = open_workload(Request(scenario("matmul", (32, 16), (16, 32)), "axi-dma", settings))
    tiler = tiler_for(opened.graph.nodes[0].lowering.patterns[0], opened.hardware, opened.schedule)
    batch = Batch(tiler, [Choice((16, 16, 16), 2, (0, 1))])
    assert on_the_stopwatch(batch) == on_the_machine(batch)


def test_a_bound_does_not_depend_on_the_rest_of_its_batch(monkeypatch):
    batches = [batch for seed in range(24) for batch in batches_of(seed, monkeypatch, plain=False)]
    assert len(batches) > 20
    for batch in batches:
        alone = [least_cycles(Batch(batch.tiler, [choice]))[0] for choice in batch.choices]
        assert least_cycles(batch) == alone


@pytest.mark.parametrize("tiles", [[(5, 9)], [(5, 9), (2, 9), (1, 9)]])
def test_a_batch_prices_strided_copies_on_a_dram_device_as_the_host_does(tiles):
    settings = {"hardware.memory.device": "ddr4", "hardware.memory.gigabytes_per_second": 1.5}
    opened = open_workload(Request(scenario("softmax", (5, 9)), "ascend-cloud", settings))
    tiler = tiler_for(opened.graph.nodes[0].lowering.patterns[0], opened.hardware, opened.schedule)
    choices = [Choice(tile, buffers, (0,)) for tile in tiles for buffers in (1, 2)]
    assert Batch(tiler, choices).staging_cycles.tolist() == [
        sum(host_time(work, tiler.hardware).cycles for work in staging_work([tiler.plan(choice)]))
        for choice in choices
    ]


@pytest.mark.parametrize("seed", range(12))
def test_an_install_without_it_finds_the_same(seed, monkeypatch):
    quick = timing(*random_search(seed, plain=seed % 2))
    monkeypatch.setattr(compiled, "IS_BUILT", False)
    monkeypatch.setattr(transfers, "_shared_transfers", cache(transfers.Transfers))
    assert timing(*random_search(seed, plain=seed % 2)) == quick


@needs_it
def test_a_candidate_with_too_many_bursts_goes_to_the_machine(monkeypatch):
    workload, answers, timed = scenario("transpose", (60, 300)), [], compiled.native.cycles
    settings = BEST | {"hardware.scratchpad.bytes": 8192}
    quick = timing(workload, settings, "ascend-mini")
    monkeypatch.setattr(stopwatch, "_MOST_BURSTS", 10_000)
    monkeypatch.setattr(compiled.native, "cycles", lambda *given: answers.append(timed(*given)))
    assert timing(workload, settings, "ascend-mini") == quick
    assert set(answers) == {None}


@needs_it
def test_an_answer_that_the_machine_times_otherwise_stops_the_run(monkeypatch):
    right = stopwatch.Stopwatch.cycles
    monkeypatch.setattr(stopwatch.Stopwatch, "cycles", lambda *given: right(*given) - 1)
    with pytest.raises(InvariantError, match="the search timed its answer"):
        timing(scenario("relu", (40, 300)), BEST, "ascend-mini")


def test_the_start_of_the_program_is_no_part_of_an_answer():
    plain, started = (
        timing(scenario("relu", (40, 300)), BEST | {"hardware.host.start_cycles": cycles})["ops"][0]
        for cycles in (0, 500)
    )
    assert started["search"]["fit_cycles"] == plain["search"]["fit_cycles"] + 500


@pytest.mark.parametrize(
    "settings",
    [
        {"hardware.host.copy_cycles_per_byte": 1e12, "schedule.staging": "copy"},
        {"hardware.memory.gigabytes_per_second": 1e-6, "hardware.clock_mhz": 1e9},
        {"hardware.dma.flush_cycles_per_line": 2**32, "hardware.memory.line_bytes": 1},
    ],
)
def test_cycles_past_the_precision_of_floats_go_to_the_machine(settings):
    (op,) = timing(scenario("relu", (2**20 + 1,)), BEST | settings, "axi-dma")["ops"]
    assert op["search"]["fit_cycles"] >= op["cycles"]["total"] > 2**52
