"""From a graph to planned segments, by whichever planner `schedule.plan` names."""

from collections.abc import Callable, Sequence

from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.fusion import fused_groups
from tilespad.sim.graph.groups import Group, placed_groups
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.plan.by_op.planner import OpByOp
from tilespad.sim.plan.pinning import with_pins
from tilespad.sim.plan.planned import Planning
from tilespad.sim.plan.whole_graph.planner import WholeGraph


def planning_of(
    graph: Graph,
    hardware: Hardware,
    plan: str,
    check: Callable[[Sequence[Group]], None] = lambda groups: None,
    progress: Callable[[float], None] = lambda share: None,
) -> Planning:
    """`check` sees the groups before the slow part."""

    def planned(graph: Graph) -> Planning:
        groups = fused_groups(placed_groups(graph, hardware), graph)
        check(groups)
        if plan == "ops":
            return OpByOp(groups, hardware, progress)
        return WholeGraph(groups, graph, hardware, progress)

    if any(node.schedule.mapping for node in graph.nodes):
        return with_pins(graph, hardware, planned)
    return planned(graph)
