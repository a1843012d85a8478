"""The hardware description. Values come from presets; docs/reference/hardware.md explains each key."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.schema import (
    Amount,
    Bytes,
    Count,
    Cycles,
    Delay,
    Finite,
    Keyword,
    LineBytes,
    Rate,
    Table,
    lowered,
    lowered_keys,
    one_or_more,
    size_bytes,
)
from tilespad.accel.isa.dtypes import dtype_named
from tilespad.accel.spec.dram import Memory

_InFlight = Annotated[Count, Field(le=4096)]


def _dtype(name: Any) -> str:
    try:
        return dtype_named(name)
    except TilespadError as error:
        raise ValueError(error) from None


def _one_of(*formats: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in formats:
            raise ValueError(f"should be {' or '.join(formats)}, not {name}")
        return name

    return AfterValidator(check)


def _pairs(points: Any) -> Any:
    is_list = isinstance(points, list | tuple) and points
    if not is_list or not all(isinstance(p, list | tuple) and len(p) == 2 for p in points):
        raise ValueError(
            f"should be pairs of nm and factor, such as [[45, 1], [7, 0.1]], not {quoted(points)}"
        )
    return points


def _one_for_each_process(points: "Curve") -> "Curve":
    if len(dict(points)) < len(points):
        raise ValueError("gives one process two factors; keep one")
    return points


def _block(value: Any) -> int | str:
    if lowered(value) == "auto":
        return "auto"
    size = size_bytes(value)
    if not isinstance(size, int) or size <= 0:
        raise ValueError(f'should be "auto" or a size in bytes above 0, not {quoted(value)}')
    return size


def _whole_ratio(rate: float) -> float:
    ratio = max(rate, 1 / rate)
    if abs(ratio - round(ratio)) > 0.02 * ratio:
        raise ValueError(
            f"should be a whole number or one over one, such as 2 or 0.25, not {rate:g}"
        )
    return rate


def _kept_rates(rates: Any) -> Any:
    """false removes an inherited rate, under any of its format's names."""
    if not isinstance(rates, Mapping):
        return rates
    named = {_dtype(name): rate for name, rate in rates.items()}
    return {name: rate for name, rate in named.items() if rate is not False}


DType = Annotated[str, BeforeValidator(_dtype)]
_CellRate = Annotated[Rate, Field(le=64), AfterValidator(_whole_ratio)]
Curve = Annotated[
    tuple[tuple[Rate, Rate], ...], BeforeValidator(_pairs), AfterValidator(_one_for_each_process)
]
Gap = Annotated[
    Literal[
        "divide",
        "integer_divide",
        "float32_compare",
        "float32_select",
        "boolean_reduce",
        "fma",
        "exp2",
    ],
    Keyword,
]

Role = Literal["weights", "inputs", "accumulators", "vectors"]
ROLES: tuple[Role, ...] = get_args(Role)
DRAM = "dram"  # its name among the memories
REPLACED_BY_NAMED_SRAMS = ("count", "bytes")  # of the keys of [scratchpad]


class Scratchpad(Table):
    """The scratchpads of one core."""

    count: Annotated[Count, Field(le=1024)]
    bytes: Bytes
    alignment_elements: Count
    buffers: Annotated[Count, Field(le=limits.BUFFERS)]
    bytes_per_cycle: Bytes


class Sram(Table):
    """A named on-chip memory: one in each core, or one that all share."""

    bytes: Bytes
    holds: Annotated[tuple[Annotated[Role, Keyword], ...], BeforeValidator(one_or_more)] = ROLES
    shared: bool = False
    bytes_per_cycle: LineBytes | None = None
    latency_cycles: Delay | None = None
    multicast: bool | None = None
    bank_bytes: Bytes | None = None
    pj_per_byte: Amount | None = None
    leakage_mw: Amount | None = None

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        if not self.holds:
            raise ValueError(
                f"holds nothing; list some of {', '.join(ROLES)}, or leave `holds` out"
            )
        for key in () if self.shared else ("bytes_per_cycle", "latency_cycles", "multicast"):
            if getattr(self, key) is not None:
                raise ValueError(
                    f"{key} is for a shared SRAM; add shared = true or remove it (a core's own "
                    "SRAMs share scratchpad.bytes_per_cycle)"
                )
        return self


def _named_srams(tables: Any) -> Any:
    if not isinstance(tables, Mapping):
        return tables
    named = lowered_keys(tables)
    if len(named) > limits.SRAMS:
        raise ValueError(f"{len(named):,} SRAMs are past the limit of {limits.SRAMS}; name fewer")
    for name, table in named.items():
        if name in Sram.model_fields and not isinstance(table, Mapping):
            raise ValueError(f"each SRAM has a name; write sram.NAME.{name}")
        if name == DRAM or not re.fullmatch(r"[a-z0-9_-]{1,40}", str(name)):
            raise ValueError(
                f"{quoted(name)} cannot name an SRAM; use up to 40 letters, digits, - and _, "
                f"other than {DRAM}"
            )
    return named


class ByClass(Table):
    """Cycles for each class of vector primitive."""

    simple: Delay
    add: Delay
    multiply: Delay
    divide: Delay
    special: Delay
    bits: Delay
    table: Delay


class Vector(Table):
    """The vector unit of one core."""

    lanes: Count
    format: Annotated[DType, _one_of("float16", "bfloat16", "float32")]
    registers: Annotated[Count, Field(ge=3)]
    types: tuple[DType, ...]
    missing: tuple[Gap, ...]
    interval_cycles: ByClass
    latency_cycles: ByClass
    sublanes: Count = 1
    reduce_cycles: Cycles = 0

    @model_validator(mode="after")
    def _sublanes_are_alike(self) -> Self:
        if self.lanes % self.sublanes:
            raise ValueError(
                f"{self.lanes} lanes do not divide into {self.sublanes} sublanes, set here or by "
                "the base; make vector.lanes a multiple of vector.sublanes"
            )
        return self


class Matrix(Table):
    """The matrix unit of one core: a systolic array, an engine of dot products, or a cube of them."""

    rows: Count
    cols: Count
    dataflow: Annotated[Literal["ws", "os", "is", "mac", "cube"], Keyword]
    format: Annotated[DType, _one_of("int8", "float16", "float32")]
    latency_cycles: Cycles
    weight_buffers: Annotated[Count, Field(le=2)]
    rates: Annotated[dict[str, _CellRate], BeforeValidator(_kept_rates)] = Field(default={})
    arrays: Annotated[Count, Field(le=1024)] = 1
    efficiency: Annotated[Finite, Field(ge=0.01, le=1)] = 1.0
    issue_cycles: Cycles = 0
    load_rows_per_cycle: Count = 1
    least_row_elements: Count = 1
    overlaps_transfers: bool = True
    packs_taps: bool = True
    reloads_factors: bool = False

    @model_validator(mode="after")
    def _only_arrays_have_folds(self) -> Self:
        if self.weight_buffers > 1 and self.dataflow in ("mac", "cube"):
            raise ValueError(
                f"weight_buffers = 2, set here or by the base, overlaps a systolic array's folds, "
                f'and "{self.dataflow}" has none; set matrix.weight_buffers = 1 as well, or use '
                'the dataflow "ws", "os" or "is"'
            )
        return self

    @model_validator(mode="after")
    def _floats_have_a_rate(self) -> Self:
        if self.format == "int8" and "float16" not in self.rates:
            raise ValueError(
                'format = "int8" says nothing of how fast floats run; set matrix.rates.float16 '
                "as well, such as 0.125 for eight passes"
            )
        return self


class Dma(Table):
    """The DMA engine of one core: a read channel and a write channel."""

    bus_bytes: LineBytes
    burst_beats: Count
    boundary_bytes: Annotated[int, Field(ge=0, le=2**40), BeforeValidator(size_bytes)]  # 0: none
    outstanding_bursts: _InFlight
    read_descriptors: _InFlight
    port: Annotated[Literal["separate", "shared"], Keyword]
    setup_cycles: Cycles
    pipeline_cycles: Delay
    address_interval_cycles: Delay
    read_descriptor_gap_cycles: Cycles
    write_descriptor_gap_cycles: Cycles
    write_burst_gap_cycles: Cycles
    write_buffer_beats: Cycles
    realign_cycles: Cycles
    flush_cycles_per_line: Cycles
    invalidate_cycles_per_line: Cycles
    piece_bytes: Bytes


class L2(Table):
    """The cache that the host and the coherent interfaces share."""

    bytes: Bytes
    hit_cycles: Delay


class Acp(Table):
    """A core's coherent port into the L2."""

    bytes_per_cycle: Bytes
    outstanding_lines: Count


class Cache(Table):
    """A core's private cache."""

    bytes: Bytes
    bytes_per_cycle: Bytes
    hit_cycles: Delay
    outstanding_misses: Count


class Host(Table):
    """The CPU that prepares tiles. Its costs are in accelerator cycles."""

    threads: Annotated[Count, Field(le=limits.CORES)]
    launch_cycles: Cycles
    copy_cycles_per_byte: Amount
    copy_cycles_per_run: Amount
    descriptor_cycles: Amount
    operation_cycles: Rate
    block: Annotated[int | str, BeforeValidator(_block)]
    block_cycles: Cycles
    pass_cycles: Cycles = 0
    start_cycles: Cycles = 0


class Energy(Table):
    """Picojoules for each counted event, at 45 nm. Floats are fp32 unless named."""

    add_pj: Amount
    multiply_pj: Amount
    special_pj: Amount
    float16_factor: Amount
    float8_factor: Amount
    int8_add_pj: Amount
    int8_multiply_pj: Amount
    int32_add_pj: Amount
    int32_multiply_pj: Amount
    integer_divide_multiplies: Amount
    control_pj_per_cycle: Amount
    sram_pj_per_byte: Amount
    sram_size_exponent: Annotated[Amount, Field(le=2)]
    dram_pj_per_byte: Amount
    host_pj_per_cycle: Amount
    sram_leakage_mw_per_mib: Amount
    lane_leakage_mw: Amount


class Area(Table):
    """The sizes of the parts, at 45 nm."""

    int8_add_um2: Rate
    int8_multiply_um2: Rate
    int32_add_um2: Rate
    int32_multiply_um2: Rate
    float16_add_um2: Rate
    float16_multiply_um2: Rate
    float32_add_um2: Rate
    float32_multiply_um2: Rate
    special_multipliers: Amount
    register_um2_per_bit: Amount
    logic_factor: Rate
    control_mm2: Amount
    sram_mm2_per_mib: Amount


class Scaling(Table):
    """For some processes, in nm, what multiplies the figures of the area and energy tables."""

    logic_area: Curve
    logic_energy: Curve
    sram_area: Curve
    sram_energy: Curve


class Hardware(Table):
    """A whole system: cores, the memory they share, and the host."""

    clock_mhz: Rate
    technology_nm: Finite
    cores: Annotated[Count, Field(le=limits.CORES)]
    sram: Annotated[dict[str, Sram], BeforeValidator(_named_srams)] = Field(default_factory=dict)
    scratchpad: Scratchpad  # after `sram`, which its validator reads
    vector: Vector
    matrix: Matrix
    dma: Dma
    memory: Memory
    l2: L2
    acp: Acp
    cache: Cache
    host: Host
    energy: Energy
    area: Area
    scaling: Scaling

    @field_validator("scratchpad", mode="before")
    @classmethod
    def _sized_by_named_srams(cls, table: Any, info: ValidationInfo) -> Any:
        """One scratchpad of their total stands in, so that equal hardware compares equal."""
        sizes = [sram.bytes for sram in info.data.get("sram", {}).values() if not sram.shared]
        if not sizes or not isinstance(table, Mapping):
            return table
        return lowered_keys(table) | {"count": 1, "bytes": min(sum(sizes), 2**40)}

    @field_serializer("scratchpad", mode="wrap")
    def _without_replaced_keys(
        self, scratchpad: Scratchpad, dump: SerializerFunctionWrapHandler
    ) -> dict[str, Any]:
        replaced = () if self.scratchpad_names else REPLACED_BY_NAMED_SRAMS
        return {key: value for key, value in dump(scratchpad).items() if key not in replaced}

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for name in self.sram.keys() & self.scratchpad_names:
            raise ValueError(f"sram.{name}: a core's scratchpad has that name; choose another")
        return self

    @model_validator(mode="after")
    def _process_is_known(self) -> Self:
        for name, curve in self.scaling:
            least_nm, most_nm = min(curve)[0], max(curve)[0]
            if not least_nm <= self.technology_nm <= most_nm:
                raise ValueError(
                    f"technology_nm: should be from {least_nm:g} to {most_nm:g}, not "
                    f"{self.technology_nm:g}; for another process, give scaling.{name} a point there"
                )
        return self

    # It keys the caches of costs, which would otherwise walk all its tables at every look-up.
    @cached_property
    def _identity(self) -> str:
        return self.model_dump_json()

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hardware) and self._identity == other._identity

    def model_copy(self, **options: Any) -> Self:
        """A copy works out its own identity."""
        copy = super().model_copy(**options)
        vars(copy).pop("_identity", None)
        return copy

    @property
    def scratchpad_names(self) -> list[str]:
        """Of the `scratchpad.count` like ones; none if the cores' SRAMs are named."""
        if not all(sram.shared for sram in self.sram.values()):
            return []
        count = self.scratchpad.count
        return [f"scratchpad{n}" for n in range(count)] if count > 1 else ["scratchpad"]

    @property
    def dram_peak_bytes_per_cycle(self) -> float:
        """The DRAM's bandwidth at the accelerator's clock."""
        return self.memory.gigabytes_per_second * 1000 / self.clock_mhz

    @property
    def dram_bytes_per_cycle(self) -> float:
        """What refresh leaves of that."""
        return self.dram_peak_bytes_per_cycle * self.memory.awake_share
