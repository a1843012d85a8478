"""A trained ResNet-18 against onnxruntime: python benchmarks/resnet18.py [FILE.onnx]

It downloads the weights of timm/resnet18.a1_in1k, writes the graph around them with
tests/networks.py (so it needs no PyTorch), and saves the model if a file is named.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import tilespad

# Ahead of this folder, which has a networks.py too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from networks import resnet18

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
        for hardware, fuse in (("smv", False), ("smv", True), ("ascend-310", "auto")):
            options = {"settings": {"schedule.fuse": fuse}, "precision": precision}
            result = tilespad.run(model, hardware, inputs=inputs, accuracy=False, **options)
            found = result.outputs["logits"]
            # The logits share a large negative mean, which alone would make any cosine high.
            centred = cosine(*(x - x.mean(dtype=np.float64) for x in (found, expected)))
            print(
                f"{hardware}, {precision or 'float32'}, fuse={fuse}: "
                f"1 - cosine {1 - cosine(found, expected):.1e}, "
                f"without the mean {1 - centred:.1e}, same class {found.argmax() == expected.argmax()}",
                flush=True,
            )
            missed |= not min(cosine(found, expected), centred) >= least
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:2]))
