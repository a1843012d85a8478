"""How good the mapper is: python benchmarks/mappings.py

These are ratios of simulated cycles and bytes, so they are the same on any machine.
"""

import csv
import itertools
import random
import statistics
import sys
from contextlib import suppress
from pathlib import Path

from harness import Ratio, report

import tilespad

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))  # ahead of this folder, which has a networks.py too
from helpers import products, scenario  # noqa: E402
from networks import mobilenet_v2  # noqa: E402

SMALL_NPU = {
    "base": "ascend-mini",
    "clock_mhz": 1000,
    "cores": 1,
    "scratchpad": {"bytes": "1 MiB"},
    "vector": {"missing": []},
    "matrix": {"rows": 32, "cols": 32, "dataflow": "ws"},
    "memory": {"gigabytes_per_second": 12.8},
}
RANDOM_PROBLEMS = 16


def timing(workload, hardware, settings=None):
    settings = {"schedule.plan": "graph", **(settings or {})}
    result = tilespad.run(workload, hardware, settings=settings, precision="float16", values=False)
    return result.to_dict()


def cycles(*arguments):
    return timing(*arguments)["cycles"]["total"]


def dram_bytes(result):
    return sum(result["memories"]["dram"][key] for key in ("read_bytes", "written_bytes"))


def chains():
    with open(ROOT / "validation" / "least-traffic.csv") as table:
        return list(csv.DictReader(table))


def chain_dram_bytes(row):
    chain = products(int(row["rows"]), [int(n) for n in row["widths"].split("x")])
    settings = {
        "hardware.scratchpad.bytes": 2 * 1024 * int(row["buffer_kib"]),
        "hardware.memory.gigabytes_per_second": 0.25,
    }
    return dram_bytes(timing(chain, SMALL_NPU, settings))


def least_traffic():
    found = [chain_dram_bytes(row) / int(row["least_dram_bytes"]) for row in chains()]
    yield Ratio(
        "DRAM traffic over AccelForge's, geometric mean", statistics.geometric_mean(found), 1
    )
    yield Ratio("DRAM traffic over AccelForge's, worst row", max(found), 1.3)


def small_matmul(m, k, n):
    """A workload, the loops to cut and those to leave whole."""
    return scenario("matmul", (m, k), (k, n)), {"m": m, "n": n, "k": k}, {}


def small_conv(channels, side, kernels):
    conv = scenario("conv", (1, channels, side, side), (kernels, channels, 3, 3), padding=1)
    sizes = {"out_channels": kernels, "out_rows": side, "in_channels": channels}
    return conv, sizes, {"out_cols": side, "kernel_rows": 3, "kernel_cols": 3}


def small_problems():
    for seed in range(RANDOM_PROBLEMS):
        pick = random.Random(seed).choice
        m, n, k = (pick([32, 48, 64, 96, 128]) for _ in range(3))
        conv = small_conv(pick([8, 16, 32]), pick([8, 12, 16]), pick([16, 32]))
        hardware = pick([SMALL_NPU, "ascend-mini", "edge-npu", "smv", "axi-dma"])
        settings = {"hardware.scratchpad.bytes": pick([8192, 16384, 65536])}
        yield conv if seed % 2 else small_matmul(m, k, n), hardware, settings
    # Here a tensor may be fetched into a core's own SRAM or into a shared one.
    for problem in (small_matmul(64, 128, 64), small_conv(16, 8, 32)):
        problem[0]["tensors"]["x1"]["constant"] = True
        yield problem, "ascend-310", {}


def over_the_best_pin(problem, hardware, settings):
    """Every order of whole, half and quarter tiles, with the mapper's own buffers and cores."""
    (workload, sizes, whole), found = problem, []
    for extents in itertools.product(*((size, size // 2, size // 4) for size in sizes.values())):
        tile = dict(zip(sizes, extents, strict=True))
        for order in itertools.permutations(name for name in sizes if tile[name] < sizes[name]):
            pins = {"ops.y.schedule.mapping": {"tile": whole | tile, "order": order}}
            with suppress(tilespad.TilespadError):
                found.append(cycles(workload, hardware, settings | pins))
    return cycles(workload, hardware, settings) / min(found)


def ratios():
    yield from least_traffic()

    network = timing(mobilenet_v2(), SMALL_NPU)
    yield Ratio(
        "MobileNetV2 on the small NPU, million cycles", network["cycles"]["total"] / 1e6, 2.2
    )
    yield Ratio("MobileNetV2 on the small NPU, DRAM MB", dram_bytes(network) / 1e6, 10)

    flagged = scenario("gemm", (512, 64), (512, 64), transpose_b=True)
    ops = [
        {"op": "transpose", "inputs": ["x1"], "output": "t"},
        {"op": "matmul", "inputs": ["x0", "t"], "output": "y"},
    ]
    ratio = cycles(flagged | {"ops": ops}, SMALL_NPU) / cycles(flagged, SMALL_NPU)
    yield Ratio("A transpose and a matmul over transpose_b", ratio, 1.05)

    thin = timing(scenario("matmul", (1, 2**20), (2**20, 16)), "ascend-cloud")
    bound = 2 * 17 * 2**20 / thin["peaks"]["dram_bytes_per_cycle"]
    yield Ratio("[1, 2^20] x [2^20, 16] over its DRAM bound", thin["cycles"]["total"] / bound, 1.5)
    row = scenario("softmax", (1, 2**23))
    one, every = (cycles(row, "ascend-cloud", {"hardware.cores": cores}) for cores in (1, 32))
    yield Ratio("A softmax row of 2^23, one core over 32", one / every, 8, at_least=True)
    large = timing(scenario("matmul", (4096, 4096), (4096, 4096)), "ascend-910")
    yield Ratio(
        "4096^3 on ascend-910, utilisation", large["matrix_utilisation"], 0.7, at_least=True
    )
    worst = max(itertools.starmap(over_the_best_pin, small_problems()))
    yield Ratio("Small problems: cycles over the best pinned mapping's, worst", worst, 1.02)


if __name__ == "__main__":
    raise SystemExit(report(ratios()))
