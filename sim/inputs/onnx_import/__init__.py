"""ONNX models as graphs of our operators. Only the modules of this package import onnx."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilespad._support.errors import TilespadError, located
from tilespad.accel.isa.dtypes import Array
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.inputs.onnx_import.converted import Converted as Converted
from tilespad.tiling.schedule import Schedule


def is_model(workload: Any) -> bool:
    """Whether a workload is a .onnx file, or a model in memory."""
    if isinstance(workload, str | os.PathLike):
        return Path(workload).suffix.lower() == ".onnx"
    return isinstance(workload, (Converted, getattr(sys.modules.get("onnx"), "ModelProto", ())))


def imported(
    workload: Any,
    origin: str,
    schedule: Schedule,
    inputs: Mapping[str, Any],
    shapes: Mapping[str, Any],
    precision: str | None,
    observed: Mapping[str, Array],
) -> tuple[Graph, tuple[Path, ...]]:
    """The model's graph, and its external data files. `observed` is what a run has computed."""
    if find_spec("onnx") is None:
        raise TilespadError(
            f"{origin}: ONNX models need the onnx package; run pip install 'tilespad[onnx]'"
        )
    from tilespad.sim.inputs.onnx_import.builder import model_graph
    from tilespad.sim.inputs.onnx_import.model import read_model
    from tilespad.sim.inputs.onnx_import.weights import Weights

    if isinstance(workload, Converted):
        from tilespad.sim.inputs.onnx_import.examples import converted_graph

        with located(origin):
            return converted_graph(workload, schedule, inputs, shapes, precision, observed), ()
    path = Path(workload) if isinstance(workload, str | os.PathLike) else None
    model, raw_data = read_model(path) if path else (workload, {})
    with located(origin):
        weights = Weights(model, path, raw_data)
        return model_graph(model, weights, schedule, inputs, shapes, precision, observed)
