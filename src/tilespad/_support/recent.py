"""A cache of bounded size for work that one run can leave to the next."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Recent(Generic[_Value]):
    """Like `lru_cache`, for values that are made from more than can be kept in a key."""

    def __init__(self, most: int) -> None:
        self._most, self._values = most, OrderedDict[Hashable, _Value]()

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """The value for the key. An empty one is made anew."""
        self._values[key] = value = self._values.pop(key, None) or make()
        if len(self._values) > self._most:
            self._values.popitem(last=False)
        return value

    def clear(self) -> None:
        """Forget them all."""
        self._values.clear()
