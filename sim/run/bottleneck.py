"""Which unit limits a run, and why, from the units' busy cycles and stalls."""

from tilespad.accel.counters.meters import Measurement, Meter

# Queues keep the DRAM a little short of the engines that wait on it, even when it is the limit.
_MEMORY_MARGIN = 0.9
_SATURATED = 0.5
_NOTABLE = 0.1  # a smaller stall is not given as the reason


def bottleneck_of(measurement: Measurement) -> tuple[str, str]:
    """The unit's name and one sentence about it."""
    total, compute = measurement.total_cycles, measurement.compute_cycles
    if not total:
        return "host", "There is no bottleneck: no op needs any cycles."
    host = measurement.meters["host"]
    host_cycles = total - host.stall_cycles["waiting_for_cores"]
    working = {
        name: meter.busy_cycles + meter.stall_cycles.get("scratchpad_bandwidth", 0)
        for name, meter in measurement.meters.items()
        if name.startswith("core")
    }
    if host_cycles > total - host_cycles or not working:
        return "host", _about_host(measurement, host, host_cycles)

    unit = max(working, key=working.__getitem__)
    memory = measurement.meters["memory"]
    if memory.busy_cycles >= max(_MEMORY_MARGIN * working[unit], _SATURATED * compute):
        unit, cycles, why = "memory", memory.busy_cycles, "the DRAM's bandwidth is used up"
    else:
        cycles, why = working[unit], _why(unit, measurement)
    return unit, (
        f"The bottleneck is {unit}, at work for {cycles / total:.0%} of the run and "
        f"{cycles / compute:.0%} of its compute phase: {why}."
    )


def _about_host(measurement: Measurement, host: Meter, host_cycles: int) -> str:
    staging = measurement.prep_cycles + measurement.finalization_cycles
    launching = measurement.events["launch_cycles"]
    work = {
        "preparing and gathering tiles": staging,
        "launching kernels": launching,
        "running ops that the accelerator cannot": host_cycles - staging - launching,
    }
    starved = host.stall_cycles.get("memory_bandwidth", 0) > _NOTABLE * host_cycles
    bound = ", held back by the DRAM's bandwidth" if starved else ""
    return (
        f"The bottleneck is the host, which takes {host_cycles / measurement.total_cycles:.0%} of "
        f"the run, mostly {max(work, key=work.__getitem__)}{bound}."
    )


def _why(unit: str, measurement: Measurement) -> str:
    meter = measurement.meters[unit]
    if not unit.endswith(".dma"):
        starved = meter.stall_cycles.get("scratchpad_bandwidth", 0)
        if starved > _NOTABLE * meter.busy_cycles:
            return f"it waits {starved:,} cycles for the scratchpad's bandwidth"
        return "the kernels' arithmetic takes longer than the transfers"
    engines = [other for name, other in measurement.meters.items() if name.endswith(".dma")]
    in_service = sum(e.busy_cycles + e.stall_cycles.get("memory_contention", 0) for e in engines)
    if 2 * measurement.events["flush_cycles"] > in_service:
        return "most of that goes to flushing and invalidating cache lines"
    return "moving tiles takes longer than computing on them"
