"""Comparisons, and choices made with them."""

import numpy as np

from tilespad.accel.isa.dtypes import ALL
from tilespad.ops.language.definition import elementwise
from tilespad.ops.language.values import Value


def _boolean() -> str:
    return "bool"


@elementwise(np.less, ALL, result=_boolean)
def less(x: Value, y: Value) -> Value:
    """x < y, as bool."""
    return x < y


@elementwise(np.less_equal, ALL, result=_boolean)
def less_equal(x: Value, y: Value) -> Value:
    """x <= y, as bool."""
    return x <= y


@elementwise(np.greater, ALL, result=_boolean)
def greater(x: Value, y: Value) -> Value:
    """x > y, as bool."""
    return x > y


@elementwise(np.greater_equal, ALL, result=_boolean)
def greater_equal(x: Value, y: Value) -> Value:
    """x >= y, as bool."""
    return x >= y


@elementwise(np.equal, ALL, result=_boolean)
def equal(x: Value, y: Value) -> Value:
    """x == y, as bool."""
    return x == y


@elementwise(np.where, ALL, condition=("bool",))
def where(condition: Value, x: Value, y: Value) -> Value:
    """x where the bool condition holds, else y."""
    return condition.where(x, y)


@elementwise(lambda x, y: ((x != 0) | (y != 0)).astype(x.dtype), ALL)
def not_both_zero(x: Value, y: Value) -> Value:
    """0 where both inputs are zero, else 1, in the inputs' type."""
    return (x.to("bool") | y.to("bool")).to(x.dtype)
