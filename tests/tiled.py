"""Random machines, schedules and data, and the checks that every tiled operator must pass."""

import re

import ml_dtypes
import numpy as np
import pytest
from helpers import document_of, run_op
from hypothesis import reject
from hypothesis import strategies as st

from tilespad import TilespadError

PRESETS = ["smv", "axi-dma", "ascend-cloud", "ascend-mini"]
FLOATS = ["float16", "bfloat16", "float32"]
NUMBERS = [*FLOATS, "int8", "uint8", "int16", "int32", "int64", "uint64"]
TYPES = [*NUMBERS, "bool"]
FP32_EPSILON = 2.0**-23
_NO_ROOM = re.compile("no tile fits|does not fit: it needs|is too small; use at least")


@st.composite
def machines(draw, tile_rank=0):
    """Arguments of `run_op`. With `tile_rank`, the tile may be a shape of that rank."""
    preset = draw(st.sampled_from(PRESETS))
    # One scratchpad of rows twice as long holds as much as three that are six times smaller.
    alignment, scale = (16, 6) if preset.startswith("ascend") else (8, 1)
    buffers = draw(st.integers(1, 3))
    tile = draw(st.sampled_from(["fit", "fit", "size", "shape" if tile_rank else "fit"]))
    room = [96, 160, 512, 8192] if tile == "fit" else [32768]
    if tile == "size":
        tile = alignment * draw(st.sampled_from([1, 2, 3, 8]))
    elif tile == "shape":
        tile = [draw(st.sampled_from([1, 2, 3, 16])) for _ in range(tile_rank)]
    settings = {
        "hardware.scratchpad.bytes": draw(st.sampled_from(room)) * scale * buffers,
        "hardware.cores": draw(st.sampled_from([1, 2, 5])),
        "schedule.tile": tile,
        "schedule.buffers": buffers,
        "schedule.staging": draw(st.sampled_from(["copy", "in-place"])),
        "schedule.dealing": draw(st.sampled_from(["blocks", "first-free"])),
        "schedule.interface": draw(st.sampled_from(["dma", "dma", "acp", "cache"])),
    }
    if isinstance(tile, list):  # so that any size may lie along the lanes
        settings["hardware.scratchpad.alignment_elements"] = 1
    return {"hardware": preset, "settings": settings}


@st.composite
def shapes(draw, min_rank=0, max_rank=4, empty=True):
    """Small sides around one that may be long, so that tiles are ragged and rows are cut."""
    rank = draw(st.integers(min_rank, max_rank))
    shape = [draw(st.integers(1, 5)) for _ in range(rank)]
    if shape:
        shape[draw(st.integers(0, rank - 1))] = draw(st.sampled_from([1, 3, 8, 17, 33, 70]))
        if empty and draw(st.integers(0, 19)) == 7:
            shape[draw(st.integers(0, rank - 1))] = 0
    return tuple(shape)


@st.composite
def arrays(draw, shape, dtype, nonfinite=True):
    """Integers over their whole range, or normal floats, at times with NaN and infinities."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    if dtype == "bool":
        return np.asarray(random.random(shape) < draw(st.sampled_from([0.03, 0.5, 0.97])))
    if dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    x = np.array(random.standard_normal(shape) * 3 + draw(st.sampled_from([0, 0, -20])))
    if nonfinite and x.size and draw(st.integers(0, 3)) == 2:
        x.flat[random.integers(0, x.size, 2)] = random.choice([np.nan, np.inf, -np.inf], 2)
    return x.astype(dtype)


def wide(x):
    """Floats as float64, and integers as Python's, which never wrap."""
    return x.astype(np.float64 if x.dtype.name in FLOATS else object)


def wrapped(exact, dtype):
    """Python's integers as they wrap into `dtype`."""
    return np.asarray(np.asarray(exact, object) % 2**64, np.uint64).astype(dtype)


def check(op, inputs, expected, machine, slack=0, **attributes):
    """Run `op`, and compare each output with `expected`, which is a list if there are several.

    Integers must be equal. Floats may be off by their own rounding and `slack`.
    """
    expected, slack = (x if isinstance(x, list) else [x] for x in (expected, slack))
    names = [f"y{n}" for n in range(len(expected))]
    arguments = {"outputs": names, **machine, **attributes}
    try:
        result = run_op(op, *inputs, **arguments)
    except TilespadError as error:
        if _NO_ROOM.search(str(error)):
            reject()
        raise
    worst = max(
        _error(result.outputs[name], np.asarray(exact), inputs[0].dtype, allowed)
        for name, exact, allowed in zip(names, expected, slack, strict=True)
    )

    full, timed = map(document_of, (result, run_op(op, *inputs, values=False, **arguments)))
    for key in ("cycles", "traffic_bytes", "scratchpad_peak_bytes", "units", "energy_pj"):
        assert timed[key] == full[key]
    (entry,) = full["ops"]
    if all(np.size(x) for x in (*inputs, *expected)):
        assert entry["placement"] == "accelerator"
    if entry["placement"] == "host":
        assert "accuracy" not in entry
        return full
    # The op's own reference must find the error that ours does.
    assert entry["accuracy"]["max_abs"] == pytest.approx(worst, abs=1e-9)
    assert entry["accuracy"]["new_nans"] == entry["accuracy"]["new_infs"] == 0
    return full


def _error(found, exact, dtype, slack):
    assert (found.shape, found.dtype) == (exact.shape, dtype)
    if dtype.name not in FLOATS:
        assert found.tolist() == exact.tolist()
        return 0
    found, exact = found.astype(np.float64), exact.astype(np.float64)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    limits = ml_dtypes.finfo(dtype)
    rounding = np.maximum(np.abs(exact) * float(limits.eps), float(limits.smallest_subnormal)) / 2
    error = np.abs(found[finite] - exact[finite])
    np.testing.assert_array_less(error, np.asarray(rounding * 1.001 + slack)[finite])
    return error.max(initial=0)


def refusal(op, *inputs, **attributes):
    """The message with which a timing-only run is refused. It names the op."""
    with pytest.raises(TilespadError, match=r"op '(y|dx)'") as caught:
        run_op(op, *inputs, values=False, **attributes)
    return str(caught.value)
