"""What the planners count without simulating, against what the machine then does."""

import pytest
from helpers import scenario
from hypothesis import given
from hypothesis import strategies as st

from tilespad.accel.isa.stages import Segment
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.inputs.workload import Request, open_workload
from tilespad.tiling.grid import Grid
from tilespad.tiling.launch import stages_of
from tilespad.tiling.plan import Choice
from tilespad.tiling.prices import Prices, Source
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
        prices = Prices(tiler, Grid.of_tiles(tiler, [tile]), (buffers,), (1,))
        estimate = prices.estimate(tiler, [Source()] * len(tiler.streamed))
        cycles = estimate.cycles[tiler.orders().index(choice.order)].item()
        launch_cycles = opened.hardware.host.launch_cycles
        assert cycles == pytest.approx(total.cycles["compute"] - launch_cycles, rel=0.4)
