"""What a plan's commands come to, apart from the names of its tensors and its buffers' addresses."""

from collections.abc import Hashable, Sequence
from dataclasses import fields
from typing import Any

from tilespad.accel.isa.commands import Buffer
from tilespad.ops.language.patterns import Band
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Loop, Plan, Step


def likeness(plan: Plan, tensors: Sequence[str]) -> Hashable:
    """Equal for plans that are timed alike. A tensor is known by its place among `tensors`."""
    places = {name: place for place, name in enumerate(tensors)}
    buffers: dict[Buffer, int] = {}

    def of_buffer(buffer: Buffer) -> Hashable:
        return buffers.setdefault(buffer, len(buffers)), buffer.memory, buffer.size_bytes

    def of_operand(operand: Operand) -> Hashable:
        tensor, axes, offset, _, gather = operand.access
        access = places.get(tensor.name), tensor[1:], axes, offset, gather and gather[1:]
        return _values(operand, access=access)

    def of_node(node: Step | Loop | None) -> Hashable:
        if not isinstance(node, Step):
            return node and (node._replace(body=()), *map(of_node, node.body))
        # Its kernel for one tile has all that those for other tiles are made from.
        kernel = node.kernel_on(plan.operands, plan.choice.tile)
        return _values(
            node,
            kernel=kernel and _values(kernel),
            first=of_node(node.first),
            last=of_node(node.last),
            on_edge=node.on_edge and of_node(node.on_edge(Band(0, 0))),
        )

    return _values(
        plan,
        operands=tuple(map(of_operand, plan.operands)),
        buffers=tuple(tuple(map(of_buffer, own)) for own in plan.buffers),
        homes=tuple((position, of_buffer(home)) for position, home in plan.homes.items()),
        body=tuple(map(of_node, plan.body)),
        feeds=tuple((position, *map(of_node, steps)) for position, steps in plan.feeds.items()),
        padded_rows=tuple((places.get(name), rows) for name, rows in plan.padded_rows.items()),
    )


def _values(instance: Any, **instead: Hashable) -> Hashable:
    """Every field of a dataclass, so that a new one is not overlooked."""
    own = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return type(instance).__name__, *(own | instead).values()
