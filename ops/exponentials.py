"""Exponentials, logarithms and powers."""

import numpy as np

from tilespad.ops.definition import elementwise
from tilespad.ops.values import Value


@elementwise(np.exp)
def exp(x: Value) -> Value:
    """e^x."""
    return x.exp()


@elementwise(np.expm1)
def expm1(x: Value) -> Value:
    """e^x - 1, accurate near 0."""
    u = x.exp()
    # Near 0 the subtraction exposes u's rounding error, which x - log(u) measures.
    return (abs(x) < 1).where(u - 1 + u * (x - u.log()), u - 1)
