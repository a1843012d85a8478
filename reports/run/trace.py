"""A run in the Trace Event format, for Perfetto: a track for each unit, a slice for each command."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilespad.reports.common.wording import Document, printable, spoken, title_of

# unit, kind, tile, start, busy cycles, end, bytes moved, DRAM bytes; cycles count from the op's start
Slice = tuple[str, str, int, int, int, int, int, int]
OpSlices = Sequence[tuple[str, int, Sequence[Slice]]]
_BANDWIDTH_SAMPLES = 2000


def trace_bytes(result: Document, ops: OpSlices) -> bytes:
    """The file. Each unit's slices add up to its busy cycles."""
    events = ",\n".join(
        json.dumps(event, separators=(",", ":")) for event in _Trace(result).events(ops)
    )
    return f'{{"displayTimeUnit":"ns","traceEvents":[\n{events}\n]}}\n'.encode()


class _Trace:
    def __init__(self, result: Document) -> None:
        self._result = result
        self._clock_mhz: float = result["hardware"]["clock_mhz"]
        busy = [name for name, unit in result["units"].items() if unit["busy_cycles"]]
        self._tracks = {name: number for number, name in enumerate(["ops", *busy], 2)}
        self._memory_free = 0
        self._sample_cycles = result["cycles"]["total"] // _BANDWIDTH_SAMPLES + 1
        self._memory_busy = [0] * (_BANDWIDTH_SAMPLES + 1)

    def events(self, ops: OpSlices) -> Iterator[dict[str, Any]]:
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
        for op in self._result["ops"]:
            start, cycles = op["start_cycle"], op["cycles"]
            if cycles["total"]:
                yield self._slice("ops", printable(op["name"]), start, cycles["total"], op=op["op"])
                start += cycles["tensor_prep"]
                yield self._counter(
                    "scratchpad", start, allocated_bytes=op["scratchpad_peak_bytes"]
                )
                yield self._counter("scratchpad", start + cycles["compute"], allocated_bytes=0)
        for name, start, slices in ops:
            yield from self._commands(printable(name), start, slices)
        peak = self._result["peaks"]["dram_bytes_per_cycle"]
        for sample, busy in enumerate(self._memory_busy):
            if (cycle := sample * self._sample_cycles) <= self._result["cycles"]["total"]:
                rate = round(peak * busy / self._sample_cycles, 3)
                yield self._counter("DRAM bandwidth", cycle, bytes_per_cycle=rate)

    def _commands(
        self, op: str, op_start: int, slices: Sequence[Slice]
    ) -> Iterator[dict[str, Any]]:
        dram_bytes = dram_cycles = 0
        for unit, kind, tile, start, busy, end, moved_bytes, own_dram_bytes in slices:
            if busy:
                details = {} if unit == "host" else {"tile": tile}
                details |= {"bytes": moved_bytes} if moved_bytes else {}
                yield self._slice(unit, spoken(kind), op_start + start, busy, op=op, **details)
            # Transfers interleave in the DRAM; its track shows each one's share in a single piece.
            dram_bytes += own_dram_bytes
            so_far = math.ceil(dram_bytes / self._result["peaks"]["dram_bytes_per_cycle"] - 1e-6)
            if cycles := so_far - dram_cycles:
                first = max(self._memory_free, op_start + end - cycles)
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
