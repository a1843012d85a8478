"""A first guess at the values, by differential evolution on a rough formula for a lone transfer.

The formula is the longest of a transfer's limits: beats, addresses, slots, descriptors, flushes
and DRAM. It only chooses where the search starts, and no reported number comes from it. It is
hundreds of times quicker than timing bursts, which pays for looking everywhere.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilespad.sim.studies.measured.parameters import (
    BANDWIDTH,
    BURST,
    BUS,
    FLUSHES,
    LATENCIES,
    OUTSTANDING,
    READ_DESCRIPTORS,
    SETUP,
    Parameter,
    Values,
    columns_of,
)
from tilespad.sim.studies.measured.table import Measured, Transfer

_Array = NDArray[Any]
_LINE, _BOUNDARY = "memory.line_bytes", "dma.boundary_bytes"
_POPULATION, _GENERATIONS, _MOST_ROWS = 64, 130, 112
_SHAPES = {BUS: (1, 128), BURST: (1, 256), _LINE: (16, 128)}  # powers of two


class Guesser:
    """Guesses for the transfers of one table; each call gives another."""

    def __init__(
        self, rows: Sequence[Measured], free: Sequence[Parameter], clock_mhz: float
    ) -> None:
        self._random = np.random.default_rng(0)
        gapless = {parameter.key: 0 for parameter in free if parameter.is_small}
        self._held = itertools.cycle(
            [gapless | {BANDWIDTH: 1}, dict.fromkeys(FLUSHES, 0), {BANDWIDTH: 1}, gapless]
        )
        self._sides = [
            _Side(chosen, writing, clock_mhz)
            for writing in (False, True)
            if (chosen := [row for row in rows[:_MOST_ROWS] if _work(row).writing == writing])
        ]
        searched = {*_SHAPES, _BOUNDARY, OUTSTANDING, READ_DESCRIPTORS}
        self._free = [p for p in free if p.is_cost or p.key in searched]
        # No fixed cost exceeds a whole transfer, and the DRAM allows the fastest one.
        self._most_cycles = max(float(np.quantile(side.cycles, 0.1)) for side in self._sides)
        peak = max(float(np.quantile(side.bytes_per_cycle, 0.95)) for side in self._sides)
        self._least_bandwidth = 0.9 * peak * clock_mhz / 1000

    def guess(self, start: Values) -> tuple[float, Values]:
        """The formula's mean error, and `start` with the keys that the formula knows replaced."""
        genes = self._random.random((_POPULATION, len(self._free)))
        # Flushes, gaps and a slow DRAM pose as each other. A gene that all share never changes,
        # so guesses take turns to rule some out at first.
        held = next(self._held)
        columns = [n for n, parameter in enumerate(self._free) if parameter.key in held]
        genes[:, columns] = [held[self._free[column].key] for column in columns]
        best = self._evolved(start, genes)
        # Then every gene is free again, in a population that keeps most of what was found.
        kept = self._random.random(genes.shape) < 0.7
        kept[:, columns] = self._random.random((_POPULATION, len(columns))) < 0.5
        kept[0] = True
        best = self._evolved(start, np.where(kept, best, self._random.random(genes.shape)))

        found, values = self._values(best[None]), dict(start)
        for parameter in self._free:
            value = float(np.clip(found[parameter.key].item(), parameter.least, parameter.most))
            values[parameter.key] = value if parameter.key == BANDWIDTH else round(value)
        rows = sum(len(side.cycles) for side in self._sides)
        return self._errors(start, best[None]).item() / rows, values

    def _evolved(self, start: Values, genes: _Array) -> Any:
        random, shape = self._random, genes.shape
        errors = self._errors(start, genes)
        for _ in range(_GENERATIONS):
            leaders = np.argsort(errors)[random.integers(_POPULATION // 4, size=_POPULATION)]
            one, other = genes[random.integers(_POPULATION, size=(2, _POPULATION))]
            scale = random.uniform(0.4, 1, (_POPULATION, 1))
            mutants = genes + scale * (genes[leaders] - genes + one - other)
            trials = np.where(
                random.random(shape) < random.random(scale.shape) ** 0.5, mutants, genes
            )
            trials = np.where((trials < 0) | (trials > 1), (genes + trials.clip(0, 1)) / 2, trials)
            found = self._errors(start, trials)
            better = found <= errors
            genes[better], errors[better] = trials[better], found[better]
        return genes[errors.argmin()]

    def _errors(self, start: Values, genes: _Array) -> _Array:
        values = start | self._values(genes)
        return np.asarray(sum(side.errors(values) for side in self._sides))

    def _values(self, genes: _Array) -> Values:
        values = {
            parameter.key: self._decoded(parameter, genes[:, [column]]).astype(np.float32)
            for column, parameter in enumerate(self._free)
        }
        # Short rows fix the sum of set-up and latency long before they fix either. So a latency's
        # gene is that sum, and the set-up's gene is its share.
        latencies = [p for p in self._free if p.key in LATENCIES]
        values[SETUP] *= np.min([values[p.key] - p.least for p in latencies], axis=0)
        return values | {p.key: values[p.key] - values[SETUP] for p in latencies}

    def _decoded(self, parameter: Parameter, gene: Any) -> Any:
        """A gene from 0 to 1 as a value."""
        key = parameter.key
        if key in _SHAPES:
            least, most = np.log2(_SHAPES[key])
            return 2 ** np.floor(least + gene * (most - least + 0.999))
        if key in (OUTSTANDING, READ_DESCRIPTORS):
            return np.round(0.7 * 92**gene)
        if key == _BOUNDARY:
            return 2 ** np.minimum(np.floor(8 + 10 * gene), 12)  # most often AXI's 4 KiB
        if key == BANDWIDTH:
            return self._least_bandwidth * 64**gene
        if key in FLUSHES:
            return np.maximum(200 ** (1.3 * gene - 0.3) - 1, 0)
        if key == SETUP:
            return np.maximum(1.1 * gene - 0.1, 0)
        if key in LATENCIES:
            return parameter.least + gene * self._most_cycles
        return parameter.least + 12 * gene**2


class _Side:
    """The reads, or the writes, as arrays. Values are a column, with a row for each candidate."""

    def __init__(self, rows: Sequence[Measured], writing: bool, clock_mhz: float) -> None:
        works, columns = [_work(row) for row in rows], [columns_of(row) for row in rows]
        self._writing, self._clock_mhz = writing, clock_mhz
        self._columns = {key: np.array([c[key] for c in columns], np.float32) for key in columns[0]}
        self._rows = np.array([work.rows for work in works], np.float32)
        self._row_bytes = np.array([work.row_bytes for work in works], np.float32)
        self._words = np.array([_words_per_row(work) for work in works], np.float32)
        self.cycles = np.array([row.total_cycles for row in rows], np.float32)
        self.bytes_per_cycle = self._rows * self._row_bytes / self.cycles

    def errors(self, fitted: Values) -> Any:
        writing, rows = self._writing, self._rows
        values = fitted | self._columns
        latency = fitted[LATENCIES[writing]] + self._columns.get(LATENCIES[writing], 0)
        pipeline, per_line = values["dma.pipeline_cycles"], values[FLUSHES[writing]]
        beats, lines = self._touched(values[BUS]), self._touched(values[_LINE])

        piece_bytes = np.where(per_line > 0.5, values["dma.piece_bytes"], self._row_bytes)
        pieces = np.ceil(self._row_bytes / piece_bytes, dtype=np.float32)
        share = np.minimum(piece_bytes / self._row_bytes, 1, dtype=np.float32)
        stream = self._stream(values, latency, rows, beats, self._touched(values[_BOUNDARY]))
        if not writing:
            one, each = self._stream(values, latency, 1, beats / pieces), beats / pieces
            rounds, left = _divided(rows * pieces - 1, values[READ_DESCRIPTORS])
            stream = np.maximum(stream, rounds * (latency + one + 2 * pipeline) + left * each + one)
        dram = rows * lines * values[_LINE] * self._clock_mhz / 1000 / values[BANDWIDTH]
        moving = per_line * lines * share + np.maximum(stream, dram)
        # Or the flushes set the pace, up to the last piece or to the full one before it.
        rest = 1 - (pieces - 1) * share
        for flushed, streamed in (
            (rows, rest),
            (rows - rest * (pieces > 1), rest + share * (pieces > 1)),
        ):
            tail = self._stream(values, latency, 1, np.maximum(beats * streamed, 1))
            moving = np.maximum(moving, per_line * lines * flushed + tail)
        cycles = values[SETUP] + latency + (2 + writing) * pipeline - 2 + moving
        return np.abs(np.log(cycles / self.cycles)).sum(axis=-1)

    def _touched(self, word_bytes: Any) -> Any:
        powers = np.log2(word_bytes).round().astype(int).clip(0, self._words.shape[1] - 1)
        return self._words[np.arange(len(self._words)), powers]

    def _stream(
        self, values: Values, latency: Any, count: Any, beats: Any, least_bursts: Any = 1
    ) -> Any:
        """From the first beat to the last, of `count` descriptors of `beats` each."""
        burst, interval = values[BURST], values["dma.address_interval_cycles"]
        side = "write" if self._writing else "read"
        burst_gap = values["dma.write_burst_gap_cycles"] if self._writing else 0
        gaps = (count - 1) * values[f"dma.{side}_descriptor_gap_cycles"]
        each = np.minimum(np.maximum(np.ceil(beats / burst), least_bursts), beats)
        before = count * each - 1  # the bursts before the last one
        last = np.maximum(beats - (each - 1) * burst, 1)
        length = (count * beats - last) / np.maximum(before, 1)
        pace = np.maximum(length + burst_gap, interval)
        rounds, left = _divided(before, values[OUTSTANDING])
        slots = rounds * (latency + length + self._writing) + left * pace
        flowing = np.maximum(before * (length + burst_gap) + gaps, before * interval)
        return np.maximum(slots, flowing) + last


def _divided(count: Any, group: Any) -> tuple[Any, Any]:
    groups = np.floor(count / group)
    return groups, count - groups * group


def _work(row: Measured) -> Transfer:
    assert isinstance(row.work, Transfer)
    return row.work


def _words_per_row(work: Transfer) -> list[float]:
    """How many words of 1, 2, 4, ... bytes a row touches on average."""
    starts = work.start_addr_bytes + np.arange(min(work.rows, 256)) * work.stride_bytes
    ends = starts + work.row_bytes - 1
    return [float(((ends >> power) - (starts >> power) + 1).mean()) for power in range(13)]
