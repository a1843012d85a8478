"""Why an op waits for the host."""

from functools import reduce

from tilespad.accel.cost.host import host_time
from tilespad.accel.isa.dtypes import NIBBLES
from tilespad.accel.isa.stages import HostStage, HostWork
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.causes.transfers import in_place_cycles
from tilespad.sim.run.levers import Lever


def host_finding(seen: Evidence) -> Finding:
    """By the kind of its work that holds the op up longest."""
    tally = seen.tally
    if seen.op.group.placement == "host":
        return _hosted(seen)
    staging = {phase: tally.cycles[phase] for phase in ("tensor_prep", "finalization")}
    launching = tally.working["host"] - sum(staging.values())
    if launching >= sum(staging.values()):
        why = (
            f"The cores wait {launching:,} cycles for the host to start it, and then run it in "
            f"{tally.events['on_cores_cycles']:,}"
        )
        return Finding("launch overhead", why, _cheaper(seen, ("launch",), "launch", "start"))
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
    copies = [one for one in _works(seen, tuple(staging)) if one.copied_bytes]
    dma_cycles = sum(in_place_cycles(seen, one) for one in copies)
    if dma_cycles < sum(staging.values()):
        levers = [*seen.in_schedule("in place"), *levers]
    return Finding(what, why, levers)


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
