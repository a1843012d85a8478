"""Arithmetic. Integers wrap."""

import numpy as np

from tilespad.accel.dtypes import NUMBERS
from tilespad.ops.definition import elementwise
from tilespad.ops.values import Value


@elementwise(np.add, NUMBERS)
def add(x: Value, y: Value) -> Value:
    """x + y."""
    return x + y


@elementwise(np.subtract, NUMBERS)
def sub(x: Value, y: Value) -> Value:
    """x - y."""
    return x - y


@elementwise(np.multiply, NUMBERS)
def mul(x: Value, y: Value) -> Value:
    """x * y."""
    return x * y
