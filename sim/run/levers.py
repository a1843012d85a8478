"""The changes of settings that a run can take. Ops' remedies name them, and advice tries them."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from tilespad._support.flags import set_flags
from tilespad.accel.cost.matrix import SYSTOLIC, rate_of
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import memories_of, shared_memories
from tilespad.accel.spec.presets.layers import overlaid
from tilespad.tiling.schedule import AUTO, Interfaces, Schedule

_INTERLEAVE_BYTES = 256


class Lever(NamedTuple):
    """One change."""

    change: str  # an order, as in "Double the cores"
    settings: Mapping[str, Any]
    targets: tuple[str, ...]  # the kinds of unit that it relieves, the main one first
    hardware: Hardware | None = None  # with the change


CORE = ("dma", "vector", "matrix")
TRAFFIC = ("memory", "dma")
VECTOR_PIN = "schedule.mapping.unit"


def in_sentence(change: str) -> str:
    """Without its capital."""
    return change[0].lower() + change[1:]


def together(*levers: Lever | None) -> Lever | None:
    """Those that the run can take, as one."""
    if len(found := [lever for lever in levers if lever]) < 2:
        return next(iter(found), None)
    change = " and ".join([found[0].change, *(in_sentence(lever.change) for lever in found[1:])])
    settings = {path: value for lever in found for path, value in lever.settings.items()}
    return Lever(change, settings, found[0].targets)


def op_path(names: Sequence[str], position: int) -> str:
    """An op in a setting: by its name, if no other has that and it can be typed."""
    name = names[position]
    is_plain = re.fullmatch(r"[\w/:.-]+", name) and "schedule" not in name.lower()
    return f"ops.{name if is_plain and names.count(name) == 1 else position}"


def typed(path: str, value: Any) -> str:
    """A setting as one word of a command line."""
    return shlex.quote(set_flags({path: value})[1])


def schedule_levers(schedule: Schedule, hardware: Hardware, ops: int) -> dict[str, Lever]:
    """By name. Keys that are "auto" are the planner's, and left to it."""
    found = {}

    def offer(name: str, change: str, targets: tuple[str, ...], **keys: Any) -> None:
        found[name] = Lever(change, {f"schedule.{k}": v for k, v in keys.items()}, targets)

    if schedule.plan == "ops":
        keys = {"plan": "graph"} | (
            {} if schedule.interface == Interfaces() else {"interface": "dma"}
        )
        if ops > 1:
            offer(
                "graph", "Plan the whole graph, keeping tensors on chip", ("host", *TRAFFIC), **keys
            )
        if schedule.interface.inputs != "acp":
            offer("acp", "Move tiles through the coherent port", ("dma",), interface="acp")
    if schedule.tile not in ("best", AUTO):
        offer("tiles", "Search for the best tiles", (*CORE, "memory", "host"), tile="best")
    if schedule.tile != "best" and (schedule.buffers or hardware.scratchpad.buffers) == 1:
        offer("buffers", "Use two buffers for each operand", CORE, buffers=2)
    if not schedule.overlap:
        offer("overlap", "Let loads overlap stores", ("dma",), overlap=True)
    if schedule.fuse is False and ops > 1:
        offer("fuse", "Fuse ops, which may change rounding", (*TRAFFIC, "host"), fuse=True)
    if schedule.staging == "copy":
        offer(
            "in place", "Stage in place, without the host's copies", ("host",), staging="in-place"
        )
    elif schedule.staging != AUTO:
        offer("copy", "Have the host copy tiles together", ("dma", "memory"), staging="copy")
    return found


class HardwareLevers:
    """Each is checked when it is first asked for."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._changes = {change[0]: change[1:] for change in _changes(hardware)}
        self.get: Callable[[str], Lever | None] = cache(self._checked)

    def all(self) -> list[Lever]:
        """Those with a name that the hardware can take."""
        return list(filter(None, map(self.get, self._changes)))

    def _checked(self, name: str) -> Lever | None:
        if name not in self._changes:
            return None
        change, targets, keys = self._changes[name]
        return self.custom(change, targets, keys)

    def custom(
        self, change: str, targets: tuple[str, ...], keys: Mapping[str, Any]
    ) -> Lever | None:
        """None if the hardware has these keys already, or cannot take them."""
        tables = dict(self._hardware)
        for path, value in keys.items():
            table, *parts = path.split(".")
            for part in reversed(parts):
                value = {part: value}
            tables[table] = overlaid(_plain(tables[table]), value) if parts else value
        try:
            changed = Hardware.model_validate(tables)
        except ValidationError:
            return None
        if dict(changed) == dict(self._hardware):
            return None
        return Lever(change, {f"hardware.{k}": v for k, v in keys.items()}, targets, changed)

    def rate(self, dtype: str) -> Lever | None:
        """For one format of the matrix unit."""
        products, passes = rate_of(self._hardware.matrix, dtype)
        rate = 2 * products if passes == 1 else 1 if passes < 4 else 1 / (passes // 2)
        change = f"Raise the matrix unit's rate for {dtype}"
        return self.custom(change, ("matrix",), {f"matrix.rates.{dtype}": rate})


hardware_levers = lru_cache(maxsize=4)(HardwareLevers)


def _plain(table: Any) -> Any:
    if isinstance(table, BaseModel | Mapping):
        return {key: _plain(value) for key, value in dict(table).items()}
    return table


_Change = tuple[str, str, tuple[str, ...], dict[str, Any]]  # its name, then as for `custom`


def _changes(hardware: Hardware) -> Iterator[_Change]:
    def scaled(factor: float, *paths: str) -> dict[str, Any]:
        keys = {}
        for path in paths:
            value: Any = hardware
            for part in path.split("."):
                value = value[part] if isinstance(value, dict) else getattr(value, part)
            keys[path] = type(value)(factor * value)
        return keys

    own = [f"sram.{name}.bytes" for name, sram in hardware.sram.items() if not sram.shared]
    # The peak too, since one among the request's own settings would hold the channels back.
    dram = ["memory.channels"] * bool(hardware.memory.geometry) + ["memory.gigabytes_per_second"]
    lanes = "vector.lanes", "scratchpad.bytes_per_cycle"
    in_flight = "dma.outstanding_bursts", "dma.read_descriptors"
    doubled: tuple[Any, ...] = (
        ("cores", "the cores", ("vector", "matrix", "dma"), "cores"),
        ("threads", "the host's threads", ("host",), "host.threads"),
        ("scratchpads", "the scratchpads' size", TRAFFIC, *(own or ["scratchpad.bytes"])),
        ("bus", "the DMA's bus", ("dma",), "dma.bus_bytes"),
        ("in flight", "the DMA's bursts and descriptors in flight", ("dma",), *in_flight),
        ("acp", "the coherent port", ("dma",), "acp.bytes_per_cycle", "acp.outstanding_lines"),
        (
            "cache",
            "the cache's port",
            ("dma",),
            "cache.bytes_per_cycle",
            "cache.outstanding_misses",
        ),
        ("dram", "the DRAM's bandwidth", TRAFFIC, *dram),
        ("lanes", "the lanes, and the bandwidth that feeds them", ("vector",), *lanes),
        ("feed", "the scratchpads' bandwidth", ("vector",), "scratchpad.bytes_per_cycle"),
        ("sublanes", "the rows that the lanes reduce at once", ("vector",), "vector.sublanes"),
        ("array", "both sides of the matrix unit", ("matrix",), "matrix.rows", "matrix.cols"),
        ("rows", "the matrix unit's rows", ("matrix",), "matrix.rows"),
        ("cols", "the matrix unit's columns", ("matrix",), "matrix.cols"),
        ("arrays", "the arrays in each core", ("matrix",), "matrix.arrays"),
    )
    for name, what, targets, *paths in doubled:
        yield name, f"Double {what}", targets, scaled(2, *paths)
    gaps = "dma.read_descriptor_gap_cycles", "dma.write_descriptor_gap_cycles"
    flushes = "dma.flush_cycles_per_line", "dma.invalidate_cycles_per_line"
    copies = "host.copy_cycles_per_byte", "host.copy_cycles_per_run"
    depths = (
        f"vector.latency_cycles.{name}" for name, n in hardware.vector.latency_cycles if n > 1
    )
    halved: tuple[Any, ...] = (
        ("launch", "the cost of a launch", ("host",), "host.launch_cycles", "host.pass_cycles"),
        ("start", "the cost of starting the program", ("host",), "host.start_cycles"),
        ("descriptors", "the cost of a descriptor", ("host",), "host.descriptor_cycles"),
        ("copies", "the cost of the host's copies", ("host",), *copies),
        ("operations", "the cost of the host's arithmetic", ("host",), "host.operation_cycles"),
        ("set-up", "the DMA's set-up", ("dma",), "dma.setup_cycles"),
        ("gaps", "the gaps between the DMA's descriptors", ("dma",), *gaps),
        ("flushes", "the cost of flushing a line", ("dma",), *flushes),
        ("latency", "the DRAM's latency", TRAFFIC, "memory.latency_cycles"),
        ("depth", "the vector unit's latencies", ("vector",), *depths),
        ("reductions", "the cost of reducing across lanes", ("vector",), "vector.reduce_cycles"),
        ("issue", "the matrix unit's cost for each tile", ("matrix",), "matrix.issue_cycles"),
    )
    for name, what, targets, *paths in halved:
        keys = {path: half for path, half in scaled(0.5, *paths).items() if half}
        yield name, f"Halve {what}", targets, keys
    yield from _matrix_changes(hardware, scaled)
    yield from _memory_changes(hardware)


def _matrix_changes(hardware: Hardware, scaled: Callable[..., dict[str, Any]]) -> Iterator[_Change]:
    matrix, target = hardware.matrix, ("matrix",)
    if not matrix.overlaps_transfers:
        keys: dict[str, Any] = {"matrix.overlaps_transfers": True}
        yield "matrix overlap", "Let the matrix unit work beside the DMA", ("matrix", "dma"), keys
    if matrix.dataflow not in SYSTOLIC:
        yield (
            "pipeline",
            "Halve the matrix unit's depth",
            target,
            scaled(0.5, "matrix.latency_cycles"),
        )
        return
    for dataflow, held in zip(SYSTOLIC, ("weight", "output", "input"), strict=True):
        yield dataflow, f"Make the array {held}-stationary", target, {"matrix.dataflow": dataflow}
    yield "folds", "Overlap the array's folds", target, {"matrix.weight_buffers": 2}
    yield "taps", "Sum over taps and channels together", target, {"matrix.packs_taps": True}
    keys = scaled(2, "matrix.load_rows_per_cycle")
    yield "loading", "Load the array twice as fast", target, keys


def _memory_changes(hardware: Hardware) -> Iterator[_Change]:
    for memory in shared_memories(hardware):
        unit, what = f"sram.{memory.name}", f"the shared SRAM {memory.name}"
        keys: dict[str, Any] = {f"{unit}.bytes": 2 * memory.size_bytes}
        yield f"{unit} size", f"Double the size of {what}", TRAFFIC, keys
        keys = {f"{unit}.bytes_per_cycle": 2 * memory.bytes_per_cycle}
        yield f"{unit} bandwidth", f"Double the bandwidth of {what}", (unit, "dma"), keys
        keys = {f"{unit}.latency_cycles": memory.latency_cycles // 2}
        yield f"{unit} latency", f"Halve the latency of {what}", ("dma",), keys
    if not shared_memories(hardware) and "shared" not in (memories := memories_of(hardware)):
        size_bytes = 4 * hardware.cores * sum(memory.size_bytes for memory in memories.values())
        keys = {"sram.shared.shared": True, "sram.shared.bytes": size_bytes}
        yield "shared", "Add a shared SRAM of four times the cores' own", TRAFFIC, keys
    if not (geometry := hardware.memory.geometry):
        return
    yield (
        "hash",
        "Hash the DRAM's addresses over its banks",
        TRAFFIC,
        {"memory.geometry.hashed": True},
    )
    granule = math.gcd(max(1, _INTERLEAVE_BYTES // geometry.burst_bytes), geometry.row_bursts)
    keys = {
        "memory.geometry.mapping": [
            f"column:{granule}",
            "channel",
            "group",
            "column",
            "bank",
            "rank",
        ]
    }
    if geometry.bank_groups > 1 or geometry.mapping[:2] != (f"column:{granule}", "channel"):
        yield "interleave", "Interleave the DRAM's channels and bank groups finely", TRAFFIC, keys
    timing = hardware.memory.timing_clocks
    assert timing
    keys = {f"memory.timing_clocks.{key}": getattr(timing, key) / 2 for key in ("rcd", "rp", "ras")}
    yield "row delays", "Halve the DRAM's delays for a row", TRAFFIC, keys
