"""The timeline that a result carries: the whole run coarsely, and one op's start exactly."""

from collections import defaultdict
from typing import Any

from tilespad.accel.counters.meters import Measurement, Span, coarsened

_SPANS_IN_ALL = 8000
_SPANS_PER_LANE = (24, 500)  # at least, at most
_MOST_WAITING_SPANS = 4096
_OPENING_CORES = 2


class Timeline:
    """Its size levels off however many tiles and ops there are."""

    def __init__(self) -> None:
        self._lanes: defaultdict[str, list[Span]] = defaultdict(list)
        self._longest: tuple[str, int, Measurement] | None = None

    def add(self, name: str, start: int, measurement: Measurement) -> None:
        """Append an op that starts at cycle `start`."""
        for lane, track in measurement.tracks.items():
            if track.spans:
                spans = self._lanes[lane]
                spans += [(start + begin, start + end, busy) for begin, end, busy in track.spans]
                if len(spans) > _MOST_WAITING_SPANS:
                    self._lanes[lane] = coarsened(spans, _MOST_WAITING_SPANS // 4)
        is_longest = (
            not self._longest or measurement.compute_cycles > self._longest[2].compute_cycles
        )
        if is_longest and measurement.scratchpad_peak_bytes:
            self._longest = (name, start, measurement)

    def to_dict(self) -> dict[str, Any]:
        """Lanes of [start, end, busy cycles]."""
        least, most = _SPANS_PER_LANE
        allowed = max(least, min(most, _SPANS_IN_ALL // max(1, len(self._lanes))))
        lanes = {
            lane: list(map(list, coarsened(spans, allowed))) for lane, spans in self._lanes.items()
        }
        return {"lanes": lanes, "opening": self._opening()}

    def _opening(self) -> dict[str, Any] | None:
        if self._longest is None:
            return None
        name, start, measurement = self._longest
        shown = tuple(f"core{core}." for core in range(_OPENING_CORES))
        tracks = {
            lane: t for lane, t in measurement.tracks.items() if t.spans and lane.startswith(shown)
        }
        # The picture is complete only up to where the first lane's record stops.
        end = min(
            (track.opening[-1][1] for track in tracks.values() if track.opening[-1][1] < track.end),
            default=max(track.end for track in tracks.values()),
        )
        lanes = {
            lane: [[start + a, start + b, busy] for a, b, busy in track.opening if a < end]
            for lane, track in tracks.items()
        }
        return {
            "op": name,
            "start": start + measurement.prep_cycles,
            "end": start + end,
            "lanes": lanes,
        }
