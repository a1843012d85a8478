"""What one point makes of the keys that vary: which have nothing to act on there, and why."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypedDict

from tilespad._support.errors import TilespadError
from tilespad.accel.cost.matrix import SYSTOLIC, running_format
from tilespad.accel.counters.meters import HOST
from tilespad.accel.isa.dtypes import dtype_named
from tilespad.sim.inputs.op_names import OpNames
from tilespad.sim.inputs.settings import parts_of, schedule_key, spelling
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.run.bottleneck import busiest_by_kind
from tilespad.sim.studies.sweep.digests import digest
from tilespad.sim.studies.sweep.grid import root_of

# A pattern for the start of some paths, whether the point uses their part, and what to say if not.
_Rule = tuple[str, object, str]

_UNTILED = {"host": "runs on the host", "folded": "is folded into a constant", "view": "is a view"}
_ACCELERATOR = (
    r"schedule\.|hardware\.(cores|scratchpad|sram|vector\.(?!types)|matrix|dma|l2|acp|cache"
    r"|host\.(launch|pass|start|descriptor))"
)


class Usage(TypedDict):
    """It travels with a point's row, and is not saved with the sweep."""

    unused: dict[str, str]  # the reason, by path
    work: str  # equal where every unit works and waits as long
    busy_cycles: dict[str, int]  # the most of any unit, by its kind
    hit_lines: dict[str, int]  # by the path of a cache's size


def usage_of(paths: Iterable[str], result: dict[str, Any], workload: Workload) -> Usage:
    """For the run at one point."""
    rules = [(start, why) for start, is_used, why in _rules(result, workload) if not is_used]
    unused = {}
    for path in paths:
        key = schedule_key(path) or _canonical(path)
        reasons = (why for start, why in rules if re.match(start, key))
        if reason := _why_untiled(path, result, workload) or next(reasons, ""):
            unused[path] = reason
    working = {name: unit for name, unit in result["units"].items() if unit["busy_cycles"]}
    hits = {f"hardware.{c}.bytes": result["counters"][f"{c}_hit_lines"] for c in ("cache", "l2")}
    busy = dict(busiest_by_kind(working))
    work = digest(repr(working))[:16]
    return {"unused": unused, "work": work, "busy_cycles": busy, "hit_lines": hits}


def _canonical(path: str) -> str:
    """A format has several names."""
    table, _, name = spelling(path).rpartition(".")
    with suppress(TilespadError):
        if table == "hardware.matrix.rates":
            return f"{table}.{dtype_named(name)}"
    return spelling(path)


def _rules(result: dict[str, Any], workload: Workload) -> Iterator[_Rule]:
    """The more general reason comes first."""
    ops, hardware = result["ops"], workload.hardware
    tiled = [op for op in ops if op["placement"] == "accelerator"]
    listed = zip(ops, workload.graph.listed(), strict=True)
    nodes = [node for op, (node, _) in listed if op["placement"] in ("accelerator", "fused")]
    yield _ACCELERATOR, tiled, "no op runs on the accelerator"
    yield from _of_units(result, workload)
    yield from _of_memories(result, workload)

    loads = any(
        n.schedule.interface.of(x.name, writing=False) == "dma" for n in nodes for x in n.inputs
    )
    stores = any(
        n.schedule.interface.of(y.name, writing=True) == "dma" for n in nodes for y in n.outputs
    )
    yield r"hardware\.dma\.", loads or stores, "no operand uses the DMA"
    yield r"hardware\.dma\.(read_|flush_|realign_)", loads, "no input uses the DMA"
    yield r"hardware\.dma\.(write_|invalidate_)", stores, "no output uses the DMA"
    is_flushing = hardware.dma.flush_cycles_per_line or hardware.dma.invalidate_cycles_per_line
    yield r"hardware\.dma\.piece_bytes", is_flushing, "the DMA flushes nothing"

    copies = any(HOST in (way["source"], way["destination"]) for way in result["transfers"])
    on_host = any(op["placement"] == "host" for op in ops)
    in_place = any(node.schedule.staging != "copy" for node in nodes)
    has_blocks = hardware.host.threads > 1 or hardware.host.block != "auto"
    yield r"hardware\.host\.copy_", copies or on_host, "the host copies nothing"
    yield r"hardware\.host\.operation_", on_host, "no op runs on the host"
    yield r"hardware\.host\.descriptor_", in_place, "every op is staged by copying, not in place"
    yield r"hardware\.host\.block_cycles", has_blocks, "the host's one thread needs no blocks"

    is_split = any(len(op.get("cores", ())) > 1 for op in tiled)
    is_fused = any(op["placement"] == "fused" for op in ops)
    has_steps = any(op["tiles"].get("steps", 0) > 1 for op in tiled)
    spreading = r"schedule\.dealing|hardware\.(cores|sram\..+\.multicast)"
    yield spreading, is_split, "no op runs on more than one core"
    yield r"schedule\.fuse", is_fused, "no op is fused with another"
    buffers = r"hardware\.scratchpad\.buffers"
    planned = "the planner chooses the buffers; vary schedule.buffers to bind it"
    yield buffers, workload.schedule.plan == "ops", planned
    unset = [node.schedule for node in nodes if not node.schedule.given_buffers]
    yield buffers, unset, "schedule.buffers overrides it"
    yield buffers, any(s.tile != "best" for s in unset), 'tile = "best" chooses the buffers'
    yield rf"schedule\.(tile|buffers|overlap)|{buffers}", has_steps, "every op is a single tile"


def _of_units(result: dict[str, Any], workload: Workload) -> Iterator[_Rule]:
    busy = {name.rpartition(".")[2] for name, u in result["units"].items() if u["busy_cycles"]}
    yield r"hardware\.vector\.(?!types)", "vector" in busy, "no op uses the vector unit"
    yield r"hardware\.matrix\b", "matrix" in busy, "no op uses the matrix unit"
    matrix = workload.hardware.matrix
    formats = result["peaks"]["multiply_adds_per_cycle_by_format"]
    rated = {name for d in formats for name in (d, d.removeprefix("u"), running_format(matrix, d))}
    others = rf"hardware\.matrix\.rates\.(?!({'|'.join(rated)})$)"
    yield others, False, "the matrix unit multiplies nothing in that format"
    is_systolic = matrix.dataflow in SYSTOLIC
    yield r"hardware\.matrix\.latency_", not is_systolic, "a systolic array's follows from its size"
    yield r"hardware\.matrix\.(load_rows|packs_taps)", is_systolic, "only a systolic array has it"
    convolves = any("conv" in op["op"].lower() for op in result["ops"])
    yield r"hardware\.matrix\.packs_taps", convolves, "no op is a convolution"


def _of_memories(result: dict[str, Any], workload: Workload) -> Iterator[_Rule]:
    is_graph, counters = workload.schedule.plan == "graph", result["counters"]
    lends_latency = False
    for name, sram in workload.hardware.sram.items():
        keys, memory = rf"hardware\.sram\.{re.escape(name)}\.", result["memories"][name]
        is_used = memory["read_bytes"] + memory["written_bytes"] > 0
        lends_latency |= is_used and sram.shared and sram.latency_cycles is None
        shared = 'only schedule.plan = "graph" puts anything in a shared SRAM'
        yield keys, is_graph or not sram.shared, shared
        yield keys, is_used, f"nothing is put in the SRAM {name!r}"
    l2 = r"l2\.bytes" if lends_latency else r"l2\."
    cached, in_l2 = (
        counters[f"{c}_hit_lines"] + counters[f"{c}_miss_lines"] for c in ("cache", "l2")
    )
    by_port = in_l2 - counters["cache_miss_lines"]
    for keys, lines, part, interface in (
        (r"cache\.", cached, "the cache", '"cache"'),
        (r"acp\.", by_port, "the coherent port", '"acp"'),
        (l2, in_l2, "the L2", '"acp" or "cache"'),
    ):
        mend = 'only schedule.plan = "ops" uses the caches'
        mend = mend if is_graph else f"that takes schedule.interface = {interface}"
        yield rf"hardware\.{keys}", lines, f"no operand uses {part} ({mend})"


def _why_untiled(path: str, result: dict[str, Any], workload: Workload) -> str:
    """Why the op that the path names has no use for a schedule; empty if it has, or none is named."""
    if root_of(path) != "ops" or not schedule_key(path):
        return ""
    nodes = [node for node, _ in workload.graph.listed()]
    try:
        position, _ = OpNames(node.name for node in nodes).find(parts_of(path)[1:])
    except TilespadError:  # another setting has renamed it
        return ""
    op, label = result["ops"][position], nodes[position].label
    if op["placement"] == "fused":
        return f"{label} is part of op {op['fused_into']!r}"
    return f"{label} {fate}" if (fate := _UNTILED.get(op["placement"])) else ""
