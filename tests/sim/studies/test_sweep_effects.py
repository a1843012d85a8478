"""Why a varied key made no difference."""

import pytest
from helpers import scenario

import tilespad

RELU, PRODUCT = scenario("relu", (8, 512)), scenario("matmul", (16, 16), (16, 16))
SLOW_CACHE = {"hardware.cache.hit_cycles": [2, 3]}


def reason(workload, vary, hardware=None, settings=None):
    sweep = tilespad.sweep(workload, hardware, vary=vary, settings=settings, jobs=1).to_dict()
    assert not any("usage" in point for point in sweep["points"])
    [message] = (e["message"] for e in sweep["no_effect"] if e["key"] == next(iter(vary)))
    return message.partition(": ")[2]


@pytest.mark.parametrize(
    ("workload", "key", "values", "settings", "expected"),
    [
        (RELU, "hardware.cache.bytes", [1024, 65536], {}, "no operand uses the cache"),
        (RELU, "hardware.cache.bytes", [1024, 65536], {"interface": "cache"}, "no line hits"),
        (RELU, "hardware.l2.hit_cycles", [5, 50], {}, "no operand uses the L2"),
        (RELU, "hardware.acp.bytes_per_cycle", [4, 8], {"interface": "cache"}, "coherent port"),
        (
            RELU,
            "hardware.dma.flush_cycles_per_line",
            [0, 9],
            {"interface.inputs": "acp"},
            "no input",
        ),
        (RELU, "hardware.matrix.rows+hardware.matrix.cols", [8, 16], {}, "no op uses the matrix"),
        (PRODUCT, "hardware.vector.lanes", [8, 16], {}, "no op uses the vector unit"),
        (PRODUCT, "hardware.matrix.rates.int8", [1, 2], {}, "nothing in that format"),
        (
            RELU,
            "hardware.host.copy_cycles_per_byte",
            [1, 2],
            {"staging": "in-place"},
            "copies nothing",
        ),
        (RELU, "hardware.scratchpad.buffers", [1, 2], {"buffers": 2}, "schedule.buffers overrides"),
        (RELU, "hardware.cores", [1, 2], {"tile": 4096}, "more than one core"),
        (RELU, "schedule.dealing", ["blocks", "first-free"], {}, "more than one core"),
        (RELU, "schedule.fuse", [False, True], {}, "no op is fused"),
        (RELU, "hardware.energy.int8_add_pj", [1, 2], {}, "prices nothing"),
        (
            RELU,
            "hardware.vector.interval_cycles.divide",
            [1, 9],
            {},
            "works and waits just as long",
        ),
        (scenario("exp", (8,), dtype="float64"), "schedule.tile", [4, 8], {}, "on the accelerator"),
    ],
)
def test_the_bottleneck_is_not_blamed_for_an_unused_part(workload, key, values, settings, expected):
    why = reason(
        workload, {key: values}, settings={f"schedule.{k}": v for k, v in settings.items()}
    )
    assert expected in why
    assert "bottleneck" not in why


def test_another_key_may_switch_the_part_on():
    why = reason(RELU, SLOW_CACHE | {"schedule.interface": ["dma", "cache"]})
    assert why.startswith("only 2 of 4 points use it, and there what it sets is a small part")
    why = reason(RELU, SLOW_CACHE | {"schedule.interface": ["dma", "acp"]})
    assert why.startswith("no operand uses the cache")


def test_a_small_cost_is_told_from_a_hidden_one():
    """A launch overlaps nothing, but with two buffers the transfers run behind GELU's arithmetic."""
    gelu, settings = scenario("gelu", (256, 1024)), {"schedule.buffers": 2, "schedule.tile": 2048}
    why = reason(gelu, {"hardware.host.launch_cycles": [100, 2000]}, settings=settings)
    assert why.startswith("what it sets is a small part of the time")
    why = reason(gelu, {"hardware.dma.setup_cycles": [100, 200]}, settings=settings)
    assert why.startswith("it changes the work of the DMA, but other work hides that")
