"""Several cores: how they scale, what they contend for, and how tiles are dealt."""

import numpy as np
import pytest
from helpers import normal, run_op, scenario, timing

IN_PLACE = {"schedule.staging": "in-place"}


def vector_cycles(result, cores):
    return [result["units"][f"core{n}.vector"]["busy_cycles"] for n in range(cores)]


def test_a_compute_bound_op_scales_almost_linearly():
    def run(cores):
        settings = IN_PLACE | {"hardware.cores": cores, "schedule.tile": 4096}
        return timing(scenario("gelu", (256, 4096)), settings, "axi-dma")

    alone = run(1)["cycles"]["compute"]
    for cores in (2, 4, 8, 16):
        result = run(cores)
        assert 0.97 * cores < alone / result["cycles"]["compute"] <= cores
        assert result["bottleneck"].endswith(".vector")


@pytest.mark.parametrize("interface", ["dma", "acp", "cache"])
@pytest.mark.parametrize("dealing", ["blocks", "first-free"])
def test_a_memory_bound_op_levels_off_at_the_dram_bandwidth(interface, dealing):
    settings = IN_PLACE | {"schedule.interface": interface, "schedule.dealing": dealing}
    settings |= {"hardware.memory.gigabytes_per_second": 40, "hardware.l2.bytes": 64}
    settings |= {"schedule.tile": 4096}
    least_cycles = 2 * 2**20 / 40  # 1 MiB in and 1 MiB out, at 1 GHz
    for cores in (1, 2, 5, 32, 64):
        workload = scenario("relu", (128, 4096))
        result = timing(workload, settings | {"hardware.cores": cores}, "ascend-cloud")
        assert result["cycles"]["compute"] > least_cycles
        if cores >= 32:
            assert result["cycles"]["compute"] < 1.03 * least_cycles
            assert result["bottleneck"] == "memory"


@pytest.mark.parametrize("dealing", ["blocks", "first-free"])
@pytest.mark.parametrize(("op", "operands"), [("softmax", 1), ("add", 2)])
def test_values_do_not_depend_on_the_cores(op, operands, dealing):
    arrays = [normal((37, 100)), normal((100,), seed=1)][:operands]
    settings = {"schedule.tile": 104, "schedule.dealing": dealing, "schedule.buffers": 2}
    alone = run_op(op, *arrays, settings=settings)
    for cores in (2, 3, 36, 64):
        shared = run_op(op, *arrays, settings=settings | {"hardware.cores": cores})
        np.testing.assert_array_equal(shared.outputs["y"], alone.outputs["y"])


@pytest.mark.parametrize("dealing", ["blocks", "first-free"])
def test_every_count_of_cores_does_each_tile_once(dealing):
    settings = {"schedule.tile": 64, "schedule.dealing": dealing}
    for cores in range(1, 65):
        result = timing(scenario("relu", (20, 64)), settings | {"hardware.cores": cores})
        busy = vector_cycles(result, cores)
        assert sum(busy) == 20 * (8 * 3 + 3)
        assert np.count_nonzero(busy) == min(cores, 20)
    idle = {"busy_cycles": 0, "stall_cycles": {"idle": result["cycles"]["compute"]}}
    assert result["units"]["core63.vector"] == result["units"]["core63.dma"] == idle


def test_dealing_tiles_of_two_sizes():
    """Long and short tiles alternate. Core 1 starts on a short one, and is free first twice."""
    long, short = 256 * 3 + 3, 1 * 3 + 3
    settings = {"hardware.cores": 3, "schedule.tile": [1, 1, 2048], "schedule.interface": "acp"}
    workload = scenario("relu", (3, 1, 2056))
    assert vector_cycles(timing(workload, settings), 3) == [long + short] * 3
    first_free = timing(workload, settings | {"schedule.dealing": "first-free"})
    assert vector_cycles(first_free, 3) == [long + short, long + 2 * short, long]


@pytest.mark.parametrize(
    ("gigabytes_per_second", "load", "lost"), [(25.6, 360, 0), (12.8, 720, 320)]
)
def test_two_cores_share_the_dram(gigabytes_per_second, load, lost):
    """The case in docs/model/memories.md: each core's load alone takes 12.8 bytes a cycle."""
    settings = IN_PLACE | {"schedule.interface": "acp", "schedule.tile": 2048, "hardware.cores": 2}
    settings["hardware.memory.gigabytes_per_second"] = gigabytes_per_second
    result = timing(scenario("relu", (2, 2048)), settings)
    assert result["cycles"]["compute"] == 200 + load + 771 + 88
    for core in ("core0", "core1"):
        assert result["units"][f"{core}.dma"]["stall_cycles"].get("memory_contention", 0) == lost


@pytest.mark.parametrize(("bytes_per_cycle", "stall"), [(256, 0), (64, 1024 - 768)])
def test_the_scratchpad_limits_a_wide_vector_unit(bytes_per_cycle, stall):
    """256 vectors of 64 lanes take 768 cycles to issue, and read and write 65,536 bytes."""
    settings = {"hardware.vector.lanes": 64, "hardware.scratchpad.bytes_per_cycle": bytes_per_cycle}
    result = timing(scenario("relu", (1, 16384)), settings)
    vector = result["units"]["core0.vector"]
    assert vector["busy_cycles"] == 768 + 3
    assert vector["stall_cycles"].get("scratchpad_bandwidth", 0) == stall


def test_the_bottleneck_names_the_scratchpad():
    settings = IN_PLACE | {"schedule.interface": "acp", "hardware.scratchpad.bytes_per_cycle": 4}
    result = timing(scenario("relu", (1, 16384)), settings)
    assert result["bottleneck"] == "core0.vector"
    assert "10,240 cycles for the scratchpad" in result["bottleneck_reason"]  # 65536 / 4 - 6144
