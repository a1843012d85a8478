"""Reading a model's file with its large initializers' bytes set apart.

Protobuf would copy them as it parses, and again whenever they are asked for, which takes longer
than most networks take to run. Here they are read once, into arrays.
"""

import os
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from tilespad.accel.isa.commands import round_up
from tilespad.accel.isa.dtypes import Array

RawData = dict[int, Array]  # bytes, by the initializer's position in the graph

LEAST_APART_BYTES = 2**14
_ALIGNMENT_BYTES = 64
_MOST_FIELDS = 2**18  # of one message; protobuf is quicker through more than these
_VARINT, _SIZED = 0, 2  # protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}
_GRAPH = ModelProto.GRAPH_FIELD_NUMBER << 3 | _SIZED
_INITIALIZER = GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _SIZED
_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER << 3 | _SIZED


class _Unusual(Exception):
    """The file is left to protobuf, which also says whether it is corrupt."""


class _Field(NamedTuple):
    """A tag, and places in the file."""

    tag: int
    start: int
    contents: int
    end: int


def split(file: BinaryIO) -> tuple[bytes, RawData]:
    """The serialised model without its large initializers' `raw_data`, and that data."""
    try:
        return _Splitter(file).split()
    except _Unusual:
        file.seek(0)
        return file.read(), {}


class _Splitter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._apart: dict[int, _Field] = {}
        self._initializers = 0

    def split(self) -> tuple[bytes, RawData]:
        whole = _Field(0, 0, 0, self._file.seek(0, os.SEEK_END))
        rest = self._rewritten(whole, _GRAPH, self._graph)
        sizes = [field.end - field.contents for field in self._apart.values()]
        # One allocation, since a large one comes in large pages.
        free = np.empty(sum(round_up(size, _ALIGNMENT_BYTES) for size in sizes), np.uint8)
        raw_data = {}
        for (position, field), size in zip(self._apart.items(), sizes, strict=True):
            data, free = free[:size], free[round_up(size, _ALIGNMENT_BYTES) :]
            self._file.seek(field.contents)
            if self._file.readinto(data.data) != size:  # type: ignore[attr-defined]
                raise _Unusual
            data.flags.writeable = False
            raw_data[position] = data
        return rest, raw_data

    def _graph(self, graph: _Field) -> bytes:
        return _sized(_GRAPH, self._rewritten(graph, _INITIALIZER, self._initializer))

    def _initializer(self, tensor: _Field) -> bytes:
        position = self._initializers
        self._initializers += 1
        if tensor.end - tensor.contents < LEAST_APART_BYTES:
            return self._read(tensor.start, tensor.end)

        def set_apart(raw_data: _Field) -> bytes:
            self._apart[position] = raw_data  # of several, the last counts
            return b""

        return _sized(_INITIALIZER, self._rewritten(tensor, _RAW_DATA, set_apart))

    def _rewritten(self, message: _Field, tag: int, rewrite: Callable[[_Field], bytes]) -> bytes:
        """The message's contents, with each field of that tag replaced."""
        parts, done = [], message.contents
        for field in self._fields(message):
            if field.tag == tag:
                parts += [self._read(done, field.start), rewrite(field)]
                done = field.end
        return b"".join([*parts, self._read(done, message.end)])

    def _fields(self, message: _Field) -> Iterator[_Field]:
        start = message.contents
        for _ in range(_MOST_FIELDS):
            if start == message.end:
                return
            self._file.seek(start)
            tag = self._varint()
            if (wire_type := tag & 7) in _FIXED_BYTES:
                size = _FIXED_BYTES[wire_type]
            elif wire_type in (_VARINT, _SIZED):
                size = self._varint() * (wire_type == _SIZED)
            else:
                break
            contents = self._file.tell()
            if contents + size > message.end:
                break
            yield _Field(tag, start, contents, contents + size)
            start = contents + size
        raise _Unusual

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise _Unusual

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)


def _sized(tag: int, contents: bytes) -> bytes:
    """A field whose tag takes one byte."""
    head, size = [tag], len(contents)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + contents
