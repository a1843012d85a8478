"""Time that follows the pattern and not the tile count: python benchmarks/forward.py"""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import Ratio, best_seconds, in_units, report

import tilespad

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def one_op(op, *shapes):
    tensors = {f"x{n}": {"shape": shape} for n, shape in enumerate(shapes)}
    ops = [{"op": op, "inputs": list(tensors), "output": "y"}]
    tilespad.run({"tensors": tensors, "ops": ops}, "smv", values=False)


def llama(key):
    with TemporaryDirectory() as folder:
        (config := Path(folder, "config.json")).write_text(json.dumps(LLAMA_8B))
        tilespad.run(config, "ascend-910", settings={key: 2048}, values=False)


def cold_units(function, *arguments):
    """In a process of its own, where nothing is priced yet."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(one_op, "relu", [8]).result()  # for the imports
        return pool.submit(in_units, partial(function, *arguments)).result()


def ratios():
    few, many = best_seconds(*(partial(one_op, "gelu", [n * 2**24]) for n in (1, 100)))
    yield Ratio("GELU with 100 times the tiles, over the smaller run", many / few, 3)
    for side, target in ((4096, 1), (16384, 3)):
        units = cold_units(one_op, "matmul", [side, side], [side, side])
        yield Ratio(f"A GEMM of {side}^3, in units", units, target)
    for name, key, target in (("prefill", "tokens", 20), ("decoded token", "context", 5)):
        units = cold_units(llama, f"model.{key}")
        yield Ratio(f"An 8 B Llama's {name} on ascend-910, in units", units, target)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
