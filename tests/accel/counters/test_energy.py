"""Energy by component, against Horowitz's figures and hand counts."""

import pytest
from helpers import scenario, timing

ONE_TILE = scenario("relu", (1, 2048))  # 7,356 cycles; see docs/model/timing.md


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


@pytest.mark.parametrize(
    ("dtype", "pj"),
    [
        ("int8", 0.2 + 0.1),  # Horowitz's int8 multiply, and an int32 add
        ("uint8", 0.2 + 0.1),
        ("int16", 4 * 0.2 + 0.1),
        ("int32", 3.1 + 0.1),
        ("float8_e4m3fn", 0.106 * 3.7 + 0.326 * 0.9),
        ("float16", 0.326 * (3.7 + 0.9)),
    ],
)
def test_a_multiply_add_costs_what_its_format_does(dtype, pj):
    workload = scenario("matmul", (8, 16), (16, 4), dtype=dtype)
    found = energy(workload, {"hardware.vector.types": [dtype]})
    assert found["matrix"] == pytest.approx(8 * 16 * 4 * pj)


@pytest.mark.parametrize(
    ("op", "dtype", "pj"),
    [
        ("add", "int8", 0.03),
        ("mul", "int8", 0.2),
        ("add", "int16", 0.06),
        ("add", "int32", 0.1),
        ("mul", "int32", 3.1),
        ("mul", "int64", 4 * 3.1),
    ],
)
def test_the_lanes_price_integers_as_integers(op, dtype, pj):
    assert energy(scenario(op, (64,), (64,), dtype=dtype))["vector"] == pytest.approx(64 * pj)


def test_a_process_scales_all_but_the_dram():
    """Stillmaker and Baas's polynomials at 0.9 V for logic, and CACTI's ratio for SRAM."""
    logic = (0.9559 * 0.81 - 0.7823 * 0.9 + 0.471) / (1.103 * 0.81 - 0.362 * 0.9 + 0.2767)
    settings = {"hardware.energy.control_pj_per_cycle": 10}
    old, new = (energy(settings=settings | {"hardware.technology_nm": nm}) for nm in (45, 32))
    assert old["control"] == 10 * 7356
    for part in ("vector", "host", "control"):
        assert new[part] == pytest.approx(logic * old[part], rel=1e-3)
    assert new["scratchpad"] == pytest.approx(0.553 * old["scratchpad"])
    leakage_mw = 96 / 1024 * 50 * 0.553 + (8 + 256) * 0.173 * logic
    assert new["leakage"] == pytest.approx(leakage_mw * 7356, rel=1e-3)
    assert new["dram"] == old["dram"]


def test_power_is_energy_over_time():
    result = timing(ONE_TILE, {"hardware.clock_mhz": 500})
    nanoseconds = 2 * result["cycles"]["total"]
    assert result["power_mw"] == pytest.approx(result["energy_pj"]["total"] / nanoseconds)
    assert timing(scenario("reshape", (4,), shape=[2, 2]))["power_mw"] == 0


@pytest.mark.parametrize(
    ("preset", "pj_per_bit"), [("edge-npu", 8), ("ascend-310", 8), ("ascend-910", 6.25)]
)
def test_a_preset_pays_for_its_own_dram(preset, pj_per_bit):
    flat = {"schedule": {"plan": "ops", "staging": "in-place"}, "hardware.memory.device": "flat"}
    assert timing(ONE_TILE, flat, preset)["energy_pj"]["dram"] == 2 * 4096 * 8 * pj_per_bit


def test_a_banked_sram_costs_what_one_bank_does():
    found = energy(settings={"hardware.sram.own": {"bytes": "1 MiB", "bank_bytes": "32 KiB"}})
    assert found["scratchpad"] == 4 * 4096 * 2.5
