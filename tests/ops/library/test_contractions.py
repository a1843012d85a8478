import csv
import itertools
import json

import numpy as np
import pytest
from helpers import normal, reference_path, run_op, scenario, slow, timing
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tilespad
from tilespad.accel.spec.presets import PRESETS, resolve_hardware

# A TPU's rows are too wide for the small scratchpads here.
WITH_SCRATCHPADS = [
    name for name in PRESETS if resolve_hardware(name).scratchpad_names and "tpu" not in name
]
OP_BY_OP = {"schedule.plan": "ops"}  # the graph's planner tiles for cycles, not for traffic
SETTINGS = st.fixed_dictionaries(
    {
        "hardware": st.sampled_from(WITH_SCRATCHPADS),
        "hardware.scratchpad.bytes": st.sampled_from([768, 2048, 32768]),
        "hardware.cores": st.integers(1, 3),
        "schedule.buffers": st.integers(1, 2),
        "schedule.staging": st.sampled_from(["copy", "in-place"]),
    }
)
pytestmark = pytest.mark.usefixtures("hasty_mapper")


def exact_conv(x, w, stride=(1, 1), pads=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    """NCHW, as a sum of shifted images."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[:2], pads[2:]])
    kernels, channels, *taps = w.shape
    size = [(x.shape[2 + n] - (taps[n] - 1) * dilation[n] - 1) // stride[n] + 1 for n in (0, 1)]
    y = np.zeros((len(x), *size, kernels))
    for group, row, column in itertools.product(range(groups), range(taps[0]), range(taps[1])):
        part = x[
            :,
            group * channels : (group + 1) * channels,
            row * dilation[0] :: stride[0],
            column * dilation[1] :: stride[1],
        ]
        own = slice(group * kernels // groups, (group + 1) * kernels // groups)
        y[..., own] += np.tensordot(
            part[..., : size[0], : size[1]], w[own, :, row, column].astype(np.float64), (1, 1)
        )
    return y.transpose(0, 3, 1, 2)


def assert_close(result, exact):
    found = result.outputs["y"]
    assert found.shape == exact.shape
    np.testing.assert_allclose(
        found, exact, rtol=1e-3 if found.dtype == np.float16 else 1e-5, atol=2e-4
    )
    assert result.to_dict()["ops"][0]["placement"] == "accelerator"


@given(
    shapes=mutually_broadcastable_shapes(
        signature="(m?,k),(k,n?)->(m?,n?)", max_dims=2, max_side=13
    ),
    dtype=st.sampled_from(["float16", "float32", "int8", "int32"]),
    settings=SETTINGS,
)
def test_matmul(shapes, dtype, settings):
    a, b = (
        normal(shape, dtype, n, 30 if "int" in dtype else 1)
        for n, shape in enumerate(shapes.input_shapes)
    )
    result = run_op("matmul", a, b, settings=settings)
    assert_close(result, np.asarray(a @ b if "int" in dtype else a.astype(np.float64) @ b))
    assert (
        result.to_dict()["cycles"]
        == run_op("matmul", a, b, settings=settings, values=False).to_dict()["cycles"]
    )


@given(
    data=st.data(),
    layout=st.sampled_from(["NCHW", "NHWC"]),
    has_bias=st.booleans(),
    settings=SETTINGS,
)
def test_conv(data, layout, has_bias, settings):
    def sizes(low, high, count):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    (batch, groups), (channels, kernels) = sizes(1, 3, 2), sizes(1, 5, 2)
    taps, stride, dilation, pads = sizes(1, 3, 2), sizes(1, 3, 2), sizes(1, 2, 2), sizes(0, 3, 4)
    x = normal((batch, groups * channels, *sizes(5, 9, 2)))
    w, bias = normal((groups * kernels, channels, *taps), seed=1), normal(groups * kernels, seed=2)
    exact = exact_conv(x, w, stride, pads, dilation, groups) + has_bias * bias[:, None, None]
    order = [("NCHW").index(axis) for axis in layout]
    attributes = {
        "stride": stride,
        "padding": pads,
        "dilation": dilation,
        "groups": groups,
        "layout": layout,
    }
    result = run_op(
        "conv", x.transpose(order), w, *[bias] * has_bias, settings=settings, **attributes
    )
    assert_close(result, exact.transpose(order))
    assert result.to_dict()["ops"][0]["accuracy"]["max_abs"] < 0.02


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, True), (True, False)])
def test_gemm(transpose_a, transpose_b):
    a, b, c = (
        normal((9, 70), np.float32),
        normal((70, 11), np.float32, 1),
        normal(11, np.float32, 2),
    )
    operands = (a.T if transpose_a else a, b.T if transpose_b else b, c)
    attributes = {"alpha": 0.5, "beta": 2, "transpose_a": transpose_a, "transpose_b": transpose_b}
    assert_close(
        run_op("gemm", *operands, settings={"schedule.tile": 64}, **attributes), 0.5 * a @ b + 2 * c
    )


def smaug_cases():
    cases = json.loads(reference_path("smaug/tiling-cases.json").read_text())
    for case in cases["cases"] + cases["upstream_failures"]:
        if case["op"] in ("convolution", "inner_product"):
            yield case, case.get("input_shape") or case["input_shapes"]["inputs"], case["params"]


@pytest.mark.parametrize("part", [0, *slow(1, 2, 3)])
def test_smaugs_cases_and_its_failures(part):
    for case, shape, params in list(smaug_cases())[part::4]:
        x, settings = normal(shape), {"hardware.scratchpad.bytes": case["spad_bytes"]}
        if case["op"] == "inner_product":
            w = normal((shape[1], params["num_outputs"]), seed=1, scale=shape[1] ** -0.5)
            assert_close(run_op("matmul", x, w, settings=settings), x.astype(np.float64) @ w)
            continue
        taps = params["kernel"]
        w = normal((params["num_kernels"], shape[3], *taps), seed=1, scale=0.02)
        # SMAUG's "same" pads by the kernel's size less one, and the larger half comes first.
        pads = [n * (params["padding"] == "same") for k in taps for n in (k // 2, (k - 1) // 2)]
        ops = [
            {
                "op": "conv",
                "inputs": ["x", "w"],
                "output": "y",
                "stride": params["stride"],
                "padding": pads,
                "layout": "NHWC",
            }
        ]
        result = tilespad.run(
            {"ops": ops}, inputs={"x": x, "w": w}, settings=settings, accuracy=False
        )
        assert_close(
            result,
            exact_conv(x.transpose(0, 3, 1, 2), w, params["stride"], pads).transpose(0, 2, 3, 1),
        )


def test_seven_rows_in_tiles_of_four():
    x, w = normal((2, 3, 7, 7)), normal((4, 3, 3, 3), seed=1)
    result = run_op("conv", x, w, padding="same", settings={"schedule.tile": [1, 4, 4, 7]})
    assert_close(result, exact_conv(x, w, pads=(1, 1, 1, 1)))
    document = result.to_dict()
    assert (document["ops"][0]["tiles"]["count"], document["ops"][0]["tiles"]["shape"]) == (
        4,
        [1, 4, 4, 7],
    )
    # Rows 0-4 and 3-6 of each image, and the weights once.
    assert document["traffic_bytes"]["read"] == 2 * (2 * 3 * (5 + 4) * 7 + 108)


def test_a_tall_product():
    a, b = normal((12544, 27)), normal((27, 32), seed=1)
    result = run_op("matmul", a, b)
    assert_close(result, a.astype(np.float64) @ b)
    assert result.to_dict()["traffic_bytes"] == {
        "read": a.nbytes + b.nbytes,
        "written": 12544 * 32 * 2,
    }


def test_partial_sums_stay_in_fp32_on_the_core():
    result = run_op(
        "matmul",
        np.ones((1, 8192), np.float16),
        np.ones((8192, 1), np.float16),
        settings={"schedule.tile": [1, 1, 1]},
    )
    assert result.outputs["y"].item() == 8192  # fp16 sums would stop at 2048
    assert result.to_dict()["traffic_bytes"]["written"] == 2


def test_bias_batch_norm_and_activation_fuse_onto_the_output_tile():
    inputs = {"x": normal((1, 40, 20, 20), np.float32), "w": normal((24, 20, 3, 3), np.float32, 1)}
    inputs |= {name: abs(normal(24, np.float32, n)) + 0.5 for n, name in enumerate("bgsmv")}
    ops = [
        {"op": "conv", "inputs": ["x", "w", "b"], "output": "c", "groups": 2},
        {"op": "batch_norm", "inputs": ["c", "g", "s", "m", "v"], "output": "n"},
        {"op": "relu", "inputs": ["n"], "output": "y"},
    ]
    plain, fused = (
        tilespad.run({"ops": ops, "schedule": {"fuse": fuse}}, inputs=inputs)
        for fuse in (False, True)
    )
    assert [op["placement"] for op in fused.to_dict()["ops"]] == ["accelerator", "fused", "fused"]
    assert fused.to_dict()["traffic_bytes"]["written"] == fused.outputs["y"].nbytes
    np.testing.assert_allclose(fused.outputs["y"], plain.outputs["y"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("preset", WITH_SCRATCHPADS)
@pytest.mark.parametrize(
    "workload",
    [
        scenario("matmul", (200, 330), (330, 150)),
        scenario("conv", (2, 48, 20, 20), (40, 48, 3, 3), (40,), padding="same"),
    ],
    ids=["matmul", "conv"],
)
@pytest.mark.slow
def test_a_larger_scratchpad_never_moves_more(workload, preset):
    sizes = [int(4096 * 1.35**n) for n in range(16)]
    results = [timing(workload, OP_BY_OP | {"hardware.scratchpad.bytes": n}, preset) for n in sizes]
    moved = [sum(result["traffic_bytes"].values()) for result in results]
    assert moved == sorted(moved, reverse=True)
    assert moved[-1] < moved[0]


# On a TPU, one tile holds the whole layer and is the best.
@pytest.mark.parametrize("preset", [name for name in PRESETS if not name.startswith("tpu")])
def test_best_searches_shapes(preset):
    workload = scenario("conv", (1, 64, 28, 28), (64, 64, 3, 3), padding="same")
    assert (
        timing(workload, OP_BY_OP | {"schedule.tile": "best"}, preset)["cycles"]["total"]
        < timing(workload, OP_BY_OP, preset)["cycles"]["total"]
    )


def busy_cycles(m, n, k, **matrix):
    result = timing(
        scenario("matmul", (m, k), (k, n)),
        {"hardware.matrix": matrix, "hardware.scratchpad.bytes": 2**20},
    )
    assert result["counters"]["multiply_adds"] == m * n * k
    return result["units"]["core0.matrix"]["busy_cycles"]


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_the_systolic_array_equals_scale_sim(every):
    with reference_path("scalesim/gemm.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 1080
    for row in rows[::every]:
        array = {
            "rows": int(row["array_rows"]),
            "cols": int(row["array_cols"]),
            "dataflow": row["dataflow"],
        }
        assert (
            busy_cycles(*(int(row[size]) for size in "MNK"), **array)
            == int(row["compute_cycles"]) + 1
        ), row["id"]


@pytest.mark.parametrize("dataflow", ["ws", "os", "is", "mac", "cube"])
@pytest.mark.parametrize("size", [1, 2, 7])
def test_one_cell_does_at_most_one_multiply_add_a_cycle(dataflow, size):
    assert (
        busy_cycles(size, size, size, rows=1, cols=1, dataflow=dataflow, latency_cycles=0)
        >= size**3
    )


def test_the_engine_and_the_cube_by_hand():
    assert busy_cycles(10, 20, 70) == 10 * 3 * 3 + 34
    assert busy_cycles(40, 20, 70, rows=16, cols=16, dataflow="cube") == 3 * 2 * 5 + 34


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (scenario("matmul", (2, 3), (4, 5)), "3 columns, but 'x1' .* has 4 rows"),
        (scenario("matmul", (2, 2, 3), (3, 3, 5)), "do not broadcast"),
        (scenario("conv", (1, 4, 8, 8), (6, 3, 3, 3)), r"should be \[K, C / groups"),
        (scenario("conv", (1, 4, 8, 8), (6, 4, 9, 3)), "smaller kernel"),
        (scenario("conv", (8, 8), (6, 4, 3, 3)), "rank 4"),
        (scenario("conv", (1, 4, 8, 8), (6, 4, 3, 3), (4,)), r"should have the shape \[6\]"),
    ],
)
def test_bad_shapes(workload, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(workload)
