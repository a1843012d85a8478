"""What the timeline says of each op beyond its span: what it held in memory, and its errands."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilespad._support.structure import ContentEntry, TimelineEntry
from tilespad.accel.counters.meters import Measurement
from tilespad.accel.counters.tracks import is_detailed
from tilespad.accel.isa.commands import Buffer
from tilespad.sim.graph.nodes import Node

_MOST_BLOCKS = 16_000
_LARGEST_BRIDGED_BYTES = 256  # a smaller gap between buffers is their alignment


class Contents:
    """The shared SRAMs', and the first core's."""

    def __init__(self) -> None:
        self._blocks: list[tuple[str, Node, ContentEntry]] = []
        self._errands: list[tuple[str, Node, int, int]] = []

    def add(self, start: int, measurement: Measurement, nodes: Sequence[Node]) -> None:
        """Append a segment that starts at cycle `start`, given each of its ops' first node."""
        self._errands += [
            (lane, nodes[op], start + first, start + end)
            for lane, op, first, end in measurement.errands
            if first < end and is_detailed(lane)
        ]
        for op, kind, buffers, first, end in measurement.tenancies:
            for memory, address, size_bytes in _ranges(buffers) if first < end else ():
                block: ContentEntry = {
                    "kind": kind,
                    "op": 0,
                    "span": [start + first, start + end],
                    "address": address,
                    "bytes": size_bytes,
                }
                if kind != "tiles":
                    block["tensor"] = buffers[0].name
                self._blocks.append((memory, nodes[op], block))

    def added_to(self, timeline: TimelineEntry, positions: Mapping[Node, int]) -> TimelineEntry:
        """Given each node's place among the result's ops. Of too many blocks, the largest stay."""
        blocks = heapq.nlargest(_MOST_BLOCKS, self._blocks, key=lambda block: _area(block[2]))
        by_memory: defaultdict[str, list[ContentEntry]] = defaultdict(list)
        for memory, node, block in sorted(
            blocks, key=lambda b: (b[2]["span"], b[0], b[2]["address"])
        ):
            by_memory[memory].append(block | {"op": positions[node]})
        errands: defaultdict[str, list[list[int]]] = defaultdict(list)
        for lane, node, first, end in self._errands:
            errands[lane].append([first, end, positions[node]])
        return {**timeline, "contents": dict(by_memory), "errands": dict(errands)}


def _area(block: ContentEntry) -> int:
    first, end = block["span"]
    return block["bytes"] * (end - first)


def _ranges(buffers: Iterable[Buffer]) -> Iterator[tuple[str, int, int]]:
    """Neighbours together, by memory, address and size."""
    ranges: list[tuple[str, int, int]] = []
    for memory, start, size_bytes in sorted(
        (b.memory, b.offset_bytes, b.size_bytes) for b in buffers
    ):
        if ranges and ranges[-1][0] == memory and start - ranges[-1][2] <= _LARGEST_BRIDGED_BYTES:
            ranges[-1] = memory, ranges[-1][1], start + size_bytes
        else:
            ranges.append((memory, start, start + size_bytes))
    return ((memory, start, end - start) for memory, start, end in ranges)
