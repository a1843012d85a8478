"""Which unit limits a run, and why, from the units' busy cycles and stalls."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tilespad._support.structure import ConflictEntry, OpEntry, UnitEntry
from tilespad.accel.counters.meters import Meter, Tally
from tilespad.accel.spec.hardware import Matrix
from tilespad.sim.run.matrix_use import TILE_OVERHEAD, UNDERFILLED, main_use

# Queues keep the DRAM a little short of the engines that wait on it, even when it is the limit.
_MEMORY_MARGIN = 0.9
_SATURATED = 0.5
_NOTABLE = 0.1  # a smaller stall is not given as the reason
_DOMINANT = 0.75  # of the cycles, in ops that have the run's bottleneck
KIND_NAMES = {"host": "the host", "dma": "the DMA"} | {
    kind: f"the {kind} unit" for kind in ("vector", "matrix")
}
STAGING = "preparing and gathering tiles"
STARTING, LAUNCHING = "starting the program", "launching kernels"
_MATRIX_LOSSES = {
    UNDERFILLED: "it is mostly underfilled, by tiles whose shapes do not suit it",
    TILE_OVERHEAD: "much of that is the fixed cost of each tile, and not arithmetic",
}


def bottleneck_of(tally: Tally, *, is_whole_run: bool = False) -> str:
    """The unit's name, for an op or for the whole run."""
    working = {name: cycles for name, cycles in tally.working.items() if "." in name}
    memories = {"memory": tally.working["memory"]}
    memories |= {name: working.pop(name) for name in list(working) if _is_shared_sram(name)}
    if 2 * tally.working["host"] > tally.cycles.total() or not working:
        return "host"
    # Beside the cores, the host is still the limit if it works about as long, and no memory does.
    host_cycles = sum(pacing_host_work(tally, is_whole_run=is_whole_run).values())
    total = tally.cycles.total()
    longest = min(total, max(working.values()))
    if 2 * host_cycles > total and _MEMORY_MARGIN * longest <= host_cycles:
        memory = max(memories, key=memories.__getitem__)
        return memory if memories[memory] >= _MEMORY_MARGIN * host_cycles else "host"
    unit, memory = (max(some, key=some.__getitem__) for some in (working, memories))
    least = max(_MEMORY_MARGIN * working[unit], _SATURATED * tally.cycles["compute"])
    if unit.endswith(".dma") and is_missing_rows(tally):
        return "memory"
    return memory if memories[memory] >= least else unit


def run_bottleneck(tally: Tally, ops: Sequence[OpEntry], plan: str) -> str:
    """Where ops overlap, busy cycles may be hidden, so the ops choose among a core's near rivals."""
    unit = bottleneck_of(tally, is_whole_run=True)
    if plan == "ops" or not unit.startswith("core"):
        return unit
    owned: Counter[str] = Counter()
    for op in ops:
        kind = kind_of(op.get("bottleneck", ""))
        owned[kind if kind in KIND_NAMES else "dma"] += op["cycles"]["total"]  # as for a memory
    working = {name: cycles for name, cycles in tally.working.items() if name.startswith("core")}
    working["host"] = sum(pacing_host_work(tally, is_whole_run=True).values())
    close = [name for name, cycles in working.items() if cycles >= _MEMORY_MARGIN * working[unit]]
    return max(close, key=lambda name: (owned[kind_of(name)], working[name]))


def pacing_host_work(tally: Tally, *, is_whole_run: bool = False) -> dict[str, int]:
    """Without launches that ran ahead, unless the cores waited for a later one."""
    work = host_work(tally)
    if is_whole_run:
        return work | {LAUNCHING: tally.events["pacing_launch_cycles"]}
    launching = tally.events["awaited_launch_cycles"]
    preparing = tally.events["host_tensor_prep_cycles"] * bool(launching)
    return {STAGING: preparing, STARTING: work[STARTING], LAUNCHING: launching}


def kind_of(unit: str) -> str:
    """Its name without its core's. A shared SRAM's own DMA is a `dma` too."""
    return unit if _is_shared_sram(unit) else unit.rpartition(".")[2]


def busiest_by_kind(units: Mapping[str, UnitEntry]) -> Counter[str]:
    """The busy cycles of the busiest unit of each kind."""
    busiest: Counter[str] = Counter()
    for name, unit in units.items():
        busiest[kind_of(name)] = max(busiest[kind_of(name)], unit["busy_cycles"])
    return busiest


def bank_conflict(tally: Tally) -> ConflictEntry | None:
    """The stride that loses an op the most in a few of the DRAM's banks, if that is notable."""
    for stride_bytes, cycles in tally.conflicts.most_common(1):
        if cycles > _NOTABLE * _dma_cycles(tally):
            return {"stride_bytes": stride_bytes, "cycles": cycles}
    return None


def _dma_cycles(tally: Tally) -> int:
    return sum(cycles for name, cycles in tally.working.items() if name.endswith(".dma"))


def unfetched(tally: Tally, event: str) -> int:
    """An op's count without that of what is fetched ahead for it. A run's has both."""
    return tally.events[event] - tally.events[f"fetched_{event}"]


def is_missing_rows(tally: Tally) -> bool:
    """Whether that is what the DMAs mostly wait for."""
    return 2 * unfetched(tally, "row_miss_cycles") > _dma_cycles(tally)


def bottleneck_reason(
    unit: str, tally: Tally, meters: dict[str, Meter], ops: Sequence[OpEntry], matrix: Matrix
) -> str:
    """A sentence about the run's bottleneck, and another if its ops have different ones."""
    owned: Counter[str] = Counter()
    for op in ops:
        if "bottleneck" in op:
            what = op["cause"]["what"] if "cause" in op else ""
            # An op counts its fetch as memory, though a DMA makes it.
            is_fetch = what.startswith("waits for") and kind_of(unit) == "dma"
            owned["dma" if is_fetch else kind_of(op["bottleneck"])] += op["cycles"]["total"]
    return _about_run(unit, tally, meters, matrix) + _about_ops(kind_of(unit), owned)


def _about_ops(kind: str, owned: Counter[str]) -> str:
    total = owned.total()
    notable = [name for name, cycles in owned.most_common(3) if cycles > _NOTABLE * total]
    if owned[kind] >= _DOMINANT * total or len(kinds := dict.fromkeys([*notable, kind])) < 2:
        return ""
    shares = [f"{KIND_NAMES.get(name, name)} for {owned[name] / total:.0%}" for name in kinds]
    return f" Op by op, the limit is {shares[0]} of the cycles, {', '.join(shares[1:])}."


def _about_run(unit: str, tally: Tally, meters: dict[str, Meter], matrix: Matrix) -> str:
    total, compute, cycles = tally.cycles.total(), tally.cycles["compute"], tally.working[unit]
    if not total:
        return "There is no bottleneck: no op needs any cycles."
    if unit == "host":
        return _about_host(tally, meters["host"])
    if unit == "memory" and is_missing_rows(tally):
        return (
            f"The bottleneck is memory, though it moves data for only {cycles / total:.0%} of the "
            "run: transfers mostly wait for the DRAM to close and open rows."
        )
    why = _why(unit, tally, meters)
    if kind_of(unit) == "matrix":
        why = _MATRIX_LOSSES.get(main_use(tally, matrix), why)
    return (
        f"The bottleneck is {unit}, at work for {cycles / total:.0%} of the run and "
        f"{cycles / compute:.0%} of its compute phase: {why}."
    )


def _is_shared_sram(unit: str) -> bool:
    return unit.startswith("sram.") and unit.count(".") == 1


def host_work(tally: Tally) -> dict[str, int]:
    """Its cycles by what it does, hidden or not."""
    events = tally.events
    staging = events["host_tensor_prep_cycles"] + events["host_finalization_cycles"]
    return {
        STAGING: staging,
        STARTING: events["program_start_cycles"],
        LAUNCHING: events["host_launch_cycles"] - events["program_start_cycles"],
        "running ops that the accelerator cannot": events["host_compute_cycles"],
    }


def _about_host(tally: Tally, host: Meter) -> str:
    work = pacing_host_work(tally, is_whole_run=True)
    host_cycles = sum(work.values())
    starved = host.stall_cycles.get("memory_bandwidth", 0) > _NOTABLE * host_cycles
    bound = ", held back by the DRAM's bandwidth" if starved else ""
    return (
        f"The bottleneck is the host, which takes {host_cycles / tally.cycles.total():.0%} of "
        f"the run, mostly {max(work, key=work.__getitem__)}{bound}."
    )


def _why(unit: str, tally: Tally, meters: dict[str, Meter]) -> str:
    if unit == "memory" or _is_shared_sram(unit):
        return f"the {'DRAM' if unit == 'memory' else 'shared SRAM'}'s bandwidth is used up"
    meter = meters[unit]
    if not unit.endswith(".dma"):
        starved = meter.stall_cycles.get("scratchpad_bandwidth", 0)
        if starved > _NOTABLE * meter.busy_cycles:
            return f"it waits {starved:,} cycles for the scratchpad's bandwidth"
        return "the kernels' arithmetic takes longer than the transfers"
    engines = [other for name, other in meters.items() if name.endswith(".dma")]
    in_service = sum(e.busy_cycles + e.stall_cycles.get("memory_contention", 0) for e in engines)
    if 2 * tally.events["flush_cycles"] > in_service:
        return "most of that goes to flushing and invalidating cache lines"
    return "moving tiles takes longer than computing on them"
