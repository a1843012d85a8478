"""Energy by component, against Horowitz's figures and hand counts."""

import pytest
from helpers import scenario, timing

ONE_TILE = scenario("relu", (1, 2048))  # 7,356 cycles; see docs/timing.md


def energy(workload=ONE_TILE, settings=None):
    return timing(workload, settings)["energy_pj"]


def test_one_tile():
    by_hand = {
        "vector": 2048 * 3 * 0.9,  # convert, max, convert
        "scratchpad": 4 * 4096 * 2.5,  # load, the kernel's read and write, store
        "cache": 0,
        "dram": (2 + 4) * 4096 * 162.5,  # two transfers, and two copies that each cross twice
        "host": (1048 + 200 + 1048) * 500,
        "matrix": 0,
        "leakage": (96 / 1024 * 50 + (8 + 256) * 0.173)
        * 7356,  # a milliwatt is a picojoule a nanosecond
    }
    assert energy() == pytest.approx(by_hand | {"total": sum(by_hand.values())})


@pytest.mark.parametrize(("interface", "pj_per_byte"), [("acp", 12.5), ("cache", 12.5 + 2.5)])
def test_coherent_transfers_cost_cache_energy_instead_of_dram(interface, pj_per_byte):
    found = energy(settings={"schedule.interface": interface, "hardware.l2.bytes": "1 MiB"})
    assert found["cache"] == pytest.approx(2 * 4096 * pj_per_byte, rel=0.03)
    assert found["dram"] == 4 * 4096 * 162.5  # the host's copies alone


@pytest.mark.parametrize(
    ("dtype", "add_pj", "multiply_pj"), [("float32", 0.9, 3.7), ("float16", 0.4, 1.1)]
)
def test_an_add_and_a_multiply_cost_what_horowitz_gives(dtype, add_pj, multiply_pj):
    workloads = (scenario(op, (2048,), (2048,), dtype=dtype) for op in ("add", "mul"))
    found = sum(energy(w, {"hardware.vector.format": dtype})["vector"] for w in workloads)
    assert found == pytest.approx(2048 * (add_pj + multiply_pj), rel=0.001)


def test_a_larger_scratchpad_is_not_free():
    leakages = []
    for kib, horowitz_pj_per_byte in ((8, 1.25), (32, 2.5), (1024, 12.5)):
        found = energy(settings={"hardware.scratchpad.bytes": kib * 1024})
        assert found["scratchpad"] == pytest.approx(4 * 4096 * horowitz_pj_per_byte, rel=0.05)
        leakages.append(found["leakage"])
    assert leakages[2] - leakages[1] == pytest.approx(3 * (1024 - 32) / 1024 * 50 * 7356)
    assert leakages[0] < leakages[1]


def test_idle_cores_leak_and_a_slow_clock_leaks_longer():
    usual = energy()["leakage"]
    assert energy(settings={"hardware.cores": 4})["leakage"] == pytest.approx(4 * usual)
    assert energy(settings={"hardware.clock_mhz": 500})["leakage"] == pytest.approx(2 * usual)


def test_threads_add_only_the_cost_of_their_blocks():
    found = energy(settings={"hardware.host.threads": 2, "hardware.host.block": 2048})
    assert found["host"] == (2 * (1048 + 2 * 100) + 200) * 500


def test_components_and_ops_add_up():
    result = timing("activations", {"hardware.cores": 3, "schedule.interface.inputs": "cache"})
    components = dict(result["energy_pj"])
    total = components.pop("total")
    assert total == pytest.approx(sum(components.values()))
    for name, pj in components.items():
        assert pj == pytest.approx(sum(op["energy_pj"][name] for op in result["ops"]))
        assert (pj > 0) == (name != "matrix")
