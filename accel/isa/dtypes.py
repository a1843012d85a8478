"""The element types, and rounding into them."""

import math
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilespad._support.errors import TilespadError, unknown

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
FLOATS = ("float16", "bfloat16", "float32", "float64", *FLOAT8S)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NIBBLES = {"int4": "int8", "uint4": "uint8"}  # two to a byte, and what the lanes unpack them into
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, *NIBBLES, "bool")
_FROM_ML_DTYPES = {"bfloat16": 16} | dict.fromkeys(FLOAT8S, 8) | dict.fromkeys(NIBBLES, 4)
BITS = {name: _FROM_ML_DTYPES.get(name) or 8 * np.dtype(name).itemsize for name in ALL}
BYTES = {name: -(-BITS[name] // 8) for name in ALL}  # of one element by itself, as in a lane
_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_ALIASES |= dict.fromkeys(("e4m3", "fp8", "fp8_e4m3", "float8_e4m3"), "float8_e4m3fn")
_ALIASES |= dict.fromkeys(("e5m2", "fp8_e5m2"), "float8_e5m2")
_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15)}
_NARROW_RANGES |= {"float8_e4m3fn": (-448, 448), "float8_e5m2": (-57344, 57344)}


class _NumpyTypes(dict[str, np.dtype[Any]]):
    def __missing__(self, name: str) -> np.dtype[Any]:
        import ml_dtypes  # only when needed, since it takes longer to import than NumPy does

        self[name] = np.dtype(getattr(ml_dtypes, name))
        return self[name]


NUMPY = _NumpyTypes({name: np.dtype(name) for name in ALL if name not in _FROM_ML_DTYPES})
_WIDE_FLOATS = (NUMPY["float32"], NUMPY["float64"])


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy spells `dtype.name` out anew each time, which takes longer than most tiles do."""
    return dtype.name


def bytes_for(elements: Any, dtype: str) -> Any:
    """What this many take up side by side. The count may be an array."""
    return -(-elements // 2) if dtype in NIBBLES else elements * BYTES[dtype]


def elements_in(size_bytes: int, dtype: str) -> int:
    """How many fit."""
    return 8 * size_bytes // BITS[dtype]


def dtype_named(name: object) -> str:
    """The type that a user's name stands for."""
    lowered = str(name).strip().lower()
    lowered = _ALIASES.get(lowered, lowered)
    if lowered not in ALL:
        raise TilespadError(unknown("type", name, ALL))
    return lowered


def converted(values: Array, dtype: str) -> Array:
    """Round once to `dtype`. Integers wrap; floats truncate into them, saturating, NaN as 0.

    An 8-bit float saturates too, as ONNX's casts do.
    """
    target = NUMPY[dtype]
    if values.dtype == target:
        return values
    with np.errstate(all="ignore"):
        if (own := type_name(values.dtype)) in NIBBLES or own in FLOAT8S:
            values = values.astype(NIBBLES.get(own, "float32"))
        if dtype in FLOAT8S:
            inside = np.clip(values.astype(np.float64), *_NARROW_RANGES[dtype])
            return _float32_rounded_to_odd(np.asarray(inside)).astype(target)
        if dtype not in (*FLOATS, "bool") and values.dtype.kind not in "iub":
            return _saturated(values.astype(np.float64), dtype).astype(target, copy=False)
        if dtype == "bfloat16" and values.dtype.itemsize >= 4 and values.dtype != np.float32:
            return _float32_rounded_to_odd(float64_rounded_to_odd(values)).astype(target)
        return values.astype(target)


def lowest_and_highest(dtype: str) -> tuple[float, float]:
    """The ends of the type's range: those at which it saturates, if it does."""
    if dtype in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return _NARROW_RANGES.get(dtype, (False, True) if dtype == "bool" else (-np.inf, np.inf))


def product_format(a: str, b: str) -> str:
    """The format in which two factors are multiplied: the wider."""
    return max(a, b, key=BITS.__getitem__)


def accumulator_type(dtype: str) -> str:
    """fp32 for floats; integers keep at least 32 bits, and wrap."""
    if BYTES[dtype] >= 4:
        return dtype
    return "float32" if dtype in FLOATS else "int32"


def with_one_nan(values: Array, wide: Array) -> Array:
    """`values` with the standard NaN wherever `wide`, which is quicker to test, has any.

    A NaN's sign and payload depend on NumPy's code path, and so on the tile size.
    """
    if values.dtype.kind in "iub" or not _has_nan(wide):
        return values
    return np.where(np.isnan(wide), np.array(np.nan, values.dtype), values)


def _has_nan(values: Array) -> bool:
    if values.dtype in _WIDE_FLOATS and values.size:
        # argmax finds the first NaN, and on a tile takes a third of the time of isnan and any.
        flat = values.ravel("K")
        return math.isnan(flat.item(flat.argmax()))
    return bool(np.isnan(values).any())


def bits(values: Array) -> Array:
    """The same bytes as unsigned integers."""
    return values.view(f"u{values.dtype.itemsize}")


def float64_rounded_to_odd(values: Array) -> Array:
    """As float64, in a way that lets 64-bit integers round only once into a narrower float."""
    wide = values.astype(np.float64)
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return wide
    odd = (values >> 11 | (values & (2**11 - 1) != 0)).astype(np.float64) * 2**11
    return np.where(np.abs(wide) < 2**53, wide, odd)


def _saturated(values: Array, dtype: str) -> Array:
    # NumPy leaves out-of-range casts to the CPU, and its answers differ between them.
    (low, high), target = lowest_and_highest(dtype), NUMPY[NIBBLES.get(dtype, dtype)]
    inside = np.where((values > low) & (values < high), values, 0).astype(target)
    return np.where(values >= high, target.type(high), np.where(values <= low, low, inside))


def _float32_rounded_to_odd(values: Array) -> Array:
    """ml_dtypes narrows through float32; an odd last bit keeps that from rounding twice."""
    nearest = values.astype(np.float32)
    inexact = (nearest != values) & ~np.isnan(values)
    toward_zero = bits(nearest) - (np.abs(nearest) > np.abs(values)).astype(np.uint32)
    return np.asarray(toward_zero | inexact.astype(np.uint32)).view(np.float32)
