"""The arrays of a run with values: what the DRAM holds, and what the accuracy report sees."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tilespad._support.errors import located
from tilespad.accel.isa.dtypes import NUMPY, Array
from tilespad.accel.isa.stages import CoreStage, Stage
from tilespad.accel.values.product import one_blas_thread
from tilespad.accel.values.tensors import Tensors, with_padded_rows
from tilespad.ops.language.patterns import Tensor
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.graph.reference import stored
from tilespad.sim.graph.storage import Storage
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.accuracy import Accuracy, accuracy_of


class Values:
    """The live tensors in the DRAM. A source is loaded when first read."""

    def __init__(self, graph: Graph, groups: Sequence[Group]) -> None:
        self.storage = Storage(group.aliases for group in groups)
        self._graph = graph
        self._arrays: dict[str, Array] = {}  # of the tensors that have bytes of their own
        names = [t.name for group in groups for t in group.inputs + group.lowering.outputs]
        self._users_left = Counter(map(self.storage.holder_name, (*names, *graph.outputs)))

    def held(self, name: str) -> Array:
        """The array in which a tensor lies. It is zeros until something is written to it."""
        graph, name = self._graph, self.storage.holder_name(name)
        if name not in self._arrays:
            _, shape, dtype, _ = graph.tensors[name]
            source = graph.sources.get(name)
            self._arrays[name] = source.load() if source else np.zeros(shape, NUMPY[dtype])
        return self._arrays[name]

    def of(self, tensor: Tensor) -> Array:
        """A tensor's own values."""
        return self.storage.array(tensor, self.held(tensor.name))

    def unrounded(self, group: Group) -> dict[str, Array]:
        """Its weights from before the run rounded them, so that its error includes theirs."""
        sources = self._graph.unrounded
        read = (x.name for node in group.nodes if node.operator.inner for x in node.inputs)
        return {name: sources[name].load() for name in read if name in sources}

    def put(self, tensor: Tensor, array: Array) -> None:
        """A result of the host's, which never lies in another tensor."""
        self._arrays[tensor.name] = array

    def release(self, group: Group) -> list[str]:
        """Drop the arrays that nothing needs once this group has run, and name them."""
        names = [self.storage.holder_name(t.name) for t in group.inputs + group.lowering.outputs]
        self._users_left.subtract(names)
        dead = [name for name in names if not self._users_left[name]]
        for name in dead:
            self._arrays.pop(name, None)
        return dead

    def outputs(self) -> dict[str, Array]:
        """The run's outputs. None shares memory with the caller's inputs."""
        graph, outputs = self._graph, {}
        for name in graph.outputs:
            array = self.of(graph.tensors[name])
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
        # What homes held, by holder and first element. No command can read these copies.
        self._on_chip: dict[str, dict[int, Array]] = {}

    def one_thread(self) -> AbstractContextManager[Any]:
        """For BLAS, if the segment needs it."""
        patterns = (pattern for op in self._ops for pattern in op.group.lowering.patterns)
        multiplies = any(pattern.kind in ("contraction", "attention") for pattern in patterns)
        return one_blas_thread() if multiplies else nullcontext()

    def tensors_of(self, stage: Stage) -> Tensors:
        """Flat, as the cores see them. Packed tiles need no copy unless their rows are padded."""
        op = self._ops[stage.op]
        group = op.twin or op.group
        lowering = group.lowering
        tables = {tensor.name: make for tensor, make in lowering.tables.items()}
        with located(op.group.nodes[0].label):
            if not isinstance(stage, CoreStage):
                held = self._values.held
                arrays = {n: tables[n]() if n in tables else held(n) for n in stage.reads}
                return {name: array.reshape(-1) for name, array in arrays.items()}
            if stage.op not in self._staged:
                self._check(op.group)
                tensors = {name: self._values.held(own) for name, own in _own_names(op).items()}
                if lowering.extends:  # the two are one memory, so nothing moves
                    past, whole = (tensors[t.name] for t in (group.inputs[0], *lowering.outputs))
                    whole[tuple(map(slice, past.shape))] = past
                tensors |= {name: make() for name, make in tables.items()}
                for name, rows in _padded_rows(op).items():
                    tensors[name] = with_padded_rows(tensors[name], *rows)
                self._staged[stage.op] = {name: x.reshape(-1) for name, x in tensors.items()}
        staged = self._staged[stage.op]
        dtypes = {o.name: o.access.tensor.dtype for plan in op.plans for o in plan.operands}
        for name in stage.tensor_elements.keys() - staged.keys():  # the op's own temporaries
            staged[name] = np.zeros(stage.tensor_elements[name], NUMPY[dtypes[name]])
        return staged

    def wrote_on_chip(self, tensor: str, first: int, elements: Array) -> None:
        """Keep a copy for the accuracy report."""
        if self._is_judged:
            holder = self._values.storage.holder_name(tensor)
            self._on_chip.setdefault(holder, {})[first] = elements.copy()

    def finish(self, op: int) -> None:
        """Give the op's outputs their final values."""
        group, values = self._ops[op].group, self._values
        outputs = group.lowering.outputs
        with located(group.nodes[0].label):
            if group.placement == "host":
                self._check(group)
                results = group.reference({t.name: values.of(t) for t in group.inputs})
                for tensor, exact in zip(outputs, results, strict=True):
                    values.put(tensor, stored(exact, tensor))
            elif group.placement == "accelerator":
                self._unpad(self._ops[op], self._staged.pop(op))
            if self._is_judged:
                arrays = {t.name: self._wherever(t) for t in group.inputs + outputs}
                self.accuracies[op] = accuracy_of(group, arrays | values.unrounded(group))
        for name in values.release(group):
            self._on_chip.pop(name, None)

    def _wherever(self, tensor: Tensor) -> Array:
        """A tensor's values, with those that the DRAM never saw."""
        storage, held = self._values.storage, self._values.held(tensor.name)
        if pieces := self._on_chip.get(storage.holder_name(tensor.name)):
            held = held.copy()
            for first, elements in pieces.items():
                held.reshape(-1)[first : first + elements.size] = elements
        return storage.array(tensor, held)

    def _check(self, group: Group) -> None:
        if check := group.lowering.check_values:
            check(*map(self._values.of, group.nodes[0].inputs))

    def _unpad(self, op: PlannedOp, staged: Tensors) -> None:
        for name in (tensor.name for tensor in (op.twin or op.group).lowering.outputs):
            if rows := _padded_rows(op).get(name):
                row, pitch = rows
                padded = staged[name].reshape(-1, pitch)
                self._values.held(_own_names(op)[name]).reshape(-1, row)[:] = padded[:, :row]


def _own_names(op: PlannedOp) -> dict[str, str]:
    """Of its inputs and outputs, by the names that its stages have for them."""
    staged, own = (one.inputs + one.lowering.outputs for one in (op.twin or op.group, op.group))
    return {theirs.name: tensor.name for theirs, tensor in zip(staged, own, strict=True)}


def _padded_rows(op: PlannedOp) -> dict[str, tuple[int, int]]:
    return {name: rows for plan in op.plans for name, rows in plan.padded_rows.items()}
