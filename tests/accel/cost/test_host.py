"""The host: copies, descriptors, its pool of threads, and ops that it runs itself."""

import pytest
from helpers import scenario, timing

MIB = scenario("relu", (32, 16384))  # 32 tiles
SERIAL = 2**20 // 4 + 32 * 47 // 2  # 0.25 a byte and 23.5 a run
FAST_DRAM = {"memory.gigabytes_per_second": 10000}


def run(workload, hardware, **schedule):
    settings = {f"hardware.{key}": value for key, value in hardware.items()}
    return timing(workload, settings | {"schedule": schedule})


def prep(hardware, **schedule):
    return run(MIB, hardware, **schedule)["cycles"]["tensor_prep"]


@pytest.mark.parametrize(
    ("shape", "long_runs", "short_runs", "published"),
    [
        ((1, 16, 16, 128), [1, 8, 16, 128], [1, 16, 16, 64], 1.78),  # 2 copies against 512
        ((1, 64, 64, 512), [1, 1, 32, 512], [1, 32, 64, 8], 6.5),  # 128 against 262,144
    ],
)
def test_smaugs_copy_cost_ratios(shape, long_runs, short_runs, published):
    """Xi et al., ACM TACO 2020, section 2.2."""
    fast, slow = (
        run(scenario("relu", shape), {}, tile=tile)["cycles"]["tensor_prep"]
        for tile in (long_runs, short_runs)
    )
    assert slow / fast == pytest.approx(published, rel=0.06)


def test_staging_by_copy_and_in_place():
    copied, in_place = (run(MIB, {}, staging=how)["cycles"] for how in ("copy", "in-place"))
    assert (copied["tensor_prep"], copied["finalization"]) == (SERIAL, SERIAL)
    assert (in_place["tensor_prep"], in_place["finalization"]) == (2 * 32 * 8, 0)


def test_a_launch_is_paid_once_for_all_cores():
    free, paid = (run(MIB, {"cores": 4, "host.launch_cycles": n})["cycles"] for n in (0, 1000))
    assert paid["compute"] - free["compute"] == paid["total"] - free["total"] == 1000


@pytest.mark.parametrize(
    ("threads", "block_kib", "cycles"),
    [
        (4, 1024, SERIAL),  # one block never reaches the pool
        (4, 256, SERIAL // 4 + 100),
        (4, 64, SERIAL // 4 + 4 * 100),
        (3, 256, SERIAL // 2 + 2 * 100),  # one thread takes two
        (2, 384, SERIAL * 5 // 8 + 2 * 100),  # 384 + 256 KiB against 384
        (1, 256, SERIAL + 4 * 100),
    ],
)
def test_threads_take_blocks_in_turn(threads, block_kib, cycles):
    assert prep(FAST_DRAM | {"host.threads": threads, "host.block": block_kib * 1024}) == cycles


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_auto_keeps_the_fastest_halving(threads):
    pool = FAST_DRAM | {"host.threads": threads}
    by_hand = [prep(pool | {"host.block": 2**20 >> halvings}) for halvings in range(11)]
    assert prep(pool | {"host.block": "auto"}) == min(by_hand) < max(by_hand)


@pytest.mark.parametrize("block", [2**63 - 1, 10**400])
def test_a_block_of_any_size_past_the_tensor_splits_nothing(block):
    huge, whole = (
        timing(scenario("relu", (100, 333)), {"hardware.host": {"block": size, "threads": 4}})
        for size in (block, 2**20)
    )
    assert huge["cycles"] == whole["cycles"]


def test_a_block_holds_at_least_one_descriptor():
    assert prep({"host.threads": 2, "host.block": 64}, staging="in-place") == 32 * (8 + 100)


def test_the_dram_bounds_the_threads():
    result = run(MIB, {"host.threads": 8, "cores": 8}, interface="acp")
    bound = 81920  # 2 MiB at 25.6 bytes a cycle
    assert result["cycles"]["tensor_prep"] == result["cycles"]["finalization"] == bound
    assert 3 < SERIAL / bound < 4  # SMAUG's gain from eight threads
    stalls = result["units"]["host"]["stall_cycles"]
    assert stalls["memory_bandwidth"] == 2 * (bound - SERIAL // 8 - 100)
    assert result["bottleneck"] == "host"
    assert "held back by the DRAM" in result["bottleneck_reason"]


def test_a_slight_wait_for_the_dram_is_not_given_as_the_reason():
    hardware = {"cores": 8, "memory.gigabytes_per_second": 7.9}  # a thread copies at 7.98
    result = run(MIB, hardware, interface="acp")
    assert result["units"]["host"]["stall_cycles"]["memory_bandwidth"]
    assert result["bottleneck_reason"].endswith("preparing and gathering tiles.")


@pytest.mark.parametrize(("threads", "cycles"), [(1, 24047), (2, 12024 + 100)])
def test_an_op_on_the_host(threads, cycles):
    """10,000 x 0.4 for the maxima, 80,000 x 0.25 for the bytes, and 2 x 23.5 for the runs."""
    result = run(scenario("relu", (10000,), dtype="float64"), {"host.threads": threads})
    assert result["ops"][0]["placement"] == "host"
    assert result["cycles"]["compute"] == result["cycles"]["total"] == cycles
