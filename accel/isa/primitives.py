"""The vector unit's primitives: each gives its exact result, rounded once to its format."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilespad.accel.isa.dtypes import FLOATS, NUMPY, Array, Shape, bits, converted, type_name

_LEAST_MASKED_ELEMENTS = 2048


class Primitive(NamedTuple):
    """What a primitive computes, and the class that sets its timing and energy."""

    cost_class: str
    function: Callable[..., Array]
    takes_format: bool = False  # that of its result, after the operands
    takes_literal: bool = False  # its instruction's, before that


def _through_float64(function: Callable[..., Array]) -> Callable[[Array], Array]:
    """NumPy's narrow transcendentals change their last bit with the CPU."""

    def rounded(x: Array) -> Array:
        return converted(np.asarray(function(_wide(x))), type_name(x.dtype))

    return rounded


def _extreme(function: np.ufunc, on_zeros: np.ufunc) -> Callable[[Array, Array], Array]:
    """A minimum or maximum that puts -0 below +0, which NumPy leaves to the CPU."""

    def ordered(a: Array, b: Array) -> Array:
        result: Array = function(a, b)
        if _is_float(result) and (tied := a == b).any():
            return np.where(tied, on_zeros(bits(a), bits(b)).view(result.dtype), result)
        return result

    return ordered


def _select(condition: Array, a: Array, b: Array) -> Array:
    """By masking bits, since np.where branches on each element, and mispredicts."""
    if condition.dtype != bool or a.dtype != b.dtype or condition.size < _LEAST_MASKED_ELEMENTS:
        return np.where(condition, a, b)
    chosen: Array = (bits(a) ^ bits(b)) * condition ^ bits(b)
    return chosen.view(a.dtype)


def _divide(a: Array, b: Array) -> Array:
    """Integers truncate, and give 0 for a zero divisor as in NumPy."""
    quotient: Array = a / b if _is_float(a) else (a - np.fmod(a, b)) // b
    return quotient


def _fused_multiply_add(a: Array, b: Array, c: Array, dtype: str) -> Array:
    """float64 holds the product exactly, and an odd last bit keeps the sum from rounding twice."""
    if dtype == "float64" or dtype not in FLOATS:
        return np.asarray(a * b + c)
    product, addend = _wide(a) * _wide(b), _wide(c)
    total = np.asarray(product + addend)
    added = total - product
    lost = (product - (total - added)) + (addend - added)  # Knuth's two-sum
    is_nudged = (np.abs(lost) > 0) & (bits(total) % 2 == 0)
    nudged = np.nextafter(total, np.copysign(np.inf, lost))
    return converted(np.where(is_nudged, nudged, total), dtype)


def _bit_cast(x: Array, dtype: str) -> Array:
    return x.view(NUMPY[dtype])


def _table(entries: Array, index: Array, offset: Array) -> Array:
    """An index outside the table reads its nearer end."""
    place = np.clip(_wide(index) + _wide(offset), 0, entries.size - 1)
    return np.asarray(entries.take(place.astype(np.intp)))


def _sum_of_products(a: Array, b: Array, *zeros: Array, reduced: Shape, dtype: str) -> Array:
    """Both factors widen to `dtype`, in which their products add up along the axes `reduced`."""
    axes = list(range(a.ndim))
    kept = [axis for axis in axes if axis not in reduced]
    a, b = converted(a, dtype), converted(b, dtype)
    if zeros:
        a, b = a - converted(zeros[0], dtype), b - converted(zeros[1], dtype)
    return np.expand_dims(np.einsum(a, axes, b, axes, kept), reduced)


def _quantize(x: Array, scale: Array, zero: Array, dtype: str) -> Array:
    """ONNX rounds the quotient to fp32 before it rounds it to an integer."""
    steps = x.astype(np.float32) / scale.astype(np.float32)
    return converted(np.asarray(steps if dtype in FLOATS else np.rint(steps) + _wide(zero)), dtype)


def _requantize(sums: Array, multiplier: Array, zero: Array, dtype: str) -> Array:
    return converted(np.asarray(np.rint(_wide(sums) * multiplier) + _wide(zero)), dtype)


def _dequantize(stored: Array, scale: Array, zero: Array, dtype: str) -> Array:
    return converted(np.asarray((_wide(stored) - _wide(zero)) * _wide(scale)), dtype)


def _lookup(x: Array, table: str, dtype: str) -> Array:
    """The table is 256 bytes, in hex."""
    return np.asarray(np.frombuffer(bytes.fromhex(table), dtype).take(bits(x)))


def _band(x: Array, numbers: str) -> Array:
    """An axis and two bounds: -inf unless the next axis's index is within them of that axis's."""
    axis, low, high = map(int, numbers.split())
    apart = np.arange(x.shape[axis + 1]) - np.arange(x.shape[axis])[:, None]
    is_inside = ((low <= apart) & (apart <= high)).reshape(apart.shape + (1,) * (-axis - 2))
    return np.where(is_inside, x, x.dtype.type(-np.inf))


def _rotate(x: Array, axis: str) -> Array:
    """A quarter turn of the pairs along the axis: (a, b) becomes (-b, a)."""
    a, b = np.split(x, 2, int(axis))
    return np.concatenate([-b, a], int(axis))


def _wide(values: Array) -> Array:
    return values.astype(np.float64)


def _is_float(values: Array) -> bool:
    return values.dtype.kind not in "iub"  # bfloat16 is not of NumPy's kind "f"


# Classes that take the multiplier, and then the adder. The first is a contraction's.
LANE_MULTIPLY_ADD, FUSED_MULTIPLY_ADD = "lane_multiply_add", "fused_multiply_add"
PRIMITIVES = {
    "add": Primitive("add", np.add),
    "sub": Primitive("add", np.subtract),
    "mul": Primitive("multiply", np.multiply),
    "div": Primitive("divide", _divide),
    "fma": Primitive(FUSED_MULTIPLY_ADD, _fused_multiply_add, takes_format=True),
    "neg": Primitive("simple", np.negative),
    "abs": Primitive("simple", np.abs),
    "min": Primitive("simple", _extreme(np.minimum, np.bitwise_or)),
    "max": Primitive("simple", _extreme(np.maximum, np.bitwise_and)),
    "max_number": Primitive("simple", np.fmax),  # ignores a NaN
    "less": Primitive("simple", np.less),
    "less_equal": Primitive("simple", np.less_equal),
    "equal": Primitive("simple", np.equal),
    "select": Primitive("simple", _select),
    "convert": Primitive("simple", converted, takes_format=True),
    # It moves elements between lanes. Which go where is said by the operands' views.
    "shuffle": Primitive("simple", np.asarray),
    "floor": Primitive("simple", np.floor),
    "ceil": Primitive("simple", np.ceil),
    "round": Primitive("simple", np.rint),  # half to even
    "exp": Primitive("special", _through_float64(np.exp)),
    "exp2": Primitive("special", _through_float64(np.exp2)),
    "log": Primitive("special", _through_float64(np.log)),
    "sqrt": Primitive("special", np.sqrt),
    "reciprocal": Primitive("special", np.reciprocal),
    "and": Primitive("bits", np.bitwise_and),
    "or": Primitive("bits", np.bitwise_or),
    "xor": Primitive("bits", np.bitwise_xor),
    "shift_left": Primitive("bits", np.left_shift),
    "shift_right": Primitive("bits", np.right_shift),  # a signed integer keeps its sign
    "bit_cast": Primitive("bits", _bit_cast, takes_format=True),
    "table": Primitive("table", _table),  # its first operand is an input, all of it
    # These round half to even, and saturate. Their operands' formats differ from the result's.
    "quantize": Primitive("multiply", _quantize, takes_format=True),
    "requantize": Primitive("multiply", _requantize, takes_format=True),
    "dequantize": Primitive("multiply", _dequantize, takes_format=True),
    "lookup": Primitive("special", _lookup, takes_format=True, takes_literal=True),
    "band": Primitive("simple", _band, takes_literal=True),
    "rotate": Primitive("simple", _rotate, takes_literal=True),
    "reduce_sum": Primitive("add", np.add),
    "reduce_product": Primitive("multiply", np.multiply),
    "reduce_max": Primitive("simple", np.maximum),
    "reduce_min": Primitive("simple", np.minimum),
    "multiply_add": Primitive(LANE_MULTIPLY_ADD, _sum_of_products),
}

# Each reduction, and the primitive that joins two of its partial results.
REDUCTIONS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min", "multiply_add": "add"}
REDUCTIONS["reduce_product"] = "mul"
