"""Large initializers are read past protobuf, which is the judge of what a file means."""

import io

import ml_dtypes
import numpy as np
import pytest
from helpers import normal
from hypothesis import given
from hypothesis import strategies as st
from onnx_models import model, node, onnx

import tilespad
from tilespad.sim.inputs.onnx_import.raw_data import LEAST_APART_BYTES, split

LARGE = 2 * LEAST_APART_BYTES + 1
CONSTANTS = {"a": normal(LARGE), "small": normal(3), "b": normal(LARGE, np.float32, seed=1)}
WHOLE = model([node("Identity", "a")], constants=CONSTANTS).SerializeToString()


def joined(data):
    rest, raw_data = split(io.BytesIO(data))
    proto = onnx.ModelProto.FromString(rest)
    for position, raw in raw_data.items():
        proto.graph.initializer[position].raw_data = raw.tobytes()
    return proto


def parsed(parse, data):
    try:
        return parse(data).SerializeToString()
    except Exception as error:
        return type(error)


def test_only_large_initializers_are_set_apart():
    rest, raw_data = split(io.BytesIO(WHOLE))
    assert len(rest) < 300
    apart = {position: raw.tobytes() for position, raw in raw_data.items()}
    assert apart == {0: CONSTANTS["a"].tobytes(), 2: CONSTANTS["b"].tobytes()}


def test_a_graph_in_two_pieces_is_one_graph():
    assert joined(WHOLE + WHOLE) == onnx.ModelProto.FromString(WHOLE + WHOLE)


@given(st.integers(-90, 60), st.integers(0, 255), st.booleans())
def test_a_damaged_file_means_what_it_does_to_protobuf(position, byte, is_cut):
    data = WHOLE[:position] + bytes([byte]) + (b"" if is_cut else WHOLE[position:][1:])
    assert parsed(joined, data) == parsed(onnx.ModelProto.FromString, data)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2]
)
def test_a_large_initializer_keeps_its_values(tmp_path, dtype):
    w = (np.arange(LARGE) % 7).astype(dtype)
    path = tmp_path / "m.onnx"
    onnx.save(model([node("Cast", "w", to=onnx.TensorProto.FLOAT)], {}, {"w": w}, opset=21), path)
    np.testing.assert_array_equal(tilespad.run(path).outputs["y"], w.astype(np.float32))


def test_a_large_initializer_of_the_wrong_size_is_corrupt(tmp_path):
    proto = onnx.ModelProto.FromString(WHOLE)
    proto.graph.initializer[0].dims[0] += 1
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(tilespad.TilespadError, match="'a' does not match its shape"):
        tilespad.run(tmp_path / "m.onnx")
