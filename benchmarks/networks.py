"""The cost of simulating whole networks: python benchmarks/networks.py

It needs the test extra, and downloads all-MiniLM-L6-v2 (90 MB) from huggingface.co.
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import Ratio, bare_timeouts, best_seconds, peak_megabytes, report
from huggingface_hub import hf_hub_download

import tilespad

RESNET_50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


def on_one_thread(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    onnxruntime.InferenceSession(path, options).run(None, inputs)


def ratios():
    ours, bare = best_seconds(
        lambda: tilespad.run(RESNET_50, "smv", values=False),
        lambda: bare_timeouts(5_000_000),
        repeats=3,
    )
    yield Ratio("ResNet-50, timing only / 5 million bare SimPy timeouts", ours / bare, 1)
    megabytes = peak_megabytes("run", RESNET_50, "--timing-only")
    yield Ratio("ResNet-50, timing only: peak memory in MB", megabytes, 500)

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    ours, theirs = best_seconds(
        lambda: tilespad.run(path, "smv", inputs=inputs, accuracy=False),
        lambda: on_one_thread(path, inputs),
        repeats=9,
    )
    yield Ratio("MiniLM, file to outputs / onnxruntime loading and running it", ours / theirs, 4)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
