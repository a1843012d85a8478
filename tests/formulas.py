"""Each elementwise operator in float64, written apart from the references in `ops`.

A new elementwise operator needs one entry here.
"""

import math

import numpy as np

_erfc = np.vectorize(math.erfc, otypes=[float])


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


UNARY = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "selu": lambda x: 1.0507010 * (np.maximum(x, 0) + 1.6732632 * np.expm1(np.minimum(x, 0))),
    "tanh": np.tanh,
    "hard_tanh": lambda x: np.minimum(np.maximum(x, -1), 1),
    "sigmoid": _sigmoid,
    "gelu": lambda x: 0.5 * x * _erfc(-x * math.sqrt(0.5)),
    "exp": np.exp,
    "expm1": np.expm1,
}

BINARY = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
}

WITH_ATTRIBUTES = [
    ("relu", {"slope": 0.2}, lambda x: np.maximum(x, 0.2 * x)),
    ("leaky_relu", {"slope": 0.3}, lambda x: np.maximum(x, 0.3 * x)),
    ("elu", {"alpha": 0.1}, lambda x: np.where(x > 0, x, 0.1 * np.expm1(x))),
    ("selu", {"alpha": 2, "scale": 3}, lambda x: 3 * np.where(x > 0, x, 2 * np.expm1(x))),
    ("hard_tanh", {"min": -2, "max": 0.5}, lambda x: np.clip(x, -2, 0.5)),
    (
        "gelu",
        {"approximate": "tanh"},
        lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    ),
]
