"""`ops.NAME.schedule.mapping`: what a user fixes of one op's mapping. docs/reference/scenarios.md has more."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.schema import Count, Integer, Keyword, Table, lowered_keys, one_or_more

ALWAYS_OUTER = ("batch", "groups")  # may stay outermost when an order leaves them out


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"{quoted(list(names))} has a name twice; list each once")
    return names


def _by_loop(table: Any) -> Any:
    if not isinstance(table, Mapping):
        raise ValueError(f"should be a table by loop, such as {{ m = 64 }}, not {quoted(table)}")
    return lowered_keys(table)


_Extent = Annotated[Integer, Field(gt=0)]
_Listed = BeforeValidator(one_or_more), AfterValidator(_each_once)
_Loops = Annotated[tuple[Annotated[str, Keyword], ...], *_Listed]


class UnknownNameError(TilespadError):
    """A pin names a loop or an operand that its op lacks."""


class Pins(Table):
    """It is false if nothing is pinned."""

    tile: Annotated[dict[str, _Extent], BeforeValidator(_by_loop)] = Field(default={})
    order: _Loops = ()
    keep: Annotated[tuple[str, ...], *_Listed] = ()
    split: _Loops | None = None
    unit: Annotated[Literal["matrix", "vector", "dma"], Keyword] | None = None
    cores: Count | None = None
    parts: Annotated[Count, Field(ge=2)] | None = None
    buffers: dict[str, Annotated[Count, Field(le=limits.HELD_TILES)]] = Field(default={})
    depth_first: bool | None = None
    planned_with: "Pins | None" = None  # those of the run that reported these

    @field_validator("planned_with")
    @classmethod
    def _is_not_nested(cls, pins: "Pins | None") -> "Pins | None":
        if pins is not None and pins.planned_with is not None:
            raise ValueError("has a planned_with of its own, which no run reports; remove that")
        return pins

    @model_serializer(mode="wrap")
    def _only_what_is_pinned(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.keys}

    @property
    def keys(self) -> list[str]:
        """Those that pin something."""
        fields = type(self).model_fields
        return [key for key, field in fields.items() if getattr(self, key) != field.default]

    @property
    def binding(self) -> "Pins":
        """What the mapping must meet."""
        return self.model_copy(update={"planned_with": None})

    @property
    def loops(self) -> set[str]:
        """Those that it names."""
        return {*self.tile, *self.order, *(self.split or ())}

    def unmet(self, key: str, reason: str) -> TilespadError:
        """The error for one pin."""
        value = as_toml(self.model_dump(mode="json")[key])
        return TilespadError(f"schedule.mapping.{key} = {value} cannot be met: {reason}")

    def __bool__(self) -> bool:
        return bool(self.model_fields_set and self.keys)


def as_toml(value: Any) -> str:
    """A pin's value on one line."""
    if not value or not isinstance(value, dict):
        return json.dumps(value)
    keys = (key if key.isidentifier() and key.isascii() else json.dumps(key) for key in value)
    pairs = zip(keys, map(as_toml, value.values()), strict=True)
    return "{ " + ", ".join(f"{key} = {text}" for key, text in pairs) + " }"
