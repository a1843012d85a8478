"""Bad models, and external data."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from helpers import normal
from onnx_models import expected, graph, helper, model, node, onnx

import tilespad
from tilespad.sim.inputs.workload import Request, open_workload

F32 = np.float32
X = {"x": (F32, [2, 3])}
W = normal((3, 4), F32)


@pytest.fixture
def refusal(cli, tmp_path):
    """The message for a model or for bytes."""

    def run(proto, *flags):
        data = proto if isinstance(proto, bytes) else proto.SerializeToString()
        (tmp_path / "m.onnx").write_bytes(data)
        code, out, message = cli("run", "m.onnx", *flags)
        assert (code, out) == (2, "")
        assert "m.onnx" in message
        return " ".join(message.split())

    return run


def linear(location=None):
    whole = model([node("MatMul", "x w")], X, {"w": W})
    if location:
        onnx.external_data_helper.set_external_data(whole.graph.initializer[0], "w.bin")
        whole.graph.initializer[0].external_data[0].value = location
        whole.graph.initializer[0].ClearField("raw_data")
    return whole


def test_corrupt_files(refusal):
    for data in (b"", b"not a model", linear().SerializeToString()[:60]):
        assert "corrupt" in refusal(data)
    assert "git lfs pull" in refusal(b"version https://git-lfs.github.com/spec/v1\n")
    short = linear()
    short.graph.initializer[0].raw_data = bytes(8)
    assert "'w' does not match its shape" in refusal(short)


def test_no_damaged_byte_gives_a_traceback(tmp_path):
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1, 1, 1]),
        node("LRN", "c", "n", size=3),
        node("Reshape", "n s", "r"),
        node("Softmax", "r", axis=1),
    ]
    constants = {"w": np.ones((1, 1, 2, 2), F32), "s": [1, -1]}
    data = model(nodes, {"x": (F32, [1, 1, 2, 2])}, constants).SerializeToString()
    random, refused = np.random.default_rng(0), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << int(random.integers(8))
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            tilespad.run(tmp_path / "m.onnx", accuracy=False)
        except tilespad.TilespadError:
            refused += 1
    assert len(data) // 2 < refused < len(data)


BRANCH = graph([node("Fancy", "x", "t", domain="mine")], outputs="t")


@pytest.mark.parametrize(
    ("nodes", "opset", "said"),
    [
        (
            [node("Fancy", "x", domain="mine", name="n")],
            17,
            "node 'n'.*'Fancy' in the domain 'mine'",
        ),
        ([node("Relu", "x", domain="mine")], 17, "unknown operator 'Relu' in the domain 'mine'"),
        ([node("If", "x", then_branch=BRANCH, else_branch=BRANCH)], 17, "unknown operator 'Fancy'"),
        ([node("Gelu", "x")], 17, "'Gelu' in opset 17"),
        ([node("Add", "x x", broadcast=1)], 6, "opset 6 is too old"),
        ([node("Relu", "x")], 999, "upgrade onnx"),
        ([node("Relu", "z")], 17, "node 'y'.*unknown tensor 'z'"),
        ([node("Relu", "x", "z")], 17, "outputs: .*unknown tensor 'y'"),
        ([node("Relu", "x"), node("Neg", "x")], 17, "defined twice"),
        ([node("Add", "x")], 17, r"ONNX asks for \(A, B\)"),
        ([node("Elu", "x", alfa=2.0)], 17, "did you mean 'alpha'"),
        ([node("Concat", "x x")], 17, "axis is missing"),
        ([node("MatMul", "x x")], 17, "node 'y'.*3 columns"),
        ([node("Det", "x")], 17, "node 'y'.*invalid"),
        ([node("SplitToSequence", "x")], 17, "node 'y'.*sequences"),
    ],
)
def test_bad_nodes(refusal, nodes, opset, said):
    assert re.search(said, refusal(model(nodes, X, opset=opset), "--timing-only"))


def test_the_shape_to_add_works(refusal, cli):
    inputs = {"a": (F32, ["n", "m"]), "b": (F32, ["n", "m"]), "c": (F32, [None, 1, 1])}
    message = refusal(model([node("Sum", "a b c")], inputs))
    flags = re.search("add (.*?) with", message)[1]
    assert flags == "--shape a=1x128 --shape c=1x1x1"
    assert cli("run", "m.onnx", *shlex.split(flags))[0] == 0


def test_inputs_that_contradict_the_model(refusal, tmp_path):
    whole = model([node("Add", "a b")], dict.fromkeys("ab", (np.int32, ["n", 3])))
    np.save(tmp_path / "floats.npy", np.zeros((2, 3)))
    np.save(tmp_path / "large.npy", np.full((2, 3), 2**40))
    assert "takes the shape [n, 3], not [2, 4]" in refusal(whole, "--shape", "a=2x4")
    assert "n is 1 here, but 2" in refusal(whole, "--shape", "a=2x3", "--shape", "b=1x3")
    assert "unknown input 'c'" in refusal(whole, "--shape", "c=2x3")
    assert "the model takes int32" in refusal(whole, "--input", "a=floats.npy")
    assert f"holds {2**40}" in refusal(whole, "--input", "a=large.npy")
    assert "tensors.INPUT.shape alone" in refusal(whole, "--set", "tensors.a.dtype=int8")


def test_external_data_is_needed_for_values_alone(refusal, cli, tmp_path):
    assert "w.bin, which is missing" in refusal(linear("w.bin"))
    timed = json.loads(cli("run", "m.onnx", "--timing-only", "--json", "-")[1])
    (tmp_path / "w.bin").write_bytes(W.tobytes()[:-1])
    assert "truncated" in refusal(linear("w.bin"))
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    inputs = {"x": normal((2, 3), F32)}
    result = tilespad.run(tmp_path / "m.onnx", inputs=inputs)
    np.testing.assert_allclose(result.outputs["y"], expected(linear(), inputs)["y"], atol=1e-6)
    assert result.to_dict()["cycles"] == timed["cycles"]
    assert tmp_path / "w.bin" in open_workload(Request(tmp_path / "m.onnx")).files
    with pytest.raises(tilespad.TilespadError, match="pass the model's path"):
        tilespad.run(linear("w.bin"))  # though the current folder has the file


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "location", ["../w.bin", "{root}/w.bin", "link.bin", "up/w.bin", "..\\w.bin"]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location, is_nested):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)
    whole = linear(location.format(root=tmp_path))
    if is_nested:
        constant = helper.make_node("Constant", [], ["t"], value=whole.graph.initializer[0])
        branch = graph([constant], outputs="t")
        whole = model([node("If", "c", then_branch=branch, else_branch=branch)], {"c": (bool, [])})
    (folder / "m.onnx").write_bytes(whole.SerializeToString())
    with pytest.raises(
        tilespad.TilespadError, match=r"m\.onnx: tensor 'w'.*outside the model's folder"
    ):
        tilespad.run(folder / "m.onnx", values=False)


def test_a_download_cache_may_link_both_files(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    for name, data in (("m.onnx", linear("w.bin").SerializeToString()), ("w.bin", W.tobytes())):
        (blob := tmp_path / "blobs" / name[0]).write_bytes(data)
        (tmp_path / "snapshot" / name).symlink_to(blob)
    result = tilespad.run(tmp_path / "snapshot" / "m.onnx", inputs={"x": np.eye(2, 3)})
    np.testing.assert_array_equal(result.outputs["y"], W[:2])


def test_without_onnx_scenarios_run_and_models_say_what_to_install():
    script = (
        "import sys; sys.modules['onnx'] = None\n"
        "import tilespad; from tilespad._cli.main import main\n"
        "tilespad.run('broadcast', values=False); sys.exit(main(['run', 'm.onnx']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "tilespad[onnx]" in done.stderr
