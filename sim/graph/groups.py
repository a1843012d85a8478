"""A group is what runs as one launch: a node, or several fused ones, and where they run."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tilespad.accel.isa.dtypes import NIBBLES, Array, converted
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Lowering, Tensor
from tilespad.sim.graph.nodes import Graph, Node
from tilespad.sim.graph.reference import exact_results, exact_values
from tilespad.sim.graph.storage import Alias
from tilespad.tiling.schedule import Schedule

Placement = Literal["accelerator", "host", "folded", "view"]
_EMPTY = "an empty tensor leaves nothing to tile"


@dataclass(frozen=True, eq=False)
class Group:
    """The first node carries the group's cycles in the result."""

    nodes: tuple[Node, ...]
    lowering: Lowering
    placement: Placement
    reason: str = ""
    aliases: Mapping[str, Alias] = field(default_factory=dict)  # what it need not copy, by name

    @property
    def schedule(self) -> Schedule:
        """That of the node which leads its last layer."""
        return self.layers[-1].nodes[0].schedule

    @property
    def layers(self) -> Sequence["Group"]:
        """Those with a mapping each. Only a chain has several."""
        return (self,)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that it reads from outside."""
        inner = {tensor.name for node in self.nodes for tensor in node.outputs}
        read = (tensor for node in self.nodes for tensor in node.inputs)
        return tuple(dict.fromkeys(tensor for tensor in read if tensor.name not in inner))

    @cached_property
    def signature(self) -> Hashable:
        """Equal for groups that differ in their tensors' names and offsets alone."""
        numbers: dict[str, int] = {}
        interface = self.schedule.interface.tensors

        def anonymous(tensors: tuple[Tensor, ...]) -> Hashable:
            return tuple(
                (numbers.setdefault(t.name, len(numbers)), *t[1:], interface.get(t.name))
                for t in tensors
            )

        nodes = tuple(
            (node.operator, _attributes(node), anonymous(node.inputs), anonymous(node.outputs))
            for node in self.nodes
        )
        layouts = tuple(
            (p.loops, p.body is None, *(access.axes for access in p.inputs + p.outputs))
            for p in self.lowering.patterns
        )
        outputs = anonymous(self.lowering.outputs)
        return nodes, layouts, outputs, self.placement, repr(self.schedule)

    def reference(
        self, values: Mapping[str, Array], lost: Counter[str] | None = None
    ) -> list[Array]:
        """The exact outputs for these inputs, with floats in float64 throughout.

        `lost` counts the elements of each node's results that wrap or saturate.
        """
        exact = {tensor.name: exact_values(values[tensor.name]) for tensor in self.inputs}
        rounded = {
            tensor.name
            for node in self.nodes
            if node.operator.name == "cast" or node.lowering.rounds
            for tensor in node.outputs
        }
        for node in self.nodes:
            # Rounding is the meaning of a cast, so the ops that follow one see it.
            operands = [
                exact_values(converted(exact[t.name], t.dtype))
                if t.name in rounded
                else exact[t.name]
                for t in node.inputs
            ]
            counted = None if node.lowering.only_moves or node.lowering.is_estimated else lost
            results = exact_results(node.operator, operands, node.attributes, node.outputs, counted)
            exact.update(zip((tensor.name for tensor in node.outputs), results, strict=True))
        return [exact[tensor.name] for tensor in self.lowering.outputs]


def _attributes(node: Node) -> Hashable:
    """A user's operator may take anything, such as an array, whose repr leaves something out."""
    return repr(node.attributes) if _is_plain(list(node.attributes.values())) else node


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)


def placed_groups(graph: Graph, hardware: Hardware) -> list[Group]:
    """One group for each node."""
    return [_placed(node, hardware) for node in graph.nodes]


def _placed(node: Node, hardware: Hardware) -> Group:
    lowering = node.lowering
    if node.is_folded:
        return Group((node,), lowering, "folded")
    if lowering.is_view:
        aliases = {node.outputs[0].name: Alias.of_all(node.inputs[0])}
        return Group((node,), lowering, "view", aliases=aliases)
    if reason := _host_reason(node, hardware):
        return Group((node,), lowering, "host", reason)
    return Group((node,), lowering, "accelerator")


def _host_reason(node: Node, hardware: Hardware) -> str:
    if node.lowering.host_reason:
        return node.lowering.host_reason
    for pattern in node.lowering.patterns:
        for access in pattern.inputs + pattern.outputs:
            if NIBBLES.get(access.tensor.dtype, access.tensor.dtype) not in hardware.vector.types:
                return f"the accelerator has no {access.tensor.dtype}"
            if not access.tensor.size:
                return _EMPTY
    return "" if node.lowering.patterns else _EMPTY
