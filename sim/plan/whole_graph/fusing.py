"""From groups to ops. Where fusion is the planner's choice, it keeps the fusions that pay."""

from collections.abc import Callable, Sequence

from tilespad._support.errors import TilespadError
from tilespad.sim.graph.fusion import halves
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.plan.mapping.ops import Op, rough_cost
from tilespad.sim.plan.mapping.variants import Variants
from tilespad.sim.plan.whole_graph.layouts import laid_out


def ops_of(
    groups: Sequence[Group], graph: Graph, variants: Variants, progress: Callable[[float], None]
) -> list[Op]:
    """In an order in which they can run."""
    fuser, ops = _Fuser(graph, variants), []
    for done, group in enumerate(groups):
        progress(done / len(groups))
        ops += fuser.ops_of(group)
    return laid_out(ops, graph, variants.hardware, variants.op_of)


class _Fuser:
    def __init__(self, graph: Graph, variants: Variants) -> None:
        self._halves = halves(graph)
        self._hardware = variants.hardware
        self._op = variants.op_of

    def ops_of(self, group: Group) -> list[Op]:
        """A group is halved for as long as it does not fit, or its halves are quicker."""
        if len(group.nodes) == 1 or group.schedule.fuse is True:
            return [self._op(group)]
        try:
            whole = self._op(group)
        except TilespadError:
            return [op for half in self._halves(group) for op in self.ops_of(half)]
        # Fusion only saves work, unless passes repeat it or values spill from the registers.
        reductions = sum(node.lowering.patterns[0].kind == "reduction" for node in group.nodes)
        if reductions < 2 and not whole.tilers[0].spills(whole.tilers[0].program, ()):
            return [whole]
        parts = [op for half in self._halves(group) for op in self.ops_of(half)]
        return min([whole], parts, key=self._cycles)

    def _cycles(self, ops: Sequence[Op]) -> float:
        hardware = self._hardware
        least = hardware.host.launch_cycles
        return sum(max(least, rough_cost(op, hardware, hardware.cores).cycles) for op in ops)
