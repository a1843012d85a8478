"""Which changes advice tries. Each costs a run, so those that cannot matter are left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tilespad.accel.cost.matrix import SYSTOLIC
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import shared_memories
from tilespad.sim.run.bottleneck import kind_of
from tilespad.sim.run.levers import (
    CORE,
    TRAFFIC,
    HardwareLevers,
    Lever,
    hardware_levers,
    schedule_levers,
)
from tilespad.tiling.schedule import Schedule

_NOTABLE = 0.05  # of the run's cycles
_ALWAYS = ("cores", "threads", "scratchpads", "bus", "dram", "hash", "interleave", "lanes", "array")
_FOR_BOTTLENECK = {
    "matrix": ("rows", "cols", *SYSTOLIC),
    "memory": ("shared",),
    "dma": ("in flight", "shared"),
    "host": ("launch", "start"),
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
    names += ["start"] * (hardware.host.start_cycles > least_cycles)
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
    named: defaultdict[tuple[str, str], list[tuple[_Result, _Result]]] = defaultdict(list)
    for op in result["ops"]:
        for one in op.get("cause", {}).get("changes", ()):
            shared = {k: v for k, v in one["settings"].items() if not k.startswith("ops.")}
            named[one["change"], repr(shared)].append((op, one["settings"]))
    targets = {lever.change: lever.targets for lever in levers.all()}
    weighed = []
    for (change, _), found in named.items():
        owned: Counter[str] = Counter()
        for op, _ in found:
            if "bottleneck" in op:
                owned[kind_of(op["bottleneck"])] += op["cycles"]["total"]
        if owned:
            settings = {path: value for _, its in found for path, value in its.items()}
            relieved = targets.get(change) or tuple(name for name, _ in owned.most_common())
            is_by_op = any(path.startswith("ops.") for path in settings)
            which = _which([op for op, _ in found]) if is_by_op else ""
            weighed.append((owned.total(), Lever(change + which, settings, relieved)))
    weighed.sort(key=lambda pair: -pair[0])
    aimed = [lever for _, lever in weighed if kind in lever.targets]
    return [lever for cycles, lever in weighed if cycles > least_cycles] + aimed[:1]


def _which(ops: list[_Result]) -> str:
    """A change to ops' own schedules is tried on all the ops that name it, at once."""
    return f", for {len(ops):,} ops" if len(ops) > 1 else f", for op {ops[0]['name']}"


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
