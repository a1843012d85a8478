"""Arithmetic that takes plain numbers, or arrays of candidates, alike."""

from functools import reduce
from typing import Any

import numpy as np


def pieces(size: Any, piece: Any) -> Any:
    """How many pieces cover `size`."""
    return -(-size // piece)


def larger(*values: Any) -> Any:
    """The largest. Plain numbers stay plain, and quick."""
    return reduce(np.maximum, values) if np.ndarray in map(type, values) else max(values)


def smaller(*values: Any) -> Any:
    """The smallest."""
    return reduce(np.minimum, values) if np.ndarray in map(type, values) else min(values)
