"""How much arithmetic a node does on the host, where its tensors' sizes alone would mislead."""

import math
from collections.abc import Sequence

from onnx import NodeProto, helper

from tilespad.accel.isa.dtypes import Shape


def operations(node: NodeProto, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    """A multiply-accumulate counts as two. Any node takes one for each element of its largest tensor."""
    try:
        special = _special(node, inputs, math.prod(outputs[0]))
    except (IndexError, KeyError):  # a function of the model's own under one of these names
        special = 0
    return max([special, *map(math.prod, (*inputs, *outputs))])


def _special(node: NodeProto, inputs: Sequence[Shape], results: int) -> int:
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    match node.op_type:
        case "Conv" | "ConvInteger" | "DeformConv":
            return 2 * results * math.prod(inputs[1][1:])
        case "QLinearConv":
            return 2 * results * math.prod(inputs[3][1:])
        case "ConvTranspose":
            return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return 2 * results * inputs[0][-1]
        case "Gemm":
            return 2 * results * inputs[0][0 if given.get("transA") else 1]
        case "LSTM" | "GRU" | "RNN":
            return 2 * math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))
        case "Attention":
            past = inputs[4][-2] if len(inputs) > 4 and inputs[4] else 0
            return 2 * (math.prod(inputs[0]) + results) * (inputs[1][-2] + past)
        case "Einsum":
            return 2 * _einsum_points(given["equation"].decode(errors="replace"), inputs)
        case "MaxPool" | "AveragePool" | "LpPool":
            return results * int(math.prod(given["kernel_shape"]))
        case "LRN":
            return 2 * results * int(given["size"])
    return 0


def _einsum_points(equation: str, inputs: Sequence[Shape]) -> int:
    sizes: dict[str, int] = {}
    for term, shape in zip(
        equation.replace(" ", "").split("->")[0].split(","), inputs, strict=False
    ):
        before, _, after = term.partition("...")
        end = len(shape) - len(after)
        named = [*zip(before, shape, strict=False), *zip(after, shape[end:], strict=False)]
        for label, size in [*named, ("...", math.prod(shape[len(before) : end]))]:
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())
