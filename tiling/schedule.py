"""The user's choices about how operators are tiled and run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted, unknown
from tilespad._support.schema import Count, Keyword, Table, checked, lowered, lowered_keys
from tilespad._support.sweeps import OBJECTIVES
from tilespad.tiling.pins import Pins

Interface = Annotated[Literal["dma", "acp", "cache"], Keyword]
_INTERFACES = ("dma", "acp", "cache")
AUTO = "auto"
_POLICIES = ("fit", "best", AUTO)
_OBJECTIVES = {objective.planned_for for objective in OBJECTIVES.values()}
_PLANNERS_KEYS = ("tile", "buffers", "staging", "fuse")


def _tile(value: Any) -> str | int | tuple[int, ...]:
    if isinstance(value, str) and not value.strip().lstrip("-").isdecimal():
        if lowered(value) not in _POLICIES:
            raise ValueError(f"{unknown('tile', value, _POLICIES)}, an element count or a shape")
        return str(lowered(value))
    sizes = value if isinstance(value, list | tuple) else [value]
    if not sizes or not all(_is_whole(size) for size in sizes):
        raise ValueError(f'should be "fit", "best", a whole number or a shape, not {quoted(value)}')
    if min(map(int, sizes)) <= 0:
        raise ValueError(f"sizes should be greater than 0, not {quoted(value)}")
    return tuple(map(int, sizes)) if sizes is value else int(value)


def _is_whole(size: Any) -> bool:
    if isinstance(size, str):
        return size.strip().lstrip("-").isdecimal()
    return type(size) is int or (isinstance(size, float) and size.is_integer())


def _or_auto(kind: Any) -> PlainValidator:
    """A union would report a mistake once for each of its members."""
    adapter = TypeAdapter(kind, config=ConfigDict(defer_build=True))
    return PlainValidator(
        lambda value: AUTO if lowered(value) == AUTO else adapter.validate_python(value)
    )


def _objective(value: Any) -> str:
    if (name := lowered(str(value)).replace("_", "-")) not in _OBJECTIVES:
        raise ValueError(unknown("objective", value, _OBJECTIVES))
    return str(name)


def _one_for_all(value: Any) -> Any:
    if isinstance(value, Mapping | Interfaces):
        return value
    if lowered(value) not in _INTERFACES:
        raise ValueError(unknown("interface", value, _INTERFACES))
    return {"inputs": value, "outputs": value}


class Interfaces(Table):
    """How each operand reaches the scratchpad. `tensors` overrides the other two by name."""

    inputs: Interface = "dma"
    outputs: Interface = "dma"
    tensors: dict[str, Interface] = Field(default_factory=dict)

    def of(self, tensor: str, *, writing: bool) -> str:
        """The interface for one operand."""
        return self.tensors.get(tensor, self.outputs if writing else self.inputs)


class Schedule(Table):
    """The `[schedule]` table. docs/reference/scenarios.md explains each key."""

    plan: Annotated[Literal["ops", "graph"], Keyword] = "ops"
    tile: Annotated[str | int | tuple[int, ...], BeforeValidator(_tile)] = "fit"
    buffers: Annotated[
        int | str | None, _or_auto(Annotated[Count, Field(le=limits.BUFFERS)] | None)
    ] = None
    overlap: bool = True
    interface: Annotated[Interfaces, BeforeValidator(_one_for_all)] = Field(
        default_factory=Interfaces
    )
    staging: Annotated[Literal["copy", "in-place", "auto"], Keyword] = "copy"
    fuse: Annotated[bool | str, _or_auto(bool)] = False
    dealing: Annotated[Literal["blocks", "first-free"], Keyword] = "blocks"
    objective: Annotated[str, BeforeValidator(_objective)] = "cycles"
    mapping: Pins = Field(default_factory=Pins)

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = {"objective": self.objective == "cycles", "mapping": not self.mapping}
        return {key: value for key, value in dump(self).items() if not unused.get(key)}

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_plan(cls, table: Any) -> Any:
        """Under "ops", where no planner chooses, "auto" stands for a key's default."""
        if not isinstance(table, Mapping):
            return table
        given = {
            key: value
            for key, value in lowered_keys(table).items()
            if not (key in _PLANNERS_KEYS and isinstance(value, str) and lowered(value) == AUTO)
            and (key != "buffers" or value is not None)
        }
        is_graph = lowered(given.get("plan")) == "graph"
        return dict.fromkeys(_PLANNERS_KEYS, AUTO) | given if is_graph else given

    @model_validator(mode="after")
    def _keys_suit_the_plan(self) -> Self:
        interface = self.interface
        used = {interface.inputs, interface.outputs, *interface.tensors.values()} - {"dma"}
        if self.plan == "graph" and used:
            raise ValueError(
                f'interface "{min(used)}" goes through the L2, whose contents are known only when '
                'ops run in turn; set schedule.plan = "ops", or use "dma"'
            )
        if self.plan == "ops" and self.objective != "cycles":
            raise ValueError(
                'objective steers the planner of a whole graph; set schedule.plan = "graph", or '
                "remove it"
            )
        return self

    @property
    def unpinned(self) -> "Schedule":
        """Without its mapping."""
        return self.with_pins(Pins())

    def with_pins(self, pins: Pins) -> "Schedule":
        """With these in place of its mapping."""
        return self.model_copy(update={"mapping": pins}) if pins or self.mapping else self

    @property
    def given_buffers(self) -> int | None:
        """The buffers for each operand, if the user has set them."""
        return self.buffers if isinstance(self.buffers, int) else None

    def overridden_by(self, changes: Mapping[str, Any]) -> "Schedule":
        """With an op's own keys laid over it. Tensors' names keep their case."""
        table = self.model_dump() | lowered_keys(changes)
        own = checked(Schedule, table, "schedule")
        for key in ("plan", "objective"):
            if getattr(own, key) != getattr(self, key):
                raise TilespadError(
                    f"schedule.{key} is one choice for all ops; set it in [schedule]"
                )
        if not isinstance(table["interface"], Mapping):
            return own
        given = own.interface.model_dump(exclude_unset=True)
        given["tensors"] = self.interface.tensors | own.interface.tensors
        return own.model_copy(update={"interface": self.interface.model_copy(update=given)})
