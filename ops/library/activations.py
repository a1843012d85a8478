"""Activation functions."""

import math
from typing import Annotated, Literal

import numpy as np

from tilespad._support.errors import TilespadError
from tilespad._support.schema import Finite, Keyword, Number
from tilespad.accel.isa.dtypes import FLOATS, NUMBERS, Array
from tilespad.ops.language.definition import elementwise
from tilespad.ops.language.values import Value
from tilespad.ops.library.approximations import erfc_tail, exact_erfc, with_sign_of
from tilespad.ops.library.exponentials import expm1

_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_FARTHEST_FOOT = 16  # adding less than this to an fp16 number cannot overflow


def _exact_relu(x: Array, slope: float) -> Array:
    factor = slope if x.dtype.kind == "f" else np.uint64(int(slope) % 2**64).astype(x.dtype)
    return np.where(x < 0, factor * x if slope else 0, x)


def _exact_elu(x: Array, alpha: float, scale: float = 1) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(x))


def _exact_sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _exact_gelu(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return np.asarray(x * _exact_sigmoid(2 * _GELU_SCALE * (x + _GELU_CUBIC * x**3)))
    return np.asarray(x * exact_erfc(-x / math.sqrt(2)) / 2)


@elementwise(_exact_relu, NUMBERS)
def relu(x: Value, *, slope: Finite = 0) -> Value:
    """max(x, 0). With a slope, slope * x below zero."""
    if slope % 1 and x.dtype not in FLOATS:
        raise TilespadError(
            f"slope = {slope:g} should be whole for {x.dtype}; cast to a float first"
        )
    return (x < 0).where(x * slope, x) if slope else x.maximum(0)


@elementwise(_exact_relu)
def leaky_relu(x: Value, *, slope: Finite = 0.01) -> Value:
    """slope * x below zero, else x."""
    return relu(x, slope=slope)


@elementwise(_exact_elu)
def elu(x: Value, *, alpha: Finite = 1) -> Value:
    """x if x > 0, else alpha * (e^x - 1)."""
    return (x > 0).where(x, expm1(x) * alpha)


@elementwise(_exact_elu)
def selu(x: Value, *, alpha: Finite = 1.6732632, scale: Finite = 1.0507010) -> Value:
    """scale * elu(x)."""
    return (x > 0).where(x * scale, expm1(x) * (alpha * scale))


@elementwise(np.tanh)
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    e = expm1(abs(x) * -2)  # in [-1, 0], so nothing overflows
    return with_sign_of(x, e / (-2 - e))


@elementwise(lambda x, min, max: np.clip(x, min, max))
def hard_tanh(x: Value, *, min: Number = -1, max: Number = 1) -> Value:
    """x clamped to [min, max]."""
    if not min <= max:
        raise TilespadError(f"min = {min} should not be above max = {max}; swap them")
    return x.clamp(min, max)


@elementwise(_exact_sigmoid)
def sigmoid(x: Value) -> Value:
    """1 / (1 + e^-x)."""
    e = (-abs(x)).exp()  # e^-x itself would overflow long before the result underflows
    return (x < 0).where(e, 1) * (e + 1).reciprocal()


@elementwise(_exact_gelu)
def gelu(x: Value, *, approximate: Annotated[Literal["none", "tanh"], Keyword] = "none") -> Value:
    """x * P(X <= x) for a standard normal X; `approximate = "tanh"` gives the tanh form."""
    if approximate == "tanh":
        return x * sigmoid(x * (x * x * (2 * _GELU_SCALE * _GELU_CUBIC) + 2 * _GELU_SCALE))
    tail = erfc_tail(x, x_scale=math.sqrt(0.5), scale=0.5)  # 1 + erf(x) would cancel below zero
    return x * (x < 0).where(tail, 1 - tail)


@elementwise(lambda x: x * _exact_sigmoid(x))
def silu(x: Value) -> Value:
    """x * sigmoid(x)."""
    return x * sigmoid(x)


@elementwise(lambda x: np.logaddexp(x, 0))
def softplus(x: Value) -> Value:
    """log(1 + e^x)."""
    e = (-abs(x)).exp()
    u = e + 1
    return x.maximum(0) + (u.log() + (e - (u - 1)) * u.reciprocal())  # restores what 1 + e lost


@elementwise(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1))
def hard_sigmoid(x: Value, *, alpha: Finite = 0.2, beta: Finite = 0.5) -> Value:
    """alpha * x + beta, clamped to [0, 1]."""
    if abs(beta) < _FARTHEST_FOOT * abs(alpha):
        return ((x + beta / alpha) * alpha).clamp(0, 1)  # the sum is exact where it is small
    return (x * alpha + beta).clamp(0, 1)


@elementwise(lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
def hard_swish(x: Value) -> Value:
    """x * hard_sigmoid(x), with alpha = 1/6."""
    return x * ((x + 3).maximum(0) * (1 / 6)).minimum(1)  # x + 3 is exact where the result is small
