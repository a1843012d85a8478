"""When each tensor's values are needed, and how much memory that comes to."""

from collections.abc import Iterator, Sequence

from tilespad._support.memory import check_memory
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.reference import REFERENCE_BYTES_PER_ELEMENT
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
