"""The graph of a converted model, whose examples stand in for the inputs that a run leaves out."""

from collections.abc import Mapping
from typing import Any

from onnx import ModelProto

from tilespad._support.errors import TilespadError, located
from tilespad.accel.isa.dtypes import Array
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.inputs.onnx_import.builder import model_graph
from tilespad.sim.inputs.onnx_import.converted import Converted
from tilespad.sim.inputs.onnx_import.inputs import given_shape, given_source
from tilespad.sim.inputs.onnx_import.weights import Weights
from tilespad.tiling.schedule import Schedule


def converted_graph(
    model: Converted,
    schedule: Schedule,
    inputs: Mapping[str, Any],
    shapes: Mapping[str, Any],
    precision: str | None,
    observed: Mapping[str, Array],
) -> Graph:
    """Inputs that have neither data nor an example are made up, which a note says."""
    fixed = {}
    for name, example in model.examples.items():
        with located(f"input {name!r}"):
            if name in inputs:
                fixed[name] = given_source(inputs[name]).shape
            elif name in shapes:
                fixed[name] = given_shape(shapes[name])
            if not any(example.symbols) and fixed.get(name, example.shape) != example.shape:
                raise TilespadError(
                    f"the model was exported for the shape {list(example.shape)}, not "
                    f"{list(fixed[name])}; to choose shapes, export it with dynamic_shapes"
                )
    others = {name: x for name, x in model.defaults(fixed).items() if name not in inputs}
    given = model.sources() | {n: x.source for n, x in others.items() if x.source} | dict(inputs)
    sizes = {name: x.shape for name, x in others.items()} | dict(shapes)
    proto = ModelProto.FromString(model.serialized)
    graph, _ = model_graph(
        proto, Weights(proto, None, {}), schedule, given, sizes, precision, observed
    )
    graph.notes[:0] = model.notes
    if made_up := [repr(name) for name in others if name not in given]:
        graph.notes.append(f"The data of {', '.join(made_up)} is made up; --input gives your own.")
    return graph
