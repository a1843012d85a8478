"""Arithmetic that takes plain numbers, or arrays of candidates, alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy import ndarray


def pieces(size: Any, piece: Any) -> Any:
    """How many pieces cover `size`."""
    if (type(size) is ndarray and size.dtype.kind == "f") or (
        type(piece) is ndarray and piece.dtype.kind == "f"
    ):
        return np.ceil(size / piece)  # NumPy's `//` of floats is ten times slower
    return -(-size // piece)


def padded(size: Any, multiple: int) -> Any:
    """To whole pieces."""
    return size if multiple == 1 else pieces(size, multiple) * multiple


def product(factors: Iterable[Any]) -> Any:
    """As `math.prod`, without a pass over an array for each plain factor."""
    plain, arrays = 1, None
    for factor in factors:
        if type(factor) is ndarray:
            arrays = factor if arrays is None else arrays * factor
        else:
            plain *= factor
    return plain if arrays is None else arrays if plain == 1 else arrays * plain


def total(terms: Iterable[Any]) -> Any:
    """As `sum` of numbers, without a pass over an array to add it to 0."""
    remaining = iter(terms)
    return sum(remaining, next(remaining, 0))


def divides(piece: Any, size: Any) -> Any:
    """Whether whole pieces make up `size`."""
    return pieces(size, piece) * piece == size


def either(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """As `np.where`, but plain conditions leave numbers plain."""
    if type(condition) is ndarray:
        return np.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def anywhere(condition: Any) -> bool:
    """As `np.any`, which is several times slower on small arrays."""
    return bool(np.count_nonzero(condition) if type(condition) is ndarray else condition)


def larger(most: Any, *others: Any) -> Any:
    """The largest. Plain numbers stay plain, and quick."""
    for other in others:
        if type(most) is ndarray or type(other) is ndarray:
            most = np.maximum(most, other)
        elif other > most:
            most = other
    return most


def smaller(least: Any, *others: Any) -> Any:
    """The smallest."""
    for other in others:
        if type(least) is ndarray or type(other) is ndarray:
            least = np.minimum(least, other)
        elif other < least:
            least = other
    return least
