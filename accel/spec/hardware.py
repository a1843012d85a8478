"""The hardware description. Values come from presets; docs/hardware.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.schema import (
    Amount,
    Bytes,
    Count,
    Cycles,
    Keyword,
    Rate,
    Table,
    lowered,
    size_bytes,
)
from tilespad.accel.isa.dtypes import dtype_named

_Delay = Annotated[Cycles, Field(gt=0)]
_InFlight = Annotated[Count, Field(le=4096)]
_LineBytes = Annotated[Bytes, Field(le=2**20)]


def _dtype(name: Any) -> str:
    try:
        return dtype_named(name)
    except TilespadError as error:
        raise ValueError(error) from None


def _lane_format(name: str) -> str:
    if name not in ("float16", "float32"):
        raise ValueError(f"should be float16 or float32, not {name}")
    return name


def _block(value: Any) -> int | str:
    if lowered(value) == "auto":
        return "auto"
    size = size_bytes(value)
    if not isinstance(size, int) or size <= 0:
        raise ValueError(f'should be "auto" or a size in bytes above 0, not {quoted(value)}')
    return size


DType = Annotated[str, BeforeValidator(_dtype)]
_Format = Annotated[DType, AfterValidator(_lane_format)]
Gap = Annotated[
    Literal["divide", "integer_divide", "float32_compare", "float32_select", "boolean_reduce"],
    Keyword,
]


class Scratchpad(Table):
    """The scratchpads of one core."""

    count: Annotated[Count, Field(le=1024)]
    bytes: Bytes
    alignment_elements: Count
    buffers: Annotated[Count, Field(le=limits.BUFFERS)]
    bytes_per_cycle: Bytes


class ByClass(Table):
    """Cycles for each class of vector primitive."""

    simple: _Delay
    add: _Delay
    multiply: _Delay
    divide: _Delay
    special: _Delay


class Vector(Table):
    """The vector unit of one core."""

    lanes: Count
    format: _Format
    registers: Annotated[Count, Field(ge=3)]
    types: tuple[DType, ...]
    missing: tuple[Gap, ...]
    interval_cycles: ByClass
    latency_cycles: ByClass


class Matrix(Table):
    """The matrix unit of one core: a systolic array, an engine of dot products, or a cube of them."""

    rows: Count
    cols: Count
    dataflow: Annotated[Literal["ws", "os", "is", "mac", "cube"], Keyword]
    format: _Format
    latency_cycles: Cycles
    weight_buffers: Annotated[Count, Field(le=2)]

    @model_validator(mode="after")
    def _only_arrays_have_folds(self) -> Self:
        if self.weight_buffers > 1 and self.dataflow in ("mac", "cube"):
            raise ValueError(
                f"weight_buffers = 2, set here or by the base, overlaps a systolic array's folds, "
                f'and "{self.dataflow}" has none; set matrix.weight_buffers = 1 as well, or use '
                'the dataflow "ws", "os" or "is"'
            )
        return self


class Dma(Table):
    """The DMA engine of one core: a read channel and a write channel."""

    bus_bytes: _LineBytes
    burst_beats: Count
    boundary_bytes: Bytes
    outstanding_bursts: _InFlight
    read_descriptors: _InFlight
    port: Annotated[Literal["separate", "shared"], Keyword]
    setup_cycles: Cycles
    pipeline_cycles: _Delay
    address_interval_cycles: _Delay
    read_descriptor_gap_cycles: Cycles
    write_descriptor_gap_cycles: Cycles
    write_burst_gap_cycles: Cycles
    write_buffer_beats: Cycles
    realign_cycles: Cycles
    flush_cycles_per_line: Cycles
    invalidate_cycles_per_line: Cycles
    piece_bytes: Bytes


class Memory(Table):
    """The DRAM that all cores and the host share."""

    gigabytes_per_second: Rate
    latency_cycles: _Delay
    write_latency_cycles: _Delay | None = None
    line_bytes: _LineBytes

    def latency_of(self, *, writing: bool) -> int:
        """Writes take as long as reads unless the description says otherwise."""
        return (writing and self.write_latency_cycles) or self.latency_cycles


class L2(Table):
    """The cache that the host and the coherent interfaces share."""

    bytes: Bytes
    hit_cycles: _Delay


class Acp(Table):
    """A core's coherent port into the L2."""

    bytes_per_cycle: Bytes
    outstanding_lines: Count


class Cache(Table):
    """A core's private cache."""

    bytes: Bytes
    bytes_per_cycle: Bytes
    hit_cycles: _Delay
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


class Energy(Table):
    """Picojoules for each counted event."""

    add_pj: Amount
    multiply_pj: Amount
    special_pj: Amount
    float16_factor: Amount
    sram_pj_per_byte: Amount
    sram_size_exponent: Annotated[Amount, Field(le=2)]
    dram_pj_per_byte: Amount
    host_pj_per_cycle: Amount
    sram_leakage_mw_per_mib: Amount
    lane_leakage_mw: Amount


class Hardware(Table):
    """A whole system: cores, the memory they share, and the host."""

    clock_mhz: Rate
    cores: Annotated[Count, Field(le=limits.CORES)]
    scratchpad: Scratchpad
    vector: Vector
    matrix: Matrix
    dma: Dma
    memory: Memory
    l2: L2
    acp: Acp
    cache: Cache
    host: Host
    energy: Energy

    @property
    def dram_bytes_per_cycle(self) -> float:
        """The DRAM's bandwidth at the accelerator's clock."""
        return self.memory.gigabytes_per_second * 1000 / self.clock_mhz
