"""What the planners count without simulating, against what the machine then does."""

from collections import Counter

import numpy as np
import pytest
from helpers import scenario
from hypothesis import assume, given
from hypothesis import strategies as st

from tilespad.accel.isa.commands import Compute
from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.tiling.demands import Demands, Rows
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import stages_of
from tilespad.tiling.menu import Menu
from tilespad.tiling.plan import Choice
from tilespad.tiling.prices import Prices, Source
from tilespad.tiling.tile_table import TileTable
from tilespad.tiling.tilers import tiler_for
from tilespad.tiling.traffic import traffic_on_cores

WORKLOADS = [
    scenario("matmul", (24, 36), (36, 20)),
    scenario("conv", (1, 6, 12, 12), (8, 6, 3, 3), (8,), padding="same"),
]


@given(st.sampled_from(WORKLOADS), st.integers(1, 4), st.integers(1, 3), st.data())
def test_counted_bytes_are_those_that_the_machine_moves(workload, cores, buffers, data):
    settings = {"hardware.cores": cores, "schedule.staging": "in-place"}
    opened = open_workload(Request(workload, "ascend-mini", settings))
    tiler = tiler_for(opened.graph.nodes[0].lowering.patterns[0], opened.hardware, opened.schedule)
    # Taps stay whole: cut, two tiles can clip to the same bytes, which only the machine notices.
    tile = tuple(n if n <= 3 else data.draw(st.integers(3, n)) for n in tiler.loops)
    choice = Choice(tile, buffers, data.draw(st.sampled_from(tiler.orders())))
    stages = stages_of([tiler.plan(choice)], opened.schedule, [range(cores)])
    total = simulate(opened.hardware, Segment(stages)).total
    moved = total.events["read_bytes"] + total.events["written_bytes"]
    assert traffic_on_cores(tiler, choice) == moved
    if cores == 1:
        assert tiler.traffic_bytes(choice) == moved


@given(st.sampled_from(WORKLOADS), st.integers(1, 4), st.data())
def test_the_mapper_counts_the_transfers_that_the_cores_issue(workload, cores, data):
    settings = {"hardware.cores": cores, "schedule.plan": "graph"}
    opened = open_workload(Request(workload, "ascend-mini", settings))
    tiler = tiler_for(opened.graph.nodes[0].lowering.patterns[0], opened.hardware, opened.schedule)
    # Counts of 1, 2 or 4 tiles leave every core as many as the busiest.
    tile = tuple(n if n % 4 else n // data.draw(st.sampled_from([1, 2, 4])) for n in tiler.loops)
    menu = Menu(tiler)
    lists = [tile], menu.nests, menu.holds, menu.bufferings, menu.sharings
    rows = Rows(*(np.array([data.draw(st.integers(0, len(some) - 1))]) for some in lists))
    table = TileTable(tiler, Grid.of_tiles(tiler, [tile]))
    demands = Demands(table, menu, rows, is_cut=table.is_cut.item())
    assume(demands.is_legal.item() and demands.cores.item() != 3)
    plan = tiler.plan(demands.choice(0))
    stages = stages_of([plan], opened.schedule, [range(cores)])
    stream = stages[-1].commands()
    commands = [command for job in stages[-1].shares[0] for command in stream(job)]
    moved = Counter(one.region.tensor for one in commands if not isinstance(one, Compute))
    for position, operand in enumerate(plan.operands):
        own = demands.moves(position) if operand.role != "scratch" else 0
        assert moved[operand.name] == own + 2 * demands.spills.get(position, 0)

    estimate = Prices(demands).estimate([Source()] * len(tiler.streamed), frozenset())
    total = simulate(opened.hardware, Segment(stages)).total
    launch_cycles = opened.hardware.host.launch_cycles
    assert estimate.cycles.item() == pytest.approx(total.cycles["compute"] - launch_cycles, rel=0.6)
