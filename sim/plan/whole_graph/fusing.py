"""From groups to ops. Where fusion is the planner's choice, it keeps the fusions that pay."""

from collections.abc import Callable, Hashable, Sequence

from tilespad._support.errors import TilespadError, located
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.fusion import halves
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.plan.whole_graph.layouts import laid_out
from tilespad.sim.plan.whole_graph.mapper import Mapper
from tilespad.sim.plan.whole_graph.ops import Op, rough_cost
from tilespad.tiling.tilers import tiler_for


def ops_of(
    groups: Sequence[Group], graph: Graph, hardware: Hardware, progress: Callable[[float], None]
) -> list[Op]:
    """In an order in which they can run."""
    fuser, ops = _Fuser(graph, hardware), []
    for done, group in enumerate(groups):
        progress(done / len(groups))
        ops += fuser.ops_of(group)
    ops = laid_out(ops, graph, hardware, fuser._op)
    for op in [op for op in ops if op.tilers][:1]:
        op.is_first = True
    return ops


class _Fuser:
    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        self._halves = halves(graph)
        self._hardware = hardware
        self._mappers: dict[Hashable, list[Mapper]] = {}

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

    def _op(self, group: Group) -> Op:
        if group.placement != "accelerator":
            return Op(group)
        with located(group.nodes[0].label):
            tilers = [tiler_for(p, self._hardware, group.schedule) for p in group.lowering.patterns]
            if group.signature not in self._mappers:
                self._mappers[group.signature] = [Mapper(tiler) for tiler in tilers]
        return Op(group, tilers, self._mappers[group.signature])
