"""The values of a vector program."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.isa.dtypes import (
    BYTES,
    FLOATS,
    NUMPY,
    Array,
    Shape,
    bits,
    converted,
    with_one_nan,
)
from tilespad.accel.isa.primitives import PRIMITIVES, REDUCTIONS
from tilespad.accel.isa.program import Instruction, Program

_TABLE_ENTRIES = 2**16
_MANY_ROWS = 16


class _Step(NamedTuple):
    """An instruction that is ready to be called."""

    result: int
    function: Callable[..., Array]
    args: tuple[int, ...]
    extras: tuple[str, ...]
    reduces: bool
    dead: Sequence[int]  # results to let go of, so that the next can take their warm memory


class Interpreter:
    """Runs one program on arrays that broadcast against each other."""

    def __init__(self, program: Program) -> None:
        code = program.instructions
        self._constants: list[Any] = [
            _constant(i.literal, i.dtype) if i.op == "constant" else None for i in code
        ]
        self._inputs = [(n, int(i.literal)) for n, i in enumerate(code) if i.op == "input"]
        last_readers = {arg: n for n, i in enumerate(code) for arg in i.args}
        self._outputs = [_output(code, n) for n in program.outputs]
        kept = {n for pair in self._outputs for n in pair}
        self._steps = [
            _step(n, i, [arg for arg in i.args if last_readers[arg] == n and arg not in kept])
            for n, i in enumerate(code)
            if i.op not in ("input", "constant")
        ]
        types = [i.dtype for i in program.instructions if i.op == "input"]
        by_place = ("band", "rotate", "table", *REDUCTIONS)
        is_by_place = any(i.op in by_place for i in program.instructions)
        self._tabulable = len(types) == 1 and BYTES[types[0]] == 2 and not is_by_place
        self._tables: list[Array] = []
        self._elements_seen = 0

    def __call__(self, inputs: Mapping[int, Array], shape: Shape, reduced: Shape) -> list[Array]:
        """The outputs for a tile of `shape`. Reductions run over the axes `reduced`."""
        if not self._tabulable:
            return self._compute(inputs, shape, reduced)
        ((position, x),) = inputs.items()
        if not self._tables:
            self._elements_seen += x.size
            if self._elements_seen < _TABLE_ENTRIES:
                return self._compute(inputs, shape, reduced)
            # A 16-bit input has so few values that running them all once is cheaper from here on.
            every_value = np.arange(_TABLE_ENTRIES, dtype=np.uint16).view(x.dtype)
            outputs = self._compute({position: every_value}, every_value.shape, ())
            self._tables = [np.broadcast_to(y, every_value.shape).copy() for y in outputs]
        return [table.take(bits(x), mode="wrap") for table in self._tables]

    def _compute(self, inputs: Mapping[int, Array], shape: Shape, reduced: Shape) -> list[Array]:
        results = self._constants.copy()
        for index, position in self._inputs:
            results[index] = inputs[position]
        for index, function, args, extras, reduces, dead in self._steps:
            if reduces:
                result = function(*[results[arg] for arg in args], shape=shape, reduced=reduced)
            elif len(args) == 2 and not extras:  # as most are
                result = function(results[args[0]], results[args[1]])
            else:
                result = function(*[results[arg] for arg in args], *extras)
            results[index] = np.asarray(result)
            for arg in dead:
                results[arg] = None
        return [
            results[index] if wide is None else with_one_nan(results[index], results[wide])
            for index, wide in self._outputs
        ]


interpreter_for: Callable[[Program], Interpreter] = lru_cache(maxsize=128)(Interpreter)


def _step(index: int, instruction: Instruction, dead: Sequence[int]) -> _Step:
    op, dtype, args, literal = instruction
    _, function, takes_format, takes_literal = PRIMITIVES[op]
    if op == "multiply_add":
        function = partial(_multiply_add, dtype)
    elif op in REDUCTIONS:
        function = partial(_reduce, op)
    extras = (literal,) * takes_literal + (dtype,) * takes_format
    return _Step(index, function, args, extras, op in REDUCTIONS, dead)


def _output(code: Sequence[Instruction], index: int) -> tuple[int, int | None]:
    """The result to give, and the one in which to look for NaNs."""
    op, _, args, _ = code[index]
    if op == "shuffle":  # an element that is only moved keeps every bit
        return (index, None) if code[args[0]].op == "input" else _output(code, args[0])
    return index, args[0] if op == "convert" else index


def _multiply_add(dtype: str, *factors: Array, shape: Shape, reduced: Shape) -> Array:
    return PRIMITIVES["multiply_add"].function(*factors, reduced=reduced, dtype=dtype)


def _constant(literal: str, dtype: str) -> Array:
    if dtype in FLOATS:
        return converted(np.array(float(literal)), dtype)
    return np.array(int(literal) % 2**64, np.uint64).astype(NUMPY[dtype])


def _reduce(op: str, x: Array, shape: Shape, reduced: Shape) -> Array:
    """Reduce as a tree: the upper half of a row folds onto the lower until one value is left."""
    own = x.shape or (1,) * len(shape)
    kept = tuple(axis for axis in range(len(shape)) if axis not in reduced)
    result_shape = tuple(1 if axis in reduced else size for axis, size in enumerate(own))
    whole = tuple(shape[axis] if axis in reduced else size for axis, size in enumerate(own))
    if x.shape != whole:
        x = np.broadcast_to(x, whole)
    length = math.prod(shape[axis] for axis in reduced)
    rows = x.transpose(reduced + kept).reshape(length, -1)
    join = PRIMITIVES[op].function
    if op in ("reduce_max", "reduce_min") and length >= rows.shape[1]:
        # Order cannot change an extreme, save for a zero's sign, which adding 0 settles.
        extreme: Array = rows.max(axis=0) if op == "reduce_max" else rows.min(axis=0)
        return np.asarray(extreme + x.dtype.type(0)).reshape(result_shape)
    rows = rows.copy("C" if rows.shape[1] >= _MANY_ROWS else "K")  # for long runs of memory
    while length > 1:
        half = (length + 1) // 2
        lower = rows[: length - half]
        join(lower, rows[half:length], out=lower)
        length = half
    return np.asarray(rows[:length] + x.dtype.type(0)).reshape(result_shape)
