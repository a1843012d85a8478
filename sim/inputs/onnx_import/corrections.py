"""Rewrites for nodes where onnx's reference implementation is wrong or has no operator."""

from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from tilespad.sim.inputs.onnx_import.model import subgraphs


def correct(model: ModelProto) -> None:
    """Rewrite the model in place, for the reference implementation's eyes alone."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), None)
    if opset is not None:
        for body in (model.graph, *model.functions):
            _correct_body(body, opset)


def _correct_body(body: Any, opset: int) -> None:
    nodes: list[NodeProto] = []
    for node in body.node:
        for graph in subgraphs(node):
            _correct_body(graph, opset)
        nodes += [node] if node.domain else _corrected(node, opset)
    copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del body.node[:]
    body.node.extend(copies)


def _corrected(node: NodeProto, opset: int) -> list[NodeProto]:
    make = helper.make_node
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        # A row is `axis` and every axis after it; the reference takes `axis` alone.
        shape, rows, result = (f"{node.output[0]}\0{part}" for part in ("shape", "rows", "result"))
        flatten = make("Flatten", node.input, [rows])
        flatten.attribute.extend(node.attribute)
        return [
            make("Shape", node.input, [shape]),
            flatten,
            make(node.op_type, [rows], [result], axis=1),
            make("Reshape", [result, shape], node.output),
        ]
    if node.op_type == "BatchNormalization" and opset < 14 and not any(node.output[1:]):
        # The reference mixes in the batch's own statistics unless the momentum is 1.
        fixed = make(node.op_type, node.input, node.output, momentum=1.0)
        fixed.attribute.extend(a for a in node.attribute if a.name != "momentum")
        return [fixed]
    if node.op_type == "Upsample" and opset >= 9:
        placing: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        resize = make("Resize", [node.input[0], "", *node.input[1:]], node.output, **placing)
        resize.attribute.extend(node.attribute)
        return [resize]
    if node.op_type == "Scatter":
        node.op_type = "ScatterElements"
    return _corrected_loop(node, opset) if node.op_type == "Loop" else [node]


def _corrected_loop(loop: NodeProto, opset: int) -> list[NodeProto]:
    """The reference takes a missing condition for false, and joins scan outputs with vstack."""
    before, after, (body,) = [], [], subgraphs(loop)
    if not loop.input[1]:
        loop.input[1] = f"{loop.output[0]}\0true"
        before.append(_constant(loop.input[1], TensorProto.BOOL, [], [True]))
    for position in range(len(loop.input) - 2, len(loop.output)):
        step, name = body.output[position + 1], loop.output[position]
        body.node.extend(_on_axes("Unsqueeze", step.name, f"{name}\0step", [0, 1], opset))
        step.name = f"{name}\0step"
        step.ClearField("type")
        loop.output[position] = f"{name}\0stacked"
        after += _on_axes("Squeeze", loop.output[position], name, [1], opset)
    return [*before, loop, *after]


def _constant(name: str, code: int, shape: list[int], values: list[Any]) -> NodeProto:
    tensor = helper.make_tensor(name, code, shape, values)
    return helper.make_node("Constant", [], [name], value=tensor)


def _on_axes(op_type: str, x: str, y: str, axes: list[int], opset: int) -> list[NodeProto]:
    if opset < 13:
        return [helper.make_node(op_type, [x], [y], axes=axes)]
    given = _constant(f"{y}\0axes", TensorProto.INT64, [len(axes)], axes)
    return [given, helper.make_node(op_type, [x, *given.output], [y])]
