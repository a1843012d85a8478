"""How good whole-graph schedules are: python benchmarks/graphs.py [--scaling]

These are ratios of simulated cycles and bytes, so they are the same on any machine. `--scaling`
adds the grids of SRAM sizes and core counts, which take about half an hour.
"""

import itertools
import sys
import time
from pathlib import Path

import onnx
from harness import Ratio, report

import tilespad

# Ahead of this folder, which has a networks.py too.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from networks import mobilenet_v2, resnet18

RESNET_50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
GRAPH = {"schedule.plan": "graph"}
TUNED = {"schedule": {"plan": "ops", "staging": "in-place", "fuse": True, "tile": "best"}}
SIZES_BYTES = [2**power for power in range(18, 24)]
CORES = (1, 2, 4)


def shared(size_bytes):
    return {"hardware.sram.global": {"shared": True, "bytes": size_bytes, "bytes_per_cycle": 256}}


def own(size_bytes):
    return {"hardware.scratchpad.bytes": size_bytes}


def timed(label, model, hardware, settings):
    """The cycles and the DRAM's bytes."""
    start = time.process_time()
    result = tilespad.run(model, hardware, settings=settings, precision="float16", values=False)
    document = result.to_dict()
    dram = document["memories"]["dram"]
    cycles, moved = document["cycles"]["total"], dram["read_bytes"] + dram["written_bytes"]
    took = f"(in {time.process_time() - start:.0f} s)"
    print(f"  {label} on {hardware}: {cycles:,} cycles, {moved / 1e6:.1f} MB {took}", flush=True)
    return cycles, moved


def least_bytes(model):
    weights = sum(onnx.numpy_helper.to_array(x).size for x in model.graph.initializer)
    return 2 * (weights + 3 * 224 * 224 + 1000)


def ratios(scaling):
    timed("ResNet-50, tuned op by op", RESNET_50, "ascend-mini", TUNED)
    cycles, _ = timed("ResNet-50, 8 MiB shared", RESNET_50, "ascend-mini", GRAPH | shared(2**23))
    yield Ratio("ResNet-50 with 8 MiB shared, million cycles", cycles / 1e6, 1.4)
    for preset in ("edge-npu", "ascend-310", "ascend-910"):
        timed("ResNet-50, graph", RESNET_50, preset, GRAPH)
    for name, model in (("ResNet-18", resnet18(folded=True)), ("MobileNetV2", mobilenet_v2())):
        _, moved = timed(f"{name}, 32 MiB shared", model, "ascend-mini", GRAPH | shared(2**25))
        yield Ratio(f"{name}: DRAM bytes over the least", moved / least_bytes(model), 1.05)
        for preset in ("ascend-mini", "ascend-310", "edge-npu"):
            graph = timed(f"{name}, graph", model, preset, GRAPH)[0]
            tuned = timed(f"{name}, tuned op by op", model, preset, TUNED)[0]
            yield Ratio(f"{name} on {preset}: graph over tuned ops", graph / tuned, 1.02)
        for sized in (own, shared) if scaling else ():
            grid = {
                (cores, size): timed(
                    f"{name}, {cores} core(s), {size // 1024} KiB {sized.__name__}",
                    model,
                    "ascend-mini",
                    GRAPH | sized(size) | {"hardware.cores": cores},
                )[0]
                for cores, size in itertools.product(CORES, SIZES_BYTES)
            }
            worst = max(
                grid[more] / grid[less]
                for less, more in itertools.permutations(grid, 2)
                if more[0] >= less[0] and more[1] >= less[1]
            )
            yield Ratio(f"{name}: worst cost of more cores or {sized.__name__} SRAM", worst, 1.02)


if __name__ == "__main__":
    raise SystemExit(report(ratios("--scaling" in sys.argv)))
