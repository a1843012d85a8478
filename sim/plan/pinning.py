"""Planning a workload with pins so that the mappings which it reports, pinned, give it again.

A mapping leaves out the homes and fetches, and the planner's choice of those follows its whole search.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tilespad._support.errors import TilespadError, located
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Tensor
from tilespad.sim.graph.groups import placed_groups
from tilespad.sim.graph.nodes import Graph, Node
from tilespad.sim.plan.mapping.effort import FEW_OPS
from tilespad.sim.plan.planned import Planning
from tilespad.tiling.mapping import OpMapping
from tilespad.tiling.pins import Pins

_Mappings = dict[tuple[Tensor, ...], OpMapping]  # by their ops' outputs
_MOST_REPLANS = 2


def with_pins(graph: Graph, hardware: Hardware, planned: Callable[[Graph], Planning]) -> Planning:
    """The plan without pins, if that meets them. Else a small workload's is that of its mappings."""
    _check_placements(graph, hardware)
    planning = _free_if_met(graph, hardware, planned) or planned(graph)
    _check_chained(graph, hardware, _mappings_of(planning))
    is_small = sum(group.placement == "accelerator" for group in planning.groups) <= FEW_OPS
    for _ in range(_MOST_REPLANS * is_small):
        found = _mappings_of(planning)
        nodes = [_as_reported(node, found) for node in graph.nodes]
        if _is_free(planning) or all(
            a.schedule == b.schedule for a, b in zip(nodes, graph.nodes, strict=True)
        ):
            break
        graph = replace(graph, nodes=nodes)
        try:
            planning = _free_if_met(graph, hardware, planned) or planned(graph)
        except TilespadError:  # one of its tiles fits only beside the homes that it had
            break
    return planning


def _check_placements(graph: Graph, hardware: Hardware) -> None:
    for group in placed_groups(graph, hardware):
        if (pins := group.schedule.mapping) and group.placement != "accelerator":
            why = f" ({group.reason})" * bool(group.reason)
            with located(group.nodes[0].label):
                raise pins.unmet(
                    pins.keys[0], f"its placement is {group.placement}{why}; remove it"
                )


def _check_chained(graph: Graph, hardware: Hardware, found: _Mappings) -> None:
    for node in (node for node in graph.nodes if node.schedule.mapping.depth_first):
        pins = node.schedule.mapping
        for key in {"order", "split"}.intersection(pins.keys):
            if not found[node.outputs].meets(
                Pins(cores=pins.cores, **{key: getattr(pins, key)}), hardware.cores
            ):
                with located(node.label):
                    raise pins.unmet(
                        key, f"computed depth first, it follows its reader's {key}; pin that"
                    )


def _free_if_met(
    graph: Graph, hardware: Hardware, planned: Callable[[Graph], Planning]
) -> Planning | None:
    free = replace(graph, nodes=[replace(n, schedule=n.schedule.unpinned) for n in graph.nodes])
    names = tuple(node.inputs + node.outputs for node in graph.nodes), tuple(graph.outputs)
    known = _free_mappings(hardware, names, *(g.signature for g in placed_groups(free, hardware)))

    def meets() -> bool:
        return all(
            node.outputs in known
            and known[node.outputs].meets(node.schedule.mapping, hardware.cores)
            for node in graph.nodes
            if node.schedule.mapping
        )

    if not known or meets():
        with suppress(TilespadError):
            known |= _mappings_of(planning := planned(free))
            return planning if meets() else None
    return None


@lru_cache(maxsize=2)
def _free_mappings(*workload: Hashable) -> _Mappings:
    """Filled in once known, since a study tries many pins on one workload."""
    return {}


def _is_free(planning: Planning) -> bool:
    return not any(node.schedule.mapping for group in planning.groups for node in group.nodes)


def _mappings_of(planning: Planning) -> _Mappings:
    return {
        layer.nodes[0].outputs: mapping
        for group, mappings in planning.mappings()
        for layer, mapping in zip(group.layers, mappings, strict=False)
    }


def _as_reported(node: Node, found: _Mappings) -> Node:
    """An op that no pin can affect stays as it is, and so does a movement that may still go."""
    schedule = node.schedule
    is_apart = schedule.plan == "ops" or node.lowering.only_moves
    if node.outputs not in found or (is_apart and not schedule.mapping):
        return node
    pins = Pins.model_validate(found[node.outputs].table(schedule.mapping))
    return replace(node, schedule=schedule.model_copy(update={"mapping": pins}))
