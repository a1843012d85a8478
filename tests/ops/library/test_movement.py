import numpy as np
import pytest
from helpers import normal, run_op, timing
from hypothesis import given
from hypothesis import strategies as st
from tiled import TYPES, arrays, check, machines, refusal, shapes

from tilespad import TilespadError

DTYPES = st.sampled_from(TYPES)
LAYOUTS = st.sampled_from(["NCHW", "NHWC", "NC1HWC0"])


def tensors(**limits):
    return st.tuples(shapes(**limits), DTYPES).flatmap(lambda drawn: arrays(*drawn))


def check_moved(data, op, inputs, expected, **attributes):
    machine = data.draw(machines(np.ndim(expected)))
    return check(op, inputs, expected, machine, **attributes)


@given(st.data(), tensors())
def test_transpose(data, x):
    perm = data.draw(st.none() | st.permutations(range(x.ndim)))
    expected = np.einsum(x, list(range(x.ndim)), perm or list(range(x.ndim))[::-1])
    attributes = {} if perm is None else {"perm": perm}
    result = check_moved(data, "transpose", [x], expected, **attributes)
    assert result["traffic_bytes"] == {"read": x.nbytes, "written": x.nbytes}


@given(st.data(), tensors(min_rank=1, empty=False))
def test_concat_undoes_a_split(data, x):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, x.shape[axis]), max_size=3)))
    parts = [part for part in np.split(x, cuts, axis) if part.size]
    check_moved(data, "concat", parts, x, axis=axis)


@pytest.mark.parametrize(
    "interface",
    [
        "dma",
        "acp",
    ],
)
def test_an_empty_input_can_be_joined_and_padded(interface):
    x, empty, machine = (
        normal((2, 3)),
        normal((0, 3)),
        {"settings": {"schedule.interface": interface}},
    )
    check("concat", [empty, x, empty], x, machine)
    check("pad", [empty], np.full((1, 3), 7.0), machine, pads=[1, 0, 0, 0], value=7)


@given(st.data(), tensors(min_rank=1))
def test_slice(data, x):
    axes = data.draw(st.permutations(range(x.ndim)))[: data.draw(st.integers(1, x.ndim))]
    expected, ranges = x, []
    for axis in axes:
        size, step = x.shape[axis], data.draw(st.sampled_from([1, 1, 2, 7, -1, -3]))
        low = data.draw(st.sampled_from([0, 1, size // 3, -size, -(2**63)]))
        high = data.draw(st.sampled_from([size, -1, size // 2 + 1, 2**63 - 1]))
        ranges.append((low, high, step) if step > 0 else (high, low, step))
        expected = expected.take(np.array(range(size)[slice(*ranges[-1])], int), axis)
    starts, ends, steps = zip(*ranges, strict=True)
    check_moved(data, "slice", [x], expected, starts=starts, ends=ends, axes=axes, steps=steps)


@given(st.data(), tensors(max_rank=3, empty=False), st.booleans(), st.sampled_from([0, 1]))
def test_pad(data, x, as_onnx, value):
    pairs = [[data.draw(st.sampled_from([0, 1, 2, 9])) for _ in "ab"] for _ in x.shape]
    sides = list(zip(x.shape, pairs, strict=True))
    expected = np.full([size + sum(pair) for size, pair in sides], value, x.dtype)
    expected[tuple(slice(before, before + size) for size, (before, _) in sides)] = x
    pads = [pair[side] for side in (0, 1) for pair in pairs] if as_onnx else pairs
    check_moved(data, "pad", [x], expected, pads=pads, value=value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int64", 2**53 + 1), ("uint64", 2**64 - 1), ("float16", -np.inf), ("bool", True)],
)
def test_pad_keeps_its_value_exact(dtype, value):
    found = run_op("pad", np.zeros(1, dtype), pads=[1, 0], value=value).outputs["y"]
    assert found.tolist() == [value, 0]


@given(st.data(), tensors(min_rank=1, max_rank=3, empty=False), shapes(max_rank=2))
def test_gather(data, x, picked):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    dtype = data.draw(st.sampled_from(["int8", "uint8", "int32", "int64"]))
    lowest = 0 if dtype == "uint8" else -x.shape[axis]
    picked = tuple(min(size, 9) for size in picked)
    indices = np.asarray(np.random.default_rng(0).integers(lowest, x.shape[axis], picked, dtype))
    expected = x[(*[slice(None)] * (axis % x.ndim), indices)]
    check_moved(data, "gather", [x, indices], expected, axis=axis)


@given(st.data(), shapes(), DTYPES)
def test_broadcast_to(data, shape, dtype):
    own = [size if data.draw(st.booleans()) else 1 for size in shape]
    x = data.draw(arrays(tuple(own[data.draw(st.integers(0, len(own))) :]), dtype))
    expected = np.empty(shape, dtype)
    expected[...] = x
    check_moved(data, "broadcast_to", [x], expected, shape=shape)


@given(st.data(), tensors(min_rank=1, max_rank=3), st.booleans())
def test_matrix_diag(data, x, square):
    x = np.ascontiguousarray(x[(slice(17),) * x.ndim])
    sides = [x.shape[-1]] * 2 if square else [data.draw(st.integers(1, 20)) for _ in "rc"]
    expected = np.zeros((*x.shape[:-1], *sides), x.dtype)
    for i in range(min(x.shape[-1], *sides)):
        expected[..., i, i] = x[..., i]
    attributes = {} if square else {"out_shape": expected.shape}
    check_moved(data, "matrix_diag", [x], expected, **attributes)


def laid_out(image, layout):
    if layout != "NC1HWC0":
        return np.ascontiguousarray(np.einsum(f"NCHW->{layout}", image))
    n, channels, h, w = image.shape
    blocked = np.zeros((n, (channels + 15) // 16, h, w, 16), image.dtype)
    for c in range(channels):
        blocked[:, c // 16, :, :, c % 16] = image[:, c]
    return blocked


@given(st.data(), LAYOUTS, LAYOUTS, st.sampled_from([1, 3, 16, 17, 32, 37]), DTYPES)
def test_to_layout(data, source, target, channels, dtype):
    n, h, w = (data.draw(st.integers(1, most)) for most in (2, 3, 5))
    image = data.draw(arrays((n, channels, h, w), dtype))
    attributes = {"source": source, "target": target.lower()}
    if source == "NC1HWC0":
        attributes["channels"] = channels
    x, expected = laid_out(image, source), laid_out(image, target)
    result = check_moved(data, "to_layout", [x], expected, **attributes)
    assert len(result["ops"][0]["tiles"]["shape"]) == expected.ndim


@pytest.mark.parametrize("shape", [[4, -1], [24], [1, 3, 8]])
def test_reshape_is_a_free_view(shape):
    x = normal((2, 3, 4))
    result = run_op("reshape", x, shape=shape)
    assert result.outputs["y"].tolist() == x.reshape(shape).tolist()
    assert not np.shares_memory(result.outputs["y"], x)
    summary = result.to_dict()
    assert (summary["ops"][0]["placement"], summary["cycles"]["total"]) == ("view", 0)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_segment_sum_runs_on_the_host(dtype):
    data = np.array([[1, 2], [3, 4], [5, 6], [7, 8]], dtype)
    result = run_op("segment_sum", data, np.array([0, 0, 2, 2], np.int32))
    assert result.outputs["y"].tolist() == [[4, 6], [0, 0], [12, 14]]
    (entry,) = result.to_dict()["ops"]
    assert entry["placement"] == "host"
    assert "depend on its data" in entry["reason"]
    assert entry["cycles"]["total"] > 0


@pytest.mark.parametrize(
    ("op", "second", "attributes", "message"),
    [
        ("gather", [0, 3], {}, "index 3, .* takes -3 to 2"),
        ("gather", [-4], {}, "index -4, .* takes -3 to 2"),
        ("segment_sum", [0, 2, 1], {}, "sorted, but 1 follows 2"),
        ("segment_sum", [-1, 0, 1], {}, "id -1; .*0 or more"),
        ("segment_sum", [0, 1, 2], {"num_segments": 2}, "id 2; .*num_segments = 2"),
    ],
)
def test_bad_indices_are_errors(op, second, attributes, message):
    with pytest.raises(TilespadError, match=f"{op}.*{message}"):
        run_op(op, normal((3, 2)), np.array(second), **attributes)


def test_movement_strides_in_place_under_either_staging():
    copying, in_place = (
        run_op("transpose", normal((40, 24)), settings={"schedule.staging": staging}).to_dict()
        for staging in ("copy", "in-place")
    )
    assert copying["cycles"] == in_place["cycles"]
    assert copying["cycles"]["finalization"] == 0


def test_each_contiguous_run_costs_a_descriptor():
    x = normal((32, 32, 32))
    runs_of_1024, runs_of_32, runs_of_1 = (
        run_op("transpose", x, perm=perm, hardware="axi-dma").to_dict()["cycles"]["compute"]
        for perm in ([0, 1, 2], [1, 0, 2], [0, 2, 1])
    )
    assert runs_of_1024 < runs_of_32 < x.size < runs_of_1


def test_a_gather_from_a_constant_table_still_builds_its_descriptors():
    def prep_cycles(constant):
        tensors = {
            "table": {"shape": [200, 64], "constant": constant},
            "ids": {"shape": [50], "dtype": "int32"},
        }
        ops = [{"op": "gather", "inputs": ["table", "ids"], "output": "y"}]
        return timing({"tensors": tensors, "ops": ops})["cycles"]["tensor_prep"]

    assert prep_cycles(True) == prep_cycles(False)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "accepted"),
    [
        ("transpose", [(2, 3)], {"perm": [0]}, "each of the input's 2 axes"),
        ("transpose", [(2, 3)], {"perm": [0, 2]}, "use -2 to 1"),
        ("concat", [(2, 3), (3, 2)], {}, "only along axis 0"),
        ("concat", [(), ()], {}, "a scalar has no axes"),
        ("slice", [(4,)], {"starts": [0], "ends": [2, 3]}, "equally long"),
        ("slice", [(4,)], {"starts": 0, "ends": 2, "steps": 0}, "no step 0"),
        ("pad", [(4,)], {"pads": [1, -1]}, "0 or more"),
        ("pad", [(4,)], {"pads": [[1], [1, 2]]}, "[before, after]"),
        ("pad", [(4,)], {"pads": [2**62, 2**62]}, "limit"),
        ("pad", [np.ones(4, np.int8)], {"pads": 1, "value": 128}, "does not fit in int8"),
        ("gather", [(4,), (2,)], {}, "takes int8"),
        ("broadcast_to", [(2, 3)], {"shape": [3]}, "does not broadcast"),
        ("reshape", [(2, 3)], {"shape": [4, -1]}, "the 6 elements"),
        ("matrix_diag", [()], {}, "rank 1 or more"),
        ("matrix_diag", [(2, 3)], {"out_shape": [3, 3, 3]}, "leading sizes"),
        ("to_layout", [(2, 3)], {"source": "NCHW", "target": "NHWC"}, "rank 4"),
        ("to_layout", [(1, 1, 1, 1)], {"source": "NCHW", "target": "HWCN"}, "NHWC"),
        ("segment_sum", [(3, 2), np.arange(2)], {}, "one id for each row"),
        ("segment_sum", [(1, 2), np.array([np.nan])], {}, "takes int8"),
    ],
)
def test_refusals_say_what_is_accepted(op, inputs, attributes, accepted):
    inputs = [normal(x) if isinstance(x, tuple) else x for x in inputs]
    assert accepted in refusal(op, *inputs, **attributes)
