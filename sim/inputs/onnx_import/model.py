"""Reading a model, and walking through its nested graphs."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from tilespad._support.errors import TilespadError, quoted
from tilespad._support.sources import note_source
from tilespad._support.text import unreadable
from tilespad.sim.inputs.onnx_import.raw_data import RawData, split

_MOST_BYTES = 2**31  # protobuf's own limit
_MEND = "export or download it again"
_OWN_OPSET = "tilespad.opset"
_LAYER_NORM_SINCE = 17  # onnxruntime's optimiser writes it into older opsets too


def read_model(path: Path) -> tuple[ModelProto, RawData]:
    """Parse the file, but for the large initializers' bytes. External data stays where it is."""
    try:
        if path.stat().st_size > _MOST_BYTES or not path.is_file():
            raise TilespadError(f"{path}: not an ONNX model, which is a file of at most 2 GiB")
        with path.open("rb") as file:
            note_source(path)
            data, raw_data = split(file)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if data.startswith(b"version https://git-lfs"):
        raise TilespadError(f"{path}: a Git LFS pointer, not the model; run `git lfs pull`")
    try:
        model: ModelProto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise TilespadError(f"{path}: corrupt, truncated or not an ONNX model; {_MEND}") from None
    return model, raw_data


def checked_opsets(model: ModelProto) -> dict[str, int]:
    """The version of each domain, once the model is seen to have what every model needs."""
    if not model.graph.node or not model.opset_import:
        lacking = "opset" if model.graph.node else "nodes"
        raise TilespadError(f"corrupt, empty or not an ONNX model: it has no {lacking}; {_MEND}")
    graph = model.graph
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    for node in nested_nodes(node for body in (graph, *model.functions) for node in body.node):
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        names += [attribute.name for attribute in node.attribute]
    for name in names:
        if not isinstance(name, str):  # protobuf hands over bytes where they are not UTF-8
            raise TilespadError(f"corrupt: the name {quoted(name)} is not text; {_MEND}")
    opsets = {domain_of(entry.domain): entry.version for entry in model.opset_import}
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        raise TilespadError(
            f"it uses opset {opsets['']}, but onnx {onnx.__version__} knows only those up to "
            f"{newest}; upgrade onnx, or export with an older opset"
        )
    return opsets


def domain_of(name: str) -> str:
    """The standard domain has two spellings."""
    return "" if name == "ai.onnx" else name


def set_opset(node: NodeProto, version: int) -> None:
    """The node follows this version of its domain, whichever the model imports."""
    node.metadata_props.add(key=_OWN_OPSET, value=str(version))


def opsets_at(node: NodeProto, opsets: Mapping[str, int]) -> Mapping[str, int]:
    """Those that hold for a node, which may have come from a function with others."""
    for entry in node.metadata_props:
        if entry.key == _OWN_OPSET and str(entry.value).isdecimal():
            opsets = {**opsets, domain_of(node.domain): int(entry.value)}
    if node.op_type == "LayerNormalization" and opsets.get("", 0) < _LAYER_NORM_SINCE:
        return {**opsets, "": _LAYER_NORM_SINCE}
    return opsets


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """Those that it sets."""
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def with_attributes(node: NodeProto, **changes: Any) -> NodeProto:
    """A copy with these set, or left out where they are None."""
    copy = renamed(node, {})
    del copy.attribute[:]
    copy.attribute.extend(a for a in node.attribute if a.name not in changes)
    copy.attribute.extend(
        onnx.helper.make_attribute(key, x) for key, x in changes.items() if x is not None
    )
    return copy


def name_of(node: NodeProto, position: int = 0) -> str:
    """As the result lists it."""
    return str(node.name or next(filter(None, node.output), f"node {position}"))


def read_names(node: NodeProto) -> list[str]:
    """Its inputs and then what its subgraphs read, once each."""
    return list(dict.fromkeys(filter(None, (*node.input, *captured_names(node)))))


def stored_in(graph: GraphProto) -> dict[str, Any]:
    """Its initializers, dense and sparse."""
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {tensor.name: tensor for tensor in graph.initializer} | sparse


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """A copy with other names for these tensors, in its subgraphs too."""
    copy = NodeProto()
    copy.CopyFrom(node)
    for one in nested_nodes([copy]) if names else ():
        for listed in (one.input, one.output):
            listed[:] = [names.get(name, name) for name in listed]
        for graph in subgraphs(one):
            sparse = (tensor.values for tensor in graph.sparse_initializer)
            for value in (*graph.input, *graph.output, *graph.initializer, *sparse):
                value.name = names.get(value.name, value.name)
    return copy


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """The branches or the body of a control-flow node."""
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def captured_names(node: NodeProto) -> list[str]:
    """The tensors that the node's subgraphs read from outside."""
    names = []
    for graph in subgraphs(node):
        own = {"", *(value.name for value in graph.input), *stored_in(graph)}
        for inner in graph.node:
            names += [name for name in (*inner.input, *captured_names(inner)) if name not in own]
            own.update(inner.output)
        names += [value.name for value in graph.output if value.name not in own]
    return list(dict.fromkeys(names))


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the model holds, however deep."""
    graphs, sparse = [model.graph], []
    attributes = [a for function in model.functions for a in function.attribute_proto]
    bodies = (model.graph, *model.functions)
    for node in nested_nodes(node for body in bodies for node in body.node):
        graphs += subgraphs(node)
        attributes += node.attribute
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def holds_sequences(graph: GraphProto) -> bool:
    """Whether any of its nodes makes a sequence or an optional, which no op of ours can hold."""
    kinds = {node.op_type for node in nested_nodes(graph.node)} - {"ReverseSequence"}
    return any("Sequence" in kind or "Optional" in kind for kind in kinds)
