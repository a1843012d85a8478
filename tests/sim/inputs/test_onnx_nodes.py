"""ONNX's own node tests, for every operator in the table."""

import re
import warnings
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT
from onnx_models import helper, onnx

import tilespad
from tilespad.sim.inputs.onnx_import.rules import RULES
from tilespad.sim.inputs.onnx_import.written_out import EXPANSIONS

ON_CHIP = {"bool", "float16", "bfloat16", "float32"}
ON_CHIP |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)}
MAPPED = {*RULES, "QLinearConv", "QLinearMatMul", *(op for domain, op in EXPANSIONS if not domain)}
MAPPED -= {"SimplifiedLayerNormalization"}  # onnxruntime's, though in ONNX's domain
FOLDED = {"Constant", "ConstantOfShape", "Shape", "Size"}
VIEWS = {"Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}


def as_array(data):
    return (
        onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
    )


def is_representable(case):
    types = [value.type for value in (*case.model.graph.input, *case.model.graph.output)]
    return all(t.tensor_type.elem_type != onnx.TensorProto.UNDEFINED for t in types)


def is_attention_outside(node, given, inputs):
    by_name = dict(zip(filter(None, node.input), inputs, strict=True))
    lengths = by_name.get("".join(node.input[6:]), ())
    own_type = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    return (
        any(node.output[3:])
        or len(set(lengths)) > 1
        or given.get("softmax_precision", own_type) not in (own_type, onnx.TensorProto.FLOAT)
    )


def due_placement(node, inputs, outputs):
    """From the limits that docs/reference/onnx.md lists, and not from the importer."""
    op, x = node.op_type, inputs[0] if inputs else None
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if op in FOLDED:
        return "folded"
    is_training = op == "Dropout" and len(inputs) == 3 and inputs[1] and inputs[2]
    if (op in VIEWS and not is_training) or (
        given.get("noop_with_empty_axes") and not inputs[1].size
    ):
        return "view"
    outside = (
        is_training,
        any(array.dtype.name not in ON_CHIP for array in (*inputs, *outputs)),
        not x.size or not any(array.size for array in outputs),
        op == "MaxPool" and len(outputs) > 1,
        given.get("coordinate_transformation_mode") == b"tf_crop_and_resize",
        given.get("training_mode"),
        "Cast" in op and "float" in x.dtype.name and "int4" in outputs[0].dtype.name,
        op == "Pad" and inputs[1].min() < 0 < inputs[1].max(),
        op == "Pow" and x.dtype.kind == "i" and not x.dtype == inputs[1].dtype == np.int32,
        op == "Attention" and is_attention_outside(node, given, inputs),
    )
    return "host" if any(outside) else "accelerator"


def checked_placement(case):
    graph, ((inputs, outputs),) = case.model.graph, case.data_sets
    if not is_representable(case):
        with pytest.raises(tilespad.TilespadError, match="simulated"):
            tilespad.run(case.model)
        return "refused"
    inputs, outputs = list(map(as_array, inputs)), list(map(as_array, outputs))
    result = tilespad.run(
        case.model, inputs=dict(zip((v.name for v in graph.input), inputs, strict=True))
    )
    for value, wanted in zip(graph.output, outputs, strict=True):
        found = result.outputs[value.name]
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted)
        else:
            is_coarse = wanted.dtype.name == "bfloat16"  # ONNX's own runner then allows two steps
            rtol = max(case.rtol, 2**-6 * (is_coarse and graph.node[0].op_type == "Attention"))
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, case.atol)
    ops, name = result.to_dict()["ops"], graph.node[0].name or graph.output[0].name
    (op,) = (op for op in ops if op["name"] == name)
    assert all(other["placement"] == "accelerator" for other in ops if other is not op)
    assert op["placement"] == due_placement(graph.node[0], inputs, outputs)
    assert op["placement"] != "host" or op["reason"]
    return op["placement"]


@pytest.mark.slow
def test_node_tests_pass_and_the_manual_counts_them():
    """One test for all, since onnx takes seconds to make the cases in each process."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    cases = [case for case in cases if case.model.graph.node[0].op_type in MAPPED]
    counts, failures = Counter(), {}
    for case in cases:
        try:
            counts[checked_placement(case)] += 1
        except (AssertionError, tilespad.TilespadError) as error:
            failures[case.name] = str(error)
    print(counts, len(cases))
    assert not failures, failures
    assert counts["accelerator"] > 300

    manual = (ROOT / "docs/reference/onnx.md").read_text()
    assert not [op for op in MAPPED if not re.search(rf"\b{op}\b", manual)]
    if f"onnx=={onnx.__version__}\n" in (ROOT / ".ci" / "constraints.txt").read_text():
        assert {case.model.graph.node[0].op_type for case in cases} == MAPPED
        manual = (ROOT / "docs/model/evidence.md").read_text().partition("### ONNX models")[2]
        assert f"onnx {onnx.__version__} has {len(cases)} " in manual
        assert {k: int(n) for k, n in re.findall(r"^\| (\w+) \| (\d+) \|", manual, re.M)} == counts
