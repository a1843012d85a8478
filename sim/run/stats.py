"""Adds the ops' measurements up into a result. docs/results.md describes its keys."""

from typing import Any

from tilespad._support.version import FORMAT, VERSION
from tilespad.accel.cost.matrix import MULTIPLY_ADD, multiply_adds_per_cycle
from tilespad.accel.counters.energy import energy_pj
from tilespad.accel.counters.meters import Measurement, Meter
from tilespad.accel.machine.compute import UNITS
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Tensor
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Node
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.planner import Planned
from tilespad.sim.run.accuracy import Accuracy
from tilespad.sim.run.bottleneck import bottleneck_of
from tilespad.sim.run.timeline import Timeline

_LINE_COUNTERS = ("l2_hit_lines", "l2_miss_lines", "cache_hit_lines", "cache_miss_lines")


class Statistics:
    """The run so far."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._total = Measurement()
        cores = range(workload.hardware.cores)
        names = ["host", "memory", *(f"core{n}.{kind}" for n in cores for kind in ("dma", *UNITS))]
        self._total.meters = {name: Meter() for name in names}
        self._timeline = Timeline()
        self._ops: dict[Node, dict[str, Any]] = {}

    @property
    def now(self) -> int:
        """The cycle at which the next op starts."""
        return self._total.total_cycles

    def add(
        self, group: Group, planned: Planned, measurement: Measurement, accuracy: Accuracy | None
    ) -> None:
        """Append a group. Its first node gets the cycles, and every node the accuracy."""
        first = group.nodes[0]
        for node in group.nodes:
            entry = self._ops[node] = {
                "name": node.name,
                "op": node.operator.name,
                "placement": group.placement if node is first else "fused",
                "inputs": [_tensor_entry(tensor) for tensor in node.inputs],
                "outputs": [_tensor_entry(tensor) for tensor in node.outputs],
                "start_cycle": self.now,
                **_metrics(
                    measurement if node is first else Measurement(), self._workload.hardware
                ),
                "tiles": _tiles_entry(planned) if node is first else {"count": 0, "shape": []},
            }
            if node is not first:
                entry["fused_into"] = first.name
            elif measurement.total_cycles:
                entry["bottleneck"] = bottleneck_of(measurement)[0]
            if node.lowering.is_estimated and group.placement == "host":
                entry["estimated"] = True
            if node is first and planned.searches:
                entry["search"] = _search_entry(planned, measurement)
            if reason := "; ".join(filter(None, (node.reason, group.reason))):
                entry["reason"] = reason
            if node.schedule != self._workload.schedule:
                entry["schedule"] = node.schedule.model_dump(mode="json")
            if accuracy is not None:
                entry["accuracy"] = accuracy._asdict()
        self._timeline.add(first.name, self.now, measurement)
        _accumulate(self._total, measurement)

    def result(self) -> dict[str, Any]:
        """The finished result."""
        workload, total = self._workload, self._total
        unit, sentence = bottleneck_of(total)
        return {
            "format": FORMAT,
            "program": {"name": "tilespad", "version": VERSION},
            "workload": workload.name,
            **_metrics(total, workload.hardware),
            "peaks": _peaks(workload.hardware),
            "bottleneck": unit,
            "bottleneck_reason": sentence,
            "units": {
                name: _unit_entry(name, meter, total) for name, meter in total.meters.items()
            },
            "ops": [self._ops[node] for node in workload.graph.nodes],
            "notes": list(workload.notes),
            "hardware_name": workload.hardware_name,
            "hardware": workload.hardware.model_dump(mode="json"),
            "schedule": workload.schedule.model_dump(mode="json"),
            "precision": workload.precision,
            "timeline": self._timeline.to_dict(),
        }


def _accumulate(total: Measurement, part: Measurement) -> None:
    total.prep_cycles += part.prep_cycles
    total.compute_cycles += part.compute_cycles
    total.finalization_cycles += part.finalization_cycles
    total.scratchpad_peak_bytes = max(total.scratchpad_peak_bytes, part.scratchpad_peak_bytes)
    total.events.update(part.events)
    total.operations.update(part.operations)
    for name, meter in part.meters.items():
        total.meters[name].busy_cycles += meter.busy_cycles
        for cause, cycles in meter.stall_cycles.items():
            total.meters[name].stall_cycles[cause] += cycles


def _metrics(measurement: Measurement, hardware: Hardware) -> dict[str, Any]:
    """What an op and the whole run both report."""
    events, energy = measurement.events, energy_pj(measurement, hardware)
    multiply_adds = sum(
        n for (kind, _), n in measurement.operations.items() if kind == MULTIPLY_ADD
    )
    return {
        "cycles": {
            "total": measurement.total_cycles,
            "tensor_prep": measurement.prep_cycles,
            "compute": measurement.compute_cycles,
            "finalization": measurement.finalization_cycles,
        },
        "time_seconds": measurement.total_cycles / hardware.clock_mhz / 1e6,
        "traffic_bytes": {"read": events["read_bytes"], "written": events["written_bytes"]},
        "scratchpad_peak_bytes": measurement.scratchpad_peak_bytes,
        "energy_pj": {"total": sum(energy.values()), **energy},
        "counters": {
            "vector_operations": measurement.operations.total() - multiply_adds,
            "multiply_adds": multiply_adds,
            "dram_bytes": events["dram_bytes"],
            "flush_cycles": events["flush_cycles"],
            **{name: events[name] for name in _LINE_COUNTERS},
        },
    }


def _peaks(hardware: Hardware) -> dict[str, float]:
    """The roofs of a roofline, for all cores together and data no wider than the units."""
    return {
        "vector_operations_per_cycle": hardware.cores * hardware.vector.lanes,
        "multiply_adds_per_cycle": hardware.cores * multiply_adds_per_cycle(hardware.matrix),
        "dram_bytes_per_cycle": hardware.dram_bytes_per_cycle,
    }


def _unit_entry(name: str, meter: Meter, total: Measurement) -> dict[str, Any]:
    stalls = dict(meter.stall_cycles)
    if name != "host":  # a core that had no tile of an op was idle throughout it
        uncounted = total.compute_cycles - meter.busy_cycles - sum(stalls.values())
        stalls["idle"] = stalls.get("idle", 0) + uncounted
    listed = {cause: stalls[cause] for cause in sorted(stalls) if stalls[cause]}
    return {"busy_cycles": meter.busy_cycles, "stall_cycles": listed}


def _tiles_entry(planned: Planned) -> dict[str, Any]:
    if not planned.plans:
        return {"count": 0, "shape": []}
    first = planned.plans[0]
    return {
        "count": sum(plan.output_tiles for plan in planned.plans),
        "shape": list(first.output_tile),
        "buffers": first.choice.buffers,
        "steps": sum(plan.steps for plan in planned.plans),
    }


def _search_entry(planned: Planned, measurement: Measurement) -> dict[str, int]:
    searches = planned.searches
    return {
        "fit_cycles": measurement.total_cycles + sum(s.fit_cycles - s.cycles for s in searches),
        "points": sum(search.points for search in searches),
        "simulated": sum(search.simulated for search in searches),
    }


def _tensor_entry(tensor: Tensor) -> dict[str, Any]:
    return {"name": tensor.name, "shape": list(tensor.shape), "dtype": tensor.dtype}
