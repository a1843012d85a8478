"""What a saved result or sweep holds. The reports can read whatever fits it without checking.

Keys that are not listed are let through, so that a later version may add some within a format.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired, get_args

from pydantic import (
    AfterValidator,
    Discriminator,
    FailFast,
    Field,
    GetPydanticSchema,
    InstanceOf,
    Tag,
)
from pydantic_core import PydanticCustomError, core_schema
from typing_extensions import TypedDict  # pydantic refuses typing's before Python 3.12

from tilespad._support.sweeps import FRONTS, OBJECTIVES

Placement = Literal["accelerator", "fused", "folded", "view", "host"]
PLACEMENTS: tuple[str, ...] = get_args(Placement)
PHASES = ("tensor_prep", "compute", "finalization")

_LARGEST = 10**60  # far past any run, yet products and ratios of two stay finite
FEASIBLE_TAG, INFEASIBLE_TAG = "(feasible)", "(infeasible)"


def _called(wanted: str) -> GetPydanticSchema:
    """Any fault in the annotated value reads "should be `wanted`"."""
    return GetPydanticSchema(
        lambda kind, schema_of: core_schema.custom_error_schema(
            schema_of(kind), "wanted", custom_error_message=wanted
        )
    )


def _rule(holds: Callable[[Any], bool], key: str = "", problem: str = "") -> AfterValidator:
    """A condition on the annotated value, which is blamed on its `key`."""

    def check(value: Any) -> Any:
        if not holds(value):
            raise PydanticCustomError("rule", "{problem}", {"key": key, "problem": problem})
        return value

    return AfterValidator(check)


Count = Annotated[int, Field(ge=0, lt=_LARGEST), _called("a count")]
Rate = Annotated[float, _rule(lambda x: 1 / _LARGEST < x < _LARGEST), _called("a positive number")]
Amount = Annotated[
    float, _rule(lambda x: x == 0 or 1 / _LARGEST < x < _LARGEST), _called("an amount")
]
Share = Annotated[float, Field(ge=0, le=1), _called("a share from 0 to 1")]
Span = Annotated[
    list[Count], _rule(lambda s: len(s) == 2 and s[0] <= s[1]), _called("[first, end]")
]
Level = Annotated[list[Count], _rule(lambda s: len(s) == 2), _called("[cycle, bytes]")]
BusySpan = Annotated[
    list[Count],
    _rule(lambda s: len(s) == 3 and s[2] <= s[1] - s[0]),
    _called("[start, end, busy cycles]"),
]
Command = Annotated[
    list[Count], _rule(lambda s: len(s) == 3 and s[0] < s[1]), _called("[start, end, bytes]")
]
Errand = Annotated[list[Count], _rule(lambda s: len(s) == 3), _called("[start, end, op]")]
Repeat = Annotated[
    list[Count],
    _rule(lambda s: len(s) == 4 and s[2] <= s[1] - s[0] and 0 < s[3] <= s[0]),
    _called("[start, end, busy cycles, period]"),
]
Components = Annotated[
    dict[str, Amount],
    _rule(lambda parts: "total" in parts, "total", "is missing"),
    _rule(
        lambda parts: math.isclose(2 * parts["total"], sum(parts.values())),
        "total",
        "is not the sum of the components",
    ),
]
_ADDS_UP = _rule(
    lambda c: c["total"] == sum(c[p] for p in PHASES), "total", "is not the sum of the phases"
)


class Cycles(TypedDict):
    total: Count
    tensor_prep: Count
    compute: Count
    finalization: Count


class Traffic(TypedDict):
    read: Count
    written: Count


class Counters(TypedDict):
    vector_operations: Count
    multiply_adds: Count
    dram_bytes: Count
    flush_cycles: NotRequired[Count]
    l2_hit_lines: Count
    l2_miss_lines: Count
    cache_hit_lines: Count
    cache_miss_lines: Count


class Totals(TypedDict):
    """What a run, an op and a sweep's point all report."""

    cycles: Annotated[Cycles, _ADDS_UP]
    time_seconds: Amount
    traffic_bytes: Traffic
    scratchpad_peak_bytes: Count
    energy_pj: Components


class Metrics(Totals):
    """What a run and an op both report."""

    counters: Counters
    matrix_utilisation: NotRequired[Share]


_ErrorSize = Annotated[
    Count | InstanceOf[float], _rule(lambda x: x >= 0), _called("an error's size")
]


class _ErrorCounts(TypedDict):
    new_nans: Count
    new_infs: Count
    lost_nonfinite: Count
    wrapped: NotRequired[Count]
    saturated: NotRequired[Count]


class AccuracyEntry(_ErrorCounts):
    max_ulp: Count
    max_abs: _ErrorSize


class OpAccuracyEntry(_ErrorCounts):
    """An op on the host has the counts alone."""

    max_ulp: NotRequired[Count]
    max_abs: NotRequired[_ErrorSize]


class TensorEntry(TypedDict):
    name: NotRequired[str]
    shape: list[Count]
    dtype: str
    constant: NotRequired[bool]


class TilesEntry(TypedDict):
    count: Count
    shape: list[Count]
    buffers: NotRequired[Count]
    steps: NotRequired[Count]
    op: NotRequired[str]  # in a sweep's point


class MappingEntry(TypedDict):
    tile: dict[str, Count]
    order: list[str]
    keep: list[str]
    split: list[str]
    unit: str
    cores: Count
    buffers: dict[str, Count]
    parts: NotRequired[Count]
    depth_first: NotRequired[bool]
    planned_with: NotRequired[dict[str, Any]]


class SearchEntry(TypedDict):
    fit_cycles: Count
    points: NotRequired[Count]
    simulated: NotRequired[Count]


class ConflictEntry(TypedDict):
    stride_bytes: Count
    cycles: Count


class ChangeEntry(TypedDict):
    change: str
    settings: dict[str, Any]


class CauseEntry(TypedDict):
    what: str
    why: str
    remedy: str
    changes: NotRequired[list[ChangeEntry]]


class OpEntry(Metrics):
    name: str
    op: str
    placement: Annotated[Placement, _called(f"one of {', '.join(PLACEMENTS)}")]
    inputs: list[TensorEntry]
    outputs: list[TensorEntry]
    start_cycle: Count
    tiles: TilesEntry
    span: NotRequired[Span]
    cores: NotRequired[list[Count]]
    accuracy: NotRequired[OpAccuracyEntry]
    attributes: NotRequired[dict[str, Any]]
    bank_conflict: NotRequired[ConflictEntry]
    bottleneck: NotRequired[str]
    cause: NotRequired[CauseEntry]
    unit_cycles: NotRequired[dict[str, Count]]
    estimated: NotRequired[bool]
    fused_into: NotRequired[str]
    mapping: NotRequired[MappingEntry]
    reason: NotRequired[str]
    schedule: NotRequired[dict[str, Any]]
    search: NotRequired[SearchEntry]


class Peaks(TypedDict):
    vector_operations_per_cycle: Amount
    multiply_adds_per_cycle: Amount
    multiply_adds_per_cycle_by_format: NotRequired[dict[str, Rate]]
    dram_bytes_per_cycle: Rate


class UnitEntry(TypedDict):
    busy_cycles: Count
    stall_cycles: dict[str, Count]


class MemoryEntry(TypedDict):
    read_bytes: Count
    written_bytes: Count
    peak_bytes: Count
    capacity_bytes: NotRequired[Count]
    shared: NotRequired[bool]
    share_of_peak: NotRequired[Amount]
    bursts: NotRequired[Count]
    activates: NotRequired[Count]
    row_hit_rate: NotRequired[Amount]


class ScratchpadEntry(TypedDict, total=False):
    """A result without `memories` needs both keys."""

    count: Count
    bytes: Count


class HardwareEntry(TypedDict):
    """The keys that reports compute with. They only list the others."""

    clock_mhz: Rate
    technology_nm: NotRequired[Rate]
    cores: Count
    scratchpad: ScratchpadEntry


class Opening(TypedDict):
    op: str
    start: Count
    end: Count
    lanes: dict[str, list[BusySpan]]


class LaneDetail(TypedDict):
    commands: list[Command]
    merged: list[BusySpan]
    repeats: list[Repeat]


class ContentEntry(TypedDict):
    kind: str
    op: Count
    span: Span
    address: Count
    bytes: Count
    tensor: NotRequired[str]


class TransferEntry(TypedDict):
    source: str
    destination: str
    bytes: Count


class TimelineEntry(TypedDict):
    lanes: dict[str, list[BusySpan]]
    opening: Opening | None
    memories: NotRequired[dict[str, list[Level]]]
    detail: NotRequired[dict[str, LaneDetail]]
    contents: NotRequired[dict[str, list[ContentEntry]]]
    errands: NotRequired[dict[str, list[Errand]]]


class AdviceEntry(ChangeEntry):
    cycles: Count
    speedup: Rate
    energy_pj: Amount
    flags: NotRequired[str]
    target: NotRequired[str]


class ProgramEntry(TypedDict):
    name: str
    version: str


class Heading(TypedDict):
    format: Count
    program: ProgramEntry
    workload: str
    hardware_name: str
    notes: NotRequired[list[str]]


class ModelEntry(TypedDict):
    """A language model, and the step of it that ran."""

    type: str
    batch: Count
    tokens: Count
    context: Count
    cache: str
    parameters: Count
    weight_bytes: Count
    cache_bytes: Count
    most_tokens: NotRequired[Count]
    window_tokens: NotRequired[Count]


class SavedResult(Metrics, Heading):
    """docs/reference/results.md describes the keys."""

    peaks: Peaks
    bottleneck: str
    bottleneck_reason: str
    units: dict[str, UnitEntry]
    ops: Annotated[list[OpEntry], FailFast()]
    hardware: HardwareEntry
    schedule: dict[str, Any]
    timeline: TimelineEntry
    area_mm2: NotRequired[Components]
    power_mw: NotRequired[Amount]
    memories: NotRequired[dict[str, MemoryEntry]]
    outputs: NotRequired[list[str]]
    transfers: NotRequired[list[TransferEntry]]
    hint: NotRequired[str]
    advice: NotRequired[list[AdviceEntry]]
    advice_note: NotRequired[str]
    precision: NotRequired[str | None]
    weights: NotRequired[str]
    model: NotRequired[ModelEntry]
    tokens_per_second: NotRequired[Amount]


class InfeasiblePoint(TypedDict):
    settings: dict[str, Any]
    infeasible: str


class FeasiblePoint(Totals):
    settings: dict[str, Any]
    scratchpad_bytes: Count
    bottleneck: str
    pareto: bool
    within_limits: bool
    area_mm2: NotRequired[Components]
    power_mw: NotRequired[Amount]
    runs_per_second: NotRequired[Amount | None]
    tokens_per_second: NotRequired[Amount]
    left_at_fit: NotRequired[bool]
    planned_for: NotRequired[str]
    accuracy: NotRequired[AccuracyEntry]
    tiles: NotRequired[TilesEntry]


PointEntry = Annotated[
    Annotated[FeasiblePoint, Tag(FEASIBLE_TAG)] | Annotated[InfeasiblePoint, Tag(INFEASIBLE_TAG)],
    Discriminator(
        lambda p: INFEASIBLE_TAG if isinstance(p, dict) and "infeasible" in p else FEASIBLE_TAG
    ),
]


class NoEffectEntry(TypedDict):
    message: str


class SavedSweep(Heading):
    """docs/reference/sweeps.md describes the keys."""

    settings: NotRequired[dict[str, Any]]
    command: NotRequired[list[str]]
    command_note: NotRequired[str]
    vary: dict[str, list[Any]]
    objective: Annotated[
        str, _rule(OBJECTIVES.__contains__), _called(f"one of {', '.join(OBJECTIVES)}")
    ]
    limits: dict[str, Annotated[int | float, _called("a number")]]
    best: FeasiblePoint | None
    pareto_over: Annotated[list[str], _rule(FRONTS.__contains__), _called("a front's measures")]
    warnings: NotRequired[list[str]]
    no_effect: list[NoEffectEntry]
    points: Annotated[list[PointEntry], FailFast()]
