"""The aliases that would make a movement's copy needless."""

import math

import numpy as np

from tilespad.accel.isa.commands import dense_strides
from tilespad.ops.language.patterns import Access, Pattern, Tensor
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.restriding import by_falling_stride
from tilespad.sim.graph.storage import Alias


def is_movement(group: Group) -> bool:
    """Whether its patterns are copies and fills that write each element once, at known places."""
    lowering = group.nodes[0].lowering
    written = sum(math.prod(pattern.loops) for pattern in lowering.patterns)
    return (
        group.placement == "accelerator"
        and len(group.nodes) == 1
        and lowering.only_moves
        and written == sum(tensor.size for tensor in lowering.outputs)
        and not any(access.gather for pattern in lowering.patterns for access in pattern.inputs)
    )


def alias_across(copy: Pattern, side: Access, other: Access, parent: Tensor) -> Alias | None:
    """Puts the holder of one side of a copy into `parent`, which holds the other side.

    None unless the copy touches each of that holder's elements just once.
    """
    axes = by_falling_stride(side.axes)
    shape = tuple(copy.loops[axis.loop] for axis in axes)
    is_dense = tuple(abs(axis.stride) for axis in axes) == dense_strides(shape)
    if not is_dense or not math.prod(shape) == math.prod(copy.loops) == side.tensor.size:
        return None
    by_loop = {axis.loop: axis.stride for axis in other.axes}
    offset, strides = other.offset, []
    for axis, size in zip(axes, shape, strict=True):
        stride = by_loop.get(axis.loop, 0)
        if axis.stride < 0:  # the holder's first element is the loop's last
            offset, stride = offset + (size - 1) * stride, -stride
        strides.append(stride)
    if tuple(strides) == dense_strides(shape) and side.tensor.size == parent.size:
        return Alias.of_all(parent)
    return Alias(parent, shape, tuple(strides), offset)


def padded_alias(copy: Pattern, fills: list[Pattern], parent: Tensor) -> Alias | None:
    """Puts the holder of a pad's result into `parent`, which holds its input.

    None unless the copy and the fills make up that holder, with the copy as a box inside it.
    """
    (source,), (target,) = copy.inputs, copy.outputs
    outer = target.tensor.shape
    if sum(math.prod(pattern.loops) for pattern in (copy, *fills)) != target.tensor.size:
        return None
    loop_with = {axis.stride: axis.loop for axis in target.axes}
    by_loop = {axis.loop: axis.stride for axis in source.axes}
    shape, strides, padding = [], [], []
    corner = np.unravel_index(target.offset, outer)
    for size, stride, before in zip(outer, dense_strides(outer), map(int, corner), strict=True):
        loop = loop_with.pop(stride, None) if size > 1 else None
        shape.append(1 if loop is None else copy.loops[loop])
        strides.append(0 if loop is None else by_loop[loop])
        padding.append((before, size - before - shape[-1]))
    if loop_with or min(map(min, padding)) < 0:
        return None
    assert fills[0].body
    return Alias(
        parent, tuple(shape), tuple(strides), source.offset, tuple(padding), fills[0].body()
    )
