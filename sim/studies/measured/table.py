"""Reading a table of measured transfers or tile pipelines. docs/calibration.md lists the columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilespad._support.errors import TilespadError, located, unknown
from tilespad._support.spreadsheet import Row, read_rows, whole_number

_MOST_BYTES = 2**30
_MOST_PIECES = 2**20  # rows of a transfer, or tiles of a pipeline
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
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


class _Cells:
    """One row's cells by column, checked as they are asked for."""

    def __init__(self, header: Sequence[str], row: Row) -> None:
        self._header = header
        self._cells = dict(zip(header, row.cells, strict=False))
        if any(row.cells[len(header) :]):
            raise TilespadError(
                f"has {len(row.cells)} cells under {len(header)} columns; remove the stray one"
            )

    def has(self, column: str) -> bool:
        return column in self._header

    def text(self, column: str) -> str:
        if not self.has(column):
            raise TilespadError(
                f"the column {column} is missing; add it to the header and the rows"
            )
        if not self._cells.get(column):
            raise TilespadError(f"column {column}: is empty; fill it in")
        return self._cells[column]

    def number(self, column: str, least: int = 1, most: int = _MOST_BYTES) -> int:
        text = self.text(column)
        with located(f"column {column}"):
            value = whole_number(text)
            if not least <= value <= most:
                raise TilespadError(f"{value} should be from {least} to {most}")
        return value

    def address(self, column: str) -> int:
        return self.number(column, 0, 2**63) % _MOST_BYTES  # only the low bits matter

    def choice(self, column: str, *choices: str) -> str:
        if (text := self.text(column).lower()) not in choices:
            raise TilespadError(f"column {column}: {unknown('value', text, choices)}")
        return text


def read_measured(path: Path, *, describes_hardware: bool) -> list[Measured]:
    """The rows. Unless `describes_hardware`, the columns for the bus and latency may be left out."""
    rows = read_rows(path)
    headers = ([re.sub(r"[\s-]+", "_", cell.lower()) for cell in row.cells] for row in rows)
    keys = {"total_cycles", "row_bytes", "tile_bytes"}
    start, header = next(((n, h) for n, h in enumerate(headers) if keys & set(h)), (len(rows), []))
    body = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
    if body and not re.search(r"\d", "".join(body[0].cells)) and len(body) > 1:
        del body[0]  # units under the header
    if body and _SUMMARY.fullmatch(body[-1].cells[0]):
        del body[-1]
    if not body:
        raise TilespadError(
            f"{path}: no measurements; it needs a header with the column total_cycles, and rows below"
        )
    for column in header:
        if column and header.count(column) > 1:
            raise TilespadError(
                f"{path}: line {rows[start].line}: the column {column} stands twice; keep one"
            )
    measured = []
    for row in body:
        name = dict(zip(header, row.cells, strict=False)).get("id")
        place = f"{path}: line {row.line}" + (f" (row {name})" if name else "")
        with located(place):
            cells = _Cells(header, row)
            is_pipeline = cells.has("tile_bytes") or cells.has("tensor_bytes")
            work = _pipeline(cells) if is_pipeline else _transfer(cells)
            hardware = _hardware(cells, work, describes_hardware)
            total_cycles = cells.number("total_cycles", most=2**53)
        measured.append(Measured(name or f"line {row.line}", place, work, hardware, total_cycles))
    return measured


def _transfer(cells: _Cells) -> Transfer:
    writing = cells.choice("direction", "read", "write") == "write"
    rows = cells.number("rows", most=_MOST_PIECES)
    row_bytes = cells.number("row_bytes", most=_MOST_BYTES // rows)
    stride_bytes = cells.number("stride_bytes", 0) if rows > 1 else 0
    return Transfer(writing, cells.address("start_addr_bytes"), rows, row_bytes, stride_bytes)


def _pipeline(cells: _Cells) -> Pipeline:
    operands = range(cells.number("operands", most=2))
    tensor_bytes = cells.number("tensor_bytes")
    if cells.choice("compute_mode", "fixed", "lanes") == "fixed":
        bytes_per_cycle, depth_cycles = _MOST_BYTES, cells.number("compute_fixed_cycles") - 1
    else:
        bytes_per_cycle = cells.number("lanes") * cells.number("element_bytes")
        depth_cycles = cells.number("pipeline_depth_cycles", 0)
    return Pipeline(
        tuple(cells.address(f"in{operand}_addr_bytes") for operand in operands),
        cells.address("out_addr_bytes"),
        tensor_bytes,
        cells.number("tile_bytes", -(-tensor_bytes // _MOST_PIECES)),
        cells.number("buffers", most=64),
        cells.choice("schedule", "serial", "single", "double") != "serial",
        bytes_per_cycle,
        depth_cycles,
    )


def _hardware(cells: _Cells, work: Transfer | Pipeline, required: bool) -> dict[str, Any]:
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
