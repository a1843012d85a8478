"""Energy by component, from a run's counted events."""

from tilespad.accel.cost.matrix import MULTIPLY_ADD, multiply_adds_per_cycle
from tilespad.accel.counters.meters import Measurement
from tilespad.accel.spec.hardware import Hardware

_REFERENCE_SRAM_BYTES = 32 * 1024  # the size at which `sram_pj_per_byte` holds
_PJ_PER_MW_MICROSECOND = 1000


def energy_pj(measurement: Measurement, hardware: Hardware) -> dict[str, float]:
    """Picojoules for each component."""
    table, events, scratchpad = hardware.energy, measurement.events, hardware.scratchpad

    def sram_pj(moved_bytes: int, capacity_bytes: int) -> float:
        growth: float = (capacity_bytes / _REFERENCE_SRAM_BYTES) ** table.sram_size_exponent
        return moved_bytes * table.sram_pj_per_byte * growth

    operation_pj = {
        "simple": table.add_pj,
        "add": table.add_pj,
        "multiply": table.multiply_pj,
        "divide": table.special_pj,
        "special": table.special_pj,
        MULTIPLY_ADD: table.multiply_pj + table.add_pj,
    }
    units = {"vector": 0.0, "matrix": 0.0}
    for (cost_class, width_bytes), count in sorted(measurement.operations.items()):
        factor = table.float16_factor if width_bytes <= 2 else width_bytes / 4
        units["matrix" if cost_class == MULTIPLY_ADD else "vector"] += (
            count * operation_pj[cost_class] * factor
        )

    line_bytes = hardware.memory.line_bytes
    l2_bytes = (events["l2_hit_lines"] + events["l2_miss_lines"]) * line_bytes
    scratchpad_bytes = events["read_bytes"] + events["written_bytes"] + events["kernel_bytes"]
    core_leakage_mw = (
        scratchpad.count * scratchpad.bytes / 2**20 * table.sram_leakage_mw_per_mib
        + (hardware.vector.lanes + multiply_adds_per_cycle(hardware.matrix)) * table.lane_leakage_mw
    )
    microseconds = measurement.total_cycles / hardware.clock_mhz
    return units | {
        "scratchpad": sram_pj(scratchpad_bytes, scratchpad.bytes),
        "cache": sram_pj(l2_bytes, hardware.l2.bytes)
        + sram_pj(events["cache_bytes"], hardware.cache.bytes),
        "dram": (events["dram_bytes"] + events["host_dram_bytes"]) * table.dram_pj_per_byte,
        "host": events["host_thread_cycles"] * table.host_pj_per_cycle,
        "leakage": hardware.cores * core_leakage_mw * microseconds * _PJ_PER_MW_MICROSECOND,
    }
