import numpy as np
import pytest
from helpers import normal
from hypothesis import given
from hypothesis import strategies as st

import tilespad


def ops_of(*lines):
    """Each line is (output, op, inputs) and perhaps attributes."""
    return [
        {"output": y, "op": op, "inputs": xs.split(), **dict(*rest)} for y, op, xs, *rest in lines
    ]


def both(ops, inputs, settings=None, **top):
    return [
        tilespad.run(
            {"ops": ops, **top}, inputs=inputs, settings={"schedule.fuse": fuse, **(settings or {})}
        )
        for fuse in (False, True)
    ]


def placements(result):
    return "".join(op["placement"][0] for op in result.to_dict()["ops"])


def assert_same_values(plain, fused):
    assert plain.outputs.keys() == fused.outputs.keys()
    for name, expected in plain.outputs.items():
        np.testing.assert_allclose(fused.outputs[name], expected, rtol=1e-4, atol=1e-5)


def test_a_chain_moves_only_its_inputs_and_one_output():
    ops = ops_of(("h", "add", "a b"), ("g", "gelu", "h"), ("y", "mul", "g c"))
    plain, fused = both(ops, {name: normal((64, 1024), seed=n) for n, name in enumerate("abc")})
    assert placements(fused) == "aff"
    assert fused.to_dict()["traffic_bytes"] == {"read": 3 * 2**17, "written": 2**17}
    assert fused.to_dict()["cycles"]["total"] < plain.to_dict()["cycles"]["total"]
    assert fused.to_dict()["ops"][0]["accuracy"]["max_ulp"] <= 1
    np.testing.assert_allclose(fused.outputs["y"], plain.outputs["y"], rtol=0.02, atol=1e-4)


@pytest.mark.parametrize("tile", ["fit", 16])
def test_a_spelt_out_layer_norm_is_one_kernel(tile):
    last = {"axis": -1, "keepdims": True}
    ops = ops_of(
        ("m", "reduce_mean", "x", last),
        ("d", "sub", "x m"),
        ("q", "mul", "d d"),
        ("v", "reduce_mean", "q", last),
        ("r", "rsqrt", "v"),
        ("y", "mul", "d r"),
    )
    x = normal((5, 40), np.float32)
    _, fused = both(ops, {"x": x}, {"schedule.tile": tile})
    assert placements(fused) == "afffff"
    exact = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    np.testing.assert_allclose(fused.outputs["y"], exact, atol=1e-5)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([("h", "mul", "x x"), ("s", "softmax", "h"), ("y", "neg", "s")], "aff"),
        ([("s", "reduce_sum", "x", {"axis": 0}), ("y", "tanh", "s")], "af"),
        ([("a", "relu", "x"), ("b", "tanh", "x"), ("y", "add", "a b")], "aff"),
        # The sums of rows are read along the columns, so all must be finished first.
        ([("s", "reduce_sum", "x", {"axis": 1}), ("y", "sub", "x s")], "aa"),
        ([("s", "softmax", "x", {"axis": 0}), ("y", "softmax", "s")], "aa"),
        ([("a", "relu", "x"), ("t", "transpose", "a"), ("y", "add", "a t")], "aaa"),
        ([("a", "relu", "x"), ("y", "exp", "a", {"schedule": {"fuse": False}})], "aa"),
    ],
)
def test_what_fuses(lines, expected):
    plain, fused = both(ops_of(*lines), {"x": normal((24, 24), np.float32)})
    assert placements(fused) == expected
    assert_same_values(plain, fused)


def test_an_intermediate_that_is_an_output_is_still_stored():
    ops = ops_of(("h", "exp", "x"), ("y", "reduce_max", "h", {"axis": 1}))
    plain, fused = both(
        ops, {"x": normal((3, 100), np.float32)}, {"schedule.tile": 32}, outputs=["h", "y"]
    )
    assert placements(fused) == "af"
    assert_same_values(plain, fused)


def test_values_beyond_the_registers_take_scratchpad_and_cycles():
    branches = [(f"b{n}", "power", "x", {"shift": n + 1}) for n in range(8)]
    sums = [(f"s{n}", "add", f"{f's{n - 1}' if n else 'x'} b{n}") for n in range(8)]
    roomy, tight = (
        both(ops_of(*branches, *sums), {"x": normal(2**15)}, {"hardware.vector.registers": n})[
            1
        ].to_dict()
        for n in (16, 4)
    )
    assert tight["ops"][0]["tiles"]["count"] > roomy["ops"][0]["tiles"]["count"]
    assert (
        tight["units"]["core0.vector"]["busy_cycles"]
        > roomy["units"]["core0.vector"]["busy_cycles"]
    )


@given(data=st.data(), scratchpad_bytes=st.sampled_from([1024, 32768]), cores=st.integers(1, 2))
def test_random_graphs_keep_their_values(data, scratchpad_bytes, cores):
    inputs = {"x": normal((2, 12, 12, 12), np.float32), "row": normal(12, np.float32, seed=1)}
    names, lines = list(inputs), []
    for number in range(data.draw(st.integers(2, 7))):
        a, b = (data.draw(st.sampled_from(names[::-1])) for _ in range(2))
        axis = {"axis": data.draw(st.sampled_from([-1, 0]))}
        choices = [("tanh", a), ("add", f"{a} {b}"), ("mul", f"{a} {b}"), ("softmax", a, axis)]
        choices += [("reduce_mean", a, axis | {"keepdims": True}), ("reduce_max", "x", {"axis": 0})]
        choices += [("max_pool", "x", {"kernel": 3, "stride": 1, "padding": "same"})]
        lines.append((f"t{number}", *data.draw(st.sampled_from(choices))))
        names.append(f"t{number}")
    read = {name for line in lines for name in line[2].split()}
    settings = {"hardware.scratchpad.bytes": scratchpad_bytes, "hardware.cores": cores}
    assert_same_values(*both(ops_of(*lines), {n: inputs[n] for n in inputs if n in read}, settings))


def test_a_fused_cast_still_rounds_and_is_no_error():
    ops = ops_of(("h", "cast", "x", {"to": "float16"}), ("y", "cast", "h", {"to": "float32"}))
    x = normal(100, np.float32)
    _, fused = both(ops, {"x": x})
    assert np.array_equal(fused.outputs["y"], x.astype(np.float16))
    assert (placements(fused), fused.to_dict()["ops"][0]["accuracy"]["max_ulp"]) == ("af", 0)
