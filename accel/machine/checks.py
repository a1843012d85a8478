"""Closing a segment's books: the memories' busy cycles, and the sums that must hold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from tilespad._support.errors import InvariantError
from tilespad.accel.cost.transfers import whole_cycles
from tilespad.accel.counters.meters import Meter, Tally
from tilespad.accel.machine.unit import Run
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories


def memory_cycles(
    events: Counter[str], hardware: Hardware, of_host: str = "competing_host_bytes"
) -> dict[str, int]:
    """How long the DRAM and each shared SRAM take over the bytes, by unit."""
    dram_bytes = events["dram_bytes"] + events[of_host]
    cycles = {"memory": whole_cycles(dram_bytes / hardware.dram_peak_bytes_per_cycle)}
    for memory in shared_memories(hardware):
        unit = f"sram.{memory.name}"
        cycles[unit] = whole_cycles(events[unit] / memory.bytes_per_cycle)
    return cycles


def check_bandwidth(events: Counter[str], hardware: Hardware, elapsed_cycles: int) -> None:
    """No memory moved more in that time than it can."""
    for unit, cycles in memory_cycles(events, hardware, "host_dram_bytes").items():
        if cycles > elapsed_cycles:
            raise InvariantError(
                f"the bandwidth of {unit} is exceeded: {cycles} cycles' bytes in {elapsed_cycles}"
            )


def close_books(run: Run, fetched: Mapping[int, Tally], end: int) -> None:
    """Add up the ops and their fetches, and check that they and every unit account for each cycle."""
    measurement, total = run.measurement, run.measurement.total
    for op, tally in enumerate(measurement.tallies):
        total.add(tally)
        tally.working.update(memory_cycles(tally.events, run.hardware))
        if op in fetched:
            total.add(fetched[op])
            # A fetch limits its op only in the cycles that it owns, which the clock has counted.
            tally.add(replace(fetched[op], working=Counter(), transfers=Counter()))
            for event in ("dram_bytes", "row_miss_cycles"):
                tally.events[f"fetched_{event}"] = fetched[op].events[event]
    if measurement.total_cycles != end:
        raise InvariantError(f"the ops own {measurement.total_cycles} cycles, out of {end}")
    check_bandwidth(total.events, run.hardware, end)

    meters, compute_cycles = measurement.meters, total.cycles["compute"]
    for name, meter in meters.items():
        meter.idle_until(end, "waiting_for_cores" if name == "host" else "idle")
    for name, cycles in memory_cycles(total.events, run.hardware).items():
        meter = meters[name] = Meter()
        meter.busy_cycles = total.working[name] = cycles
        meter.stall_cycles["idle"] = compute_cycles - cycles
    for name, meter in meters.items():
        period = end if name == "host" else compute_cycles
        parts = [meter.busy_cycles, *meter.stall_cycles.values()]
        if min(parts) < 0 or sum(parts) != period:
            raise InvariantError(
                f"{name} was busy for {meter.busy_cycles} cycles and stalled for "
                f"{dict(meter.stall_cycles)}, out of {period}"
            )
