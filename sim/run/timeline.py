"""The timeline that a result carries: the whole run coarsely, and one segment's start exactly."""

import itertools
from collections import defaultdict

from tilespad._support.structure import Opening, TimelineEntry
from tilespad.accel.counters.meters import Measurement, Span, coarsened

_SPANS_IN_ALL = 8000
_SPANS_PER_LANE = (24, 500)  # at least, at most
_MOST_WAITING_SPANS = 4096
_OPENING_CORES = 2
_STEPS_PER_MEMORY = 600


class Timeline:
    """Its size levels off however many tiles and ops there are."""

    def __init__(self) -> None:
        self._lanes: defaultdict[str, list[Span]] = defaultdict(list)
        self._memories: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._longest: tuple[str, int, Measurement, int] | None = None

    def add(self, start: int, measurement: Measurement, first_op: int, name: str) -> None:
        """Append a segment that starts at cycle `start`, and name its first op on the cores."""
        for lane, track in measurement.tracks.items():
            if track.spans:
                spans = self._lanes[lane]
                moved = ((start + begin, start + end, busy) for begin, end, busy in track.spans)
                spans += moved if start else track.spans
                if len(spans) > _MOST_WAITING_SPANS:
                    self._lanes[lane] = coarsened(spans, _MOST_WAITING_SPANS // 4)
        for memory, steps in measurement.occupancy.items():
            self._memories[memory] += [(start + cycle, held) for cycle, held in steps]
        longest = self._longest[2].total.cycles["compute"] if self._longest else -1
        if measurement.total.cycles["compute"] > longest and measurement.occupancy:
            self._longest = (name, start, measurement, first_op)

    def peak_bytes(self, memory: str) -> int:
        """The most that was allocated at once in an on-chip memory."""
        return max((held for _, held in self._memories.get(memory, ())), default=0)

    def to_dict(self) -> TimelineEntry:
        """Lanes of [start, end, busy cycles]."""
        least, most = _SPANS_PER_LANE
        allowed = max(least, min(most, _SPANS_IN_ALL // max(1, len(self._lanes))))
        lanes = {
            lane: list(map(list, coarsened(spans, allowed))) for lane, spans in self._lanes.items()
        }
        memories = {name: _thinned(steps) for name, steps in self._memories.items()}
        return {"lanes": lanes, "opening": self._opening(), "memories": memories}

    def _opening(self) -> Opening | None:
        if self._longest is None:
            return None
        name, start, measurement, op = self._longest
        times = measurement.times[op]
        shown = tuple(f"core{core}." for core in range(_OPENING_CORES))
        tracks = {
            lane: t for lane, t in measurement.tracks.items() if t.spans and lane.startswith(shown)
        }
        # The picture is complete only up to where the first lane's record stops.
        end = min(
            (track.opening[-1][1] for track in tracks.values() if track.opening[-1][1] < track.end),
            default=max(track.end for track in tracks.values()),
        )
        end = min(end, times.end)
        lanes = {
            lane: [[start + a, start + b, busy] for a, b, busy in track.opening if a < end]
            for lane, track in tracks.items()
        }
        return {
            "op": name,
            "start": start + times.first + measurement.tallies[op].cycles["tensor_prep"],
            "end": start + end,
            "lanes": lanes,
        }


def _thinned(steps: list[tuple[int, int]]) -> list[list[int]]:
    """The last of each cycle's steps; where they are many, each stretch has its highest."""
    steps = list(dict(steps).items())
    if len(steps) <= _STEPS_PER_MEMORY:
        return list(map(list, steps))
    quantum = steps[-1][0] // _STEPS_PER_MEMORY + 1
    highest: dict[int, int] = {}
    for (cycle, held), (end, _) in itertools.pairwise(steps):
        for stretch in range(cycle // quantum, (end - 1) // quantum + 1):
            highest[stretch] = max(held, highest.get(stretch, 0))
    return [*([stretch * quantum, held] for stretch, held in highest.items()), list(steps[-1])]
