"""From a model to a graph, with one node of ours for each of the model's, and some it implies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from tilespad._support.errors import TilespadError, located
from tilespad.accel.isa.dtypes import ALL, BYTES, FLOATS, NUMPY, Array
from tilespad.ops.language.patterns import Lowering, Tensor
from tilespad.sim.graph.arrays import Source, check_shape
from tilespad.sim.graph.folding import WouldOverflow, folded_sources
from tilespad.sim.graph.nodes import Graph, Node, check_op_count
from tilespad.sim.graph.quantised import DEQUANTIZE
from tilespad.sim.inputs.onnx_import.branches import (
    add_branch,
    add_nodes,
    can_be_replaced,
    with_branches,
)
from tilespad.sim.inputs.onnx_import.call import (
    Call,
    Mapped,
    Signature,
    Unsupported,
    check_node,
    signature_of,
)
from tilespad.sim.inputs.onnx_import.evaluator import RANDOM
from tilespad.sim.inputs.onnx_import.expansion import MICROSOFT, Expansion
from tilespad.sim.inputs.onnx_import.functions import inlined_nodes
from tilespad.sim.inputs.onnx_import.fused_nodes import FUSED_NODES, FusedNode
from tilespad.sim.inputs.onnx_import.host import HostNode
from tilespad.sim.inputs.onnx_import.hosted import Hosted
from tilespad.sim.inputs.onnx_import.inputs import given_data, input_data
from tilespad.sim.inputs.onnx_import.model import (
    checked_opsets,
    domain_of,
    nested_nodes,
    opsets_at,
    read_names,
)
from tilespad.sim.inputs.onnx_import.operators import private
from tilespad.sim.inputs.onnx_import.parameters import (
    THEN_CONSTANT,
    computed_parameters,
    for_this_run,
)
from tilespad.sim.inputs.onnx_import.quantised_nodes import QUANTISED_NODES, QuantisedNode
from tilespad.sim.inputs.onnx_import.rules import RULES
from tilespad.sim.inputs.onnx_import.scales import scale_names
from tilespad.sim.inputs.onnx_import.scope import Scope
from tilespad.sim.inputs.onnx_import.shape_rules import TYPELESS
from tilespad.sim.inputs.onnx_import.types import Type, is_foreign, restored
from tilespad.sim.inputs.onnx_import.vetting import AS_IN_ONNX, AS_IN_ONNX_AT, check_operators
from tilespad.sim.inputs.onnx_import.weights import Data, Weights
from tilespad.sim.inputs.onnx_import.written_out import EXPANSIONS
from tilespad.sim.inputs.precision import Precision
from tilespad.tiling.schedule import Schedule

_AS_STORED = Precision(None)
_MOST_KEPT_ELEMENTS = 4096  # a larger constant is made again whenever it is needed
_KEEPS_INDICES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Slice"}
_KEEPS_INDICES |= {"Expand", "Transpose", "Tile", "Split", "Gather"}


def model_graph(
    model: ModelProto,
    weights: Weights,
    schedule: Schedule,
    inputs: Mapping[str, Any],
    shapes: Mapping[str, Any],
    precision: str | None,
    observed: Mapping[str, Array],
) -> tuple[Graph, tuple[Path, ...]]:
    """The graph, and the external data files that it reads."""
    opsets, nodes = checked_opsets(model), inlined_nodes(model)
    check_op_count(len(nodes))
    possible = list(with_branches(nodes))
    links = (
        (node.op_type.replace("BiasSoft", "Soft"), node.input, node.output) for node in possible
    )
    scope = Scope(weights, Precision(precision, links), observed)
    scope.precision.keep(scale_names(possible))
    builder = _Builder(model, opsets, scope, schedule)
    builder.add_inputs(inputs, shapes)
    add_nodes(builder, nodes)
    return builder.finished(), scope.weights.files


class _Builder:
    def __init__(
        self, model: ModelProto, opsets: Mapping[str, int], scope: Scope, schedule: Schedule
    ) -> None:
        self._model, self._schedule, self.scope = model, schedule, scope
        self._opsets = opsets  # those of the node in hand
        self._index_limits: dict[str, int] = {}  # for an input, the size of the axis it indexes
        self._index_origins: dict[str, str] = {}  # for a tensor, the input whose values it holds

    def add_inputs(self, given: Mapping[str, Any], shapes: Mapping[str, Any]) -> None:
        graph, scope, given = self._model.graph, self.scope, dict(given)
        stored: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
        stored += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        for position, (name, tensor) in enumerate(stored):
            with located(f"initializer {name!r}"):
                data = scope.weights.data(tensor, position)
                if name in given:
                    shape, data = data.source.shape, given_data(given.pop(name), data.type)
                    if data.source.shape != shape:
                        raise TilespadError(f"give data of the shape {list(shape)} to replace it")
                scope.define(name, data, constant=True)
        declared = {value.name: value for value in graph.input if value.name not in scope.types}
        for name, data in input_data(declared, given, shapes, self._index_limits).items():
            with located(f"input {name!r}"):
                scope.define(name, data, constant=False, is_known=name in given)
            self._index_origins[name] = name

    def add_node(self, name: str, node: NodeProto) -> None:
        outer, self._opsets = self._opsets, opsets_at(node, self._opsets)
        try:
            check_operators(node, self._opsets)
            self._opsets = {"": AS_IN_ONNX_AT, **self._opsets}  # for what it is written out as
            for tensor in read_names(node):
                self.scope.check_defined(tensor)
            if not any(node.output):
                raise TilespadError("has no outputs; remove it")
            if signature := self._signature(node):
                check_node(node, signature)
            if parameters := computed_parameters(node, self.scope):
                with for_this_run(self, name, parameters):
                    self._add_checked(name, node)
            else:
                self._add_checked(name, node)
        finally:
            self._opsets = outer

    def _add_checked(self, name: str, node: NodeProto) -> None:
        scope, key = self.scope, (domain_of(node.domain), node.op_type)
        if key in QUANTISED_NODES:
            QUANTISED_NODES[key](QuantisedNode(self, name, node))
            return
        if can_be_replaced(node) and (known := scope.known.get(node.input[0])) and known.is_present:
            add_branch(self, name, node, known.load())
            return
        outputs = [output for output in node.output if output]
        tensors = {tensor: scope.graph.tensors[tensor] for tensor in read_names(node)}
        may_fold = node.op_type != "DequantizeLinear"  # or its weights would be read as floats
        is_constant = all(tensor.constant for tensor in tensors.values())
        is_constant |= node.op_type in THEN_CONSTANT and all(map(scope.is_assumed, tensors))
        if may_fold and is_constant and key not in FUSED_NODES and self._fold(name, node, tensors):
            return
        why = ""
        try:
            with scope.all_or_nothing():
                if key in FUSED_NODES:
                    FUSED_NODES[key](FusedNode(self, name, node))
                    return
                if key in EXPANSIONS:
                    EXPANSIONS[key](Expansion(self, name, node))
                    self._follow_indices(node, outputs)
                    return
        except Unsupported as unsupported:
            why = str(unsupported)
        found, note = self._mapped(node, tensors, scope.precision, why)
        if isinstance(found, Data):
            self._add_folded(name, node.op_type.lower(), outputs, [found], set())
            return
        may_fold &= not _is_random(node, found)
        self.add_mapped(name, found, outputs, may_fold=may_fold, reason=note)
        self._follow_indices(node, outputs)

    def add_mapped(
        self, name: str, found: Mapped, outputs: Sequence[str], may_fold: bool = True, **fields: Any
    ) -> None:
        scope, count = self.scope, len(outputs) - len(found.constants)
        for output in outputs[:count]:
            scope.check_new(output)
        names = [tensor.name for tensor in found.inputs]
        arguments = found.operator, names, outputs[:count], found.attributes, self._schedule
        added = scope.graph.add_node(name, *arguments, may_fold=may_fold)
        scope.graph.nodes[-1] = replace(added, **{k: v for k, v in fields.items() if v})
        for tensor, dtype in zip(added.outputs, self._types(found, added.outputs), strict=True):
            scope.types[tensor.name] = dtype
            if added.is_folded:  # as a CastLike of a constant is, whatever its second input
                scope.known[tensor.name] = scope.graph.sources[tensor.name].as_type(dtype.name)
            elif added.operator is DEQUANTIZE and all(x.constant for x in added.inputs):
                scope.know_lazily(tensor)  # it may be a clip's bound, or an exponent
        for output, data in zip(outputs[count:], found.constants, strict=True):
            scope.define(output, data, constant=True)

    def finished(self) -> Graph:
        graph = self.scope.graph
        graph.outputs = [value.name for value in self._model.graph.output]
        with located("outputs"):
            for name in graph.outputs:
                self.scope.check_defined(name)
        graph.decoders = {
            n: partial(restored, dtype=dtype)
            for n, dtype in self.scope.types.items()
            if is_foreign(dtype)
        }
        return graph

    def _signature(self, node: NodeProto) -> Signature | None:
        domain = domain_of(node.domain)
        if domain == MICROSOFT and node.op_type in AS_IN_ONNX:
            return signature_of(node.op_type, "", AS_IN_ONNX_AT)
        return signature_of(node.op_type, domain, self._opsets.get(domain, 0))

    def _mapped(
        self, node: NodeProto, tensors: Mapping[str, Tensor], precision: Precision, why: str = ""
    ) -> tuple[Mapped | Data, str]:
        """By the table if it can be, else for the host; and a remark for the result."""
        domain, why = domain_of(node.domain), why or f"the accelerator has no {node.op_type}"
        signature = self._signature(node)
        if signature and (not domain or node.op_type in AS_IN_ONNX) and node.op_type in RULES:
            call = Call(node, signature, self.scope, tensors, precision)
            try:
                return self._by_rule(call), call.note
            except Unsupported as unsupported:
                why = str(unsupported)
        host = HostNode(node, self._opsets, self.scope)
        return host.mapped(self.scope, list(tensors.values()), precision, why), ""

    def _by_rule(self, call: Call) -> Mapped | Data:
        for tensor in () if call.node.op_type in TYPELESS else call.inputs:
            if is_foreign(dtype := self.scope.types[tensor.name]):
                raise Unsupported(
                    f"the accelerator has no {'strings' if dtype.hasobject else dtype}"
                )
        found = RULES[call.node.op_type](call)
        call.check_all_read()
        if isinstance(found, Mapped):
            operator, shared = found.operator, set()
            for position, tensor in enumerate(found.inputs):
                role = operator.inputs[min(position, len(operator.inputs) - 1)].name
                if tensor.dtype not in operator.own_types.get(role, operator.types):
                    raise Unsupported(f"the accelerator's {operator.name} takes no {tensor.dtype}")
                if role not in operator.own_types:
                    shared.add(tensor.dtype)
            if len(shared) > 1:
                raise Unsupported(f"the accelerator's {operator.name} takes no mixed types")
        return found

    def _fold(self, name: str, node: NodeProto, tensors: Mapping[str, Tensor]) -> bool:
        """Fold in the model's own types: sizes often pass through floats, which must stay exact."""
        known = self.scope.known
        tensors = {key: t._replace(dtype=known[key].dtype) for key, t in tensors.items()}
        found, _ = self._mapped(node, tensors, _AS_STORED)
        outputs = [output for output in node.output if output]
        if isinstance(found, Data):
            self._add_folded(name, node.op_type.lower(), outputs, [found], set())
            return True
        if _is_random(node, found):
            return False
        attributes = found.operator.checked_attributes(found.attributes)
        lowering = found.operator.lowered(found.inputs, attributes)
        for tensor in lowering.outputs:
            check_shape(tensor.shape)
        if lowering.is_estimated or _is_widening(found):  # no check for overflow, so it can wait
            lowering = replace(lowering, only_moves=True)
        sources = [known[tensor.name] for tensor in found.inputs]
        if found.operator.name == "cast" and _are_narrow_weights(found.inputs[0], lowering):
            self.scope.note(
                f"Constants of {sources[0].dtype} that a Cast widens are folded, and so read as "
                "floats; those behind DequantizeLinear are read as they are stored."
            )
        try:
            results = folded_sources(found.operator, sources, attributes, lowering)
        except WouldOverflow:
            return False
        data = list(map(Data, results, self._types(found, lowering.outputs)))
        remarks = lowering.remarks if isinstance(lowering, Hosted) else set()
        self._add_folded(name, found.operator.name, outputs, [*data, *found.constants], remarks)
        return True

    def _add_folded(
        self, name: str, op: str, outputs: Sequence[str], data: Sequence[Data], remarks: set[str]
    ) -> None:
        """The node reads nothing, so that a run loads only the constants that running ops need."""
        if len(outputs) != len(data):
            raise TilespadError("leaves one of its outputs unnamed; export the model again")
        graph = self.scope.graph
        for output, (source, dtype) in zip(outputs, data, strict=True):
            self.scope.define(output, Data(_kept(source), dtype), constant=True)
        lowering = Hosted(
            tuple(graph.tensors[y] for y in outputs), only_moves=True, remarks=remarks
        )
        sources = [graph.sources[output] for output in outputs]
        operator = private(op, lambda: lowering, lambda: tuple(s.load() for s in sources), ALL)
        node = Node(name, operator, (), {}, self._schedule, lowering, next(graph.numbers))
        graph.nodes.append(replace(node, is_folded=True))

    def _types(self, found: Mapped, outputs: Sequence[Tensor]) -> Sequence[Type]:
        """The types that the outputs have in the model."""
        floats = [self.scope.types[x.name] for x in found.inputs if x.dtype in FLOATS]
        return found.types or [
            floats[0] if floats and y.dtype in FLOATS else NUMPY[y.dtype] for y in outputs
        ]

    def _follow_indices(self, node: NodeProto, outputs: Sequence[str]) -> None:
        """Learn which inputs index a table, so that made-up ones stay within it."""
        origins = self._index_origins
        if node.op_type in _KEEPS_INDICES and node.input and node.input[0] in origins:
            origins |= dict.fromkeys(outputs, origins[node.input[0]])
        if node.op_type in ("Gather", "GatherElements") and not node.domain:
            axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
            self.limit_indices(node.input[1], self.scope.graph.tensors[node.input[0]].shape[axis])

    def limit_indices(self, name: str, size: int) -> None:
        if (origin := self._index_origins.get(name)) is not None:
            self._index_limits[origin] = min(size, self._index_limits.get(origin, size))


def _is_random(node: NodeProto, found: Mapped) -> bool:
    is_on_host = found.operator.name == node.op_type
    return is_on_host and any(one.op_type in RANDOM for one in nested_nodes([node]))


def _is_widening(found: Mapped) -> bool:
    return found.operator.name == "cast" and bool(
        np.can_cast(NUMPY[found.inputs[0].dtype], found.types[0])
    )


def _are_narrow_weights(x: Tensor, cast: Lowering) -> bool:
    is_narrow = BYTES[x.dtype] == 1 and x.dtype != "bool" and x.size > _MOST_KEPT_ELEMENTS
    return is_narrow and cast.outputs[0].dtype in FLOATS


def _kept(source: Source) -> Source:
    """A small constant is evaluated at once, or long chains of them would be again and again."""
    if not source.is_present or math.prod(source.shape) > _MOST_KEPT_ELEMENTS:
        return source
    return source._replace(load=partial(np.asarray, source.load()))
