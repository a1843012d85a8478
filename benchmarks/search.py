"""The cost of `schedule.tile = "best"` on whole networks: python benchmarks/search.py [NETWORK ...]

It needs the test extra.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import onnx
from harness import Ratio, bare_timeouts, best_seconds, report

import tilespad

MODELS = Path(onnx.__file__).parent / "backend/test/data/light"
NETWORKS = ("squeezenet", "resnet50", "densenet121")
STAGINGS = ("copy", "in-place")


def ratio(network, staging):
    settings = {"schedule.tile": "best", "schedule.staging": staging}

    def run(workload):
        tilespad.run(workload, "ascend-mini", settings=settings, values=False)

    run("broadcast")  # for the imports
    (ours,) = best_seconds(lambda: run(MODELS / f"light_{network}.onnx"), repeats=1)
    (bare,) = best_seconds(lambda: bare_timeouts(1_000_000), repeats=3)
    return Ratio(f'{network}, "best", staging {staging} / a million timeouts', ours / bare, 10)


def ratios(networks):
    # Once each and in a process of its own, as a second search would find its transfers priced.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for network, staging in itertools.product(networks, STAGINGS):
            yield pool.submit(ratio, network, staging).result()


if __name__ == "__main__":
    raise SystemExit(report(ratios(sys.argv[1:] or NETWORKS)))
