"""When each tensor's values are needed, and how much memory that comes to."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from tilespad._support.memory import check_memory
from tilespad.accel.counters.meters import OpTimes
from tilespad.accel.isa.dtypes import BYTES
from tilespad.accel.isa.stages import HostStage
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.reference import REFERENCE_BYTES_PER_ELEMENT
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.accuracy import is_pointwise


def with_dead_tensors(groups: Sequence[Group], graph: Graph) -> Iterator[tuple[Group, list[str]]]:
    """Each group, and the tensors that nothing needs after it."""
    last_use = {t.name: group for group in groups for t in group.inputs + group.lowering.outputs}
    for name in graph.outputs:
        last_use.pop(name, None)
    for group in groups:
        used = group.inputs + group.lowering.outputs
        yield group, [tensor.name for tensor in used if last_use.get(tensor.name) is group]


def check_values_fit(groups: Sequence[Group], graph: Graph, *, accuracy: bool) -> None:
    """Refuse a run with values, before it starts, if memory would run out on the way."""
    live: dict[str, int] = {}
    live_bytes = peak_bytes = judged_peak_bytes = 0
    for group, dead in with_dead_tensors(groups, graph):
        for tensor in group.inputs + group.lowering.outputs:
            if tensor.name not in live:
                live[tensor.name] = tensor.size_bytes
                live_bytes += tensor.size_bytes
        tensors = group.inputs + tuple(tensor for node in group.nodes for tensor in node.outputs)
        reference_bytes = REFERENCE_BYTES_PER_ELEMENT * sum(tensor.size for tensor in tensors)
        peak_bytes = max(peak_bytes, live_bytes + reference_bytes * (group.placement == "host"))
        judged_peak_bytes = max(
            judged_peak_bytes, live_bytes + reference_bytes * (not is_pointwise(group))
        )
        live_bytes -= sum(live.pop(name) for name in dead)
    check_memory(
        peak_bytes, "the values", "use --timing-only (values=False), which gives the same cycles"
    )
    if accuracy:
        check_memory(
            judged_peak_bytes,
            "the accuracy report",
            "use --no-accuracy (accuracy=False) or --timing-only",
        )


class DramUse:
    """The DRAM's contents over time: sources throughout, and the rest from writer to last reader."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._behind = graph.viewed()
        self._source_bytes: dict[str, int] = {}
        self._lives: dict[object, list[int]] = {}  # first cycle, end and bytes

    def add(self, op: PlannedOp, times: OpTimes) -> None:
        """Ops come in the order of issue."""
        group = op.group
        if group.placement in ("accelerator", "host"):
            for name in (self._behind.get(tensor.name, tensor.name) for tensor in group.inputs):
                if name in self._lives:
                    self._lives[name][1] = max(self._lives[name][1], times.end)
                else:
                    self._source_bytes[name] = self._graph.tensors[name].size_bytes
            homes = {name: some for stage in op.stages for name, some in stage.homes.items()}
            for tensor in group.lowering.outputs:
                on_chip = sum(home.end - home.first for home in homes.get(tensor.name, ()))
                size_bytes = (tensor.size - on_chip) * BYTES[tensor.dtype]
                self._lives[tensor.name] = [times.start, times.end, size_bytes]
            staged = (s.work for s in op.stages if isinstance(s, HostStage) and op.plans)
            self._lives[object()] = [times.start, times.end, sum(w.copied_bytes for w in staged)]

    def peak_bytes(self) -> int:
        """The most at once."""
        kept = {self._behind.get(name, name) for name in self._graph.outputs}
        changes: Counter[int] = Counter()
        for name, (start, end, size_bytes) in self._lives.items():
            changes[start] += size_bytes
            changes[end] -= size_bytes * (name not in kept)
        levels = itertools.accumulate(changes[cycle] for cycle in sorted(changes))
        return sum(self._source_bytes.values()) + max(levels, default=0)
