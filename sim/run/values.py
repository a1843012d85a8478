"""The arrays of a run with values."""

import numpy as np

from tilespad.accel.isa.dtypes import NUMPY, Array
from tilespad.accel.values.tensors import Tensors
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.reference import stored


class Values(dict[str, Array]):
    """The live tensors, by name. A source is loaded when first read."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __missing__(self, name: str) -> Array:
        array = self[name] = self._graph.sources[name].load()
        return array

    def prepare(self, group: Group) -> Tensors | None:
        """Give the group's outputs their arrays: finished, or empty for the machine to fill."""
        lowering = group.lowering
        if lowering.check_values and group.placement != "folded":
            lowering.check_values(*(self[tensor.name] for tensor in group.nodes[0].inputs))
        if group.placement == "view":
            view = lowering.outputs[0]
            self[view.name] = self[group.inputs[0].name].reshape(view.shape)
        elif group.placement == "host":
            for tensor, exact in zip(lowering.outputs, group.reference(self), strict=True):
                self[tensor.name] = stored(exact, tensor)
        elif group.placement == "accelerator":
            self.update({t.name: np.zeros(t.shape, NUMPY[t.dtype]) for t in lowering.outputs})
            tensors = {t.name: self[t.name].reshape(-1) for t in group.inputs + lowering.outputs}
            return tensors | {t.name: make().reshape(-1) for t, make in lowering.tables.items()}
        return None

    def outputs(self) -> dict[str, Array]:
        """The run's outputs. None shares memory with the caller's inputs."""
        graph, outputs = self._graph, {}
        for name in graph.outputs:
            array = self[name]
            array = array.copy() if name in graph.sources or array.base is not None else array
            outputs[name] = graph.decoders[name](array) if name in graph.decoders else array
        return outputs
