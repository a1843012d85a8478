"""Why an op waits for a memory or a DMA."""

from collections import Counter

from tilespad.accel.counters.meters import TransferKind
from tilespad.accel.spec.hardware import DRAM, Hardware
from tilespad.accel.spec.memories import memories_of
from tilespad.sim.run.bottleneck import bank_conflict, is_missing_rows
from tilespad.sim.run.causes.evidence import Evidence, Finding

_EXPLAINED = 0.5  # of the DMA's cycles, by one of its limits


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
    exposed = tally.events["exposed_fetch_cycles"]
    if 2 * exposed > tally.working[unit]:
        why = (
            f"The cores wait {exposed:,} cycles for what is fetched ahead for it, and then run it "
            f"in {tally.events['on_cores_cycles']:,}"
        )
        is_narrow = seen.hardware.dma.bus_bytes * seen.cores < seen.hardware.dram_bytes_per_cycle
        return Finding("waits for weights", why, seen.on_chip(*["bus"] * is_narrow, "dram"))
    if is_missing_rows(tally) and 2 * tally.working[unit] < tally.events["on_cores_cycles"]:
        return _row_misses(seen)
    return _dram_bandwidth(seen)


def _dram_bandwidth(seen: Evidence) -> Finding:
    size_bytes, rate = seen.tally.events["dram_bytes"], seen.hardware.dram_peak_bytes_per_cycle
    why = (
        f"It moves {size_bytes:,} bytes to and from the DRAM, which takes "
        f"{size_bytes / rate:,.0f} cycles at the peak of {rate:,.4g} bytes a cycle"
    )
    return Finding("DRAM bandwidth", why, seen.on_chip("dram"))


def _row_misses(seen: Evidence) -> Finding:
    cycles = seen.tally.events["row_miss_cycles"] // seen.cores
    why = f"A core's transfers wait {cycles:,} cycles for the DRAM to close and open rows"
    names = ["row delays", "dram"]
    if conflict := bank_conflict(seen.tally):
        why += f", as a stride of {conflict['stride_bytes']:,} bytes keeps to a few banks"
        names.insert(0, "hash")
    return Finding("DRAM row misses", why, seen.on_chip(*names))


def dma_finding(seen: Evidence) -> Finding:
    """By the limit that alone would take longest over the op's transfers."""
    tally, hardware, dma = seen.tally, seen.hardware, seen.hardware.dma
    limits = _limits(seen)
    (limit, way), cycles = max(limits.items(), key=lambda item: item[1])
    transfers, working = tally.transfers.total(), tally.working[seen.unit]
    size_bytes = sum(n * kind.runs * kind.run_bytes for kind, n in tally.transfers.items())
    runs = sum(n * kind.runs for kind, n in tally.transfers.items())
    opening = f"The DMA works {working:,} cycles on {transfers:,} transfer{'s' * (transfers != 1)}"
    if cycles < _EXPLAINED * working and limits["latency", DRAM] > cycles / 2:
        limit, way = "latency", DRAM
    if limit == "rows":
        return _row_misses(seen)
    if limit == "dram":
        return _dram_bandwidth(seen)
    if limit == "flushes":
        why = f"{opening}, and spends {min(cycles, working):,.0f} flushing and invalidating cache lines"
        levers = [*seen.in_schedule("acp"), *seen.on_chip("flushes")]
        return Finding("cache line flushes", why, levers)
    if limit == "set-up":
        why = f"{opening}, each of which takes {dma.setup_cycles:,} cycles to set up"
        return Finding("DMA set-up", why, seen.on_chip("set-up"))
    if limit == "port":
        why = f"{opening} of {size_bytes:,} bytes in all, line by line through the {way} interface"
        return Finding("coherent port bandwidth", why, seen.on_chip(way))
    if limit == "bus":
        why = f"{opening} of {size_bytes:,} bytes in all, over a bus of {dma.bus_bytes:,} bytes"
        return Finding("DMA bus width", why, seen.on_chip("bus"))
    if limit == "gaps":
        why = f"{opening}, in {runs:,} runs of {size_bytes / runs:,.0f} bytes with a gap after each"
        return Finding("short DMA bursts", why, seen.on_chip("gaps"))
    latency = _latency_cycles(hardware, way)
    sooner = seen.on_chip("latency" if way == DRAM else f"sram.{way} latency")
    if limit == "in flight":
        why = (
            f"{opening}, in runs of {size_bytes / runs:,.0f} bytes; at most "
            f"{dma.outstanding_bursts:,} bursts of up to {dma.burst_beats * dma.bus_bytes:,} bytes "
            f"are in flight, too few for a latency of {latency:,} cycles"
        )
        return Finding("short DMA bursts", why, [*seen.on_chip("in flight"), *sooner])
    why = (
        f"{opening} of {size_bytes / transfers:,.0f} bytes on average, each of which waits out a "
        f"latency of {latency:,} cycles"
    )
    return Finding("memory latency", why, sooner)


def _limits(seen: Evidence) -> dict[tuple[str, str], float]:
    """The cycles of one core's DMA under each limit alone, by limit and way."""
    tally, hardware = seen.tally, seen.hardware
    channels: dict[bool, Counter[tuple[str, str]]] = {True: Counter(), False: Counter()}
    for kind, count in tally.transfers.items():
        for limit, cycles in _limits_of(kind, hardware).items():
            way = kind.way if limit in ("port", "in flight", "latency") else ""
            channels[kind.is_load][limit, way] += count * cycles / seen.cores  # type: ignore[assignment]
    loads, stores = channels[True], channels[False]
    # The two channels work side by side, behind one queue.
    summed = ("set-up", "flushes", "latency", *["bus"] * (hardware.dma.port == "shared"))
    limits: dict[tuple[str, str], float] = {
        key: loads[key] + stores[key] if key[0] in summed else max(loads[key], stores[key])
        for key in (*loads, *stores, ("latency", DRAM))
    }
    from_dram = sum(n * k.runs * k.run_bytes for k, n in tally.transfers.items() if k.way == DRAM)
    own_cycles = tally.working["memory"] - tally.events["exposed_fetch_cycles"]
    limits["dram", ""] = own_cycles / seen.cores
    limits["rows", ""] = tally.events["row_miss_cycles"] / seen.cores * bool(from_dram)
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
