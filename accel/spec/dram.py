"""The DRAM's description: flat, or a device with channels, banks and rows. docs/model/memories.md explains it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from tilespad._support.errors import quoted, unknown
from tilespad._support.schema import (
    Amount,
    Count,
    Cycles,
    Delay,
    Keyword,
    LineBytes,
    Rate,
    Table,
    lowered,
    one_or_more,
)

FLAT = "flat"
DEVICE_KEYS = ("channels", "clock_ns", "geometry", "timing_clocks", "energy")
_FIELDS = ("column", "channel", "rank", "group", "bank")

_Few = Annotated[Count, Field(le=64)]
_Clocks = Annotated[Amount, Field(le=2**20)]


def _field(name: Any) -> str:
    text = str(lowered(name)).replace(" ", "")
    if text not in _FIELDS and not re.fullmatch(r"column:[1-9]\d{0,6}", text):
        raise ValueError(f'{unknown("field", name, _FIELDS)}, or "column:4" for four bursts')
    return text


class Geometry(Table):
    """What one channel holds, and which addresses go where."""

    ranks: _Few
    bank_groups: _Few
    banks_per_group: _Few
    row_bytes: LineBytes
    burst_bytes: LineBytes
    queue_bursts: Annotated[Count, Field(le=4096)]
    bank_queue_bursts: Annotated[Cycles, Field(le=4096)]
    mapping: Annotated[
        tuple[Annotated[str, BeforeValidator(_field)], ...], BeforeValidator(one_or_more)
    ]
    hashed: bool

    @model_validator(mode="after")
    def _every_address_has_one_place(self) -> Self:
        if self.row_bytes % self.burst_bytes:
            raise ValueError(f"row_bytes should be a multiple of burst_bytes, {self.burst_bytes}")
        for name in _FIELDS:
            if self.mapping.count(name) != 1:
                raise ValueError(
                    f'mapping should name "{name}" once, as in {quoted(list(_FIELDS))}; the lowest '
                    "address bits come first, and the row takes the rest"
                )
        low = [name for name in self.mapping if ":" in name]
        if low and (low != [self.mapping[0]] or self.row_bursts % self.low_bursts):
            raise ValueError(
                f'mapping may start with one "column:N", where N divides the {self.row_bursts} '
                "bursts of a row; move it, or mend N"
            )
        return self

    @property
    def row_bursts(self) -> int:
        """The columns of a row."""
        return self.row_bytes // self.burst_bytes

    @property
    def low_bursts(self) -> int:
        """The columns that the mapping keeps together below all else."""
        return int(self.mapping[0].partition(":")[2] or 1)


class Timing(Table):
    """In the device's clocks, under JEDEC's names without their t."""

    burst: Annotated[Rate, Field(le=2**20)]
    cl: _Clocks
    cwl: _Clocks
    rcd: Annotated[Rate, Field(le=2**20)]
    rp: _Clocks
    ras: _Clocks
    ccd_l: _Clocks
    rrd_s: _Clocks
    rrd_l: _Clocks
    faw: _Clocks
    wtr: _Clocks
    wr: _Clocks
    rtp: _Clocks
    rtrs: _Clocks
    rfc: _Clocks
    refi: Rate

    @model_validator(mode="after")
    def _refresh_leaves_time(self) -> Self:
        if 2 * self.rfc > self.refi:
            raise ValueError("refresh would take over half the time; lower rfc, or raise refi")
        return self


class DeviceEnergy(Table):
    """Inside the chips. `energy.dram_pj_per_byte` adds the pins and the controller."""

    activate_pj: Amount
    read_burst_pj: Amount
    write_burst_pj: Amount
    rank_background_mw: Amount


class Memory(Table):
    """The DRAM that all cores and the host share."""

    device: Annotated[Literal["flat", "ddr4", "lpddr4", "hbm2"], Keyword] = "flat"
    channels: Annotated[Count, Field(le=1024)] | None = None
    clock_ns: Rate | None = None
    geometry: Geometry | None = None
    timing_clocks: Timing | None = None
    energy: DeviceEnergy | None = None
    gigabytes_per_second: Rate = Field(default=None, validate_default=True)
    latency_cycles: Delay
    write_latency_cycles: Delay | None = None
    line_bytes: LineBytes

    @field_validator("gigabytes_per_second", mode="before")
    @classmethod
    def _set_by_the_device(cls, given: Any, info: ValidationInfo) -> Any:
        parts = [info.data.get(key) for key in DEVICE_KEYS[:4]]
        return nominal_gigabytes_per_second(*parts) if given is None and all(parts) else given

    @model_validator(mode="after")
    def _only_a_device_has_parts(self) -> Self:
        for key in DEVICE_KEYS:
            if self.device == FLAT and getattr(self, key) is not None:
                raise ValueError(
                    f'{key} has no effect on a flat DRAM; set memory.device to "ddr4", "lpddr4" '
                    'or "hbm2" as well, or remove it'
                )
            if self.device != FLAT and getattr(self, key) is None:
                raise ValueError(f"{key} is missing; leave it out to get that of {self.device}")
        return self

    @model_serializer(mode="wrap")
    def _without_idle_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        idle = DEVICE_KEYS if self.device == FLAT else ()
        return {key: value for key, value in dump(self).items() if key not in idle}

    @property
    def awake_share(self) -> float:
        """Of the time, what refresh leaves."""
        timing = self.timing_clocks
        return 1 - timing.rfc / timing.refi if timing else 1

    def latency_of(self, *, writing: bool) -> int:
        """Writes take as long as reads unless the description says otherwise."""
        return (writing and self.write_latency_cycles) or self.latency_cycles


def nominal_gigabytes_per_second(*parts: Any) -> float:
    """The peak of so many channels, at this clock, with this geometry and this timing."""
    channels, clock_ns, geometry, timing = parts
    return float(f"{channels * geometry.burst_bytes / (timing.burst * clock_ns):.12g}")
