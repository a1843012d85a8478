"""What either planner gives the runner."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol

from tilespad._support.errors import InvariantError
from tilespad.accel.counters.meters import Tally
from tilespad.accel.isa.primitives import PRIMITIVES
from tilespad.accel.isa.stages import CoreStage, HostStage, HostWork, Segment, Stage
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.tracing import traced
from tilespad.sim.graph.groups import Group
from tilespad.tiling.mapping import OpMapping
from tilespad.tiling.plan import Plan


class Searched(NamedTuple):
    """What "best" saved, and what finding it took."""

    saved_cycles: int
    points: int
    simulated: int
    cycles: int | None  # of its answer, unless only the machine can tell them

    def fit_cycles(self, tally: Tally) -> int:
        """From the answer's run on the machine, which also checks the search's timing."""
        cycles = tally.cycles.total()
        if self.cycles not in (None, own := cycles - tally.events["program_start_cycles"]):
            raise InvariantError(f"the search timed its answer at {self.cycles} cycles, not {own}")
        return cycles + self.saved_cycles


class PlannedOp(NamedTuple):
    """A group with a plan for each of its patterns; none unless it runs on the accelerator."""

    group: Group
    plans: tuple[Plan, ...]
    stages: Sequence[Stage]
    search: Searched | None = None
    mappings: Sequence[OpMapping] = ()  # one for each of the group's layers
    twin: Group | None = None  # an identical group, if its plans and stages name that one's tensors


class PlannedSegment(NamedTuple):
    """The ops between two barriers."""

    ops: Sequence[PlannedOp]
    segment: Segment
    key: Hashable = None  # equal for segments that are timed alike
    recurs: bool = False  # whether a later one has the same key


class Planning(Protocol):
    """A workload in which every op is known to have a plan."""

    @property
    def groups(self) -> Sequence[Group]:
        """In the order of issue."""

    @property
    def steps(self) -> int:
        """The tile steps of all ops."""

    def mappings(self) -> Iterator[tuple[Group, Sequence[OpMapping]]]:
        """Those of each group's layers, if it has any."""

    def segments(self, *, any_names: bool) -> Iterator[PlannedSegment]:
        """In turn, once. With `any_names`, stages may name the tensors of an identical op."""


def on_cores(group: Group, plans: tuple[Plan, ...], stages: Sequence[Stage]) -> PlannedOp:
    """Where some of its copies have gone, its last stage still passes their tensors on."""
    if group.aliases:
        last = next(stage for stage in reversed(stages) if isinstance(stage, CoreStage))
        moved = {operand.name for plan in plans for operand in plan.operands}
        last.reads += tuple(t.name for t in group.inputs if t.name not in moved)
        last.writes += tuple(t.name for t in group.lowering.outputs if t.name not in moved)
    return PlannedOp(group, plans, stages)


def started(stages: Sequence[Stage], hardware: Hardware) -> Sequence[Stage]:
    """Behind the start of the program, which not even a fetch overlaps. They wait for it in place."""
    first = next((stage for stage in stages if isinstance(stage, CoreStage)), None)
    if first is None or not hardware.host.start_cycles:
        return stages
    start = HostStage(op=first.op, kind="launch", work=HostWork(starts=1))
    for stage in stages:
        stage.waits = stage.waits or [start]
    return [start, *stages]


def off_chip(group: Group) -> PlannedOp:
    """An op on the host, or a view or a constant, which need no work."""
    inputs = () if group.placement == "folded" else group.inputs
    stage = HostStage(
        kind="compute",
        work=host_work(group),
        reads=tuple(tensor.name for tensor in inputs),
        writes=tuple(tensor.name for tensor in group.lowering.outputs),
    )
    return PlannedOp(group, (), [stage])


def host_work(group: Group) -> HostWork:
    """The op's own primitives, one element at a time, and a pass over its tensors."""
    if group.placement != "host":
        return HostWork()
    tensors = group.inputs + group.lowering.outputs
    operations = 0
    for pattern in group.lowering.patterns:
        if pattern.attention:  # two products, and a softmax's maximum, difference, power and sum
            *others, size, value_size = pattern.loops
            operations += math.prod(others) * (2 * size + 2 * value_size + 4)
        instructions = traced(pattern).instructions if pattern.body else ()
        count = sum(instruction.op in PRIMITIVES for instruction in instructions)
        operations += math.prod(pattern.loops) * (count + 2 * (pattern.kind == "contraction"))
    if group.lowering.host_operations or not group.lowering.patterns:
        operations = group.lowering.host_operations or max(tensor.size for tensor in tensors)
    read, written = (
        sum(tensor.size_bytes for tensor in some) for some in (group.inputs, group.lowering.outputs)
    )
    return HostWork(max(1, read + written), read, written, len(tensors), 0, max(1, operations))
