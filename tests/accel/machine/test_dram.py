"""DRAM devices. Clocks are by hand, from the delays in accel/spec/devices.toml."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from helpers import ROOT, normal

import tilespad
from tilespad.accel.cost.banks import device_of
from tilespad.accel.counters.energy import energy_pj
from tilespad.accel.spec.dram import DEVICE_KEYS
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.sim.studies.measured.estimate import Estimator
from tilespad.sim.studies.measured.hardware_file import hardware_text
from tilespad.sim.studies.measured.parameters import values_of
from tilespad.sim.studies.measured.streams import CYCLES_PER_CLOCK, bench, replayed
from tilespad.sim.studies.measured.table import Measured, Transfer

pytestmark = pytest.mark.usefixtures("hasty_mapper")
KIB = 1024
DDR4_AWAKE, HBM2_AWAKE = 1 - 560 / 12480, 1 - 260 / 3900
ON_DDR4 = {"hardware.memory.device": "ddr4"}
RELU = {
    "tensors": {"x": {"shape": [256, 1024]}},
    "ops": [{"op": "relu", "inputs": ["x"], "output": "y"}],
}


def read(rows, row_bytes, stride_bytes=0, start=0, writing=False):
    return Transfer(writing, start, rows, row_bytes, stride_bytes)


def clocks(device, outstanding, *streams):
    return replayed(streams, bench(device, outstanding)).cycles.total() / CYCLES_PER_CLOCK


def memory(base="smv", **keys):
    return resolve_hardware({"base": base, "memory": keys}).memory


def timed(workload, hardware, settings, **options):
    return tilespad.run(workload, hardware, settings=settings, values=False, **options).to_dict()


def column(stride_kib):
    cut = {"op": "slice", "inputs": ["x"], "output": "y", "starts": [0, 0], "ends": [512, 32]}
    tensors = {"x": {"shape": [512, stride_kib * KIB // 2]}}
    return {"tensors": tensors, "schedule": {"staging": "in-place"}, "ops": [cut]}


@pytest.mark.parametrize(("device", "wanted"), [("ddr4", 49), ("lpddr4", 41), ("hbm2", 31)])
def test_a_lone_read_opens_its_row(device, wanted):
    assert clocks(device, 4, read(1, 64)) == pytest.approx(wanted, abs=2)


@pytest.mark.parametrize(
    ("device", "outstanding", "stream", "wanted"),
    [
        ("ddr4", 64, read(1000, 64, 256 * KIB), 1000 * 74 / DDR4_AWAKE),  # tRC
        ("ddr4", 64, read(1, 8 * KIB), 49 + 127 * 8 / DDR4_AWAKE),  # tCCD_L within a row
        ("ddr4", 1, read(1, 8 * KIB), 49 + 127 * 28 / DDR4_AWAKE),  # a slot's round trip
        ("hbm2", 64, read(2000, 64, 16 * KIB), 2000 * 30 / 4 / HBM2_AWAKE),  # tFAW, one channel
    ],
)
def test_a_stream_goes_at_the_pace_of_what_limits_it(device, outstanding, stream, wanted):
    assert clocks(device, outstanding, stream) == pytest.approx(wanted, rel=0.02)


def test_runs_that_share_a_burst_ask_for_it_once():
    tally = replayed([read(1024, 16, 32)], bench("ddr4", 8))
    assert (tally.events["dram_bytes"], tally.events["dram_activates"]) == (32 * KIB, 4)


def test_streams_in_one_bank_take_turns_and_those_in_two_do_not():
    walks = [read(200, 64, 256 * KIB, start) for start in (0, 2**30, 2**30 + 8 * KIB)]
    alone = clocks("ddr4", 8, walks[0])
    assert clocks("ddr4", 8, walks[0], walks[1]) == pytest.approx(2 * alone, rel=0.03)
    assert clocks("ddr4", 8, walks[0], walks[2]) == pytest.approx(alone, rel=0.03)


def test_reads_and_writes_lose_time_turning_the_bus_round():
    first, second = read(1, 256 * KIB), read(1, 256 * KIB, start=2**30)
    reads = clocks("lpddr4", 64, first, second)
    assert reads == pytest.approx(4096 * 8 / (1 - 392 / 8660), rel=0.01)
    assert clocks("lpddr4", 64, first, read(1, 256 * KIB, start=2**30, writing=True)) > 1.05 * reads


def test_addresses_have_the_bits_that_dramsim3_gives_them():
    """Banks count by channel, rank and group."""
    ddr4, hbm2 = (device_of(bench(name, 4)) for name in ("ddr4", "hbm2"))
    assert [ddr4.bank_of(2**bit // 64) for bit in range(12, 19)] == [0, 4, 8, 1, 2, 16, 0]
    assert [hbm2.bank_of(2**bit // 64) for bit in range(10, 19)] == [0, 16, 32, 64, 1, 2, 4, 8, 0]


@pytest.mark.parametrize("preset", ["edge-npu", "ascend-310", "ascend-910"])
def test_a_hashed_mapping_fills_each_row_and_spreads_every_power_of_two(preset):
    device = device_of(resolve_hardware(preset))
    one_row_each = np.arange(device.banks * device.geometry.row_bursts) + 5 * 2**24
    counts = np.bincount(device.banks_of(one_row_each))
    assert counts.tolist() == [device.geometry.row_bursts] * device.banks
    for bit in range(8, 22):
        banks = device.banks_of(np.arange(4096) << bit)
        assert len(set(banks * device.channels // device.banks)) == device.channels


@pytest.mark.parametrize("hardware", ["ascend-mini", "edge-npu"])
def test_a_column_walk_conflicts_at_256_kib_and_not_at_264(hardware):
    slow, quick = (timed(column(kib), hardware, ON_DDR4) for kib in (256, 264))
    clock_ns = 1000 / slow["hardware"]["clock_mhz"]
    assert slow["cycles"]["compute"] * clock_ns == pytest.approx(512 * 74 * 0.63, rel=0.17)
    assert slow["cycles"]["total"] > 3 * quick["cycles"]["total"]
    assert slow["ops"][0]["bank_conflict"]["stride_bytes"] == 256 * KIB
    assert "bank_conflict" not in quick["ops"][0]
    assert slow["bottleneck"] == "memory"
    assert "open rows" in slow["bottleneck_reason"]
    stalls = slow["units"]["core0.dma"]["stall_cycles"]
    assert max(stalls, key=stalls.get) == "row_misses"
    assert slow["memories"]["dram"]["row_hit_rate"] == pytest.approx(0.5, abs=0.02)  # the stores


def test_the_coherent_port_meets_the_conflict_too():
    result = timed(column(256), "ascend-mini", ON_DDR4 | {"schedule.interface": "acp"})
    assert result["cycles"]["total"] > 512 * 74 * 0.63 * 0.68
    assert result["ops"][0]["bank_conflict"]["stride_bytes"] == 256 * KIB


def test_so_does_the_host_when_it_copies_columns_together():
    def prep_cycles(stride_kib):
        workload = RELU | {"tensors": {"x": {"shape": [32, stride_kib * KIB // 2]}}}
        settings = ON_DDR4 | {"schedule.tile": [32, 128], "schedule.staging": "copy"}
        return timed(workload, "ascend-mini", settings)["cycles"]["tensor_prep"] / stride_kib

    # Each run of four bursts keeps its bank for tRCD + 3 tCCD_L + tRTP + tRP.
    assert prep_cycles(256) > 32 * 4 * 80 * 0.63 * 0.68 > prep_cycles(264)


@pytest.mark.slow
def test_advice_names_the_conflict_and_mends_it(cli):
    Path("walk.toml").write_text(tomlkit.dumps(column(256)))
    flags = "--hardware ascend-mini --set hardware.memory.device=ddr4 --timing-only --advise"
    result = json.loads(cli("run", "walk.toml", *flags.split(), "--json", "-")[1])
    (entry,) = (entry for entry in result["advice"] if "conflict" in entry["change"])
    assert "256 KiB" in entry["change"]
    assert entry["speedup"] > 2.5
    mended = timed(column(256), "ascend-mini", ON_DDR4 | entry["settings"])
    assert mended["cycles"]["total"] == entry["cycles"]


def test_small_tiles_hit_the_rows_that_their_neighbours_opened():
    total = {"op": "reduce_sum", "inputs": ["x"], "output": "y", "axis": [1]}
    workload = RELU | {"ops": [total], "schedule": {"staging": "in-place", "tile": 256}}
    dram = timed(workload, "axi-dma", ON_DDR4)["memories"]["dram"]
    assert 512 * KIB / (8 * KIB) <= dram["activates"] < 0.1 * dram["bursts"]


def test_row_misses_that_overlap_count_once():
    """`x` and `y` share a bank. Each tile waits tRP + tRCD more, but two are under way at a time."""
    tensors = {name: {"shape": [128, 512]} for name in "xz"}
    workload = {"tensors": tensors, "ops": [{"op": "add", "inputs": ["x", "z"], "output": "y"}]}
    workload["schedule"] = {"staging": "in-place", "tile": 64, "buffers": 2}
    result = timed(workload, "ascend-mini", ON_DDR4 | {"hardware.cores": 1})
    stall_cycles = result["units"]["core0.dma"]["stall_cycles"]["row_misses"]
    assert stall_cycles == pytest.approx(1024 * 44 * 0.63 * 0.68 / 2, rel=0.25)
    assert result["bottleneck"] == "core0.dma"


def test_results_give_the_share_of_the_peak_and_the_energy_of_commands():
    result = timed(RELU, "edge-npu", {})
    dram, seconds = result["memories"]["dram"], result["time_seconds"]
    assert dram["share_of_peak"] == pytest.approx(2**20 / 25.6e9 / seconds)
    assert 0.8 < dram["share_of_peak"] < 1 - 288 / 6246
    assert dram["bursts"] == 2**20 // 32
    assert dram["activates"] >= 2**20 // 2048
    wanted = 2**20 * 15.2 + 2**14 * (1562 + 1442) + dram["activates"] * 1739 + 4 * 15e9 * seconds
    assert result["energy_pj"]["dram"] == pytest.approx(wanted)


@pytest.mark.slow
def test_the_mapper_keeps_out_of_a_conflict():
    """Narrow tiles of `x` would come back to one bank for each of their rows."""
    total = {"op": "reduce_sum", "inputs": ["x"], "output": "y", "axis": [0]}
    workload = {"tensors": {"x": {"shape": [32, 128 * KIB]}}, "ops": [total]}
    settings = ON_DDR4 | {"hardware.scratchpad.bytes": 16 * KIB, "hardware.vector.lanes": 256}
    result = timed(workload, "edge-npu", settings)
    flat = timed(workload, "edge-npu", settings | {"hardware.memory.device": "flat"})
    blind = {"ops.y.schedule.mapping": flat["ops"][0]["mapping"]}
    assert (
        result["cycles"]["total"]
        < 0.9 * timed(workload, "edge-npu", settings | blind)["cycles"]["total"]
    )


@pytest.mark.parametrize("device", ["ddr4", "lpddr4", "hbm2"])
@pytest.mark.parametrize("interface", ["dma", "acp"])
def test_a_device_changes_no_value_and_values_change_no_cycle(device, interface):
    x, settings = normal((40, 300)), {"hardware.memory.device": device, "hardware.cores": 2}
    settings |= {"schedule.interface": interface, "schedule.staging": "in-place"}
    flip = {"op": "slice", "inputs": ["x"], "output": "y", "starts": [39, 3], "ends": [-99, 290]}
    workload = {"ops": [flip | {"steps": [-1, 1]}]}
    result = tilespad.run(workload, inputs={"x": x}, settings=settings)
    np.testing.assert_array_equal(result.outputs["y"], x[::-1, 3:290])
    assert timed(workload, "smv", settings, inputs={"x": x})["cycles"] == result.to_dict()["cycles"]


def device_keys():
    keys = memory(device="ddr4").model_dump()
    yield from (((key,), keys[key]) for key in DEVICE_KEYS[:2])
    yield from (((t, key), value) for t in DEVICE_KEYS[2:] for key, value in keys[t].items())


@pytest.mark.parametrize(("path", "value"), list(device_keys()), ids=lambda path: str(path)[:40])
def test_each_key_of_a_device_moves_a_result_and_is_in_the_manual(path, value):
    changed = value[:2] + value[:1:-1] if path[-1] == "mapping" else value * 4 or True
    for key in path[::-1]:
        changed = {key: changed}
    before = bench("ddr4", 64)
    after = resolve_hardware({"base": before.model_dump(), "memory": changed})
    cases = (
        [read(1, 40 * KIB)],
        [read(100, 64, 8 * KIB)],
        [read(100, 64, 32 * KIB)],
        [read(40, 1024, 256 * KIB)],
        [read(100, 64, 256 * KIB, writing=True)],
        [read(1, 16 * KIB), read(1, 16 * KIB, start=2**30, writing=True)],
    )

    def outcome(streams, hardware):
        tally = replayed(streams, hardware)
        return energy_pj(tally, hardware)["dram"] if path[0] == "energy" else tally.cycles.total()

    assert any(outcome(streams, before) != outcome(streams, after) for streams in cases)
    assert f"{path[-1]}`" in (ROOT / "docs/reference/hardware.md").read_text()


def test_a_device_sets_the_peak_whatever_was_inherited():
    assert memory("ascend-cloud", device="DDR4").gigabytes_per_second == pytest.approx(16 / 0.63)
    assert memory(device="hbm2", channels=16).gigabytes_per_second == 512
    assert memory("edge-npu", channels=2).gigabytes_per_second == 12.8
    assert memory("edge-npu", device="hbm2") == memory("edge-npu", device="hbm2", channels=8)
    assert memory("edge-npu", device="flat").gigabytes_per_second == 25.6
    own = RELU | {"hardware": {"memory": {"gigabytes_per_second": 1}}}
    assert timed(own, None, ON_DDR4)["peaks"]["dram_bytes_per_cycle"] == pytest.approx(16 / 0.63)


def test_channels_keep_their_speed_grade():
    peaks = [memory("ascend-910", channels=n).gigabytes_per_second for n in (16, 32, 64)]
    assert peaks == [600, 1200, 2400]


@pytest.mark.slow
@pytest.mark.parametrize("in_settings", [False, True])
def test_advice_doubles_the_bandwidth_of_another_speed_grade(in_settings, cli):
    own = "" if in_settings else "gigabytes_per_second = 2"
    Path("slow.toml").write_text(f'base = "ascend-mini"\n[memory]\ndevice = "ddr4"\n{own}')
    Path("relu.toml").write_text(tomlkit.dumps(RELU | {"schedule": {"staging": "in-place"}}))
    more = ["--set", "hardware.memory.gigabytes_per_second=2"] * in_settings
    options = ["--hardware", "slow.toml", "--timing-only", "--advise", "--json", "out.json"]
    cli("run", "relu.toml", *options, *more)
    advice = json.loads(Path("out.json").read_text())["advice"]
    (entry,) = (entry for entry in advice if entry["change"] == "Double the DRAM's bandwidth")
    assert entry["speedup"] == pytest.approx(2, rel=0.1)


def test_another_bandwidth_is_another_speed_grade():
    slow, quick = (
        timed(RELU, "edge-npu", {"hardware.memory.gigabytes_per_second": rate})["cycles"]["total"]
        for rate in (3.2, 12.8)
    )
    assert slow / quick == pytest.approx(4, rel=0.06)


def test_calibration_searches_with_the_rows_of_its_base():
    base = resolve_hardware({"base": "axi-dma", "clock_mhz": 1000, "memory": {"device": "ddr4"}})
    row = Measured("column", "line 2", read(1000, 8, 256 * KIB), {}, 1)
    values = values_of(base) | {"dma.outstanding_bursts": 64, "dma.read_descriptors": 64}
    (cycles,) = Estimator([row], base).cycles(values, [0])
    assert cycles == pytest.approx(1000 * 74 * 0.63 / DDR4_AWAKE, rel=0.02)  # tRC


@pytest.mark.parametrize(
    ("key", "value", "peak"), [("channels", 2, 20), ("timing_clocks.burst", 8, 8 / 0.63)]
)
def test_a_calibrated_file_has_the_peak_that_was_fitted(key, value, peak):
    base = resolve_hardware({"memory": {"device": "ddr4", "gigabytes_per_second": 10}})
    document = {
        "keys": {f"memory.{key}": {"value": value, "source": "fitted", "note": "fitted"}},
        "errors": {"held_out": {"rows": 1, "mean_error_percent": 0, "worst_error_percent": 0}},
        "warnings": [],
    }
    saved = tomlkit.loads(hardware_text(document, "own.toml", base, {}, "fitted")).unwrap()
    assert resolve_hardware(saved).memory.gigabytes_per_second == pytest.approx(peak)


def test_a_result_holds_its_whole_device():
    result = timed(column(256), "ascend-mini", ON_DDR4 | {"hardware.memory.timing_clocks.rp": 40})
    assert timed(column(256), result["hardware"], {})["cycles"] == result["cycles"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"device": "ddr5"}, "ddr4"),
        ({"device": ["ddr4"]}, "memory.device"),
        ({"channels": 2}, "no effect on a flat DRAM"),
        ({"device": "ddr4", "channels": 0}, "memory.channels"),
        ({"base": "edge-npu", "channels": "many"}, "memory.channels"),
        ({"device": "ddr4", "timing_clocks": {"trp": 3}}, "rp"),
        ({"device": "ddr4", "timing_clocks": {"rfc": 9000}}, "raise refi"),
        ({"device": "ddr4", "geometry": {"row_bytes": 100}}, "multiple of burst_bytes"),
        ({"device": "ddr4", "geometry": {"mapping": ["column", "bank"]}}, '"channel" once'),
        ({"device": "ddr4", "geometry": {"mapping": ["colum"]}}, "column"),
    ],
)
def test_bad_keys_say_what_to_mend(keys, said):
    with pytest.raises(tilespad.TilespadError, match=said):
        memory(**keys)


def test_going_back_to_flat_checks_the_energy_that_it_builds_on():
    with pytest.raises(tilespad.TilespadError, match="dram_pj_per_byte"):
        memory({"base": "edge-npu", "energy": {"dram_pj_per_byte": "much"}}, device="flat")
