"""Tensors that have no bytes of their own, and the tensors that they lie in."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tilespad.accel.isa.dtypes import Array, Shape
from tilespad.accel.values.tensors import strided
from tilespad.ops.language.patterns import Tensor


class Alias(NamedTuple):
    """A tensor's elements, in row-major order, as a strided array inside `parent`.

    `shape` need not be the tensor's own. With `padding`, the array is surrounded by `fill`.
    """

    parent: Tensor
    shape: Shape
    strides: Shape
    offset: int = 0
    padding: tuple[tuple[int, int], ...] = ()
    fill: float = 0

    @classmethod
    def of_all(cls, parent: Tensor) -> "Alias":
        """The parent's elements in their own order, as a reshape has them."""
        return cls(parent, (parent.size,), (1,))

    def elements(self, parent: Array) -> Array:
        """Flat, from the parent's. They share its memory if they are contiguous there."""
        if self == Alias.of_all(self.parent):
            return parent
        array = strided(np.ascontiguousarray(parent), self.shape, self.strides, self.offset)
        if self.padding:
            with np.errstate(over="ignore"):
                array = np.pad(
                    array, self.padding, constant_values=np.array(self.fill, array.dtype)
                )
        return array.reshape(-1)


class Storage:
    """Which tensor holds the bytes of each."""

    def __init__(self, aliases: Iterable[Mapping[str, Alias]]) -> None:
        self._aliases = {name: alias for some in aliases for name, alias in some.items()}
        self._holders: dict[str, Tensor] = {}

    def holder(self, tensor: Tensor) -> Tensor:
        """The tensor itself, unless it lies in another."""
        passed = []
        while tensor.name in self._aliases and tensor.name not in self._holders:
            passed.append(tensor.name)
            tensor = self._aliases[tensor.name].parent
        tensor = self._holders.get(tensor.name, tensor)
        self._holders.update(dict.fromkeys(passed, tensor))
        return tensor

    def holder_name(self, name: str) -> str:
        """The same, by name."""
        return self.holder(self._aliases[name].parent).name if name in self._aliases else name

    def array(self, tensor: Tensor, held: Array) -> Array:
        """The tensor's values, from those of its holder."""
        chain, name = [], tensor.name
        while name in self._aliases:
            chain.append(self._aliases[name])
            name = chain[-1].parent.name
        if not chain:
            return held
        elements = held.reshape(-1)
        for alias in reversed(chain):
            elements = alias.elements(elements)
        return elements.reshape(tensor.shape)
