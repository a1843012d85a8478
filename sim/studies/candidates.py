"""Which changes advice tries. Each costs a run, so those that cannot matter are left out."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tilespad.accel.cost.matrix import SYSTOLIC
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories
from tilespad.sim.run.bottleneck import kind_of
from tilespad.sim.run.levers import (
    CORE,
    TRAFFIC,
    VECTOR_PIN,
    HardwareLevers,
    Lever,
    hardware_levers,
    op_path,
    schedule_levers,
    together,
    typed,
)
from tilespad.tiling.schedule import Schedule

_NOTABLE = 0.05  # of the run's cycles
_ALWAYS = ("cores", "threads", "scratchpads", "bus", "dram", "hash", "interleave", "lanes", "array")
_FOR_BOTTLENECK = {
    "matrix": ("rows", "cols", *SYSTOLIC),
    "memory": ("shared",),
    "dma": ("in flight", "shared"),
}
_HBM2_GIGABYTES_PER_SECOND = 128  # half of a stack's; from there, doubling gives as much
_WIDE_FLOATS = {"float32", "float64"}
_FLOATS = {"float16", "bfloat16", *_WIDE_FLOATS}
_Result = dict[str, Any]


def candidates_for(result: _Result) -> list[Lever]:
    """For units that are notably busy, for the bottleneck, and what the costly ops' remedies name."""
    hardware = Hardware.model_validate(result["hardware"])
    schedule = Schedule.model_validate(result["schedule"])
    levers, kind = hardware_levers(hardware), kind_of(result["bottleneck"])
    least_cycles = _NOTABLE * result["cycles"]["total"]
    units = result["units"].items()
    busy = {kind, *(kind_of(name) for name, unit in units if unit["busy_cycles"] > least_cycles)}

    names = [*_ALWAYS, *_FOR_BOTTLENECK.get(kind, ())]
    for memory in shared_memories(hardware):
        names += f"sram.{memory.name} size", f"sram.{memory.name} bandwidth"
    if schedule.plan == "ops":  # only the planner puts anything in a shared SRAM
        names = [name for name in names if name != "shared" and not name.startswith("sram.")]
    usual = [
        *schedule_levers(schedule, hardware, len(result["ops"])).values(),
        *(
            _naming_conflict(lever, result) if name == "hash" else lever
            for name in names
            if (lever := levers.get(name))
        ),
        *_formats(result),
    ]
    is_slower = hardware.memory.gigabytes_per_second < _HBM2_GIGABYTES_PER_SECOND
    if kind == "memory" and is_slower and hardware.memory.device != "hbm2":
        usual.append(Lever("Use a stack of HBM2", {"hardware.memory.device": "hbm2"}, TRAFFIC))
    found = [lever for lever in usual if busy.intersection(lever.targets)]
    found += _remedies(result, levers, kind, least_cycles)
    found += _on_vector_unit(result, kind, least_cycles)
    return list({repr(lever.settings): lever for lever in reversed(found)}.values())[::-1]


def _naming_conflict(lever: Lever, result: _Result) -> Lever:
    conflicts = [op for op in result["ops"] if "bank_conflict" in op]
    if not (op := max(conflicts, key=lambda op: op["bank_conflict"]["cycles"], default=None)):
        return lever
    stride = f"{op['bank_conflict']['stride_bytes'] / 1024:g} KiB"
    against = f", against the bank conflict of the {stride} stride in {op['name']}"
    return lever._replace(change=lever.change + against)


def _remedies(
    result: _Result, levers: HardwareLevers, kind: str, least_cycles: float
) -> list[Lever]:
    """Those of ops that own notable cycles together, and the weightiest for the bottleneck."""
    owned: Counter[str] = Counter()
    for op in result["ops"]:
        if "cause" in op:
            owned[op["cause"]["remedy"]] += op["cycles"]["total"]
    formats = result["peaks"]["multiply_adds_per_cycle_by_format"]
    every = [*levers.all(), *map(levers.rate, formats), together(*map(levers.get, ("dram", "bus")))]
    weighed = []
    for lever in filter(None, every):
        words = [typed(path, value) for path, value in lever.settings.items()]
        if cycles := sum(n for remedy, n in owned.items() if all(w in remedy for w in words)):
            weighed.append((cycles, lever))
    weighed.sort(key=lambda pair: -pair[0])
    aimed = [lever for _, lever in weighed if kind in lever.targets]
    return [lever for cycles, lever in weighed if cycles > least_cycles] + aimed[:1]


def _on_vector_unit(result: _Result, kind: str, least_cycles: float) -> Iterator[Lever]:
    """All the ops whose remedy that is, at once."""
    ops, pin = result["ops"], f".{VECTOR_PIN}=vector"
    found = [n for n, op in enumerate(ops) if pin in op.get("cause", {}).get("remedy", "")]
    if found and (kind == "matrix" or sum(ops[n]["cycles"]["total"] for n in found) > least_cycles):
        names = [op["name"] for op in ops]
        settings = {f"{op_path(names, n)}.{VECTOR_PIN}": "vector" for n in found}
        which = f"the {len(found)} depthwise ops" if len(found) > 1 else "the depthwise op"
        yield Lever(f"Run {which} on the vector unit", settings, ("matrix",))


def _formats(result: _Result) -> Iterator[Lever]:
    """Narrower numbers."""
    running = [op for op in result["ops"] if "cause" in op]
    read = {tensor["dtype"] for op in running for tensor in op["inputs"]}
    everything, model = (*CORE, "memory", "host"), result.get("model")
    if read & _WIDE_FLOATS and not result["precision"]:
        change = "Use float16, which changes values"
        yield Lever(change, {"precision": "float16"}, everything)
    multiplies = any(op["counters"]["multiply_adds"] for op in running)
    if not multiplies or not read & _FLOATS or result["precision"] == "int8":
        return
    yield Lever("Quantise to int8, which changes values", {"precision": "int8"}, everything)
    for dtype in {None: ("int8", "int4"), "int8": ("int4",)}.get(result.get("weights"), ()):
        change = f"Round the weights to {dtype}, which changes values"
        yield Lever(change, {"weights": dtype}, TRAFFIC)
    if (
        model
        and model["cache"] != "int8"
        and model["cache_bytes"] > _NOTABLE * model["weight_bytes"]
    ):
        change = "Keep the cache in int8, which changes values"
        yield Lever(change, {"model.cache": "int8"}, TRAFFIC)
