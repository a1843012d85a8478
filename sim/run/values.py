"""The arrays of a run with values: what the DRAM holds, and what the accuracy report sees."""

from collections import ChainMap, Counter
from collections.abc import Sequence

import numpy as np

from tilespad._support.errors import located
from tilespad.accel.isa.dtypes import NUMPY, Array
from tilespad.accel.isa.stages import Fetch, Stage
from tilespad.accel.values.tensors import Tensors, with_padded_rows
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.reference import stored
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.accuracy import Accuracy, accuracy_of


class Values(dict[str, Array]):
    """The live tensors in the DRAM, by name. A source is loaded when first read."""

    def __init__(self, graph: Graph, groups: Sequence[Group]) -> None:
        self._graph = graph
        self._users_left = Counter(t.name for g in groups for t in g.inputs + g.lowering.outputs)
        self._users_left.update(graph.outputs)

    def __missing__(self, name: str) -> Array:
        array = self[name] = self._graph.sources[name].load()
        return array

    def release(self, group: Group) -> list[str]:
        """Drop the tensors that nothing needs once this group has run, and name them."""
        names = [tensor.name for tensor in group.inputs + group.lowering.outputs]
        self._users_left.subtract(names)
        dead = [name for name in names if not self._users_left[name]]
        for name in dead:
            self.pop(name, None)
        return dead

    def outputs(self) -> dict[str, Array]:
        """The run's outputs. None shares memory with the caller's inputs."""
        graph, outputs = self._graph, {}
        for name in graph.outputs:
            array = self[name]
            array = array.copy() if name in graph.sources or array.base is not None else array
            outputs[name] = graph.decoders[name](array) if name in graph.decoders else array
        return outputs


class SegmentValues:
    """The DRAM behind one segment. It also runs the host's ops, and judges each op as it ends."""

    def __init__(self, values: Values, ops: Sequence[PlannedOp], *, accuracy: bool) -> None:
        self.accuracies: dict[int, Accuracy | None] = {}
        self._values = values
        self._ops = ops
        self._is_judged = accuracy
        self._staged: dict[int, Tensors] = {}
        # Tensors that lived on chip, whole. No command can read these copies.
        self._on_chip: dict[str, Array] = {}
        self._pieces: dict[str, dict[int, Array]] = {}

    def tensors_of(self, stage: Stage) -> Tensors:
        """Flat, as the cores see them. Packed tiles need no copy unless their rows are padded."""
        op, values = self._ops[stage.op], self._values
        lowering = op.group.lowering
        tables = {tensor.name: make for tensor, make in lowering.tables.items()}
        with located(op.group.nodes[0].label):
            if isinstance(stage, Fetch):
                return {
                    n: (tables[n]() if n in tables else values[n]).reshape(-1) for n in stage.reads
                }
            if stage.op not in self._staged:
                self._check(op.group)
                values.update({t.name: np.zeros(t.shape, NUMPY[t.dtype]) for t in lowering.outputs})
                tensors = {t.name: values[t.name] for t in op.group.inputs + lowering.outputs}
                tensors |= {name: make() for name, make in tables.items()}
                for name, rows in _padded_rows(op).items():
                    tensors[name] = with_padded_rows(tensors[name], *rows)
                self._staged[stage.op] = {name: x.reshape(-1) for name, x in tensors.items()}
        return self._staged[stage.op]

    def wrote_on_chip(self, tensor: str, first: int, elements: Array) -> None:
        """Keep a copy for the accuracy report."""
        if self._is_judged:
            self._pieces.setdefault(tensor, {})[first] = elements.copy()

    def finish(self, op: int) -> None:
        """Give the op's outputs their final values."""
        group, values = self._ops[op].group, self._values
        outputs = group.lowering.outputs
        with located(group.nodes[0].label):
            if group.placement == "view":
                for arrays in (values, self._on_chip):
                    if arrays is values or group.inputs[0].name in arrays:
                        arrays[outputs[0].name] = arrays[group.inputs[0].name].reshape(
                            outputs[0].shape
                        )
            elif group.placement == "host":
                self._check(group)
                for tensor, exact in zip(outputs, group.reference(values), strict=True):
                    values[tensor.name] = stored(exact, tensor)
            elif group.placement == "accelerator":
                self._gather(self._ops[op], self._staged.pop(op))
            if self._is_judged:
                self.accuracies[op] = accuracy_of(group, ChainMap(self._on_chip, values))
        for name in values.release(group):
            self._on_chip.pop(name, None)

    def _check(self, group: Group) -> None:
        if check := group.lowering.check_values:
            check(*(self._values[tensor.name] for tensor in group.nodes[0].inputs))

    def _gather(self, op: PlannedOp, staged: Tensors) -> None:
        for name in (tensor.name for tensor in op.group.lowering.outputs):
            if rows := _padded_rows(op).get(name):
                row, pitch = rows
                self._values[name].reshape(-1, row)[:] = staged[name].reshape(-1, pitch)[:, :row]
            if pieces := self._pieces.pop(name, None):
                whole = self._on_chip[name] = self._values[name].copy()
                for first, elements in pieces.items():
                    whole.reshape(-1)[first : first + elements.size] = elements


def _padded_rows(op: PlannedOp) -> dict[str, tuple[int, int]]:
    return {name: rows for plan in op.plans for name, rows in plan.padded_rows.items()}
