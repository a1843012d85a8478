"""The gradients of minimum and maximum."""

from collections.abc import Callable
from functools import partial
from operator import ge, le
from typing import Any

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import NUMBERS, Array, Shape
from tilespad.ops.language.definition import operator
from tilespad.ops.language.patterns import (
    Lowering,
    Pattern,
    Tensor,
    broadcast_access,
    broadcast_shape,
    each_loop,
    output,
)
from tilespad.ops.language.values import Value, row_sum

_Goes = Callable[[Any, Any], Any]  # whether the gradient goes to x


def _broadcast_axes(shape: Shape, full: Shape) -> Shape:
    aligned = (1,) * (len(full) - len(shape)) + shape
    return tuple(axis for axis, size in enumerate(full) if aligned[axis] != size)


def _exact(
    goes_to_x: _Goes, dz: Array, x: Array, y: Array, grad_x: bool, grad_y: bool
) -> tuple[Array, ...]:
    parts = (
        (np.where(goes_to_x(x, y), dz, 0), x, grad_x),
        (np.where(goes_to_x(x, y), 0, dz), y, grad_y),
    )
    return tuple(
        part.sum(_broadcast_axes(like.shape, part.shape)).reshape(like.shape)
        for part, like, wanted in parts
        if wanted
    )


def _lowered(goes_to_x: _Goes, inputs: tuple[Tensor, ...], wanted: tuple[bool, bool]) -> Lowering:
    """Gradients that sum over the same axes share a pattern, and so their loads."""
    if not any(wanted):
        raise TilespadError("grad_x and grad_y are both false; ask for at least one")
    loops = broadcast_shape(*inputs)
    results = {
        side: output(inputs[1 + side].shape, inputs[0].dtype, side)
        for side in (0, 1)
        if wanted[side]
    }
    by_axes: dict[Shape, list[int]] = {}
    for side, result in results.items():
        by_axes.setdefault(_broadcast_axes(result.shape, loops), []).append(side)

    def body(sides: list[int], sums: bool, dz: Value, x: Value, y: Value) -> tuple[Value, ...]:
        parts = (goes_to_x(x, y).where(dz, 0), goes_to_x(x, y).where(0, dz))
        return tuple(row_sum(parts[side]) if sums else parts[side] for side in sides)

    rank = len(loops)

    def output_loops(result: Tensor, axes: Shape) -> tuple[Shape, ...]:
        # Both patterns must take one tile shape, and that has the broadcast rank.
        return each_loop(range(rank - len(result.shape) if axes else 0, rank), without=axes)

    patterns = tuple(
        Pattern(
            "reduction" if axes else "elementwise",
            loops,
            tuple(broadcast_access(tensor, rank) for tensor in inputs),
            tuple(broadcast_access(results[side], rank) for side in sides),
            partial(body, sides, bool(axes)),
            output_loops(results[sides[0]], axes),
            axes,
        )
        for axes, sides in by_axes.items()
    )
    return Lowering(tuple(results.values()), patterns)


@operator(partial(_exact, le), NUMBERS)
def minimum_grad(
    dz: Tensor, x: Tensor, y: Tensor, *, grad_x: bool = True, grad_y: bool = True
) -> Lowering:
    """dx is dz where x <= y, and dy the rest; each is summed back to its input's shape."""
    return _lowered(le, (dz, x, y), (grad_x, grad_y))


@operator(partial(_exact, ge), NUMBERS)
def maximum_grad(
    dz: Tensor, x: Tensor, y: Tensor, *, grad_x: bool = True, grad_y: bool = True
) -> Lowering:
    """dx is dz where x >= y, and dy the rest; each is summed back to its input's shape."""
    return _lowered(ge, (dz, x, y), (grad_x, grad_y))
