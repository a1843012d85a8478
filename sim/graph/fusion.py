"""Which nodes run as one kernel under `schedule.fuse`."""

from collections import Counter
from collections.abc import Callable, Sequence

from tilespad.ops.language.fusion import fused
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph, Node

MOST_NODES = 64


def fused_groups(groups: Sequence[Group], graph: Graph) -> list[Group]:
    """As far as each node's `schedule.fuse` allows."""
    return _fused(groups, *_readers_and_positions(graph))


def halves(graph: Graph) -> Callable[[Group], list[Group]]:
    """A function that cuts a fused group in two, and fuses each half again."""
    readers, position = _readers_and_positions(graph)

    def halved(group: Group) -> list[Group]:
        nodes = sorted(group.nodes, key=position.__getitem__)
        alone = [Group((node,), node.lowering, "accelerator") for node in nodes]
        parts = alone[: len(nodes) // 2], alone[len(nodes) // 2 :]
        return [half for part in parts for half in _fused(part, readers, position)]

    return halved


def _readers_and_positions(graph: Graph) -> tuple[Counter[str], dict[Node, int]]:
    readers = Counter(tensor.name for node in graph.nodes for tensor in node.inputs)
    readers.update(graph.outputs)
    return readers, {node: index for index, node in enumerate(graph.nodes)}


def _fused(
    groups: Sequence[Group], readers: Counter[str], position: dict[Node, int]
) -> list[Group]:
    """Each node joins the groups that feed it, if it can. A group runs where its last node stood.

    So a group stays open only until something outside it reads one of its results.
    """
    running: dict[Group, None] = {}
    open_producers: dict[str, Group] = {}
    for group in groups:
        feeders = list(
            dict.fromkeys(open_producers[t.name] for t in group.inputs if t.name in open_producers)
        )
        for feeder in feeders:
            for name in _produced(feeder.nodes):
                del open_producers[name]
        if group.placement == "accelerator" and group.schedule.fuse is not False:
            feeders = [one for one in feeders if one.schedule.unpinned == group.schedule.unpinned]
            for feeder in sorted(feeders, key=lambda feeder: -position[feeder.nodes[-1]]):
                joined = _joined(
                    sorted(feeder.nodes + group.nodes, key=position.__getitem__), readers
                )
                if joined is not None:
                    del running[feeder]
                    group = joined
            open_producers |= dict.fromkeys(_produced(group.nodes), group)
        running[group] = None
    return list(running)


def _produced(nodes: Sequence[Node]) -> list[str]:
    return [tensor.name for node in nodes for tensor in node.outputs]


def _joined(nodes: list[Node], readers: Counter[str]) -> Group | None:
    if len(nodes) > MOST_NODES:
        return None
    # A window or a contraction leads its kernel, and can: it reads nothing that is fused.
    nodes.sort(key=lambda node: node.lowering.patterns[0].kind not in ("window", "contraction"))
    if {tensor.name for tensor in nodes[0].inputs} & set(_produced(nodes)):
        return None
    if any(node.schedule.mapping for node in nodes[1:]):  # a kernel has its first node's mapping
        return None
    inside = Counter(tensor.name for node in nodes for tensor in node.inputs)
    kept = {name for name in _produced(nodes) if readers[name] > inside[name] or not readers[name]}
    lowering = fused([node.lowering for node in nodes], kept)
    return Group(tuple(nodes), lowering, "accelerator") if lowering else None
