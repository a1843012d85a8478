"""Building blocks that several kernels share."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tilespad.accel.isa.dtypes import Array
from tilespad.ops.language.values import Value

# A least-squares fit of erfc(z) * exp(z^2) / t, with t = 1 / (1 + z / 2), at Chebyshev nodes for
# z in [0, 10.4]. Its error is below 4e-8.
_SCALED_ERFC = (
    0.282087038,
    0.282358612,
    0.243273005,
    0.20181428,
    -0.024067778,
    0.2736322,
    -0.482703531,
    0.282113884,
    -0.0585077429,
)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule; the constant term comes first."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def erfc_tail(x: Value, *, x_scale: float = 1, scale: float = 1) -> Value:
    """scale * erfc(x_scale * |x|), accurate relative to its own size however small that is."""
    t = (abs(x) * (x_scale / 2) + 1).reciprocal()
    square = x * x * -round(x_scale**2, 12)  # rounded so that 1/sqrt(2) gives exactly 0.5
    return polynomial(t, [scale * c for c in _SCALED_ERFC]) * t * square.exp()


def with_sign_of(x: Value, magnitude: Value) -> Value:
    """Extend a function of |x| that stays below |x| to an odd one. A select would miss -0."""
    return x.minimum(magnitude).maximum(-magnitude)


def has_sign_bit(x: Value) -> Value:
    """x < 0, or x is -0, whose reciprocal is minus infinity."""
    return x + x.reciprocal() < 0


def _vectorized(function: Callable[[float], float]) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        return np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)

    return apply


exact_erf = _vectorized(math.erf)
exact_erfc = _vectorized(math.erfc)
