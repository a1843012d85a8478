"""The error function and the inverse tangents."""

import math

import numpy as np

from tilespad.ops.language.definition import elementwise
from tilespad.ops.language.values import Value, primitive, widened
from tilespad.ops.library.approximations import (
    erfc_tail,
    exact_erf,
    has_sign_bit,
    polynomial,
    with_sign_of,
)

# Least-squares fits of f(x) / x in x^2, at Chebyshev nodes. Both errors are below 1e-7.
_ERF_LIMIT = 0.75
_ERF = (1.12837909, -0.376119589, 0.11273992, -0.0263674731, 0.00416520267)
_ATAN = (  # up to 1
    0.999999984,
    -0.333330668,
    0.199924836,
    -0.142025705,
    0.106367541,
    -0.0749544544,
    0.0425876075,
    -0.0160050305,
    0.0028340643,
)
_ATANH = tuple(1 / odd for odd in range(1, 23, 2))  # the series, to 1e-8 at 0.5


@elementwise(exact_erf)
def erf(x: Value) -> Value:
    """The error function."""
    near_zero = x * polynomial(x * x, _ERF)
    return (abs(x) < _ERF_LIMIT).where(near_zero, with_sign_of(x, 1 - erfc_tail(x)))


def _shallow_angle(slope: Value) -> Value:
    """The angle for a slope of at most 1."""
    return slope * polynomial(slope * slope, _ATAN)


@elementwise(np.arctan)
def atan(x: Value) -> Value:
    """The inverse tangent."""
    size = abs(x)
    angle = _shallow_angle(size.minimum(size.reciprocal()))
    return with_sign_of(x, (size > 1).where(math.pi / 2 - angle, angle))


@elementwise(np.arctan2)
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), in every quadrant and on the axes; computed in fp32."""
    # Only small whole numbers go through selects, which some chips narrow to fp16.
    rise, run = abs(y), abs(x)
    low, high = widened(rise.minimum(run)), widened(rise.maximum(run))
    on_diagonal = (rise == run) & (rise > 0)
    # The maximum replaces the NaN of 0 / 0 and infinity / infinity; the sum restores an input's.
    slope = primitive("max_number", low / high, on_diagonal) + low.minimum(0)
    is_steep, is_left = rise > run, has_sign_bit(x)
    axis = widened(is_steep.where(1, is_left.where(2, 0))) * (math.pi / 2)
    angle = axis + _shallow_angle(slope) * (is_steep == is_left).where(1, -1)
    return angle * has_sign_bit(y).where(-1, 1)


@elementwise(np.arctanh)
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent: a series below |x| = 0.5, and logarithms above."""
    logarithms = ((1 + x).log() - (1 - x).log()) * 0.5  # odd to the last bit, as is the series
    return (abs(x) < 0.5).where(x * polynomial(x * x, _ATANH), logarithms)
