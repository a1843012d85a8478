"""A model's stored tensors, read only when needed, from the model or from files beside it."""

import math
import os
import sys
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from tilespad._support.errors import TilespadError, located, quoted
from tilespad._support.sources import note_source
from tilespad._support.text import unreadable
from tilespad.accel.isa.dtypes import NIBBLES, Array, Shape, bytes_for, type_name
from tilespad.sim.graph.arrays import Source
from tilespad.sim.inputs.onnx_import.model import stored_tensors
from tilespad.sim.inputs.onnx_import.raw_data import RawData
from tilespad.sim.inputs.onnx_import.types import Type, carried, carrier, is_foreign, numpy_type


class Data(NamedTuple):
    """A tensor's data, and the type that the model gives it."""

    source: Source
    type: Type


def data_of(values: Array) -> Data:
    """An array that is at hand."""
    return Data(Source(values.shape, carrier(values.dtype), lambda: carried(values)), values.dtype)


class _Extent(NamedTuple):
    path: Path | None  # None if the model is in memory, and so has no folder
    offset: int
    length: int | None


class Weights:
    """Refuses at once a model whose external data, used or not, lies outside its folder."""

    def __init__(self, model: ModelProto, path: Path | None, raw_data: RawData) -> None:
        self._path = path
        self._raw_data = raw_data
        self._paths: dict[str, Path | None] = {}
        for tensor in stored_tensors(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                self._extent(tensor)
        for file in self.files:
            note_source(file)

    @property
    def files(self) -> tuple[Path, ...]:
        """The external data files, present or not."""
        return tuple(path for path in self._paths.values() if path)

    def data(self, tensor: TensorProto | SparseTensorProto, position: int = -1) -> Data:
        """The tensor, unread. One of the main graph's initializers needs its `position` there."""
        if isinstance(tensor, SparseTensorProto):
            return self._dense(tensor)
        dtype, shape = numpy_type(tensor.data_type), _shape(tensor)
        is_present, raw = True, self._raw_data.get(position)
        if tensor.data_location == TensorProto.EXTERNAL:
            path = self._extent(tensor).path
            is_present, raw = path is not None and os.path.isfile(path), None

        def load() -> Array:
            try:
                if raw is not None:
                    return carried(_decoded(tensor, raw))
                return carried(numpy_helper.to_array(self.inlined(tensor)))
            except (ValueError, TypeError, OverflowError):
                raise TilespadError(
                    f"corrupt: the data of the tensor {tensor.name!r} does not match its shape "
                    f"{list(shape)}; export or download the model again"
                ) from None

        return Data(Source(shape, carrier(dtype), load, is_present), dtype)

    def inlined(self, tensor: TensorProto) -> TensorProto:
        """The tensor with its data inside it, so that onnx itself never opens a file."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return tensor
        path, offset, length = self._extent(tensor)
        if path is None or not os.path.isfile(path):
            problem = (
                f"in {path}, which is missing; put the file there"
                if path
                else "in an external file; pass the model's path, not the loaded model"
            )
            raise TilespadError(
                f"the data of {tensor.name!r} is {problem}. Without it, only --timing-only "
                "works, and only if no shape depends on it"
            )
        if length is None:
            dtype, count = numpy_type(tensor.data_type), math.prod(tensor.dims)
            length = count * dtype.itemsize if is_foreign(dtype) else bytes_for(count, dtype.name)
        try:
            if offset + length > path.stat().st_size:
                raise TilespadError(
                    f"{path}: truncated: it ends before {tensor.name!r} does; download it again"
                )
            with path.open("rb") as file:
                file.seek(offset)
                raw = file.read(length)
        except OSError as error:
            raise unreadable(path, error) from None
        return TensorProto(
            name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=raw
        )

    def _dense(self, tensor: SparseTensorProto) -> Data:
        (values, dtype), (indices, _) = self.data(tensor.values), self.data(tensor.indices)
        shape = _shape(tensor)

        def load() -> Array:
            given, where = values.load(), indices.load()
            dense = np.zeros(shape, given.dtype)
            try:
                flat = np.ravel_multi_index(tuple(where.T), shape) if where.ndim == 2 else where
                dense.reshape(-1)[flat] = given
            except (ValueError, IndexError, TypeError):
                raise TilespadError(
                    f"corrupt: the indices of {tensor.values.name!r} do not fit its shape; "
                    "export the model again"
                ) from None
            return dense

        is_present = values.is_present and indices.is_present
        return Data(Source(shape, values.dtype, load, is_present), dtype)

    def _extent(self, tensor: TensorProto) -> _Extent:
        keys = {entry.key: entry.value for entry in tensor.external_data}
        location = keys.get("location", "")
        with located(f"tensor {tensor.name!r}"):
            try:
                offset, length = int(keys.get("offset", 0)), int(keys.get("length", 0))
                if min(offset, length) < 0 or not location or "\0" in location:
                    raise ValueError
            except (ValueError, TypeError):
                raise TilespadError(
                    f"corrupt: its external data is described as {quoted(keys)}; "
                    "export the model again"
                ) from None
            if location not in self._paths:
                self._paths[location] = self._checked_path(location)
        return _Extent(self._paths[location], offset, length or None)

    def _checked_path(self, location: str) -> Path | None:
        written = PureWindowsPath(location)  # which knows both separators, and drives
        is_outside = bool(written.anchor) or ".." in written.parts
        if self._path and not is_outside:
            real, folder, model = (
                Path(os.path.realpath(path))
                for path in (self._path.parent / location, self._path.parent, self._path)
            )
            # Download caches link a model and its data to two files that lie side by side.
            is_outside = not real.is_relative_to(folder) and real.parent != model.parent
        if is_outside:
            raise TilespadError(
                f"its external data {quoted(location)} points outside the model's folder, and is "
                "not read; keep the file itself beside the model, under a plain relative name"
            )
        return self._path.parent / location if self._path else None


def _decoded(tensor: TensorProto, raw: Array) -> Array:
    """The tensor's values, from its `raw_data`. Plain numbers need no copy."""
    dtype = numpy_type(tensor.data_type)
    is_plain = not is_foreign(dtype) and type_name(dtype) not in NIBBLES
    if is_plain and sys.byteorder == "little" and not tensor.HasField("segment"):
        return raw.view(dtype).reshape(tensor.dims)
    whole = TensorProto()
    whole.CopyFrom(tensor)
    whole.raw_data = raw.tobytes()
    return numpy_helper.to_array(whole)


def _shape(tensor: TensorProto | SparseTensorProto) -> Shape:
    if min(tensor.dims, default=0) < 0:
        raise TilespadError(f"corrupt: its shape is {list(tensor.dims)}; export the model again")
    return tuple(tensor.dims)
