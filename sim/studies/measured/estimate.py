"""A row's cycles for many candidate values: quickly, and with a count of the work done."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilespad.accel.cost import transfers
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.studies.measured.parameters import (
    BANDWIDTH,
    PARAMETERS,
    SETUP,
    Values,
    as_tables,
    columns_of,
    combined,
    with_values,
)
from tilespad.sim.studies.measured.replay import CYCLES_AFTER_STATUS, predicted_cycles, region_of
from tilespad.sim.studies.measured.table import Measured, Pipeline, Transfer

# Effort is counted in bursts timed, not in seconds, so that a fit is the same on any machine.
_EFFORT_PER_TRANSFER, _EFFORT_PER_DESCRIPTOR, _EFFORT_PER_LOOKUP = 80, 8, 3
_EFFORT_PER_PIPELINE, _EFFORT_PER_TILE = 2000, 250
_TYPICAL_BURST_BYTES = 64
# Set-up and bandwidth are applied afterwards, so trying them times no burst again.
_CHANNEL_KEYS = {
    direction: [
        p.key
        for p in PARAMETERS
        if p.direction in ("both", direction) and p.key not in (SETUP, BANDWIDTH)
    ]
    for direction in ("read", "write")
}


def direction_of(row: Measured) -> str:
    """Which channels the row uses."""
    if isinstance(row.work, Pipeline):
        return "overlapped"
    return "write" if row.work.writing else "read"


def typical_effort(row: Measured) -> int:
    """About what one estimate of the row takes, before its hardware is known."""
    work = row.work
    if isinstance(work, Transfer):
        bursts = work.rows * work.row_bytes // _TYPICAL_BURST_BYTES
        return _EFFORT_PER_TRANSFER + work.rows * _EFFORT_PER_DESCRIPTOR + bursts
    tiles = -(-work.tensor_bytes // work.tile_bytes)
    return _EFFORT_PER_PIPELINE + tiles * _EFFORT_PER_TILE + work.tile_bytes // 16


class Estimator:
    """Lone transfers skip the event loop; pipelines need it, and so does a DRAM device."""

    def __init__(self, rows: Sequence[Measured], base: Hardware) -> None:
        self.rows = rows
        self.effort = 0
        self.base = base
        self._columns = [columns_of(row) for row in rows]
        self._directions = [direction_of(row) for row in rows]
        self._known: dict[tuple[Any, ...], dict[int, Any]] = {}

    def cycles(self, values: Values, indices: Sequence[int]) -> Iterator[int]:
        """The cycles of the rows at `indices`, each worked out when it is asked for."""
        known = {
            direction: self._known.setdefault((direction, *map(values.get, keys)), {})
            for direction, keys in (*_CHANNEL_KEYS.items(), ("overlapped", sorted(values)))
        }
        bytes_per_cycle = values[BANDWIDTH] * 1000 / self.base.clock_mhz
        built: dict[tuple[Any, ...], Hardware] = {}
        is_simulated = self.base.memory.geometry is not None
        for index in indices:
            row, direction = self.rows[index], self._directions[index]
            found = known["overlapped" if is_simulated else direction]
            self.effort += _EFFORT_PER_LOOKUP
            if is_simulated or isinstance(row.work, Pipeline):
                if index not in found:
                    found[index] = predicted_cycles(with_values(row, values), self.base)
                    self.effort += max(typical_effort(row), _EFFORT_PER_PIPELINE)
                yield found[index]
                continue
            if index not in found:
                columns = self._columns[index]
                if (key := tuple(columns.items())) not in built:
                    built[key] = self._hardware(combined(values, columns))
                found[index] = self._time(row.work, built[key])
            done, stream_cycles, dram_bytes = found[index]
            late = transfers.memory_delay_cycles(stream_cycles, dram_bytes, bytes_per_cycle)
            yield values[SETUP] + done + late - CYCLES_AFTER_STATUS[direction]

    def _hardware(self, values: Values) -> Hardware:
        tables = {
            name: getattr(self.base, name).model_copy(update=keys)
            for name, keys in as_tables(values).items()
        }
        return self.base.model_copy(update=tables)

    def _time(self, work: Transfer, hardware: Hardware) -> tuple[int, int, int]:
        runs = transfers.byte_runs(region_of(work))
        transfer = transfers.Transfers(hardware).get(work.writing, runs, work.start_addr_bytes)
        alone = transfer.alone
        pieces = work.row_bytes // hardware.dma.piece_bytes if transfer.flush_cycles else 0
        descriptors = work.rows * (1 + pieces)
        self.effort += _EFFORT_PER_TRANSFER + descriptors * _EFFORT_PER_DESCRIPTOR + alone.bursts
        return alone.done, alone.data_end - alone.first_beat, transfer.dram_bytes
