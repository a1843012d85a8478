"""When each lane of the timeline was at work, in a record of bounded size."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

Span = tuple[int, int, int]  # start, end, and the busy cycles between them
# A span, its bytes if it is one command, and the period if it repeats what was that much earlier.
Entry = tuple[int, int, int, int | None, int]

DETAILED_CORES = ("core0.", "core1.")
_MOST_DETAILED_ENTRIES = 8192
_MOST_OTHER_ENTRIES = 1024
_MOST_ENTRIES_PER_STAGE = 2048
_EXACT_SHARE = 0.75  # of a stage's entries; the others sum up its rest
_END = itemgetter(1)


def is_detailed(lane: str) -> bool:
    """Whether it keeps the first commands of every stage."""
    return lane.startswith(DETAILED_CORES) or not lane.startswith("core")


class Track:
    """One lane. Its entries come in order and never overlap, and their busy cycles are exact."""

    __slots__ = ("_beginnings", "_limit", "_most", "busy_cycles", "end", "entries")

    def __init__(self, lane: str) -> None:
        self.entries: list[Entry] = []
        self.end = self.busy_cycles = 0
        self._beginnings: list[int] | None = [] if is_detailed(lane) else None
        self._most = _MOST_DETAILED_ENTRIES if is_detailed(lane) else _MOST_OTHER_ENTRIES
        self._limit = 2 * min(self._most, _MOST_ENTRIES_PER_STAGE)

    def begin(self) -> None:
        """What follows is another stage's."""
        if self._beginnings is not None:
            self._beginnings.append(self.end)

    def add(self, start: int, end: int, size_bytes: int = 0) -> None:
        """Record a command; the part that overlaps the previous one is left out."""
        if start < self.end:
            start = self.end
        self.end = end
        if start < end:
            self.busy_cycles += end - start
            self.entries.append((start, end, end - start, size_bytes, 0))
            if len(self.entries) > self._limit:
                self._make_room()

    def since(self, end: int, busy_cycles: int) -> Span | None:
        """The work, if any, since it had this end and these busy cycles."""
        if busy_cycles == self.busy_cycles:
            return None
        first = self.entries[bisect_right(self.entries, end, key=_END)]
        return max(end, first[0]), self.end, self.busy_cycles - busy_cycles

    def repeat(self, work: Span, period_cycles: int, times: int = 1) -> None:
        """Add earlier work again, each time a period later."""
        start, end, busy = work
        start, self.end = max(self.end, start + period_cycles), end + times * period_cycles
        self.busy_cycles += times * busy
        self.entries.append((start, self.end, times * busy, None, period_cycles))
        if len(self.entries) > self._limit:
            self._make_room()

    def extend(self, later: "Track", shift: int) -> None:
        """Add another's work, this many cycles later."""
        if self._beginnings is not None:
            self._beginnings += [self.end, *(shift + cycle for cycle in later._beginnings or ())]
        self.entries += [(a + shift, b + shift, c, d, e) for a, b, c, d, e in later.entries]
        self.end = later.end + shift
        self.busy_cycles += later.busy_cycles
        if len(self.entries) > self._limit:
            self._make_room()

    def unrolled(self, first: int = 0, last: int | None = None) -> Iterator[Entry]:
        """The entries between two cycles, with every repeat spelt out."""
        last = self.end if last is None else last
        for index in range(bisect_right(self.entries, first, key=_END), len(self.entries)):
            start, end, _, _, period = entry = self.entries[index]
            if start >= last:
                return
            if not period:
                yield entry
                continue
            skipped = max(0, first - start) // period
            for shift in range((skipped + 1) * period, min(end, last) - start + period, period):
                window = max(first, start - period + shift), min(last, end, start + shift)
                for a, b, busy, size_bytes, _ in self.unrolled(*(c - shift for c in window)):
                    yield a + shift, b + shift, busy, size_bytes, 0

    def commands(self, most: int = _MOST_ENTRIES_PER_STAGE) -> list[Entry] | None:
        """Every one, if they are at most so many and none has been merged."""
        if len(self.entries) > most:
            return None
        found = list(itertools.islice(self.unrolled(), most + 1))
        is_exact = all(entry[3] is not None for entry in found)
        return found if is_exact and len(found) <= most else None

    def spans(self, most: int) -> list[Span]:
        """About `most` at most. A long repeat is cut into pieces, so that its pace shows."""
        if (entries := self.commands(most)) is None:
            entries = list(self._cut(self.end // most + 1))
        return [entry[:3] for entry in _coarsened(entries, most)]

    def thinned(self, most: int) -> list[Entry]:
        """Each stage keeps its first entries, and the longer ones more of them."""
        cuts = {bisect_right(self.entries, cycle, key=_END) for cycle in self._beginnings or ()}
        edges = sorted(cuts | {0, len(self.entries)})
        counts = np.diff(edges)
        kept = np.minimum(counts, _MOST_ENTRIES_PER_STAGE)
        if kept.sum() > most:
            pairs = itertools.pairwise(edges)
            cycles = np.array(
                [self.entries[b - 1][1] - self.entries[a][0] for a, b in pairs], float
            )
            weights = 1 + len(counts) * cycles / max(1, self.end)

            def allowances(scale: int) -> Any:
                return np.clip(scale * weights, 1, kept).astype(int)

            kept = allowances(
                bisect_left(range(1, most), True, key=lambda n: allowances(n).sum() > most)
            )
        entries: list[Entry] = []
        done = 0
        for stage in np.flatnonzero(kept < counts).tolist():
            allowed = int(kept[stage])
            rest = edges[stage] + (exact := int(_EXACT_SHARE * allowed))
            entries += self.entries[done:rest]
            done = edges[stage + 1]
            entries += _coarsened(self.entries[rest:done], allowed - exact)
        return entries + self.entries[done:]

    def _make_room(self) -> None:
        self.entries = self.thinned(self._most)
        self._limit = max(self._limit, 2 * len(self.entries))

    def _cut(self, quantum: int) -> Iterator[Entry]:
        before = list(itertools.accumulate((entry[2] for entry in self.entries), initial=0))

        def busy_until(cycle: int) -> int:
            index = bisect_right(self.entries, cycle, key=_END)
            if index == len(self.entries) or cycle <= self.entries[index][0]:
                return before[index]
            start, end, busy, _, period = self.entries[index]
            if not period:
                return before[index] + busy * (cycle - start) // (end - start)
            periods, rest = divmod(cycle - start, period)
            each = before[index] - busy_until(start - period)
            return (periods + 1) * each + busy_until(start - period + rest)

        for index, (start, end, busy, _, period) in enumerate(self.entries):
            step = quantum - quantum % period if 0 < period <= quantum else quantum
            first, done = start, 0
            for last in range(start + step, end, step) if period else ():
                # A merged source blurs the shares, but never the sum.
                least, most = max(done, busy - (end - last)), min(busy, done + last - first)
                so_far = min(max(least, busy_until(last) - before[index]), most)
                if so_far > done:
                    yield first, last, so_far - done, None, 0
                first, done = last, so_far
            yield first, end, busy - done, None, 0


def _coarsened(entries: Sequence[Entry], most: int) -> list[Entry]:
    """About `most` at most: those that end close together merge. A long repeat stays as it is."""
    if len(entries) <= most:
        return list(entries)
    origin = entries[0][0]
    quantum = (entries[-1][1] - origin) // most + 1
    merged: list[Entry] = []
    cell = -1
    for entry in entries:
        start, end, busy, _, period = entry
        # Merging by where they end keeps each merged one about a quantum long.
        if period and end - start > quantum:
            merged.append(entry)
            cell = -1
        elif (end - origin) // quantum == cell:
            merged[-1] = (merged[-1][0], end, merged[-1][2] + busy, None, 0)
        else:
            merged.append(entry)
            cell = (end - origin) // quantum
    return merged
