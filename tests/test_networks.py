"""The networks that other tests run are the ones they claim to be."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import mobilenet_v2, resnet18


def activations(model, side):
    """Every node's output under onnxruntime, by name."""
    onnx.checker.check_model(model, full_check=True)
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    image = np.random.default_rng(1).standard_normal((1, 3, side, side), np.float32)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(names, {"image": image})
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    ("build", "published"), [(resnet18, 11_689_512), (mobilenet_v2, 3_504_872)]
)
def test_the_parameters_are_as_many_as_torchvisions(build, published):
    sizes = {t.name: math.prod(t.dims) for t in build().graph.initializer if t.dims}
    trained = sum(size for name, size in sizes.items() if "running" not in name)
    # Folding leaves one bias of a norm's scale and shift.
    folded = sum(
        size
        for name, size in sizes.items()
        if build is mobilenet_v2 and name.endswith(".bias") and name != "fc.bias"
    )
    assert trained + folded == published


@pytest.mark.parametrize("side", [64, 224])
@pytest.mark.parametrize("build", [resnet18, mobilenet_v2])
def test_activations_stay_near_one(build, side):
    for name, value in activations(build(side=side), side).items():
        assert 0.05 < np.sqrt(np.mean(value**2)) < 8, name


def test_folding_keeps_the_logits():
    plain, folded = (activations(resnet18(side=64, folded=flag), 64) for flag in (False, True))
    assert len(plain) - len(folded) == 20
    np.testing.assert_allclose(folded["logits"], plain["logits"], atol=1e-3)
