import json
import re

import pytest
from helpers import reference_path, scenario, timing
from random_searches import random_search

import tilespad
from tilespad.sim.plan.by_op import planner


def test_fit_gives_smaugs_tiles():
    ops = {"unary": "relu", "eltwise": "add", "softmax": "softmax"}
    cases = json.loads(reference_path("smaug/tiling-cases.json").read_text())["cases"]
    cases = [case for case in cases if case["op"] in ops]
    assert len(cases) == 28
    for case in cases:
        workload = scenario(ops[case["op"]], *case["input_shapes"].values())
        result = timing(workload, {"hardware.scratchpad.bytes": case["spad_bytes"]})
        tiles, expected = result["ops"][0]["tiles"], case["expected"]["outputs"]
        assert (tiles["count"], tiles["shape"]) == (expected["count"], expected["tiles"][0][1]), (
            case["id"]
        )
        elements = sum(n * rows * -(-columns // 8) * 8 for n, (rows, columns) in expected["tiles"])
        assert result["traffic_bytes"]["written"] == 2 * elements, case["id"]


@pytest.mark.parametrize(
    ("op", "shapes", "settings", "count", "shape"),
    [
        ("relu", [(3, 5)], {}, 1, [1, 24]),
        ("relu", [(1, 16385)], {}, 2, [1, 16384]),
        ("relu", [(1, 65536)], {"schedule.buffers": 2}, 8, [1, 8192]),  # 4 buffers, 3 scratchpads
        ("relu", [(1, 1000)], {"schedule.tile": 256}, 4, [1, 256]),
        ("relu", [(1, 1000)], {"schedule.tile": [1, 256]}, 4, [1, 256]),
        ("relu", [(1, 1000)], {"schedule.tile": 10**9}, 1, [1, 1000]),
        ("relu", [(7, 64)], {"schedule.tile": [4, 32]}, 4, [4, 32]),
        ("relu", [(4, 100)], {"schedule.tile": [1, 100]}, 4, [1, 100]),  # a whole, unaligned row
        ("add", [(100, 300), (300,)], {}, 2, [53, 300]),  # 16384 // 304 rows
        ("softmax", [(40, 1001)], {}, 3, [16, 1001]),
        ("softmax", [(1, 16385)], {}, 2, [1, 16384]),
    ],
)
def test_tile_shapes(op, shapes, settings, count, shape):
    tiles = timing(scenario(op, *shapes), settings)["ops"][0]["tiles"]
    assert (tiles["count"], tiles["shape"]) == (count, shape)


@pytest.mark.parametrize("buffers", [1, 2, 3])
@pytest.mark.parametrize("small", [(65536,), (8, 1), (1,)])
def test_a_broadcast_operand_is_loaded_once(small, buffers):
    result = timing(scenario("add", (8, 65536), small), {"schedule.buffers": buffers})
    assert result["traffic_bytes"]["read"] == 2 * (8 * 65536 + small[0])


def test_one_tensor_used_twice_is_loaded_once():
    workload = scenario("mul", (4096,))
    workload["ops"][0]["inputs"] = ["x0", "x0"]
    assert timing(workload)["traffic_bytes"]["read"] == 8192


def test_constants_cost_no_tensor_prep():
    workload = scenario("add", (4096,), (4096,))
    both = timing(workload)["cycles"]["tensor_prep"]
    assert (both, timing(workload, {"tensors.x1.constant": True})["cycles"]["tensor_prep"]) == (
        4143,
        2072,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule.tile": 16392}, "largest that fits is 16384"),
        ({"schedule.tile": 16384, "schedule.buffers": 2}, "largest that fits is 8192"),
        ({"schedule.tile": 10**9}, "does not fit"),
        ({"schedule.tile": 100}, "multiple of 8 elements; use 96 or 104"),
        ({"schedule.tile": [2, 12]}, "multiple of 8"),
        ({"schedule.tile": [2, 8, 8]}, "has 3 sizes"),
        ({"hardware.scratchpad.bytes": 8}, "no tile fits"),
    ],
)
def test_an_impossible_tile_is_refused(settings, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(scenario("relu", (4, 65536)), settings)


@pytest.mark.parametrize(
    "workload",
    [
        scenario("matmul", (512, 300), (300, 700)),
        scenario("conv", (1, 64, 56, 56), (128, 64, 3, 3)),
        scenario("reduce_sum", (3000, 300), axis=0),
    ],
)
def test_the_tile_that_an_error_offers_is_accepted(workload):
    with pytest.raises(tilespad.TilespadError, match="does not fit") as refusal:
        timing(workload, {"schedule.tile": 2**30})
    offered = re.search(r"fits is (\d+) elements \(tiles of (.*)\)", str(refusal.value)).groups()
    by_count, by_shape = (timing(workload, {"schedule.tile": json.loads(t)}) for t in offered)
    assert by_count["ops"][0]["tiles"]["shape"] == by_shape["ops"][0]["tiles"]["shape"]


def test_a_shape_that_splits_a_group_is_refused():
    workload = scenario("conv", (1, 8, 8, 8), (16, 2, 3, 3), groups=4)
    with pytest.raises(tilespad.TilespadError, match="groups of 4; use 4 or 8"):
        timing(workload, {"schedule.tile": [1, 6, 6, 6]})
    for channels in (3, 8):
        result = timing(workload, {"schedule.tile": [1, channels, 6, 6]})
        assert result["ops"][0]["tiles"]["shape"] == [1, channels, 6, 6]


def test_the_tile_of_a_size_is_the_one_that_a_search_finds(monkeypatch):
    tilers, fit = [], planner.scheduled
    monkeypatch.setattr(planner, "scheduled", lambda tiler: tilers.append(tiler) or fit(tiler))
    for seed in range(40):
        workload, settings, preset = random_search(seed)
        timing(workload, settings | {"schedule.tile": "fit", "schedule.buffers": 1}, preset)
    tilers = [tiler for tiler in tilers if tiler.pattern.kind != "contraction"]
    assert sum(not tiler.reduced for tiler in tilers) > 20
    for tiler in tilers:
        for count in [*range(1, 70), *range(70, tiler.elements(tiler.loops) + 300, 293)]:
            searched = tiler.largest(lambda tile, t=tiler, n=count: t.elements(tile) <= n)
            assert tiler.tile_of_size(count) == searched
