"""The cost of planning whole graphs: python benchmarks/planning.py [ROW ...]

The rows are resnet50 and sweep; and if it is named, sweep-best, which takes over ten minutes.
It needs the test extra. The unit is a million bare SimPy timeouts.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import onnx
from harness import Ratio, in_units, peak_megabytes, report

import tilespad

# Ahead of this folder, which has a networks.py too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from networks import mobilenet_v2

RESNET_50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
GRID = {
    "hardware.matrix.rows+hardware.matrix.cols": [16, 32, 64, 128],
    "hardware.scratchpad.bytes": ["256 KiB", "512 KiB", "1 MiB", "2 MiB"],
    "hardware.memory.gigabytes_per_second": [6.4, 12.8, 25.6, 51.2],
}
BEST = {"schedule.plan": "ops", "schedule.tile": "best"}


def resnet50():
    run = partial(tilespad.run, RESNET_50, "ascend-310", precision="float16", values=False)
    yield Ratio("ResNet-50 as a graph on ascend-310, in units", in_units(run), 10)
    options = ("--hardware", "ascend-310", "--precision", "float16", "--timing-only")
    yield Ratio("The same: peak memory in MB", peak_megabytes("run", RESNET_50, *options), 500)


def sweep(title, settings):
    options = {"vary": GRID, "settings": settings, "precision": "float16", "jobs": 1}
    units = in_units(partial(tilespad.sweep, mobilenet_v2(), "edge-npu", **options))
    yield Ratio(f"MobileNetV2 on edge-npu at 64 points, {title}, in units", units, 150)


ROWS = {
    "resnet50": resnet50,
    "sweep": partial(sweep, "as a graph", {}),
    "sweep-best": partial(sweep, 'under "best"', BEST),
}


def measured(row):
    tilespad.run("broadcast", values=False)  # for the imports
    return list(ROWS[row]())


def ratios(rows):
    # In a process each, since a later one would find its shortlists and transfers priced.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in rows:
            yield from pool.submit(measured, row).result()


if __name__ == "__main__":
    raise SystemExit(report(ratios(sys.argv[1:] or ["resnet50", "sweep"])))
