"""From a pattern's kernel to the program that a given vector unit runs."""

from collections.abc import Iterable

from tilespad._support.errors import TilespadError, quoted
from tilespad.accel.isa.program import Instruction, Program, program_of
from tilespad.ops.language.patterns import Pattern
from tilespad.ops.language.rewrites import rules_for
from tilespad.ops.language.values import Tracer, Value


def traced(pattern: Pattern, lane_format: str = "float32", gaps: Iterable[str] = ()) -> Program:
    """Inputs widen to the lanes' format as they are read, and outputs round as they are written."""
    assert pattern.body is not None
    tracer = Tracer(lane_format, rules_for(gaps))
    inputs = [
        in_working_format(tracer.record(Instruction("input", dtype, (), str(position))), dtype)
        for position, dtype in pattern.body_inputs().items()
    ]
    results = as_tuple(pattern.body(*inputs))
    outputs = [
        as_value(result, access.tensor.dtype, tracer).to(access.tensor.dtype)._index
        for result, access in zip(results, pattern.outputs, strict=True)
    ]
    return program_of(tracer.instructions, outputs)


def in_working_format(value: Value, dtype: str) -> Value:
    """The value as the lanes hold an element of a `dtype` tensor."""
    return value.to(value._tracer.working_format(dtype))


def as_value(result: object, dtype: str, tracer: Tracer) -> Value:
    """What a kernel returned. A plain number stands for a constant."""
    if isinstance(result, int | float):
        return tracer.constant(result, dtype)
    if not isinstance(result, Value):
        raise TilespadError(f"the kernel should return a vector value, not {quoted(result)}")
    return result


def as_tuple(results: object) -> tuple[object, ...]:
    """One result or several, as several."""
    return results if isinstance(results, tuple) else (results,)
