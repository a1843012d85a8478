"""The error function and the inverse tangents."""

import math

import numpy as np

from tilespad.ops.approximations import erfc_tail, exact_erf, has_sign_bit, polynomial, with_sign_of
from tilespad.ops.definition import elementwise
from tilespad.ops.values import Value, constant_like, widened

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


def _first_quadrant(slope: Value, is_steep: Value) -> Value:
    """The angle for a slope of at most 1, measured from the other axis if `is_steep`."""
    angle = slope * polynomial(slope * slope, _ATAN)
    return is_steep.where(math.pi / 2 - angle, angle)


@elementwise(np.arctan)
def atan(x: Value) -> Value:
    """The inverse tangent."""
    size = abs(x)
    return with_sign_of(x, _first_quadrant(size.minimum(size.reciprocal()), size > 1))


@elementwise(np.arctan2)
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), in every quadrant and on the axes; computed in fp32."""
    rise, run = abs(y), abs(x)
    # Equal sizes include 0 / 0 and infinity / infinity.
    diagonal = (rise > 0).where(constant_like(rise, 1), 0)
    slope = widened(rise.minimum(run)) / widened(rise.maximum(run))
    angle = _first_quadrant((rise == run).where(diagonal, slope), rise > run)
    angle = has_sign_bit(x).where(math.pi - angle, angle)
    return has_sign_bit(y).where(-angle, angle)


@elementwise(np.arctanh)
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent: a series below |x| = 0.5, and logarithms above."""
    size = abs(x)
    logarithms = ((1 + size).log() - (1 - size).log()) * 0.5
    return with_sign_of(x, (size < 0.5).where(size * polynomial(size * size, _ATANH), logarithms))
