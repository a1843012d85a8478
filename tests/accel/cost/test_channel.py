import random
from contextlib import suppress

import pytest

from tilespad.accel import compiled
from tilespad.accel.cost import compiled_channel
from tilespad.accel.cost.bursts import IDLE, Descriptor, Pipeline
from tilespad.accel.cost.transfers import Transfers
from tilespad.sim.inputs.workload import Request, open_workload


def random_hardware(pick):
    dma = {
        "bus_bytes": pick([4, 16, 24, 64]),
        "burst_beats": pick([1, 3, 16]),
        "boundary_bytes": pick([0, 200, 256, 4096]),
        "outstanding_bursts": pick([1, 4, 16]),
        "read_descriptors": pick([1, 2, 3, 5, 6, 18, 64]),
        "pipeline_cycles": pick([1, 2, 9]),
        "address_interval_cycles": pick([1, 2, 5]),
        "read_descriptor_gap_cycles": pick([0, 1, 3]),
        "write_descriptor_gap_cycles": pick([0, 1, 3]),
        "write_burst_gap_cycles": pick([0, 2]),
        "write_buffer_beats": pick([0, 16]),
        "realign_cycles": pick([0, 1, 4]),
        "flush_cycles_per_line": pick([0, 0, 3, 40]),
        "invalidate_cycles_per_line": pick([0, 0, 3, 40]),
        "piece_bytes": pick([256, 4096]),
    }
    memory = {"latency_cycles": pick([2, 30, 100]), "line_bytes": pick([16, 64])}
    settings = {"hardware": {"dma": dma, "memory": memory}}
    return open_workload(Request("broadcast", "axi-dma", settings)).hardware


def descriptors_of(hardware, writing, starts, size_bytes):
    """By the addresses themselves, and with the lines that they touch."""
    dma, line_bytes = hardware.dma, hardware.memory.line_bytes
    per_line = dma.invalidate_cycles_per_line if writing else dma.flush_cycles_per_line
    piece_bytes = dma.piece_bytes if per_line else size_bytes
    for start in starts:
        seen = set()
        for first in range(start, start + size_bytes, piece_bytes):
            size = min(piece_bytes, start + size_bytes - first)
            lines = set(range(first // line_bytes, (first + size - 1) // line_bytes + 1)) - seen
            seen |= lines
            room = dma.boundary_bytes - first % dma.boundary_bytes if dma.boundary_bytes else size
            yield Descriptor(per_line * len(lines), first % dma.bus_bytes, room, size), len(lines)


def burst_by_burst(pipeline, offered, descriptors):
    """Each burst's first beat and its end."""
    for descriptor in descriptors:
        offered += descriptor.gap_cycles
        bursts, end = pipeline.bursts(offered, descriptor), None
        with suppress(StopIteration):
            while True:
                start, beats = bursts.send(end)
                yield start, (end := start + beats)


@pytest.mark.parametrize(
    "most_compiled_bytes", [0, 2000, 2**24], ids=["python", "both", "compiled"]
)
@pytest.mark.parametrize("seed", range(120))
def test_transfers_take_as_long_as_their_bursts_one_by_one(seed, most_compiled_bytes, monkeypatch):
    monkeypatch.setattr(compiled_channel, "_MOST_BYTES", most_compiled_bytes)
    draw = random.Random(seed)
    pick = draw.choice
    hardware, writing = random_hardware(pick), seed % 2 == 1
    known = Transfers(hardware)
    pipeline = Pipeline(hardware.dma, hardware.memory.latency_of(writing=writing), writing)
    state, clock, offered = IDLE, 0, 0
    for _ in range(6):
        rows, size_bytes = pick([(1, 9000), (1, 20), (3, 700), (40, 52), (300, 6), (600, 2)])
        first, stride = (
            10**6 + draw.randrange(9000),
            pick([1, 1, -1]) * (size_bytes + pick([2, 64, 1001])),
        )
        planes, apart = pick([1, 1, 2]), pick([-5000, 0, 30_001])
        starts = [
            first + plane * apart + row * stride for plane in range(planes) for row in range(rows)
        ]
        descriptors, lines = zip(
            *descriptors_of(hardware, writing, starts, size_bytes), strict=True
        )
        bursts = list(burst_by_burst(pipeline, offered, descriptors))

        runs = (planes, rows), (apart, stride), size_bytes
        transfer = known.get(writing, runs, first % known.period_bytes)
        timing = transfer.time(state, offered - clock)
        assert transfer.lines == sum(lines)
        assert [clock + cycle for cycle in timing[:3]] == [
            bursts[0][0],
            bursts[-1][1],
            pipeline.done,
        ]
        assert (timing.bursts, timing.beats) == (len(bursts), sum(b - a for a, b in bursts))
        state, clock = timing.state, clock + timing.latest_address
        offered += transfer.flush_cycles
        offered = max(offered, pick([0, clock, pipeline.done - 3, pipeline.done + 50]))


@pytest.mark.parametrize("descriptors", [19, 20])
def test_descriptors_hold_up_reads_until_there_are_enough_to_spare(descriptors):
    dma = {"outstanding_bursts": 16, "read_descriptors": descriptors, "pipeline_cycles": 2}
    dma |= {"address_interval_cycles": 1, "read_descriptor_gap_cycles": 0}
    hardware = open_workload(Request("broadcast", "ascend-mini", {"hardware.dma": dma})).hardware
    pipeline = Pipeline(hardware.dma, hardware.memory.latency_cycles, False)
    runs = descriptors_of(hardware, False, range(0, 200 * 64, 64), 8)
    *_, (_, end) = burst_by_burst(pipeline, 0, [descriptor for descriptor, _ in runs])
    assert Transfers(hardware).get(False, ((200,), (64,), 8), 0).alone.data_end == end


@pytest.mark.parametrize("writing", [False, True])
def test_the_largest_compiled_transfer_on_the_slowest_dma_does_not_overflow(writing):
    gaps = ["address_interval", "read_descriptor_gap", "write_descriptor_gap", "write_burst_gap"]
    dma = {f"{key}_cycles": 2**32 for key in [*gaps, "pipeline", "realign"]}
    dma |= {"flush_cycles_per_line": 2**32, "invalidate_cycles_per_line": 2**32, "bus_bytes": 1}
    dma |= {"outstanding_bursts": 1, "read_descriptors": 1}
    settings = {"hardware": {"dma": dma, "memory": {"latency_cycles": 2**32, "line_bytes": 1}}}
    known = Transfers(open_workload(Request("broadcast", "axi-dma", settings)).hardware)
    rows = compiled_channel._MOST_BYTES if compiled.IS_BUILT else 16
    one, two, every = (known.get(writing, ((n,), (2,), 1), 0).alone.done for n in (1, 2, rows))
    assert every == one + (rows - 1) * (two - one)
