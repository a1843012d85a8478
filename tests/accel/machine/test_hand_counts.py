"""The cases that docs/model/timing.md works out by hand."""

import pytest
from helpers import scenario, timing

LAUNCH, QUEUE, READ, WRITE, RELU = 200, 100 + 128 * 12, 505, 512, 256 * 3 + 3


def test_one_tile():
    result = timing(scenario("relu", (1, 2048)))
    assert LAUNCH + QUEUE + READ + RELU + QUEUE + WRITE == 5260
    assert result["cycles"] == {
        "tensor_prep": 1048,
        "compute": 5260,
        "finalization": 1048,
        "total": 7356,
    }
    assert result["units"]["core0.vector"] == {
        "busy_cycles": RELU,
        "stall_cycles": {"launch": LAUNCH, "waiting_for_load": QUEUE + READ, "idle": QUEUE + WRITE},
    }
    assert result["units"]["core0.dma"] == {
        "busy_cycles": 2 * QUEUE + READ + WRITE,
        "stall_cycles": {"launch": LAUNCH, "waiting_for_vector": RELU},
    }
    assert result["counters"]["flush_cycles"] == 2 * 128 * 12
    assert result["scratchpad_peak_bytes"] == 8192
    assert result["time_seconds"] == pytest.approx(7356e-9)
    assert result["bottleneck"] == "core0.dma"


@pytest.mark.parametrize(
    ("buffers", "overlap", "compute"), [(1, False, 10320), (1, True, 9808), (2, True, 7256)]
)
def test_two_tiles(buffers, overlap, compute):
    settings = {"schedule.tile": 2048, "schedule.buffers": buffers, "schedule.overlap": overlap}
    cycles = timing(scenario("relu", (1, 4096)), settings)["cycles"]
    assert (cycles["tensor_prep"], cycles["compute"]) == (2095, compute)


def test_softmax_of_one_row():
    assert (
        timing(scenario("softmax", (1, 64)))["units"]["core0.vector"]["busy_cycles"] == 24 + 72 + 64
    )


@pytest.mark.parametrize(
    ("dtype", "lane_format", "cycles"),
    [
        ("float16", "float32", 256 * 4 + 1 + 5 + 1),  # two converts, the add, a convert
        ("float16", "float16", 256 + 5),
        ("float32", "float16", 256 * 2 + 5),  # half the rate
    ],
)
def test_lane_formats(dtype, lane_format, cycles):
    result = timing(
        scenario("add", (2048,), (2048,), dtype=dtype), {"hardware.vector.format": lane_format}
    )
    assert result["units"]["core0.vector"]["busy_cycles"] == cycles


@pytest.mark.parametrize("lines", [7, 161, 315, 343])
def test_a_transfer_takes_as_long_whenever_it_starts(lines):
    def cycles(launch_cycles, gigabytes_per_second):
        settings = {
            "hardware.host.launch_cycles": launch_cycles,
            "hardware.memory.gigabytes_per_second": gigabytes_per_second,
            "hardware.dma.bus_bytes": 32,
            "hardware.host.descriptor_cycles": 0,
            "schedule.staging": "in-place",
        }
        result = timing(scenario("relu", (16 * lines,)), settings, "axi-dma")
        return result["cycles"]["compute"] - launch_cycles

    assert cycles(0, 11.2) == cycles(10**6, 11.2)
    # Seven lines take exactly 20 cycles, so a hair more bandwidth changes nothing.
    assert cycles(0, 11.2) == cycles(0, 11.2001)
