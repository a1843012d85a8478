"""From a pattern's kernel to the program that a given vector unit runs."""

from tilespad._support.errors import TilespadError, quoted
from tilespad.accel.hardware import Vector
from tilespad.accel.program import Instruction, Program, program_of
from tilespad.ops.patterns import Pattern
from tilespad.ops.values import Tracer, Value


def traced(pattern: Pattern, vector: Vector) -> Program:
    """Inputs widen to the lanes' format as they are read, and outputs round as they are written."""
    assert pattern.body is not None
    tracer = Tracer(vector.format, {})
    inputs = [
        tracer.record(Instruction("input", dtype, (), str(position))).to(
            tracer.working_format(dtype)
        )
        for position, dtype in enumerate(access.tensor.dtype for access in pattern.inputs)
    ]
    results = pattern.body(*inputs)
    outputs = []
    for result, access in zip(as_tuple(results), pattern.outputs, strict=True):
        dtype = access.tensor.dtype
        if isinstance(result, int | float):
            result = tracer.constant(result, dtype)
        if not isinstance(result, Value):
            raise TilespadError(f"the kernel should return a vector value, not {quoted(result)}")
        outputs.append(result.to(dtype)._index)
    return program_of(tracer.instructions, outputs)


def as_tuple(results: object) -> tuple[object, ...]:
    """One result or several, as several."""
    return results if isinstance(results, tuple) else (results,)
