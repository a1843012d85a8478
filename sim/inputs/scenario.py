"""A scenario's tensors and ops, turned into a graph."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tilespad._support.errors import TilespadError, located, unknown
from tilespad._support.schema import (
    Finite,
    Integer,
    Table,
    checked,
    lowered,
    lowered_keys,
    one_or_more,
)
from tilespad.accel.isa.dtypes import FLOATS
from tilespad.accel.spec.hardware import DType
from tilespad.ops.language.definition import DEFINED
from tilespad.ops.library.catalog import operator_named
from tilespad.sim.graph import arrays
from tilespad.sim.graph.arrays import Source
from tilespad.sim.graph.nodes import Graph, check_op_count
from tilespad.sim.graph.quantised import DEQUANTIZE, QUANTIZE
from tilespad.sim.inputs.precision import Link, Precision
from tilespad.sim.inputs.settings import op_name
from tilespad.tiling.schedule import Schedule

_Names = Annotated[list[str], BeforeValidator(one_or_more)]
Sizes = Annotated[tuple[Annotated[Integer, Field(gt=0)], ...], BeforeValidator(one_or_more)]


class Scenario(Table):
    """The top level of a scenario. docs/reference/scenarios.md explains each key."""

    hardware: Any = None
    schedule: Schedule = Field(default_factory=Schedule)
    tensors: dict[str, Any] = Field(default_factory=dict)
    ops: list[dict[str, Any]] = Field(default_factory=list)
    outputs: _Names | None = None
    sweep: Any = None  # read by sweeps alone


class _TensorEntry(Table):
    shape: Sizes | None = None
    dtype: DType | None = None
    file: str | None = None
    values: Any = None
    seed: Annotated[Integer, Field(ge=0)] | None = None
    scale: Finite | None = None
    constant: bool = False


class _OpEntry(Table):
    op: str
    inputs: _Names
    output: str | None = None
    outputs: _Names | None = None
    name: str | None = None
    schedule: dict[str, Any] = Field(default_factory=dict)


def scenario_graph(
    scenario: Scenario,
    folder: Path,
    inputs: Mapping[str, Source],
    shapes: Mapping[str, Any],
    dtype: str | None = None,
) -> Graph:
    """The graph. `inputs` define or replace tensors, `shapes` resize seeded ones, and `dtype` is
    the precision."""
    if not scenario.ops:
        raise TilespadError("ops: there is nothing to run; add an [[ops]] table")
    check_op_count(len(scenario.ops))
    for name in shapes.keys() - scenario.tensors.keys():
        raise TilespadError("shapes: " + unknown("tensor", name, scenario.tensors))
    graph, precision = Graph(), Precision(dtype, map(_link, scenario.ops))
    for op, read, _ in map(_link, scenario.ops):
        precision.keep(read[1:] if DEFINED.get(op) in (QUANTIZE, DEQUANTIZE) else ())
    for name in {**scenario.tensors, **inputs}:
        table = scenario.tensors.get(name, {})
        if name in shapes and isinstance(table, dict):
            table = lowered_keys(table) | {"shape": shapes[name]}
        entry = checked(_TensorEntry, table, f"tensors.{name}")
        with located(f"tensors.{name}"):
            source = inputs[name] if name in inputs else _source(name, entry, folder)
            if name in shapes and entry.shape != source.shape:
                raise TilespadError(
                    f"its input has the shape {list(source.shape)}, not {list(entry.shape or ())}; "
                    "drop --shape or --input"
                )
            source = precision.source(name, source, constant=entry.constant)
            graph.add_tensor(name, source, constant=entry.constant)
    for position, table in enumerate(scenario.ops):
        name = op_name(table)
        table = lowered_keys(table)
        kind = f" ({known})" if (known := str(lowered(table.get("op")))) in DEFINED else ""
        with located((f"op {name!r}" if name else f"ops.{position}") + kind):
            _add_op(graph, table, scenario.schedule, precision)

    consumed = graph.consumed()
    for name in inputs.keys() - scenario.tensors.keys() - consumed:
        raise TilespadError(
            "inputs: no op reads an " + unknown("tensor", name, consumed & graph.sources.keys())
        )
    produced = [tensor.name for node in graph.nodes for tensor in node.outputs]
    with located("outputs"):
        listed = [graph.tensor(name).name for name in scenario.outputs or ()]
    graph.outputs = listed or [name for name in produced if name not in consumed]
    return graph


def tensor_files(scenario: Scenario, folder: Path, inputs: Mapping[str, Source]) -> list[Path]:
    """The .npy files that the tensors of a checked scenario come from."""
    tables = (lowered_keys(t) for name, t in scenario.tensors.items() if name not in inputs)
    return [folder / table["file"] for table in tables if table.get("file") is not None]


def _source(name: str, entry: _TensorEntry, folder: Path) -> Source:
    if entry.file is not None and entry.values is not None:
        raise TilespadError("has both `file` and `values`; keep one")
    if entry.file is None and entry.values is None:
        if entry.shape is None:
            raise TilespadError("has no data; give it a `shape`, a `file` or `values`")
        dtype = entry.dtype or "float16"
        if entry.scale is not None and dtype not in FLOATS:
            raise TilespadError(f"`scale` applies to floats, not {dtype}; remove it")
        return arrays.seeded(
            name, entry.shape, dtype, entry.seed, 1 if entry.scale is None else entry.scale
        )
    if entry.seed is not None or entry.scale is not None:
        raise TilespadError("`seed` and `scale` apply to generated data alone; remove them")
    if entry.file is not None:
        source = arrays.from_file(folder / entry.file)
        source = arrays.without_loss(source, entry.dtype or source.dtype)
    else:
        with located("values"):
            source = arrays.from_literal(entry.values, entry.dtype)
    return source if entry.shape in (None, source.shape) else _reshaped(source, entry)


def _reshaped(source: Source, entry: _TensorEntry) -> Source:
    """One literal value fills the shape, and a flat list of them is folded into it."""
    shape = entry.shape or ()
    if entry.file is None and not source.shape:
        return Source(shape, source.dtype, lambda: np.full(shape, source.load()))
    if entry.file is None and source.shape == (math.prod(shape),):
        return Source(shape, source.dtype, lambda: source.load().reshape(shape))
    raise TilespadError(
        f"shape is {list(shape)}, but its data has the shape {list(source.shape)}; "
        "mend or remove `shape`"
    )


def _link(table: dict[str, Any]) -> Link:
    """The op's type, inputs and outputs, from a table that is not yet checked."""
    keys = {lowered(key): value for key, value in table.items()}
    inputs, outputs = (
        [str(name) for name in one_or_more(names or [])]
        for names in (keys.get("inputs"), keys.get("outputs") or keys.get("output"))
    )
    return str(lowered(keys.get("op"))), inputs, outputs


def _add_op(
    graph: Graph, table: dict[str, Any], default_schedule: Schedule, precision: Precision
) -> None:
    own_keys = _OpEntry.model_fields
    attributes = {key: value for key, value in table.items() if key not in own_keys}
    operator = operator_named(table["op"]) if isinstance(table.get("op"), str) else None
    known = [*own_keys, *(p.name for p in operator.attributes)] if operator else list(own_keys)
    for key in attributes:
        if key not in known and (operator or "op" not in table):
            raise TilespadError(unknown("key", key, known))
    entry = checked(_OpEntry, {key: table[key] for key in table if key in own_keys})
    assert operator is not None
    if (entry.output is None) == (not entry.outputs):
        raise TilespadError('name its result once, with output = "y" or outputs = [...]')
    outputs = entry.outputs or [str(entry.output)]
    schedule = default_schedule
    if entry.schedule:
        schedule = schedule.overridden_by(entry.schedule)
    if operator.name == "cast" and len(entry.inputs) == 1:
        to = operator.checked_attributes(attributes)["to"]
        operator, attributes = precision.cast(graph.tensor(entry.inputs[0]).dtype, to)
    elif operator is DEQUANTIZE and len(entry.inputs) > 1:
        to = operator.checked_attributes(attributes)["to"] or graph.tensor(entry.inputs[1]).dtype
        attributes["to"] = precision.type_for(to) if to in FLOATS else attributes.get("to")
    elif operator.name in ("matmul", "conv") and (
        to := operator.checked_attributes(attributes)["to"]
    ):
        attributes["to"] = precision.type_for(to)
    elif operator.name == "pad" and isinstance(value := attributes.get("value"), float):
        attributes["value"] = precision.array(outputs[0], np.array(value), constant=True).item()
    graph.add_node(entry.name or outputs[0], operator, entry.inputs, outputs, attributes, schedule)
