import pickle

import numpy as np
import pytest
from helpers import normal, scenario, timing

import tilespad

SCENARIO = """\
[hardware]
base = "smv"
scratchpad.bytes = "4 KiB"

[tensors.x]
file = "x.npy"

[[ops]]
op = "elu"
inputs = ["x"]
output = "y"
alpha = 0.5
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "s.toml").write_text(SCENARIO)
    np.save(tmp_path / "x.npy", normal((6, 50)))
    return tmp_path / "s.toml"


@pytest.mark.parametrize(
    "store", [np.asfortranarray, lambda x: x.astype(">f2"), lambda x: x.T.astype(">f2").T]
)
def test_any_order_and_byte_order(path, store):
    clean = tilespad.run(path).outputs["y"]
    assert np.array_equal(
        tilespad.run(path, inputs={"x": store(normal((6, 50)))}).outputs["y"], clean
    )
    np.save(path.with_name("x.npy"), store(normal((6, 50))))
    assert np.array_equal(tilespad.run(path).outputs["y"], clean)


@pytest.mark.parametrize(
    "saved",
    [
        SCENARIO.replace("\n", "\r\n").encode("utf-8-sig"),
        SCENARIO.encode("utf-16"),
        f"# caf\xe9\n{SCENARIO}".encode("cp1252"),
        SCENARIO.replace("base", "Base")
        .replace("smv", " SMV")
        .replace("elu", "ELU")
        .replace("alpha", "Alpha")
        .encode(),
    ],
)
def test_files_as_people_save_them(path, saved):
    clean = tilespad.run(path).to_dict()
    path.write_bytes(saved)
    assert tilespad.run(path).to_dict() == clean


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "no such file"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "truncated"),
        (lambda file: file.write_bytes(file.read_bytes()[:20]), "truncated"),
        (lambda file: file.write_bytes(b""), "not a .npy"),
        (lambda file: file.write_bytes(pickle.dumps([1])), "pickle"),
        (lambda file: np.save(file, np.array([{}], object)), "pickled"),
        (lambda file: np.save(file, np.array(["text"])), "has the type"),
    ],
)
def test_a_bad_npy_is_named(path, spoil, message):
    spoil(path.with_name("x.npy"))
    with pytest.raises(
        tilespad.TilespadError, match=rf"s\.toml: tensors\.x: .*x\.npy: .*{message}"
    ):
        timing(path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ops.y.op": "addd"}, "did you mean 'add'"),
        ({"ops.y.outptu": "z"}, "did you mean 'output'"),
        ({"ops.0.inputs": ["x0", "xx1"]}, "did you mean 'x1'"),
        ({"ops.0.inputs": ["x0"]}, r"takes the inputs \(x, y\)"),
        ({"ops.0.output": "x0"}, "defined twice"),
        ({"hardware": "smvv"}, "did you mean 'smv'"),
        ({"hardware.vector.lane": 4}, "hardware.vector.lane: .*did you mean 'lanes'"),
        ({"schedule.bufers": 2}, "did you mean 'buffers'"),
        ({"shedule.tile": 8}, "did you mean 'schedule'"),
        ({"schedule.staging": "inplace"}, "did you mean 'in-place'"),
        ({"tensors.x1.shape": [5]}, r"\[4, 8\] and 'x1' \[5\] do not broadcast"),
        ({"tensors.x1.dtype": "float32"}, "float16 but 'x1' is float32"),
        ({"tensors.x0.shape": [0, 8]}, "shape.0: should be greater than 0"),
        ({"tensors.x0.shape": [2**30, 2**30]}, "past the limit"),
        ({"tensors.x1.values": 1e6}, "does not fit in float16"),
        ({"tensors.x1.values": [[1, 2], [3]]}, "rows of equal length"),
        ({"tensors.x1.values": [1, 2]}, "its data has the shape"),
        ({"schedule.tile": -8}, "greater than 0"),
        ({"schedule.buffers": 0}, "greater than 0"),
        ({"schedule.buffers": True}, "should be a number"),
        ({"hardware.scratchpad.bytes": "32 KB"}, 'write "32 KiB"'),
        ({"outputs": ["z"]}, "unknown tensor 'z'"),
    ],
)
def test_bad_scenarios(settings, message):
    with pytest.raises(tilespad.TilespadError, match=message):
        timing(scenario("add", (4, 8), (8,)), settings)


def test_an_input_that_nothing_reads_is_refused():
    with pytest.raises(tilespad.TilespadError, match="did you mean 'x0'"):
        tilespad.run(scenario("relu", (8,)), inputs={"x00": normal(8)})


def test_hardware_files_build_on_each_other(tmp_path):
    (tmp_path / "wide.toml").write_text("vector.lanes = 32")
    (tmp_path / "twin.toml").write_text('base = "wide.toml"\ncores = 2')
    hardware = timing(scenario("relu", (8,)), hardware=tmp_path / "twin.toml")["hardware"]
    assert (hardware["cores"], hardware["vector"]["lanes"], hardware["vector"]["format"]) == (
        2,
        32,
        "float32",
    )
    (tmp_path / "wide.toml").write_text('base = "twin.toml"')
    with pytest.raises(tilespad.TilespadError, match="leads back to itself"):
        timing(scenario("relu", (8,)), hardware=tmp_path / "twin.toml")


def test_a_shape_that_contradicts_an_input_is_refused():
    with pytest.raises(tilespad.TilespadError, match=r"has the shape \[2, 8\], not \[4, 8\]"):
        tilespad.run(scenario("relu", (8,)), inputs={"x0": np.ones((2, 8))}, shapes={"x0": (4, 8)})


def test_a_file_is_converted_only_if_its_values_fit(path):
    np.save(path.with_name("x.npy"), [1.0, 1e6])
    assert tilespad.run(path, settings={"tensors.x.dtype": "float32"}).outputs["y"].tolist() == [
        1,
        1e6,
    ]
    with pytest.raises(tilespad.TilespadError, match="does not fit in float16"):
        tilespad.run(path, settings={"tensors.x.dtype": "float16"})


def test_a_setting_cannot_name_two_ops():
    workload = scenario("elu", (8,), name="twin")
    workload["ops"].append({"op": "elu", "inputs": ["y"], "output": "z", "name": "twin"})
    with pytest.raises(tilespad.TilespadError, match="use a position"):
        timing(workload, {"ops.twin.alpha": 2})


def test_an_empty_hardware_file_is_not_taken_for_the_default(tmp_path):
    (tmp_path / "h.toml").touch()
    with pytest.raises(tilespad.TilespadError, match=r"h\.toml: is empty"):
        timing(scenario("relu", (8,)), hardware=tmp_path / "h.toml")


def test_an_edited_hardware_file_is_read_again(tmp_path):
    chip = tmp_path / "chip.toml"
    for cores in (2, 3):
        chip.write_text(f"cores = {cores}\n")
        assert timing(scenario("relu", (8,)), None, chip)["hardware"]["cores"] == cores
