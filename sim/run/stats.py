"""Adds the ops' measurements up into a result. docs/reference/results.md describes its keys."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

from tilespad._support import limits
from tilespad._support.structure import (
    HardwareEntry,
    MappingEntry,
    MemoryEntry,
    Metrics,
    OpAccuracyEntry,
    OpEntry,
    Peaks,
    SavedResult,
    TensorEntry,
    TilesEntry,
    TransferEntry,
    UnitEntry,
)
from tilespad._support.version import FORMAT, VERSION
from tilespad.accel.cost.kernels import UNITS
from tilespad.accel.cost.matrix import MULTIPLY_ADD, listed_rate, multiply_adds_per_cycle
from tilespad.accel.counters.area import area_mm2
from tilespad.accel.counters.energy import dram_commands, energy_pj
from tilespad.accel.counters.meters import Measurement, Meter, OpTimes, Tally
from tilespad.accel.isa.dtypes import INTEGERS
from tilespad.accel.isa.primitives import LANE_MULTIPLY_ADD
from tilespad.accel.isa.stages import CoreStage
from tilespad.accel.spec.hardware import DRAM, Hardware
from tilespad.accel.spec.memories import memories_of, shared_memories
from tilespad.ops.language.patterns import Lowering, Tensor
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Node
from tilespad.sim.inputs.onnx_import.hosted import Hosted
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.pinning import reporter
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.accuracy import Accuracy, entry_for
from tilespad.sim.run.bottleneck import (
    bank_conflict,
    bottleneck_of,
    bottleneck_reason,
    run_bottleneck,
)
from tilespad.sim.run.causes.verdict import Causes
from tilespad.sim.run.contents import Contents
from tilespad.sim.run.hints import hint_for, notes_on_srams, widenings
from tilespad.sim.run.liveness import DramUse
from tilespad.sim.run.timeline import Timeline
from tilespad.tiling.plan import Plan

_MW_PER_PJ_PER_SECOND = 1e-9


class Statistics:
    """The run so far."""

    def __init__(self, workload: Workload, groups: Sequence[Group], *, causes: bool) -> None:
        self._workload = workload
        self._reported = reporter(workload.graph, groups)
        hardware = workload.hardware
        names = ["host", "memory"]
        names += [
            f"sram.{m.name}{part}" for m in shared_memories(hardware) for part in ("", ".dma")
        ]
        names += [f"core{n}.{kind}" for n in range(hardware.cores) for kind in ("dma", *UNITS)]
        self._meters = {name: Meter() for name in names}
        self._total = Tally(working=Counter(dict.fromkeys(names, 0)))
        self._timeline = Timeline()
        self._contents = Contents()
        self._dram = DramUse(workload.graph)
        self._nodes = {node.outputs: node for node in workload.graph.nodes}  # with their pins
        self._shown = [(node, workload.graph.nodes[n]) for node, n in workload.graph.listed()]
        self._positions = {working: n for n, (_, working) in enumerate(self._shown)}
        self._positions |= {node: n for n, (node, _) in enumerate(self._shown)}
        names = [node.name for node, _ in self._shown]
        self._causes = Causes(workload, groups, names) if causes else None
        self._ops: dict[Node, OpEntry] = {}
        self._useful_multiply_adds: Counter[str] = Counter()  # by format
        self._host_multiply_adds = 0
        self._widenings: dict[str, None] = {}  # notes, once each and in order

    @property
    def now(self) -> int:
        """The cycle at which the next segment starts."""
        return self._total.cycles.total()

    def place_of(self, node: Node) -> int:
        """Among the result's ops. An implied view or constant has none, and does no work."""
        return self._positions.get(self._nodes[node.outputs], -1)

    def add(
        self,
        ops: Sequence[PlannedOp],
        measurement: Measurement,
        accuracies: Mapping[int, Accuracy | None],
    ) -> None:
        """Append a segment. A group's first node gets the cycles, and every node the accuracy."""
        for number, op in enumerate(ops):
            times = OpTimes(*(self.now + cycle for cycle in measurement.times[number]))
            self._dram.add(op, times)
            tally = measurement.tallies[number]
            self._useful_multiply_adds.update(_useful_multiply_adds(op, tally))
            for node in (self._nodes[node.outputs] for node in op.group.nodes):
                entry = self._ops[node] = self._entry(node, op, tally, times)
                if entry["placement"] == "host":
                    entry["counters"]["multiply_adds"] = count = _on_host(op.group.lowering)
                    self._host_multiply_adds += count
                if (accuracy := accuracies.get(number)) is not None:
                    entry["accuracy"] = cast(OpAccuracyEntry, entry_for(op.group, accuracy))
        first = next((number for number, op in enumerate(ops) if op.plans), 0)
        self._timeline.add(self.now, measurement, first, ops[first].group.nodes[0].name)
        leaders = [self._nodes[op.group.nodes[0].outputs] for op in ops]
        self._contents.add(self.now, measurement, leaders)
        self._total.add(measurement.total)
        for name, meter in measurement.meters.items():
            self._meters[name].add(meter)

    def _entry(self, node: Node, op: PlannedOp, tally: Tally, times: OpTimes) -> OpEntry:
        group, workload = op.group, self._workload
        is_first = node.outputs == group.nodes[0].outputs
        tally = tally if is_first else Tally()
        entry: OpEntry = {
            "name": node.name,
            "op": node.operator.name,
            "placement": group.placement if is_first else "fused",
            "inputs": [_tensor_entry(tensor) for tensor in node.inputs],
            "outputs": [_tensor_entry(tensor) for tensor in node.outputs],
            "start_cycle": times.start,
            "span": [times.first, times.end],
            **_metrics(
                tally, workload.hardware, times.end - times.start, _useful_multiply_adds(op, tally)
            ),  # type: ignore[typeddict-item]
            "tiles": _tiles_entry(op.plans if is_first else ()),
        }
        if attributes := _attributes(node):
            entry["attributes"] = attributes
        if not is_first:
            entry["fused_into"] = group.nodes[0].name
        elif tally.cycles.total():
            entry["bottleneck"] = bottleneck_of(tally)
        if self._causes and is_first and group.placement in ("accelerator", "host"):
            entry["cause"], entry["unit_cycles"] = self._causes.of(
                op, tally, self.place_of(group.layers[-1].nodes[0])
            )
        if is_first and op.plans:
            on_cores = (stage for stage in op.stages if isinstance(stage, CoreStage))
            entry["cores"] = sorted({core for stage in on_cores for core in stage.cores})
        if conflict := bank_conflict(tally):
            entry["bank_conflict"] = conflict
        widened: list[str] = []
        for layer, mapping in zip(group.layers, op.mappings, strict=False):
            if layer.nodes[0].outputs == node.outputs:
                entry["mapping"] = cast(MappingEntry, self._reported(layer, mapping))
                widened += (
                    widenings(layer, workload.hardware.matrix) if mapping.unit == "matrix" else ()
                )
        if node.operator.inner or any(x.dtype not in INTEGERS for x in node.inputs):
            # Whoever quantises expects a gain, and so is told for the whole run that there is none.
            self._widenings |= dict.fromkeys(f"{text}." for text in widened)
            widened = []
        if node.lowering.is_estimated and group.placement == "host":
            entry["estimated"] = True
        if is_first and op.search:
            entry["search"] = {
                "fit_cycles": op.search.fit_cycles(tally),
                "points": op.search.points,
                "simulated": op.search.simulated,
            }
        if reason := "; ".join(filter(None, (node.reason, group.reason, *widened))):
            entry["reason"] = reason
        if node.schedule is not workload.schedule and node.schedule != workload.schedule:
            entry["schedule"] = node.schedule.model_dump(mode="json")
        return entry

    def _listed(self, node: Node, working: Node) -> OpEntry:
        """A node that was merged into another is reported as fused, with no work of its own."""
        entry = self._ops[working]
        if node is working:
            if isinstance(node.lowering, Hosted) and node.lowering.remarks:
                remarks = entry.get("reason"), *sorted(node.lowering.remarks)
                return entry | {"reason": "; ".join(filter(None, remarks))}
            return entry
        return {
            "name": node.name,
            "op": node.operator.name,
            "placement": "fused",
            "inputs": [_tensor_entry(tensor) for tensor in node.inputs],
            "outputs": [_tensor_entry(tensor) for tensor in node.outputs],
            "start_cycle": entry["start_cycle"],
            "span": entry["span"],
            **_metrics(Tally(), self._workload.hardware, 0, {}),  # type: ignore[typeddict-item]
            "tiles": _tiles_entry(()),
            "fused_into": entry.get("fused_into", entry["name"]),
        }

    def result(self) -> SavedResult:
        """The finished result."""
        workload, total = self._workload, self._total
        ops = [self._listed(node, working) for node, working in self._shown]
        unit = run_bottleneck(total, ops, workload.schedule.plan)
        metrics = _metrics(total, workload.hardware, self.now, self._useful_multiply_adds)
        metrics["counters"]["multiply_adds"] += self._host_multiply_adds
        pj, seconds = metrics["energy_pj"]["total"], metrics["time_seconds"]
        area = area_mm2(workload.hardware)
        result: SavedResult = {
            "format": FORMAT,
            "program": {"name": "tilespad", "version": VERSION},
            "workload": workload.name,
            **metrics,  # type: ignore[typeddict-item]
            "power_mw": pj / seconds * _MW_PER_PJ_PER_SECOND if seconds else 0.0,
            "area_mm2": {"total": sum(area.values()), **area},
            "memories": self._memories(),
            "transfers": _transfers(total),
            "peaks": _peaks(workload.hardware, self._useful_multiply_adds),
            "bottleneck": unit,
            "bottleneck_reason": bottleneck_reason(
                unit, total, self._meters, ops, workload.hardware.matrix
            ),
            "units": {
                name: _unit_entry(name, meter, total) for name, meter in self._meters.items()
            },
            "ops": ops,
            "outputs": list(workload.graph.outputs),
            "notes": [*workload.notes, *self._widenings, *notes_on_srams(workload, total, unit)],
            "hardware_name": workload.hardware_name,
            "hardware": cast(HardwareEntry, workload.hardware.model_dump(mode="json")),
            "schedule": workload.schedule.model_dump(mode="json"),
            "precision": workload.precision,
            "timeline": self._contents.added_to(self._timeline.to_dict(), self._positions),
        }
        if workload.weights:
            result["weights"] = workload.weights
        if model := workload.model:
            result["model"] = model
            result["tokens_per_second"] = model["batch"] * model["tokens"] / seconds
        if hint := hint_for(workload, total, ops):
            result["hint"] = hint
        return result

    def _memories(self) -> dict[str, MemoryEntry]:
        def entry(name: str, peak_bytes: int) -> MemoryEntry:
            read, written = self._total.read_bytes[name], self._total.written_bytes[name]
            return {"read_bytes": read, "written_bytes": written, "peak_bytes": peak_bytes}

        return {DRAM: entry(DRAM, self._dram.peak_bytes()) | self._dram_use()} | {
            name: entry(name, self._timeline.peak_bytes(name))
            | {"capacity_bytes": memory.size_bytes, "shared": memory.shared}
            for name, memory in memories_of(self._workload.hardware).items()
        }

    def _dram_use(self) -> Any:
        hardware, total = self._workload.hardware, self._total
        useful_bytes = total.read_bytes[DRAM] + total.written_bytes[DRAM]
        possible_bytes = self.now * hardware.dram_peak_bytes_per_cycle
        use = {"share_of_peak": useful_bytes / possible_bytes if possible_bytes else 0.0}
        if geometry := hardware.memory.geometry:
            bursts, activates = map(math.ceil, dram_commands(total.events, geometry))
            use |= {"bursts": bursts, "activates": activates}
            use["row_hit_rate"] = max(0.0, 1 - activates / bursts) if bursts else 0.0
        return use


def _transfers(tally: Tally) -> list[TransferEntry]:
    ways = sorted((+tally.moved_bytes).items(), key=lambda way: (-way[1], way[0]))
    return [{"source": a, "destination": b, "bytes": size_bytes} for (a, b), size_bytes in ways]


def _multiply_adds(tally: Tally, *kinds: str) -> int:
    return sum(count for (kind, _), count in tally.operations.items() if kind in kinds)


def _on_host(lowering: Lowering) -> int:
    """The multiply-adds of an op that no unit of the accelerator counts."""
    count = lowering.multiply_adds if isinstance(lowering, Hosted) else 0
    for pattern in lowering.patterns:
        if pattern.attention:
            *others, size, value_size = pattern.loops
            count += math.prod(others) * (size + value_size)
        elif pattern.kind == "contraction":
            count += math.prod(pattern.loops)
    return count


def _useful_multiply_adds(op: PlannedOp, tally: Tally) -> dict[str, int]:
    """The matrix unit's by format, without those that a chain repeats."""
    done = {dtype: n for (kind, dtype), n in tally.operations.items() if kind == MULTIPLY_ADD and n}
    needed = sum(math.prod(one.sizes.values()) for one in op.mappings if one.unit == "matrix")
    total = sum(done.values())
    return {dtype: count * min(needed, total) // total for dtype, count in done.items()}


def _metrics(
    tally: Tally, hardware: Hardware, elapsed_cycles: int, useful: Mapping[str, int]
) -> Metrics:
    """What an op and the whole run both report. `useful` counts multiply-adds."""
    events, energy, cycles = tally.events, energy_pj(tally, hardware), tally.cycles.total()
    possible = elapsed_cycles * _peaks(hardware, useful)["multiply_adds_per_cycle"] if useful else 0
    return {
        "cycles": {
            "total": cycles,
            "tensor_prep": tally.cycles["tensor_prep"],
            "compute": tally.cycles["compute"],
            "finalization": tally.cycles["finalization"],
        },
        "time_seconds": cycles / hardware.clock_mhz / 1e6,
        "traffic_bytes": {"read": events["read_bytes"], "written": events["written_bytes"]},
        "scratchpad_peak_bytes": tally.scratchpad_peak_bytes,
        "matrix_utilisation": sum(useful.values()) / possible if possible else 0.0,
        "energy_pj": {"total": sum(energy.values()), **energy},
        "counters": {
            "vector_operations": tally.operations.total() - _multiply_adds(tally, MULTIPLY_ADD),
            "multiply_adds": _multiply_adds(tally, MULTIPLY_ADD, LANE_MULTIPLY_ADD),
            "dram_bytes": events["dram_bytes"],
            "flush_cycles": events["flush_cycles"],
            "l2_hit_lines": events["l2_hit_lines"],
            "l2_miss_lines": events["l2_miss_lines"],
            "cache_hit_lines": events["cache_hit_lines"],
            "cache_miss_lines": events["cache_miss_lines"],
        },
    }


def _peaks(hardware: Hardware, useful: Mapping[str, int]) -> Peaks:
    """The roofs of a roofline, for all cores. The matrix units' is for this mix of formats."""
    matrix = hardware.matrix
    formats = sorted(dtype for dtype, count in useful.items() if count) or [matrix.format]
    peaks = {dtype: hardware.cores * multiply_adds_per_cycle(matrix, dtype) for dtype in formats}
    # The passes that wide data takes are a loss against the peak, unless a rate says otherwise.
    own = hardware.cores * multiply_adds_per_cycle(matrix)
    counted = {d: peaks[d] if listed_rate(matrix, d) else own for d in formats}
    peak = max(counted.values())
    if min(counted.values()) < peak:
        peak = sum(useful.values()) / sum(useful[dtype] / counted[dtype] for dtype in formats)
    return {
        "vector_operations_per_cycle": hardware.cores * hardware.vector.lanes,
        "multiply_adds_per_cycle": peak,
        "multiply_adds_per_cycle_by_format": peaks,
        "dram_bytes_per_cycle": hardware.dram_peak_bytes_per_cycle,
    }


def _unit_entry(name: str, meter: Meter, total: Tally) -> UnitEntry:
    stalls = dict(meter.stall_cycles)
    if name != "host":  # a core that had no tile of an op was idle throughout it
        uncounted = total.cycles["compute"] - meter.busy_cycles - sum(stalls.values())
        stalls["idle"] = stalls.get("idle", 0) + uncounted
    listed = {cause: stalls[cause] for cause in sorted(stalls) if stalls[cause]}
    return {"busy_cycles": meter.busy_cycles, "stall_cycles": listed}


def _tiles_entry(plans: Sequence[Plan]) -> TilesEntry:
    if not plans:
        return {"count": 0, "shape": []}
    return {
        "count": sum(plan.output_tiles for plan in plans),
        "shape": list(plans[0].output_tile),
        "buffers": plans[0].choice.buffers,
        "steps": sum(plan.steps for plan in plans),
    }


def _tensor_entry(tensor: Tensor) -> TensorEntry:
    entry: TensorEntry = {"name": tensor.name, "shape": list(tensor.shape), "dtype": tensor.dtype}
    return {**entry, "constant": True} if tensor.constant else entry


def _attributes(node: Node) -> dict[str, Any]:
    """Those that are a word, a number or a few of them. JSON has no infinity, so that is a word."""
    found = {}
    for key, value in node.attributes.items():
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) <= 2 * limits.TENSOR_RANK and all(
            type(x) in (bool, int, float, str) for x in items
        ):
            saved = [x if type(x) is not float or math.isfinite(x) else str(x) for x in items]
            found[key] = saved if items is value else saved[0]
    return found
