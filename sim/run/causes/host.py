"""Why an op waits for the host."""

from functools import reduce

from tilespad.accel.cost.host import host_time
from tilespad.accel.isa.dtypes import NIBBLES
from tilespad.accel.isa.stages import HostStage, HostWork
from tilespad.sim.run.bottleneck import LAUNCHING, STAGING, STARTING, host_work, pacing_host_work
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.causes.transfers import in_place_cycles
from tilespad.sim.run.levers import Lever

_SURE = 0.8  # of what the host would save, for a rough price of what the DMA would lose
_NOTABLE = 0.1


def host_finding(seen: Evidence) -> Finding:
    """By the kind of its work that holds the op up longest."""
    tally = seen.tally
    if seen.op.group.placement == "host":
        return _hosted(seen)
    staging = {phase: tally.cycles[phase] for phase in ("tensor_prep", "finalization")}
    launching = pacing_host_work(tally)
    waited = tally.working["host"] - sum(staging.values())
    if max(waited, launching[STARTING] + launching[LAUNCHING]) >= sum(staging.values()):
        return _launch(seen, launching)
    phase = max(staging, key=staging.__getitem__)
    work = reduce(HostWork.plus, _works(seen, (phase,)))
    share = (
        f"for {staging[phase]:,} cycles, and staging both ways takes {sum(staging.values()):,} of "
        f"the op's {tally.cycles.total():,}"
    )
    levers = _cheaper(seen, tuple(staging), "threads", "dram", "copies", "descriptors")
    if not work.copied_bytes:
        why = f"The host builds {work.descriptors:,} descriptors, one for each tile, {share}"
        return Finding("host builds descriptors", why, levers)
    is_in = phase == "tensor_prep"
    why = (
        f"The host copies {work.copied_bytes:,} bytes {'into' if is_in else 'out of'} tiles, in "
        f"{work.runs:,} contiguous runs, {share}"
    )
    what = "host copies tiles in" if is_in else "host copies tiles out"
    if in_place_cycles(seen) < _SURE * sum(staging.values()):
        levers = [*seen.in_schedule("in place"), *levers]
    return Finding(what, why, levers)


def _launch(seen: Evidence, work: dict[str, int]) -> Finding:
    work[LAUNCHING] = host_work(seen.tally)[LAUNCHING]
    parts = sorted((pair for pair in work.items() if pair[1]), key=lambda pair: -pair[1])
    spent = " and ".join(f"{cycles:,} cycles {what}" for what, cycles in parts) or "no cycles"
    why = (
        f"For this op the host spends {spent}, and the cores then run it in "
        f"{seen.tally.events['on_cores_cycles']:,}"
    )
    levers = {
        LAUNCHING: seen.on_chip("launch"),
        STARTING: seen.on_chip("start"),
        STAGING: _cheaper(seen, ("tensor_prep",), "threads", "copies", "descriptors"),
    }
    notable = [what for what, cycles in parts if cycles >= _NOTABLE * sum(work.values())]
    return Finding("launch overhead", why, [lever for what in notable for lever in levers[what]])


def _hosted(seen: Evidence) -> Finding:
    group, (work,) = seen.op.group, _works(seen, ("compute",))
    why = (
        f"The host takes {seen.tally.events['host_compute_cycles']:,} cycles over "
        f"{work.operations:,} operations and {work.size_bytes:,} bytes"
    )
    levers = _cheaper(seen, ("compute",), "threads", "dram", "operations", "copies")
    tensors = [access.tensor for p in group.lowering.patterns for access in p.inputs + p.outputs]
    types = seen.hardware.vector.types
    lacking = sorted({NIBBLES.get(t.dtype, t.dtype) for t in tensors}.difference(types))
    if lacking and not group.lowering.host_reason and all(t.size for t in tensors):
        why += f", since the accelerator has no {' or '.join(lacking)}"
        change, keys = "Give it the type", {"vector.types": [*types, *lacking]}
        levers.append(seen.hardware_levers.custom(change, ("host",), keys))
    return Finding("runs on the host", why, levers)


def _works(seen: Evidence, kinds: tuple[str, ...]) -> list[HostWork]:
    return [s.work for s in seen.op.stages if isinstance(s, HostStage) and s.kind in kinds]


def _cheaper(seen: Evidence, kinds: tuple[str, ...], *names: str) -> list[Lever | None]:
    works = _works(seen, kinds)
    return seen.by_gain(
        seen.on_chip(*names), lambda chip: sum(host_time(work, chip).cycles for work in works)
    )
