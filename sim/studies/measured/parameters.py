"""The hardware keys that calibration fits, and how a set of their values is laid over a row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.studies.measured.table import Measured

Values = dict[str, Any]  # by dotted key

BUS, BURST, OUTSTANDING = "dma.bus_bytes", "dma.burst_beats", "dma.outstanding_bursts"
PORT, SETUP, BANDWIDTH = "dma.port", "dma.setup_cycles", "memory.gigabytes_per_second"
READ_DESCRIPTORS = "dma.read_descriptors"
READ_LATENCY, WRITE_LATENCY = "memory.latency_cycles", "memory.write_latency_cycles"
LATENCIES = (READ_LATENCY, WRITE_LATENCY)
FLUSHES = ("dma.flush_cycles_per_line", "dma.invalidate_cycles_per_line")
_MOST_CYCLES = 2**24


@dataclass(frozen=True)
class Parameter:
    """One key. A search jumps between its `rungs`."""

    key: str
    rungs: tuple[Any, ...]
    direction: str = "both"  # the transfers that it can affect
    is_cost: bool = False  # cycles are piecewise linear in it, or for a rate in its inverse
    least: float = 0
    most: float = _MOST_CYCLES
    only_rungs: bool = False
    usual: tuple[Any, ...] = ()  # of a key that shapes the DMA: values to start a search from
    is_small: bool = False  # a cost that is a few cycles in most designs

    def neighbours(self, value: Any) -> list[Any]:
        """The nearest other values."""
        if self.key == PORT:
            return [rung for rung in self.rungs if rung != value]
        if self.only_rungs:
            return self.jumps(value, 1)
        steps = (value / 1.02, value * 1.02) if self.key == BANDWIDTH else (value - 1, value + 1)
        return [step for step in steps if self.least <= step <= self.most]

    def jumps(self, value: Any, reach: int) -> list[Any]:
        """Up to `reach` rungs on either side."""
        below = [rung for rung in self.rungs if rung < value]
        return below[-reach:] + [rung for rung in self.rungs if rung > value][:reach]


def _powers(least: int, most: int) -> tuple[int, ...]:
    return tuple(2**n for n in range(least.bit_length() - 1, most.bit_length()))


_GAPS, _DELAYS = (0, 1, 2, 4, 8, 16, 32), (1, 8, 32, 64, 128, 256, 512)
_SLOTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
PARAMETERS = (
    Parameter(BUS, _powers(1, 128), only_rungs=True, usual=_powers(4, 64)),
    Parameter(BURST, _powers(1, 1024), least=1, most=2**20, usual=(1, 4, 16, 64, 256)),
    Parameter("dma.boundary_bytes", _powers(128, 2**16), only_rungs=True, usual=(4096,)),
    Parameter(OUTSTANDING, _SLOTS, least=1, most=4096, usual=_powers(1, 32)),
    Parameter(READ_DESCRIPTORS, _SLOTS, "read", least=1, most=4096, usual=(1, 2, 4, 16)),
    Parameter(
        PORT, ("separate", "shared"), "overlapped", only_rungs=True, usual=("separate", "shared")
    ),
    Parameter(SETUP, (0, 8, 32, 128, 512), is_cost=True),
    Parameter("dma.pipeline_cycles", _GAPS[1:], is_cost=True, least=1, is_small=True),
    Parameter("dma.address_interval_cycles", _GAPS[1:], is_cost=True, least=1, is_small=True),
    Parameter("dma.read_descriptor_gap_cycles", _GAPS, "read", is_cost=True, is_small=True),
    Parameter("dma.write_descriptor_gap_cycles", _GAPS, "write", is_cost=True, is_small=True),
    Parameter("dma.write_burst_gap_cycles", _GAPS, "write", is_cost=True, is_small=True),
    Parameter("dma.write_buffer_beats", (0, *_powers(2, 256)), "write"),
    Parameter("dma.realign_cycles", _GAPS, "read", is_cost=True, is_small=True),
    Parameter("dma.flush_cycles_per_line", _GAPS, "read", is_cost=True),
    Parameter("dma.invalidate_cycles_per_line", _GAPS, "write", is_cost=True),
    Parameter("dma.piece_bytes", _powers(128, 2**16), only_rungs=True),
    Parameter(
        BANDWIDTH, (0.5, *_powers(1, 1024)), is_cost=True, least=1e-6, most=1e12, usual=(1024,)
    ),
    Parameter(READ_LATENCY, _DELAYS, "read", is_cost=True, least=1),
    Parameter(WRITE_LATENCY, _DELAYS, "write", is_cost=True, least=1),
    Parameter("memory.line_bytes", _powers(8, 256), only_rungs=True, usual=(32, 64)),
)


def columns_of(row: Measured) -> Values:
    """The keys that a row's own columns give."""
    return {
        f"{table}.{key}": value
        for table, keys in row.hardware.items()
        for key, value in keys.items()
    }


def values_of(hardware: Hardware) -> Values:
    """Every parameter's value in `hardware`."""
    tables = hardware.model_dump()
    values = {p.key: tables[p.key.split(".")[0]][p.key.split(".")[1]] for p in PARAMETERS}
    return values | {WRITE_LATENCY: hardware.memory.latency_of(writing=True)}


def as_tables(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as tables to lay over a base."""
    tables: dict[str, Any] = {"dma": {}, "memory": {}}
    for dotted, value in values.items():
        table, key = dotted.split(".")
        tables[table][key] = value
    return tables


def combined(values: Values, columns: Values) -> Values:
    """A column replaces a fitted value, except that a fitted latency is added to its column."""
    # An added latency of 0 may be for the direction that this row does not use.
    valid = values | {key: max(values[key], 1) for key in LATENCIES}
    return valid | {
        key: value + values[key] if key in LATENCIES else value for key, value in columns.items()
    }


def with_values(row: Measured, values: Values) -> Measured:
    """The row, as if its columns gave the fitted values too."""
    return replace(row, hardware=as_tables(combined(values, columns_of(row))))
