"""A run in the Trace Event format, for Perfetto: a track for each unit, a slice for each command."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilespad.reports.common.wording import Document, printable, spoken, title_of
from tilespad.reports.run.groups import with_group_names
from tilespad.reports.run.intervals import in_rows, running_cycles
from tilespad.reports.run.memories import occupied_srams

# op, unit, kind, tile, start, busy cycles, end, bytes moved, DRAM bytes
Slice = tuple[int, str, str, int, int, int, int, int, int]
# Each segment's ops by their places in the result, its start, and its slices, which count from those.
Segments = Sequence[tuple[Sequence[int], int, Sequence[Slice]]]
_BANDWIDTH_SAMPLES = 2000


def trace_bytes(result: Document, segments: Segments) -> bytes:
    """The file. Each unit's slices add up to its busy cycles."""
    events = ",\n".join(
        json.dumps(event, separators=(",", ":")) for event in _Trace(result).events(segments)
    )
    return f'{{"displayTimeUnit":"ns","traceEvents":[\n{events}\n]}}\n'.encode()


class _Trace:
    def __init__(self, result: Document) -> None:
        self._result = result = with_group_names(result)
        self._clock_mhz: float = result["hardware"]["clock_mhz"]
        self._op_rows = {
            f"ops ({number})" if number > 1 else "ops": ops
            for number, ops in enumerate(in_rows(result["ops"]), 1)
        }
        # No command says what share of a shared SRAM's bandwidth it took, so that has no track.
        untraced = {f"sram.{memory.name}" for memory in occupied_srams(result) if memory.is_shared}
        units = result["units"].items()
        busy = [name for name, unit in units if unit["busy_cycles"] and name not in untraced]
        self._tracks = {name: number for number, name in enumerate([*self._op_rows, *busy], 2)}
        self._memory_free = 0
        self._sample_cycles = result["cycles"]["total"] // _BANDWIDTH_SAMPLES + 1
        self._memory_busy = [0] * (_BANDWIDTH_SAMPLES + 1)

    def events(self, segments: Segments) -> Iterator[dict[str, Any]]:
        yield {
            "ph": "M",
            "pid": 1,
            "name": "process_name",
            "args": {"name": title_of(self._result)},
        }
        for name, track in self._tracks.items():
            for key, args in (
                ("thread_name", {"name": name}),
                ("thread_sort_index", {"sort_index": track}),
            ):
                yield {"ph": "M", "pid": 1, "tid": track, "name": key, "args": args}
        for row, ops in self._op_rows.items():
            for op in ops:
                details = {"op": op["op"], "owned_cycles": op["cycles"]["total"]}
                details |= {"cause": op["cause"]["what"]} if "cause" in op else {}
                name, start = printable(op["name"]), op["start_cycle"]
                yield self._slice(row, name, start, running_cycles(op), **details)
        for memory in occupied_srams(self._result):
            for cycle, size_bytes in memory.levels:
                yield self._counter(printable(memory.name), cycle, allocated_bytes=size_bytes)
        for places, start, slices in segments:
            names = [printable(self._result["ops"][place]["name"]) for place in places]
            yield from self._commands(names, start, slices)
        peak = self._result["peaks"]["dram_bytes_per_cycle"]
        for sample, busy in enumerate(self._memory_busy):
            if (cycle := sample * self._sample_cycles) <= self._result["cycles"]["total"]:
                rate = round(peak * busy / self._sample_cycles, 3)
                yield self._counter("DRAM bandwidth", cycle, bytes_per_cycle=rate)

    def _commands(
        self, names: Sequence[str], origin: int, slices: Sequence[Slice]
    ) -> Iterator[dict[str, Any]]:
        dram_bytes = dram_cycles = 0
        for number, unit, kind, tile, start, busy, end, moved_bytes, own_dram_bytes in slices:
            op = names[number]
            if busy:
                details = {} if unit == "host" else {"tile": tile}
                details |= {"bytes": moved_bytes} if moved_bytes else {}
                yield self._slice(unit, spoken(kind), origin + start, busy, op=op, **details)
            # Transfers interleave in the DRAM; its track shows each one's share in a single piece.
            dram_bytes += own_dram_bytes
            so_far = math.ceil(dram_bytes / self._result["peaks"]["dram_bytes_per_cycle"] - 1e-6)
            if cycles := so_far - dram_cycles:
                first = max(self._memory_free, origin + end - cycles)
                self._occupy_memory(first, first + cycles)
                yield self._slice("memory", kind, first, cycles, op=op, tile=tile)
                dram_cycles = so_far

    def _occupy_memory(self, start: int, end: int) -> None:
        self._memory_free, width = end, self._sample_cycles
        for sample in range(start // width, min(end // width, _BANDWIDTH_SAMPLES) + 1):
            self._memory_busy[sample] += min(end, (sample + 1) * width) - max(start, sample * width)

    def _nanoseconds(self, cycle: int) -> int:
        """Whole, as Perfetto keeps them, so that slices which touch never overlap."""
        return round(1000 * cycle / self._clock_mhz)

    def _slice(
        self, track: str, name: str, start: int, cycles: int, **details: Any
    ) -> dict[str, Any]:
        first, last = self._nanoseconds(start), self._nanoseconds(start + cycles)
        timing = {"ts": first / 1000, "dur": (last - first) / 1000}
        return {
            "ph": "X",
            "pid": 1,
            "tid": self._tracks[track],
            "name": name,
            **timing,
            "args": {"cycles": cycles, **details},
        }

    def _counter(self, name: str, cycle: int, **values: float) -> dict[str, Any]:
        return {
            "ph": "C",
            "pid": 1,
            "name": name,
            "ts": self._nanoseconds(cycle) / 1000,
            "args": values,
        }
