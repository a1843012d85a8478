"""The timeline that a result carries: the whole run coarsely, and each stage's start exactly."""

import itertools
from collections import defaultdict
from weakref import WeakKeyDictionary

from tilespad._support.structure import LaneDetail, Opening, TimelineEntry
from tilespad.accel.counters.meters import Measurement
from tilespad.accel.counters.tracks import DETAILED_CORES, Track, is_detailed

_SPANS_IN_ALL = 8000
_SPANS_PER_LANE = (24, 500)  # at least, at most
_DETAILS_IN_ALL = 40_000
_OPENING_SPANS = 24
_MOST_COPIED_ENTRIES = 4  # of a segment that recurs; more are referred to
_STEPS_PER_MEMORY = 600


class Timeline:
    """Its size levels off however many tiles there are."""

    def __init__(self) -> None:
        self._tracks: dict[str, Track] = {}
        self._first_starts: WeakKeyDictionary[Measurement, int] = WeakKeyDictionary()
        self._memories: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._longest: tuple[str, int, Measurement, int] | None = None

    def add(self, start: int, measurement: Measurement, first_op: int, name: str) -> None:
        """Append a segment that starts at cycle `start`, and name its first op on the cores."""
        earlier = self._first_starts.setdefault(measurement, start)
        for lane, track in measurement.tracks.items():
            if not track.entries:
                continue
            whole = self._tracks.get(lane) or self._tracks.setdefault(lane, Track(lane))
            if earlier < start and len(track.entries) > _MOST_COPIED_ENTRIES:
                work = earlier + track.entries[0][0], earlier + track.end, track.busy_cycles
                whole.begin()
                whole.repeat(work, start - earlier)
            else:
                whole.extend(track, start)
        for memory, steps in measurement.occupancy.items():
            self._memories[memory] += [(start + cycle, held) for cycle, held in steps]
        longest = self._longest[2].total.cycles["compute"] if self._longest else -1
        if measurement.total.cycles["compute"] > longest and measurement.occupancy:
            self._longest = (name, start, measurement, first_op)

    def peak_bytes(self, memory: str) -> int:
        """The most that was allocated at once in an on-chip memory."""
        return max((held for _, held in self._memories.get(memory, ())), default=0)

    def to_dict(self) -> TimelineEntry:
        """docs/reference/results.md describes its keys."""
        least, most = _SPANS_PER_LANE
        allowed = max(least, min(most, _SPANS_IN_ALL // max(1, len(self._tracks))))
        lanes = {lane: list(map(list, t.spans(allowed))) for lane, t in self._tracks.items()}
        memories = {name: _thinned(steps) for name, steps in self._memories.items()}
        return {
            "lanes": lanes,
            "opening": self._opening(),
            "memories": memories,
            "detail": self._detail(),
        }

    def _detail(self) -> dict[str, LaneDetail]:
        """Each lane gets an equal share of what the shorter ones leave."""
        tracks = {lane: track for lane, track in self._tracks.items() if is_detailed(lane)}
        detail, room = {}, _DETAILS_IN_ALL
        for done, lane in enumerate(sorted(tracks, key=lambda lane: len(tracks[lane].entries))):
            entries = tracks[lane].commands() or tracks[lane].thinned(room // (len(tracks) - done))
            room -= len(entries)
            lists = detail[lane] = LaneDetail(commands=[], merged=[], repeats=[])
            for start, end, busy, size_bytes, period in entries:
                if period:
                    lists["repeats"].append([start, end, busy, period])
                elif size_bytes is None:
                    lists["merged"].append([start, end, busy])
                else:
                    lists["commands"].append([start, end, size_bytes])
        return {lane: detail[lane] for lane in tracks}

    def _opening(self) -> Opening | None:
        if self._longest is None:
            return None
        name, start, measurement, op = self._longest
        times = measurement.times[op]
        tracks = {
            lane: track
            for lane, track in measurement.tracks.items()
            if track.entries and lane.startswith(DETAILED_CORES)
        }
        openings = {
            lane: list(itertools.islice(track.unrolled(), _OPENING_SPANS))
            for lane, track in tracks.items()
        }
        # The picture is complete only up to where the first lane's record stops.
        end = min(
            (last for lane, some in openings.items() if (last := some[-1][1]) < tracks[lane].end),
            default=max(track.end for track in tracks.values()),
        )
        end = min(end, times.end)
        lanes = {
            lane: [[start + a, start + b, busy] for a, b, busy, _, _ in entries if a < end]
            for lane, entries in openings.items()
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
