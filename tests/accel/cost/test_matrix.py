"""Overlapped folds, against an array stepped cycle by cycle."""

import itertools
import re

import numpy as np
import pytest
from helpers import scenario, timing

from tilespad import TilespadError
from tilespad.accel.cost.matrix import matrix_cycles
from tilespad.accel.isa.commands import MatrixLoops
from tilespad.accel.spec.presets import resolve_hardware

LOOPS = MatrixLoops(batch=(0,), m=(1,), n=(2,), depth=(3,), taps=())
SYSTOLIC = ("ws", "is", "os")
TILES = list(itertools.product((1, 3), (1, 4, 9), (1, 3, 7), (1, 5, 11)))


def array(dataflow, rows, cols, buffers):
    keys = {"dataflow": dataflow, "rows": rows, "cols": cols, "weight_buffers": buffers}
    return resolve_hardware({"matrix": keys | {"format": "float16"}}).matrix


def stepped_cycles(dataflow, rows, cols, buffers, tile):
    """Follows the corner cell; each other cell does the same, a cycle later for each hop to it."""
    batch, m, n, k = tile
    down, across, length = {"ws": (k, n, m), "is": (k, m, n), "os": (m, n, k)}[dataflow]
    folds = list(itertools.product(range(batch), range(0, down, rows), range(0, across, cols)))
    # A fold holds a buffer through two steps, and each step has a port of its own.
    steps = [("stream", length), ("drain", rows)]
    if dataflow != "os":
        steps = [("load", rows), ("stream", length)]
    work = [[port for port, cycles in steps for _ in range(cycles)] for _ in folds]
    hops = rows - 1 + cols - 1
    if buffers == 1:  # SCALE-Sim empties the array between folds, and charges nothing to drain
        return sum(len(fold) - fold.count("drain") + hops for fold in work)
    cycles = 0
    # As with one buffer, the tile ends where the last fold's results may start to leave.
    while any(work[:-1]) or "stream" in work[-1]:
        busy = set()
        for fold in [fold for fold in work if fold][:buffers]:
            if fold[0] not in busy:
                busy.add(fold.pop(0))
        cycles += 1
    return cycles + hops


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (4, 2), (2, 5), (8, 8)])
@pytest.mark.parametrize("dataflow", SYSTOLIC)
def test_the_formula_gives_the_stepped_cycles(dataflow, rows, cols, buffers):
    matrix = array(dataflow, rows, cols, buffers)
    expected = [stepped_cycles(dataflow, rows, cols, buffers, tile) for tile in TILES]
    found = [matrix_cycles(matrix, LOOPS, tile, "float16") for tile in TILES]
    assert found == expected
    assert {type(cycles) for cycles in found} == {int}
    assert matrix_cycles(matrix, LOOPS, np.array(TILES).T, "float16").tolist() == expected


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("dataflow", SYSTOLIC)
def test_a_second_buffer_never_costs_and_leaves_one_fold_alone(dataflow, dtype):
    one, two = (
        matrix_cycles(array(dataflow, 4, 4, buffers), LOOPS, np.array(TILES).T, dtype)
        for buffers in (1, 2)
    )
    is_one_fold = np.array([tile[0] == 1 and max(tile) <= 4 for tile in TILES])
    assert (two <= one).all()
    assert (two == one)[is_one_fold].all()


@pytest.mark.parametrize("dataflow", ["mac", "cube"])
def test_units_without_folds_refuse_an_inherited_second_buffer(dataflow):
    base = {"base": "axi-dma", "matrix": {"weight_buffers": 2}}
    with pytest.raises(TilespadError, match=re.escape("set matrix.weight_buffers = 1")):
        resolve_hardware({"base": base, "matrix": {"dataflow": dataflow}})
    resolve_hardware({"base": base, "matrix": {"dataflow": dataflow, "weight_buffers": 1}})


def test_a_table_saved_without_the_key_has_one_buffer():
    product = scenario("matmul", (40, 64), (64, 24))
    result = timing(product, None, "axi-dma")
    del result["hardware"]["matrix"]["weight_buffers"]
    assert timing(product, None, result["hardware"])["cycles"] == result["cycles"]
