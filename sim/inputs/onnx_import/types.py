"""ONNX's element types.

Those of 8 bits or fewer that we lack travel as their bits, in uint8, and strings as numbers.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper

from tilespad._support.errors import TilespadError
from tilespad.accel.isa.dtypes import ALL, NUMPY, Array, type_name

Type: TypeAlias = np.dtype[Any]

_STRING_NUMBERS: dict[str, int] = {}


@cache
def numpy_type(code: int) -> Type:
    """The type for one of TensorProto's codes."""
    if code not in helper.get_all_tensor_dtypes():
        raise TilespadError(f"has the unknown element type {code}; export the model again")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    if is_foreign(dtype) and dtype.itemsize != 1 and not dtype.hasobject:
        raise TilespadError(
            f"has the type {TensorProto.DataType.Name(code).lower()}, and only tensors of real "
            "numbers, booleans and strings are simulated; cut that part out of the model"
        )
    return dtype


def is_foreign(dtype: Type) -> bool:
    """Whether only the host can compute with it."""
    return type_name(dtype) not in ALL


def carrier(dtype: Type) -> str:
    """Our type for a tensor of this one."""
    if dtype.kind in "OU":
        return "int32"
    return "uint8" if is_foreign(dtype) else type_name(dtype)


def carried(values: Array) -> Array:
    """The values, as a dense array of their carrier."""
    if values.dtype.kind in "OU":
        numbers = [_STRING_NUMBERS.setdefault(str(s), len(_STRING_NUMBERS)) for s in values.flat]
        return np.array(numbers, np.int32).reshape(values.shape)
    return np.asarray(values, order="C").view(NUMPY[carrier(values.dtype)])


def restored(values: Array, dtype: Type) -> Array:
    """Carried values, in the model's own type again."""
    if dtype.kind in "OU":
        return np.array(np.array(list(_STRING_NUMBERS), object)[values], object)
    return values.view(dtype)
