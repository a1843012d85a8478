import random

import pytest
from helpers import slow, timing

import tilespad
from tilespad.sim.plan.by_op import search, twins

BEST = {"schedule.tile": "best", "schedule.plan": "ops", "schedule.staging": "in-place"}


def workload(*ops):
    """Each op is its name, its inputs' shapes and its keys."""
    tensors, listed = {}, []
    for n, (op, shapes, keys) in enumerate(ops):
        inputs = {f"x{n}.{k}": {"shape": list(shape)} for k, shape in enumerate(shapes)}
        tensors |= inputs
        listed.append({"op": op, "inputs": list(inputs), "output": f"y{n}", **keys})
    return {"tensors": tensors, "ops": listed}


def simulations_saved(scenario, settings, preset, monkeypatch):
    """By sharing searches, which must change no op's entry."""
    calls, run = [], search.Search._simulated
    monkeypatch.setattr(search.Search, "_simulated", lambda *a: calls.append(a) or run(*a))
    shared, shared_calls = timing(scenario, settings, preset)["ops"], len(calls)
    monkeypatch.setattr(search, "shared_cycles", lambda *_: {})
    assert timing(scenario, settings, preset)["ops"] == shared
    return len(calls) - 2 * shared_calls


@pytest.mark.parametrize(
    "ops",
    [
        [("relu", [shape], {}) for shape in ((8, 96), (24, 32))],
        [("concat", [(1, 64), (1, width)], {"axis": 1}) for width in (32, 48)],
    ],
)
def test_ops_that_differ_share_the_searches_that_do_not(ops, monkeypatch):
    assert simulations_saved(workload(*ops), BEST, "ascend-mini", monkeypatch) > 0


@pytest.mark.parametrize("seed", [0, *slow(*range(1, 8))])
def test_searches_that_are_nearly_alike_keep_their_own_answers(seed, monkeypatch):
    pick = random.Random(seed).choice
    rows, ops = pick([1, 3]), []
    for _ in range(3):
        shape = pick([(4, 60), (12, 20), (15, 16)])
        ops.append((pick(["relu", "tanh"]), [shape], {}))
        ops.append(("concat", [(rows, pick([1, 7, 64, 2048])), (rows, 90)], {"axis": 1}))
    settings = BEST | {
        "hardware.cores": pick([1, 2, 3]),
        "schedule.staging": pick(["copy", "in-place"]),
        "schedule.interface": pick(["dma", "dma", "acp", "cache"]),
    }
    settings |= pick([{}, {}, {"hardware.memory.device": "ddr4"}])
    preset = pick(["smv", "axi-dma", "ascend-mini"])
    assert simulations_saved(workload(*ops), settings, preset, monkeypatch) >= 0


@pytest.mark.parametrize(
    ("key", "values", "interface", "is_shared"),
    [
        ("hardware.matrix.rows", [8, 32], "dma", True),
        ("hardware.energy.dram_pj_per_byte", [20, 90], "dma", True),
        ("hardware.technology_nm", [7, 28], "dma", True),
        ("hardware.vector.lanes", [8, 64], "dma", False),
        ("hardware.cores", [1, 3], "dma", False),
        ("hardware.clock_mhz", [300, 2000], "dma", False),
        ("hardware.scratchpad.bytes_per_cycle", [4, 512], "dma", False),
        ("hardware.sram.near.bytes", [2048, 8192], "dma", False),
        ("hardware.dma.setup_cycles", [0, 70], "dma", False),
        ("hardware.memory.latency_cycles", [20, 400], "dma", False),
        ("hardware.host.descriptor_cycles", [1, 300], "dma", False),
        ("hardware.l2.hit_cycles", [5, 90], "acp", False),
        ("hardware.acp.outstanding_lines", [1, 8], "acp", False),
        ("hardware.cache.bytes_per_cycle", [2, 64], "cache", False),
        ("schedule.overlap", [True, False], "dma", False),
    ],
)
def test_a_sweep_shares_the_searches_that_its_key_cannot_change(
    key, values, interface, is_shared, monkeypatch
):
    scenario = workload(("tanh", [(6, 96)], {}), ("concat", [(3, 64), (3, 90)], {"axis": 1}))
    settings, calls, run = BEST | {"schedule.interface": interface}, [], search.Search._simulated
    monkeypatch.setattr(search.Search, "_simulated", lambda *a: calls.append(a) or run(*a))
    alone = [timing(scenario, settings | {key: value}, "ascend-mini") for value in values]
    alone_calls = len(calls)
    twins.forget_searches()
    swept = tilespad.sweep(scenario, "ascend-mini", vary={key: values}, settings=settings, jobs=1)
    for point, result in zip(swept.to_dict()["points"], alone, strict=True):
        assert (point["cycles"], point["energy_pj"]) == (result["cycles"], result["energy_pj"])
    assert len(calls) - alone_calls == alone_calls // (1 + is_shared)
