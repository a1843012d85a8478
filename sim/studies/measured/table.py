"""Reading a table of measured transfers or tile pipelines. docs/reference/measurements.md lists the columns."""

from dataclasses import dataclass
from typing import Any

from tilespad.sim.studies.measured.sheet import MOST_NUMBER, Cells, Sheet

TELLING = ("total_cycles", "row_bytes", "tile_bytes")  # any of these columns marks such a table
_MOST_BYTES = MOST_NUMBER
_MOST_PIECES = 2**20  # rows of a transfer, or tiles of a pipeline
_DMA_COLUMNS = {
    "bus_bytes": "bus_bytes",
    "max_burst_beats": "burst_beats",
    "max_outstanding_bursts": "outstanding_bursts",
}
_MOST_BY_KEY = {"bus_bytes": 2**20, "burst_beats": 2**20, "outstanding_bursts": 4096}


@dataclass(frozen=True)
class Transfer:
    """`rows` descriptors, offered back to back."""

    writing: bool
    start_addr_bytes: int
    rows: int
    row_bytes: int
    stride_bytes: int


@dataclass(frozen=True)
class Pipeline:
    """Tiles that are loaded, computed on in ceil(bytes / bytes_per_cycle) + depth cycles, and stored."""

    input_addr_bytes: tuple[int, ...]
    output_addr_bytes: int
    tensor_bytes: int
    tile_bytes: int
    buffers: int
    overlap: bool
    bytes_per_cycle: int
    depth_cycles: int


@dataclass(frozen=True)
class Measured:
    """One row."""

    id: str
    place: str  # how messages refer to it
    work: Transfer | Pipeline
    hardware: dict[str, Any]  # the keys that its columns give, as tables to lay over a base
    total_cycles: int


def measured_in(sheet: Sheet, *, describes_hardware: bool) -> list[Measured]:
    """Unless `describes_hardware`, the columns for the bus and latency may be left out."""

    def measured(cells: Cells) -> Measured:
        is_pipeline = cells.has("tile_bytes") or cells.has("tensor_bytes")
        work = _pipeline(cells) if is_pipeline else _transfer(cells)
        hardware = _hardware(cells, work, describes_hardware)
        total_cycles = cells.number("total_cycles", most=2**53)
        return Measured(cells.id, cells.place, work, hardware, total_cycles)

    return sheet.each(measured)


def _address(cells: Cells, column: str) -> int:
    return cells.number(column, 0, 2**63) % _MOST_BYTES  # only the low bits matter


def _transfer(cells: Cells) -> Transfer:
    writing = cells.choice("direction", "read", "write") == "write"
    rows = cells.number("rows", most=_MOST_PIECES)
    row_bytes = cells.number("row_bytes", most=_MOST_BYTES // rows)
    stride_bytes = cells.number("stride_bytes", 0) if rows > 1 else 0
    return Transfer(writing, _address(cells, "start_addr_bytes"), rows, row_bytes, stride_bytes)


def _pipeline(cells: Cells) -> Pipeline:
    operands = range(cells.number("operands", most=2))
    tensor_bytes = cells.number("tensor_bytes")
    if cells.choice("compute_mode", "fixed", "lanes") == "fixed":
        bytes_per_cycle, depth_cycles = _MOST_BYTES, cells.number("compute_fixed_cycles") - 1
    else:
        bytes_per_cycle = cells.number("lanes") * cells.number("element_bytes")
        depth_cycles = cells.number("pipeline_depth_cycles", 0)
    return Pipeline(
        tuple(_address(cells, f"in{operand}_addr_bytes") for operand in operands),
        _address(cells, "out_addr_bytes"),
        tensor_bytes,
        cells.number("tile_bytes", -(-tensor_bytes // _MOST_PIECES)),
        cells.number("buffers", most=64),
        cells.choice("schedule", "serial", "single", "double") != "serial",
        bytes_per_cycle,
        depth_cycles,
    )


def _hardware(cells: Cells, work: Transfer | Pipeline, required: bool) -> dict[str, Any]:
    def given(keys: dict[str, str]) -> dict[str, Any]:
        return {
            key: cells.number(column, most=_MOST_BY_KEY.get(key, _MOST_BYTES))
            for column, key in keys.items()
            if required or cells.has(column)
        }

    dma = given(_DMA_COLUMNS)
    if isinstance(work, Transfer):
        latencies = {"latency_cycles": "write_latency_cycles" if work.writing else "latency_cycles"}
    else:
        latencies = {
            "read_latency_cycles": "latency_cycles",
            "write_latency_cycles": "write_latency_cycles",
        }
        if required or cells.has("memory_port"):
            dma["port"] = cells.choice("memory_port", "separate", "shared")
    return {"dma": dma, "memory": given(latencies)}
