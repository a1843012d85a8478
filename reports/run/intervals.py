"""When each op ran, which is not the cycles that it owns once ops overlap."""

import heapq
from collections.abc import Iterable

from tilespad.reports.common.wording import Document


def can_overlap(result: Document) -> bool:
    """Otherwise an op owns exactly the cycles in which it runs."""
    return bool(result["schedule"].get("plan") == "graph")


def interval_of(op: Document) -> tuple[int, int]:
    """From when its own work began to its last cycle + 1. Format 1 has no `span`, nor overlap."""
    start = op["start_cycle"]
    return start, max(start, op["span"][1]) if "span" in op else start + op["cycles"]["total"]


def running_cycles(op: Document) -> int:
    """The length of its interval. A fused op's time is counted in the op that it joins."""
    start, end = interval_of(op)
    return end - start if op["placement"] in ("accelerator", "host") else 0


def is_hidden(op: Document) -> bool:
    """Whether it ran wholly behind other ops, and so owns no cycle."""
    return running_cycles(op) > 0 and not op["cycles"]["total"]


def in_rows(ops: Iterable[Document]) -> list[list[Document]]:
    """The ops that ran, by their start, each in the first row in which it overlaps no other."""
    rows: list[list[Document]] = []
    free: list[int] = []
    taken: list[tuple[int, int]] = []  # until when, and which row
    for op in sorted(filter(running_cycles, ops), key=lambda op: op["start_cycle"]):
        start, end = interval_of(op)
        while taken and taken[0][0] <= start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        row = heapq.heappop(free)
        rows[row].append(op)
        heapq.heappush(taken, (end, row))
    return rows
