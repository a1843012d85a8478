"""Where a tensor's data comes from: a .npy file, an array, literal values or a seed."""

import math
import os
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located
from tilespad._support.sources import note_source
from tilespad._support.text import unreadable
from tilespad.accel.isa import dtypes
from tilespad.accel.isa.dtypes import (
    FLOATS,
    INTEGERS,
    NIBBLES,
    NUMPY,
    Array,
    Shape,
    converted,
    lowest_and_highest,
)

_CHUNK_ELEMENTS = 2**20
_INTEGER_SPREAD = 100


class Source(NamedTuple):
    """Data that is read or made only when a run needs values."""

    shape: Shape
    dtype: str
    load: Callable[[], Array]
    is_present: bool = True  # False if `load` can only say that the data is missing

    def as_type(self, dtype: str) -> "Source":
        """The same data, rounded to `dtype`."""
        return Source(self.shape, dtype, lambda: converted(self.load(), dtype), self.is_present)


def without_loss(source: Source, dtype: str) -> Source:
    """The data in another type. Floats may round, but a value that would overflow is an error."""

    def load() -> Array:
        values = source.load()
        result = converted(values, dtype)
        lost = _overflows(values, result) if dtype in FLOATS else result != values
        if lost.any():
            raise TilespadError(
                f"an input holds {values[lost][0]}, which does not fit in {dtype}; "
                "mend the data, or use a wider type"
            )
        return result

    return source if dtype == source.dtype else source._replace(dtype=dtype, load=load)


def _overflows(values: Array, rounded: Array) -> Array:
    """A finite value became infinite, or stopped at the end of an 8-bit float's range."""
    highest = lowest_and_highest(rounded.dtype.name)[1]
    is_beyond = np.abs(values.astype(np.float64)) > highest if rounded.itemsize == 1 else False
    return np.asarray((np.isinf(rounded) | is_beyond) & np.isfinite(values))


def check_shape(shape: Shape) -> None:
    """Refuse a tensor past the limits."""
    if len(shape) > limits.TENSOR_RANK:
        raise TilespadError(
            f"rank {len(shape)} is past the limit of {limits.TENSOR_RANK}; merge some axes"
        )
    if math.prod(max(size, 1) for size in shape) > limits.TENSOR_ELEMENTS:
        raise TilespadError(
            f"the shape {list(shape)} is past the limit of {limits.TENSOR_ELEMENTS:,} elements; "
            "use a smaller tensor"
        )


def input_source(name: str, data: Any) -> Source:
    """A user's array or .npy file."""
    with located(f"input {name!r}"):
        return from_file(Path(data)) if isinstance(data, str | os.PathLike) else from_array(data)


def from_array(data: Any) -> Source:
    """An array in any order and byte order."""
    try:
        array = np.asarray(data)
    except ValueError:
        raise TilespadError("its rows differ in length; pass a rectangular array") from None
    dtype = _checked_dtype(array.dtype)
    return Source(array.shape, dtype, lambda: np.asarray(array, NUMPY[dtype], order="C"))


def from_file(path: Path) -> Source:
    """A .npy file. Only its header is read now, and nothing is ever unpickled."""
    try:
        with path.open("rb") as file, located(str(path)):
            note_source(path)
            shape, is_fortran, stored = _header(file)
            dtype = _checked_dtype(stored)
            start, size_bytes = file.tell(), math.prod(shape) * stored.itemsize
            if (found := path.stat().st_size - start) < size_bytes:
                raise TilespadError(
                    f"truncated: it holds {found} of its {size_bytes} bytes of data; save it again"
                )
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None

    def load() -> Array:
        try:
            flat = np.fromfile(path, stored, math.prod(shape), offset=start)
            array = flat.reshape(shape, order="F" if is_fortran else "C")
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        return np.asarray(array, NUMPY[dtype], order="C")

    return Source(shape, dtype, load)


def from_literal(values: Any, dtype: str | None) -> Source:
    """Numbers written out in a scenario. One that its type cannot hold is an error."""
    if isinstance(values, np.ndarray) and dtype is None:
        return from_array(values)
    try:
        cells = np.array(values, object)
    except ValueError:
        cells = np.array([None])
    numbers = cells.reshape(-1).tolist()
    if not all(isinstance(number, int | float) for number in numbers):
        raise TilespadError("should be numbers, in rows of equal length")
    is_bool = bool(numbers) and all(isinstance(number, bool) for number in numbers)
    dtype = dtype or ("bool" if is_bool else "float16")
    if dtype in FLOATS:
        exact = np.array(
            [max(min(n, 10**308), -(10**308)) if type(n) is int else n for n in numbers], float
        )
        array = converted(exact, dtype)
        misfits = exact[_overflows(exact, array)].tolist()
    else:
        low, high = lowest_and_highest(dtype)
        misfits = [number for number in numbers if not low <= number <= high or number % 1]
        array = np.array([] if misfits else [int(number) for number in numbers], NUMPY[dtype])
    if misfits:
        raise TilespadError(
            f"{misfits[0]} does not fit in {dtype}; change it, or choose a wider dtype"
        )
    return from_array(array.reshape(cells.shape))


def seeded(
    name: str, shape: Shape, dtype: str, seed: int | None = None, scale: float = 1
) -> Source:
    """Normal floats, integers within 100 of zero, or fair booleans. The name is the default seed."""

    def load() -> Array:
        random = np.random.default_rng(
            zlib.crc32(name.encode(errors="replace")) if seed is None else seed
        )
        if dtype in NIBBLES:
            lowest, highest = map(int, lowest_and_highest(dtype))
            return converted(np.asarray(random.integers(lowest, highest + 1, shape)), dtype)
        if dtype not in FLOATS:
            low = -_INTEGER_SPREAD if NUMPY[dtype].kind == "i" else 0
            high = _INTEGER_SPREAD if dtype in INTEGERS else 1
            return np.asarray(random.integers(low, high, shape, NUMPY[dtype], endpoint=True))
        data = np.empty(math.prod(shape), NUMPY[dtype])
        for start in range(0, data.size, _CHUNK_ELEMENTS):
            chunk = data[start : start + _CHUNK_ELEMENTS]
            chunk[:] = converted(
                random.standard_normal(chunk.size, np.float32) * np.float32(scale), dtype
            )
        return data.reshape(shape)

    return Source(shape, dtype, load)


def _checked_dtype(dtype: np.dtype[Any]) -> str:
    if dtype.hasobject:
        raise TilespadError(
            "holds pickled Python objects, which are never loaded; save a numeric array instead"
        )
    if dtype.name not in dtypes.ALL:
        mend = (
            "; .npy cannot hold bfloat16, so save float32 and set dtype, as for fp8 and int4"
            if dtype.kind == "V"
            else ""
        )
        raise TilespadError(f"has the type {dtype}; use one of {', '.join(dtypes.ALL)}{mend}")
    return dtype.name


def _header(file: BinaryIO) -> tuple[Shape, bool, np.dtype[Any]]:
    formats = np.lib.format
    start = file.read(2)
    file.seek(0)
    if start[:1] == b"\x80":
        raise TilespadError("is a pickle, which is never loaded; save the array with numpy.save")
    if start == b"PK":
        raise TilespadError("is a zip archive such as .npz; save the one array with numpy.save")
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first_version = formats.read_magic(file) == (1, 0)
            read = (
                formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
            )
            header: tuple[Shape, bool, np.dtype[Any]] = read(file)
        if min(header[0], default=0) < 0:
            raise ValueError
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError):
        raise TilespadError("is truncated, or not a .npy file; save it with numpy.save") from None
    return header
