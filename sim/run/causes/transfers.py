"""Why an op waits for a memory or a DMA."""

import math
from collections import defaultdict

from tilespad.accel.counters.meters import TransferKind
from tilespad.accel.spec.hardware import DRAM, Hardware
from tilespad.accel.spec.memories import memories_of, shared_memories
from tilespad.sim.run.bottleneck import bank_conflict, is_missing_rows, kind_of, unfetched
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.levers import CORE, Lever, together
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Plan

_CLOSE = 0.8
_Limits = dict[tuple[str, str], float]


def memory_finding(seen: Evidence) -> Finding:
    """For the DRAM or a shared SRAM."""
    tally, unit = seen.tally, seen.unit
    if unit != "memory":
        rate = memories_of(seen.hardware)[unit.removeprefix("sram.")].bytes_per_cycle
        why = (
            f"Its transfers take {tally.working[unit]:,} cycles of the bandwidth of {unit}, at "
            f"{rate:,} bytes a cycle"
        )
        return Finding("shared SRAM bandwidth", why, seen.on_chip(f"{unit} bandwidth"))
    if 2 * tally.events["exposed_fetch_cycles"] > tally.working[unit]:
        return _fetch(seen)
    if is_missing_rows(tally) and 2 * tally.working[unit] < tally.events["on_cores_cycles"]:
        return _row_misses(seen)
    return _dram_bandwidth(seen, tally.working[unit], _limits(seen))


def _fetch(seen: Evidence) -> Finding:
    events, hardware = seen.tally.events, seen.hardware
    waited, rate = events["exposed_fetch_cycles"], hardware.dram_bytes_per_cycle
    why = (
        f"The cores wait {waited:,} cycles for what is fetched ahead for it, and then run it in "
        f"{events['on_cores_cycles']:,}"
    )
    # A shared SRAM is filled by a DMA of its own.
    is_narrow = (
        not shared_memories(hardware) and _CLOSE * hardware.dma.bus_bytes * seen.cores < rate
    )
    levers = [together(*seen.on_chip("dram", *["bus"] * is_narrow))]
    if events["fetched_dram_bytes"] / rate < hardware.memory.latency_cycles:
        levers = seen.on_chip("latency")
    has_weights = any(tensor.constant for tensor in seen.op.group.inputs)
    return Finding("waits for weights" if has_weights else "waits for inputs", why, levers)


def _dram_bandwidth(seen: Evidence, cycles: float, limits: _Limits) -> Finding:
    size_bytes, rate = unfetched(seen.tally, "dram_bytes"), seen.hardware.dram_peak_bytes_per_cycle
    why = (
        f"It moves {size_bytes:,} bytes to and from the DRAM, which takes "
        f"{size_bytes / rate:,.0f} cycles at the peak of {rate:,.4g} bytes a cycle"
    )
    if waited := seen.tally.events["exposed_fetch_cycles"]:
        why += f", after waiting {waited:,} for what is fetched ahead"
    lever = _with_close_limits(seen, ("dram", ""), cycles, limits)
    return Finding("DRAM bandwidth", why, [lever])


def _row_misses(seen: Evidence) -> Finding:
    cycles = unfetched(seen.tally, "row_miss_cycles") * seen.dma_share
    why = f"A core's transfers wait {cycles:,.0f} cycles for the DRAM to close and open rows"
    names = ["row delays"]
    if conflict := bank_conflict(seen.tally):
        why += f", as a stride of {conflict['stride_bytes']:,} bytes keeps to a few banks"
        names.insert(0, "hash")
    return Finding("DRAM row misses", why, seen.on_chip(*names))


def dma_finding(seen: Evidence) -> Finding:
    """By the limit that alone would take longest over the op's transfers."""
    tally, dma, limits = seen.tally, seen.hardware.dma, _limits(seen)
    (limit, way), cycles = max(limits.items(), key=lambda item: item[1])
    if limit == "rows":
        return _row_misses(seen)
    if limit == "dram":
        return _dram_bandwidth(seen, cycles, limits)
    transfers, working = tally.transfers.total(), tally.working[seen.unit]
    size_bytes = sum(n * kind.runs * kind.run_bytes for kind, n in tally.transfers.items())
    run_bytes = round(size_bytes / sum(n * kind.runs for kind, n in tally.transfers.items()))
    levers = [_with_close_limits(seen, (limit, way), cycles, limits)]
    if limit == "flushes":
        what = "cache line flushes"
        detail = f"of which {min(cycles, working):,.0f} go to flushing and invalidating cache lines"
        levers = [*seen.in_schedule("acp"), *levers]
    elif limit == "set-up":
        what, detail = "DMA set-up", f"since each takes {dma.setup_cycles:,} to set up"
    elif limit == "port":
        what, detail = "coherent port bandwidth", f"line by line through the {way} interface"
    elif limit == "bus":
        what, detail = "DMA bus width", f"on a bus of {dma.bus_bytes:,} bytes"
    elif limit == "gaps":
        what, detail = "short DMA bursts", f"with a gap after each run of about {run_bytes:,} bytes"
    elif limit == "in flight":
        what = "short DMA bursts"
        burst_bytes = min(run_bytes, dma.burst_beats * dma.bus_bytes)
        detail = (
            f"with too few bursts of about {burst_bytes:,} bytes in flight for a latency of "
            f"{_latency_cycles(seen.hardware, way):,} cycles"
        )
        levers += seen.on_chip(_lever_name("latency", way))
    else:
        what = "memory latency"
        detail = f"since each waits out a latency of {_latency_cycles(seen.hardware, way):,}"
    why = (
        f"It moves {size_bytes:,} bytes in {transfers:,} transfer{'s' * (transfers != 1)}, and a "
        f"core's DMA works {working:,} cycles, {detail}"
    )
    return Finding(what, why, levers)


def _with_close_limits(
    seen: Evidence, first: tuple[str, str], cycles: float, limits: _Limits
) -> Lever | None:
    """Lifting one limit gains nothing if another lies just behind it."""
    close = [key for key, its in limits.items() if its >= _CLOSE * cycles and key[0] != "rows"]
    names = [_lever_name(*key) for key in (first, *close)]
    for unit, its in seen.tally.working.items():  # a memory serves all the cores
        if its >= _CLOSE * cycles and kind_of(unit) not in ("host", *CORE):
            names.append("dram" if unit == "memory" else f"{unit} bandwidth")
    return together(*seen.on_chip(*dict.fromkeys(names)))


def _lever_name(limit: str, way: str) -> str:
    if limit == "latency" and way != DRAM:
        return f"sram.{way} latency"
    return way if limit == "port" else limit


def in_place_cycles(seen: Evidence) -> float:
    """About how much longer a DMA would take if no tile were packed, not even a constant's."""
    added = 0.0
    for plan in seen.op.plans:
        for operand in (one for one in plan.operands if one.packed and one.role != "scratch"):
            is_load, times = operand.role == "input", _times_moved(plan, operand, seen.cores)
            for shape, count in operand.tile_shapes(plan.loops, plan.choice.tile):
                region = operand.region(shape)
                strided, packed = (
                    _cycles_of(TransferKind(is_load, DRAM, n, -(-region.size_bytes // n)), seen)
                    for n in (math.prod(region.runs[0]), 1)
                )
                added += times * count * (strided - packed)
    return added * seen.dma_share


def _times_moved(plan: Plan, operand: Operand, cores: int) -> float:
    """Each of its tiles: again for each turn of the other loops around it, and by every core."""
    own = operand.turns_with(plan.loops)
    depth = max((n for n, loop in enumerate(plan.nest, 1) if loop in own), default=0)
    turns = math.prod(plan.counts[loop] for loop in plan.nest[:depth])
    return max(turns, cores) / math.prod(plan.counts[loop] for loop in own)


def _cycles_of(kind: TransferKind, seen: Evidence) -> float:
    limits = _limits_of(kind, seen.hardware)
    return max(limits["bus"] + limits["gaps"], limits["in flight"], limits["flushes"])


def _limits(seen: Evidence) -> _Limits:
    """The cycles of one core's DMA under each limit alone, by limit and way."""
    tally, hardware = seen.tally, seen.hardware
    channels: dict[bool, _Limits] = {True: defaultdict(float), False: defaultdict(float)}
    for kind, count in tally.transfers.items():
        for limit, cycles in _limits_of(kind, hardware).items():
            way = kind.way if limit in ("port", "in flight", "latency") else ""
            channels[kind.is_load][limit, way] += count * cycles * seen.dma_share
    loads, stores = channels[True], channels[False]
    # The two channels work side by side, behind one queue.
    takes_turns = hardware.dma.port == "shared" or seen.steps_per_core <= 1
    summed = ("set-up", "flushes", "latency", *["bus"] * takes_turns)
    limits: dict[tuple[str, str], float] = {
        key: loads[key] + stores[key] if key[0] in summed else max(loads[key], stores[key])
        for key in (*loads, *stores)
    }
    from_dram = sum(n * k.runs * k.run_bytes for k, n in tally.transfers.items() if k.way == DRAM)
    own_cycles = tally.working["memory"] - tally.events["exposed_fetch_cycles"]
    limits["dram", ""] = own_cycles * seen.dma_share
    limits["rows", ""] = unfetched(tally, "row_miss_cycles") * seen.dma_share * bool(from_dram)
    return limits


def _limits_of(kind: TransferKind, hardware: Hardware) -> dict[str, float]:
    dma, size_bytes = hardware.dma, kind.runs * kind.run_bytes
    lines = kind.runs * -(-kind.run_bytes // hardware.memory.line_bytes)
    if kind.way != DRAM and kind.way not in memories_of(hardware):
        acp, cache = hardware.acp, hardware.cache
        width, in_flight = (
            (acp.bytes_per_cycle, acp.outstanding_lines)
            if kind.way == "acp"
            else (cache.bytes_per_cycle, cache.outstanding_misses)
        )
        return {"port": max(size_bytes / width, lines * hardware.l2.hit_cycles / in_flight)}
    latency, beats = _latency_cycles(hardware, kind.way), -(-kind.run_bytes // dma.bus_bytes)
    bursts = -(-beats // dma.burst_beats)
    turns = max(bursts / dma.outstanding_bursts, kind.is_load / dma.read_descriptors)
    per_line = dma.flush_cycles_per_line if kind.is_load else dma.invalidate_cycles_per_line
    gap = dma.read_descriptor_gap_cycles if kind.is_load else dma.write_descriptor_gap_cycles
    return {
        "bus": kind.runs * beats * (beats > 1 or not gap),
        "gaps": kind.runs * gap,
        "in flight": kind.runs * turns * latency,
        "set-up": dma.setup_cycles,
        "flushes": lines * per_line * (kind.way == DRAM),
        "latency": latency,
    }


def _latency_cycles(hardware: Hardware, way: str) -> int:
    if way == DRAM:
        return hardware.memory.latency_cycles
    return memories_of(hardware)[way].latency_cycles
