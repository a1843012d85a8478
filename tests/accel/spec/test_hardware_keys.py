"""Every hardware key has an effect, a line in the manual, and a mark in each preset."""

import re
import tomllib
from functools import cache

import pytest
from helpers import ROOT, scenario, timing

import tilespad
from tilespad.accel.spec.dram import DEVICE_KEYS
from tilespad.accel.spec.hardware import Area, Hardware, Scaling, Sram
from tilespad.accel.spec.presets import PRESETS
from tilespad.sim.inputs.workload import Request, open_workload

# A wide vector unit leaves the DMA as the limit.
AXI = {
    "hardware": "axi-dma",
    "hardware.vector.lanes": 256,
    "hardware.scratchpad.bytes_per_cycle": 512,
}
STRIDED = AXI | {"schedule.staging": "in-place"}
NAMED = {
    "hardware.sram.first": {"bytes": "32 KiB"},
    "hardware.sram.second": {"bytes": "8 KiB"},
}
# The product is too large for the cores' own SRAMs, and both cores read all of the second factor.
CHAIN = scenario("matmul", (128, 64), (64, 64))
CHAIN["ops"].append({"op": "matmul", "inputs": ["y", "x1"], "output": "z"})
SHARED = {
    "hardware": "edge-npu",
    "hardware.cores": 2,
    "hardware.memory.gigabytes_per_second": 2,
    "hardware.sram.own": {"bytes": "8 KiB"},
    "hardware.sram.global": {"bytes": "64 KiB", "shared": True, "bytes_per_cycle": 16},
    "schedule.tile": [16, 64],
    "schedule.buffers": 1,
}
# Workloads on smv, unless their settings name other hardware.
RUNS = {
    "relu": (scenario("relu", (5, 8196)), {}),
    "add": (scenario("add", (16384,), (16384,)), {}),
    "gelu": (scenario("gelu", (2048,)), {}),
    "tanh": (scenario("tanh", (2048,)), {}),
    "own": (scenario("by_top_bits", (2048,), dtype="uint8"), {}),
    "fp16": (scenario("relu", (2048,)), {"hardware.vector.format": "float16"}),
    "matmul": (scenario("matmul", (40, 64), (64, 24), dtype="float32"), {}),
    "int8": (scenario("matmul", (8, 8), (8, 8), dtype="int8"), {}),
    "int8 add": (scenario("add", (64,), (64,), dtype="int8"), {}),
    "int32": (scenario("matmul", (8, 8), (8, 8), dtype="int32"), {}),
    "int32 div": (scenario("div", (64,), (64,), dtype="int32"), {}),
    "fp8": (
        scenario("matmul", (8, 8), (8, 8), dtype="float8_e5m2"),
        {"hardware": "edge-npu", "schedule.plan": "ops"},
    ),
    "systolic": (scenario("matmul", (40, 64), (64, 24)), {"hardware.matrix.dataflow": "ws"}),
    "conv": (
        scenario("conv", (1, 3, 6, 6), (8, 3, 3, 3)),
        {"hardware.matrix.dataflow": "ws"},
    ),
    "tiled": (scenario("matmul", (16, 64), (64, 64)), {"schedule.tile": [16, 16]}),
    "softmax": (scenario("softmax", (8, 64)), {}),
    "host": (scenario("relu", (2048,), dtype="float64"), {}),
    "pool": (scenario("relu", (8192,)), {"hardware.host.threads": 2}),
    "acp": (scenario("relu", (8192,)), {"schedule.interface": "acp"}),
    "cache": (
        scenario("softmax", (1, 8192)),
        {"schedule.interface": "cache", "schedule.tile": 1024},
    ),
    "named": (scenario("relu", (5, 8196)), NAMED),
    "shared": (CHAIN, SHARED),
    "axi": (scenario("relu", (8, 4096)), AXI | {"schedule.tile": 4096}),
    "uneven bursts": (
        scenario("relu", (8, 1003)),
        STRIDED | {"schedule.tile": [4, 400], "hardware.dma.outstanding_bursts": 3},
    ),
    "short rows": (scenario("relu", (32, 203)), STRIDED | {"schedule.tile": [16, 96]}),
    "unaligned": (
        scenario("softmax", (2, 19)),
        STRIDED | {"schedule.tile": [1, 19], "schedule.overlap": False},
    ),
    "fast rows": (
        scenario("relu", (32, 203)),
        STRIDED | {"schedule.tile": [16, 96], "hardware.memory.latency_cycles": 2},
    ),
}
# For each key, a run and a value that changes it.
CASES = {
    "clock_mhz": ("relu", 500),
    "technology_nm": ("relu", 7),
    "cores": ("relu", 2),
    "scratchpad.count": ("add", 2),
    "scratchpad.bytes": ("relu", 8192),
    "scratchpad.alignment_elements": ("relu", 64),
    "scratchpad.buffers": ("relu", 2),
    "scratchpad.bytes_per_cycle": ("relu", 4),
    "memory.device": ("short rows", "ddr4"),
    "sram.NAME.bytes": ("named", 8192),
    "sram.NAME.holds": ("named", ["weights"]),
    "sram.NAME.shared": ("named", True),
    "sram.NAME.bytes_per_cycle": ("shared", 32),
    "sram.NAME.latency_cycles": ("shared", 5),
    "sram.NAME.multicast": ("shared", False),
    "sram.NAME.bank_bytes": ("named", 1024),
    "sram.NAME.pj_per_byte": ("shared", 1),
    "sram.NAME.leakage_mw": ("shared", 1),
    "vector.lanes": ("relu", 16),
    "vector.format": ("relu", "float16"),
    "matrix.rows": ("matmul", 4),
    "matrix.cols": ("matmul", 16),
    "matrix.dataflow": ("matmul", "ws"),
    "matrix.format": ("matmul", "float16"),
    "matrix.rates": ("matmul", {"float32": 2}),
    "matrix.latency_cycles": ("matmul", 1),
    "matrix.weight_buffers": ("systolic", 2),
    "matrix.arrays": ("matmul", 2),
    "matrix.efficiency": ("matmul", 0.5),
    "matrix.issue_cycles": ("matmul", 9),
    "matrix.least_row_elements": ("conv", 8),
    "matrix.load_rows_per_cycle": ("systolic", 4),
    "matrix.overlaps_transfers": ("tiled", False),
    "matrix.packs_taps": ("conv", False),
    "matrix.reloads_factors": ("tiled", True),
    "vector.sublanes": ("softmax", 4),
    "vector.reduce_cycles": ("softmax", 3),
    "host.start_cycles": ("relu", 9),
    "host.pass_cycles": ("softmax", 9),
    "vector.missing": ("tanh", ["divide"]),
    "vector.registers": ("gelu", 3),
    "vector.types": ("host", ["float64"]),
    "vector.interval_cycles.simple": ("relu", 2),
    "vector.interval_cycles.add": ("add", 2),
    "vector.interval_cycles.multiply": ("gelu", 2),
    "vector.interval_cycles.divide": ("tanh", 8),
    "vector.interval_cycles.special": ("gelu", 8),
    "vector.latency_cycles.simple": ("relu", 2),
    "vector.latency_cycles.add": ("add", 9),
    "vector.latency_cycles.multiply": ("gelu", 9),
    "vector.latency_cycles.divide": ("tanh", 99),
    "vector.latency_cycles.special": ("gelu", 99),
    "vector.interval_cycles.bits": ("own", 9),
    "vector.interval_cycles.table": ("own", 9),
    "vector.latency_cycles.bits": ("own", 99),
    "vector.latency_cycles.table": ("own", 99),
    "dma.bus_bytes": ("axi", 8),
    "dma.burst_beats": ("axi", 4),
    "dma.boundary_bytes": ("axi", 64),
    "dma.outstanding_bursts": ("axi", 1),
    "dma.read_descriptors": ("short rows", 8),
    "dma.port": ("axi", "shared"),
    "dma.setup_cycles": ("relu", 0),
    "dma.pipeline_cycles": ("axi", 5),
    "dma.address_interval_cycles": ("relu", 8),
    "dma.read_descriptor_gap_cycles": ("fast rows", 9),
    "dma.write_descriptor_gap_cycles": ("fast rows", 9),
    "dma.write_burst_gap_cycles": ("axi", 9),
    "dma.write_buffer_beats": ("uneven bursts", 0),
    "dma.realign_cycles": ("unaligned", 9),
    "dma.flush_cycles_per_line": ("relu", 1),
    "dma.invalidate_cycles_per_line": ("relu", 1),
    "dma.piece_bytes": ("relu", 1024),
    "memory.gigabytes_per_second": ("relu", 2),
    "memory.latency_cycles": ("relu", 200),
    "memory.write_latency_cycles": ("relu", 200),
    "memory.line_bytes": ("relu", 64),
    "l2.bytes": ("acp", 8192),
    "l2.hit_cycles": ("acp", 40),
    "acp.bytes_per_cycle": ("acp", 16),
    "acp.outstanding_lines": ("acp", 4),
    "cache.bytes": ("cache", 4096),
    "cache.bytes_per_cycle": ("cache", 8),
    "cache.hit_cycles": ("cache", 9),
    "cache.outstanding_misses": ("cache", 2),
    "host.threads": ("relu", 2),
    "host.launch_cycles": ("relu", 0),
    "host.copy_cycles_per_byte": ("relu", 1),
    "host.copy_cycles_per_run": ("relu", 1),
    "host.descriptor_cycles": ("short rows", 1),
    "host.operation_cycles": ("host", 1),
    "host.block": ("pool", 1024),
    "host.block_cycles": ("pool", 1),
    "energy.add_pj": ("add", 1),
    "energy.multiply_pj": ("gelu", 1),
    "energy.special_pj": ("gelu", 1),
    "energy.float16_factor": ("fp16", 1),
    "energy.float8_factor": ("fp8", 1),
    "energy.int8_add_pj": ("int8 add", 1),
    "energy.int8_multiply_pj": ("int8", 1),
    "energy.int32_add_pj": ("int8", 1),
    "energy.int32_multiply_pj": ("int32", 1),
    "energy.integer_divide_multiplies": ("int32 div", 1),
    "energy.control_pj_per_cycle": ("relu", 1),
    "energy.sram_pj_per_byte": ("relu", 1),
    "energy.sram_size_exponent": ("acp", 1),
    "energy.dram_pj_per_byte": ("relu", 1),
    "energy.host_pj_per_cycle": ("relu", 1),
    "energy.sram_leakage_mw_per_mib": ("relu", 1),
    "energy.lane_leakage_mw": ("relu", 1),
    **{f"area.{key}": ("int32" if "32" in key else "fp8", 1) for key in Area.model_fields},
    **{f"scaling.{key}": ("fp8", [[45, 1], [7, 1]]) for key in Scaling.model_fields},
}
WATCHED = {
    "area|technology": "area_mm2",
    "energy|pj_per_byte|leakage_mw|bank_bytes": "energy_pj",
    "clock_mhz": "time_seconds",
}
CHANGED_SRAM = {"named": "first", "shared": "global"}
MARKED = re.compile(r"[\w.]+ = [^#]+  # (published|measured|fitted|assumed)(: .+)?")


def keys_of(schema, prefix=""):
    for name, field in schema.model_fields.items():
        if hasattr(field.annotation, "model_fields"):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def value_lines(text):
    return [line for line in text.splitlines() if line and not line.startswith(("#", "[", "base "))]


def keys_in(table, prefix=""):
    for name, value in table.items():
        if isinstance(value, dict):
            yield from keys_in(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name


TABLES = ("sram", *(f"memory.{key}" for key in DEVICE_KEYS))  # test_dram.py has a device's keys
KEYS = [*(key for key in keys_of(Hardware) if key not in TABLES), *keys_of(Sram, "sram.NAME.")]


@cache
def unchanged(run):
    return timing(*RUNS[run])


@pytest.fixture
def changed_by(own_operators):
    tilespad.operator(lambda x: (x >> 6).lookup([3, 1, 4, 1]), name="by_top_bits")

    def result(key, more=None):
        run, value = CASES[key]
        workload, settings = RUNS[run]
        setting = f"hardware.{key}".replace("NAME", CHANGED_SRAM.get(run, ""))
        return timing(workload, settings | {setting: value} | (more or {}))

    return result


@pytest.mark.parametrize("key", sorted({*KEYS, *CASES}))
def test_each_key_moves_a_result(key, changed_by):
    assert key in CASES, f"add a case for {key}"
    changed = changed_by(key)
    # Sizes also feed leakage, which would hide a key that the timing ignores.
    watched = next((result for keys, result in WATCHED.items() if re.search(keys, key)), "cycles")
    assert changed[watched] != unchanged(CASES[key][0])[watched]


@pytest.mark.slow
@pytest.mark.parametrize("key", [key for key in CASES if not re.search("|".join(WATCHED), key)])
def test_the_search_for_the_best_tile_times_each_key_as_the_machine_does(key, changed_by):
    best, fit = (
        changed_by(key, {"schedule.plan": "ops", "schedule.tile": tile}) for tile in ("best", "fit")
    )
    found = [
        op["search"]["fit_cycles"] if "search" in op else op["cycles"]["total"]
        for op in best["ops"]
    ]
    assert sum(found) == fit["cycles"]["total"]


def test_the_manual_has_every_key():
    manual = (ROOT / "docs/reference/hardware.md").read_text(encoding="utf-8")
    rows = "".join(line for line in manual.splitlines() if line.startswith("| `"))
    names = {re.sub(r"(?<=_cycles)\.\w+", ".CLASS", key) for key in KEYS}
    assert [name for name in names if f"`{name}`" not in rows] == []


@pytest.mark.parametrize("preset", PRESETS)
def test_every_value_of_a_preset_is_marked(preset):
    lines = value_lines(PRESETS[preset].read_text(encoding="utf-8"))
    assert lines
    assert [line for line in lines if not MARKED.fullmatch(line)] == []


@pytest.mark.parametrize("preset", PRESETS)
def test_a_listed_preset_is_a_whole_hardware_file(preset, cli, tmp_path):
    code, text, _ = cli("list", "hardware", preset)
    assert code == 0
    assert all(map(MARKED.fullmatch, value_lines(text)))
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    named, saved = (open_workload(Request(RUNS["gelu"][0], h)) for h in (preset, "mine.toml"))
    assert (saved.hardware, saved.schedule) == (named.hardware, named.schedule)
    listed = {key for key in keys_in(tomllib.loads(text)) if not key.startswith("schedule.")}
    assert listed == set(keys_in(named.hardware.model_dump(exclude_unset=True)))


def test_an_inherited_value_is_listed_as_assumed(cli):
    assert "\nlanes = 8  # published\n" in cli("list", "hardware", "smv")[1]
    listed = cli("list", "hardware", "ascend-mini")[1]
    assert "\ncores = 2  # published\n" in listed
    assert "\nadd_pj = 0.9  # assumed: inherited from smv\n" in listed
    assert "\npipeline_cycles = 2  # assumed: inherited from axi-dma\n" in listed
