"""Operators that scale each row by its own statistics."""

import numpy as np

from tilespad._support.schema import Integer
from tilespad.accel.dtypes import Array
from tilespad.ops.definition import operator
from tilespad.ops.patterns import Lowering, Tensor, checked_axes, elementwise_lowering, output
from tilespad.ops.values import Value, row_max, row_sum


def _exact_softmax(x: Array, axis: int) -> Array:
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(e / e.sum(axis, keepdims=True))


@operator(_exact_softmax)
def softmax(x: Tensor, *, axis: Integer = -1) -> Lowering:
    """e^(x - max) / sum(e^(x - max)) along `axis`, which may be longer than the scratchpad."""

    def body(x: Value) -> Value:
        e = (x - row_max(x)).exp()
        return e * row_sum(e).reciprocal()

    reduced = checked_axes(axis, len(x.shape))
    return elementwise_lowering(body, [x], output(x.shape, x.dtype), reduced=reduced)
