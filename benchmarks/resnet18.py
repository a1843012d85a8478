"""A trained ResNet-18 against onnxruntime: python benchmarks/resnet18.py [FILE.onnx]

It downloads the weights of timm/resnet18.a1_in1k, writes the graph around them with onnx.helper
(so it needs no PyTorch), and saves the model if a file is named.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper

import tilespad

LEAST_COSINES = {None: 0.99999, "float16": 0.999}


def read_safetensors(path):
    """The file's float32 tensors."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "F32":
            begin, end = (start + offset for offset in entry["data_offsets"])
            tensors[name] = np.frombuffer(data[begin:end], "<f4").reshape(entry["shape"])
    return tensors


def resnet18(weights):
    """Batch norms stay nodes of their own, where an exporter would merge them into the weights."""
    nodes = []

    def node(op, name, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv_and_norm(x, conv, norm, stride):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return node("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    x = node("Relu", "act1", conv_and_norm("image", "conv1", "bn1", 2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", stride)
        y = conv_and_norm(node("Relu", f"{block}.act1", y), f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = node("Relu", f"{block}.act2", node("Add", f"{block}.add", x, y))
    x = node("Flatten", "features", node("GlobalAveragePool", "pool", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def cosine(a, b):
    a, b = (x.astype(np.float64).reshape(-1) for x in (a, b))
    return a @ b / np.sqrt((a @ a) * (b @ b))


def main(destination=None):
    model = resnet18(
        read_safetensors(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    if destination:
        onnx.save(model, destination)
    inputs = {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    missed = False
    for precision, least in LEAST_COSINES.items():
        for fuse in (False, True):
            options = {"settings": {"schedule.fuse": fuse}, "precision": precision}
            result = tilespad.run(model, "smv", inputs=inputs, accuracy=False, **options)
            found = result.outputs["logits"]
            # The logits share a large negative mean, which alone would make any cosine high.
            centred = cosine(*(x - x.mean(dtype=np.float64) for x in (found, expected)))
            print(
                f"{precision or 'float32'}, fuse={fuse}: 1 - cosine {1 - cosine(found, expected):.1e}, "
                f"without the mean {1 - centred:.1e}, same class {found.argmax() == expected.argmax()}",
                flush=True,
            )
            missed |= not min(cosine(found, expected), centred) >= least
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:2]))
