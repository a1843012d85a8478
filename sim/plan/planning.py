"""From a graph to planned segments, by whichever planner `schedule.plan` names."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.fusion import fused_groups
from tilespad.sim.graph.groups import Group, placed_groups
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.plan.by_op.planner import OpByOp
from tilespad.sim.plan.planned import PlannedSegment
from tilespad.sim.plan.whole_graph.planner import WholeGraph


class Planning(Protocol):
    """A workload in which every op is known to have a plan."""

    @property
    def groups(self) -> Sequence[Group]:
        """In the order of issue."""

    @property
    def steps(self) -> int:
        """The tile steps of all ops."""

    def segments(self, *, any_names: bool) -> Iterator[PlannedSegment]:
        """In turn, once. With `any_names`, stages may name the tensors of an identical op."""


def planning_of(
    graph: Graph,
    hardware: Hardware,
    plan: str,
    check: Callable[[Sequence[Group]], None] = lambda groups: None,
    progress: Callable[[float], None] = lambda share: None,
) -> Planning:
    """`check` sees the groups before the slow part."""
    groups = fused_groups(placed_groups(graph, hardware), graph)
    check(groups)
    if plan == "ops":
        return OpByOp(groups, hardware, progress)
    return WholeGraph(groups, graph, hardware, progress)
