"""Seeded ops of every pattern, on odd hardware, for `schedule.tile = "best"`."""

import random

from helpers import scenario

PRESETS = ["smv", "axi-dma", "ascend-mini", "ascend-cloud", "tpu-v4"]


def random_search(seed, *, plain=True):
    """The arguments of `timing`. Unless it is `plain`, it may need what only the machine models."""
    pick = random.Random(seed).choice
    settings = _settings(pick) | ({} if plain else _extras(pick))
    return _workload(pick, plain), settings, pick(PRESETS)


def _workload(pick, plain):
    rows, cols, depth = pick([1, 5, 37, 96]), pick([3, 49, 200, 1031]), pick([7, 64, 150])
    channels, side, taps = pick([1, 6, 20]), pick([7, 14, 23]), pick([1, 3, 5])
    layout = pick(["NCHW", "NHWC"])
    image = (1, channels, side, side) if layout == "NCHW" else (2, side, side, channels)
    window = {"layout": layout, "stride": pick([1, 2, 3])}
    dtype = pick(["float16", "float16", "float32"])
    kinds = [
        (pick(["relu", "gelu"]), [(rows, cols)], {}),
        ("add", [(3, rows, cols), pick([(cols,), (rows, 1), (3, 1, 1), ()])], {}),
        (pick(["softmax", "reduce_sum"]), [(rows, 3 * cols)], {"axis": pick([0, 1])}),
        ("layer_norm", [(rows, 3 * cols), (3 * cols,)], {}),
        (pick(["max_pool", "avg_pool"]), [image], window | {"kernel": taps, "padding": taps // 2}),
        ("matmul", [(*pick([(), (3,)]), rows, depth), (depth, cols % 300)], {}),
        (
            "conv",
            [image, (pick([4, 33]), channels, taps, taps)],
            window | {"padding": pick([0, 1, 6]), "dilation": pick([1, 1, 1 + (taps < 5)])},
        ),
        ("transpose", [(3, rows, cols % 300)], {"perm": pick([[2, 1, 0], [1, 0, 2], [0, 2, 1]])}),
        ("concat", [(rows, cols), (rows, depth)], {"axis": 1}),
        ("pad", [(rows, cols)], {"pads": [pick([0, 1]), 2, 1, pick([0, 7])]}),
        ("slice", [(rows, cols)], {"starts": [-1], "ends": [0], "axes": [1], "steps": [-2]}),
    ]
    if not plain:
        kinds.append(("attention", [(1, 2, rows, 16), *[(1, 2, depth, 16)] * 2], {}))
    op, shapes, attributes = pick(kinds)
    workload = scenario(op, *shapes, dtype=dtype, **attributes)
    if "x1" in workload["tensors"]:
        workload["tensors"]["x1"]["constant"] = pick([False, True])
    if op == "matmul" and pick([False, True]):
        workload["ops"].append({"op": "relu", "inputs": ["y"], "output": "z"})
    return workload


def _settings(pick):
    odd_dma = {
        "bus_bytes": pick([8, 24, 64]),
        "burst_beats": pick([1, 3, 16]),
        "boundary_bytes": pick([0, 100, 256, 4096]),
        "outstanding_bursts": pick([1, 4, 16]),
        "read_descriptors": pick([1, 2, 64]),
        "setup_cycles": pick([0, 9]),
        "pipeline_cycles": pick([1, 3]),
        "address_interval_cycles": pick([1, 2]),
        "read_descriptor_gap_cycles": pick([0, 2]),
        "write_descriptor_gap_cycles": pick([0, 3]),
        "write_burst_gap_cycles": pick([0, 1]),
        "write_buffer_beats": pick([0, 5]),
        "realign_cycles": pick([0, 1]),
        "flush_cycles_per_line": pick([0, 0, 3]),
        "invalidate_cycles_per_line": pick([0, 0, 2]),
        "piece_bytes": pick([96, 4096]),
    }
    return {
        "hardware.cores": pick([1, 1, 2, 3, 8]),
        "hardware.dma": pick([{}, odd_dma]),
        "hardware.host.threads": pick([1, 3, 8]),
        "hardware.host.block": pick(["auto", "auto", 700]),
        "hardware.host.pass_cycles": pick([0, 70]),
        "hardware.memory.write_latency_cycles": pick([1, 60]),
        "hardware.memory.gigabytes_per_second": pick([1.5, 11.2, 45.56, 400]),
        "hardware.memory.latency_cycles": pick([2, 100]),
        "hardware.scratchpad.bytes": pick([3000, 8192, 40_000]),
        "hardware.matrix.overlaps_transfers": pick([True, True, False]),
        "hardware.matrix.reloads_factors": pick([False, False, True]),
        "schedule.plan": "ops",
        "schedule.tile": "best",
        "schedule.fuse": True,
        "schedule.staging": pick(["copy", "in-place", "in-place"]),
        "schedule.overlap": pick([True, True, False]),
    }


def _extras(pick):
    return {
        "hardware.dma.port": pick(["separate", "separate", "shared"]),
        "hardware.memory.device": pick(["flat", "flat", "flat", "ddr4"]),
        "schedule.dealing": pick(["blocks", "first-free"]),
        "schedule.interface": pick(["dma", "dma", "acp", "cache"]),
    }
