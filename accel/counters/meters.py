"""What a run leaves behind: counters for each unit, and a timeline of bounded size."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tilespad.accel.isa.repeats import Visitor

Span = tuple[int, int, int]  # start, end, and the busy cycles between them

_MOST_SPANS = 2048
_COARSE_SPANS = 256
_OPENING_SPANS = 24


def coarsened(spans: list[Span], most: int) -> list[Span]:
    """At most `most` spans: those that end close together merge, keeping their busy cycles."""
    if len(spans) <= most:
        return spans
    origin = spans[0][0]
    if most == 1:
        return [(origin, spans[-1][1], sum([span[2] for span in spans]))]
    quantum = (spans[-1][1] - origin) // most + 1
    merged: list[Span] = []
    cell = -1
    for start, end, busy in spans:
        # Merging by where spans end keeps each merged span about one quantum long.
        if (end - origin) // quantum == cell:
            merged[-1] = (merged[-1][0], end, merged[-1][2] + busy)
        else:
            merged.append((start, end, busy))
            cell = (end - origin) // quantum
    return merged


def kept_for(spans: list[Span], repeats: int) -> list[Span]:
    """Coarsened, if a track that gets them so many times more would have to merge them."""
    is_too_many = (repeats + 1) * len(spans) > _MOST_SPANS
    return coarsened(spans, max(_OPENING_SPANS, _COARSE_SPANS // repeats)) if is_too_many else spans


class Track:
    """When one lane of the timeline was at work. Spans come in order and never overlap."""

    __slots__ = ("_opening", "busy_cycles", "end", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._opening: list[Span] = []
        self.end = self.busy_cycles = 0

    def add(self, start: int, end: int) -> None:
        """Record work; the part that overlaps the previous span is left out."""
        if start < self.end:
            start = self.end
        self.end = end
        self.busy_cycles += end - start
        self.spans.append((start, end, end - start))
        if len(self.spans) > _MOST_SPANS:
            self._coarsen()

    def since(self, end: int, busy_cycles: int) -> list[Span]:
        """The spans added since it had this end and these busy cycles."""
        spans = self.spans[bisect_right(self.spans, end, key=lambda span: span[1]) :]
        if spans and spans[0][0] < end:  # merged with earlier ones
            later_cycles = sum(span[2] for span in spans[1:])
            spans[0] = end, spans[0][1], self.busy_cycles - busy_cycles - later_cycles
        return spans

    def repeat(self, spans: list[Span], period_cycles: int, times: int) -> None:
        """Add earlier spans again, each time a period later.

        Where they are more than it would keep, they merge as others do, and keep their busy cycles.
        """
        if not spans:
            return
        exact = 0 if self._opening else min(times, (_MOST_SPANS - len(self.spans)) // len(spans))
        if exact < times and not self._opening:
            exact = min(times, max(0, -((len(self.spans) - _OPENING_SPANS) // len(spans))))
        self._extend(spans, period_cycles, range(1, exact + 1))
        if exact == times:
            return
        self._opening = self.opening
        (start, _, _), (_, end, _) = spans[0], spans[-1]
        last_cycle = end + times * period_cycles
        each = _COARSE_SPANS * (end - start) // last_cycle
        if each or (together := last_cycle // (_COARSE_SPANS * period_cycles)) < 2:
            self._extend(coarsened(spans, max(1, each)), period_cycles, range(exact + 1, times + 1))
            return
        busy = sum(span[2] for span in spans)
        for first in range(exact + 1, times + 1, together):
            count = min(together, times + 1 - first)
            merged = start, end + (count - 1) * period_cycles, count * busy
            self._extend([merged], period_cycles, range(first, first + 1))

    def _extend(self, spans: list[Span], period_cycles: int, periods: range) -> None:
        for period in periods:
            shift = period * period_cycles
            self.spans += [(start + shift, end + shift, busy) for start, end, busy in spans]
            self.end = self.spans[-1][1]
        self.busy_cycles += len(periods) * sum(span[2] for span in spans)
        if len(self.spans) > _MOST_SPANS:
            self._coarsen()

    def _coarsen(self) -> None:
        self._opening = self.opening
        self.spans = coarsened(self.spans, _COARSE_SPANS)

    @property
    def opening(self) -> list[Span]:
        """The first few spans, exactly as they happened."""
        return self._opening or self.spans[:_OPENING_SPANS]


class Meter:
    """Divides a unit's time into busy cycles and stalls by cause."""

    __slots__ = ("active", "busy_cycles", "since", "stall_cycles")

    def __init__(self, now: int = 0) -> None:
        self.busy_cycles = 0
        self.stall_cycles: defaultdict[str, int] = defaultdict(int)
        self.active = 0
        self.since = now

    def idle_until(self, now: int, cause: str) -> None:
        """Charge the time since the unit last worked to `cause`."""
        self.stall_cycles[cause] += now - self.since
        self.since = now

    def add(self, other: "Meter") -> None:
        """Take in the counts of the time that follows."""
        self.busy_cycles += other.busy_cycles
        self.since += other.since
        for cause, cycles in other.stall_cycles.items():
            self.stall_cycles[cause] += cycles

    def copy(self) -> "Meter":
        """As it is now."""
        twin = Meter()
        twin.add(self)
        return twin

    def gained_since(self, earlier: "Meter") -> "Meter":
        """What to add to an earlier copy."""
        gained = Meter(self.since - earlier.since)
        gained.busy_cycles = self.busy_cycles - earlier.busy_cycles
        for cause, cycles in self.stall_cycles.items():
            if cycles := cycles - earlier.stall_cycles.get(cause, 0):
                gained.stall_cycles[cause] = cycles
        return gained

    def visit(self, state: Visitor) -> None:
        """Its counts, and since when it has worked or waited."""
        state.same(self.active)
        state.counts(self.stall_cycles)
        self.busy_cycles, self.since = state.count(self.busy_cycles), state.stamp(self.since)


class Slice(NamedTuple):
    """One command's share of its unit's busy cycles, for a full trace."""

    op: int
    unit: str
    kind: str
    tile: int
    start: int
    busy_cycles: int
    end: int
    moved_bytes: int = 0
    dram_bytes: int = 0


@dataclass
class Tally:
    """What one op, or several, came to. Its cycles are those that it owns."""

    cycles: Counter[str] = field(default_factory=Counter)  # by phase
    scratchpad_peak_bytes: int = 0
    events: Counter[str] = field(default_factory=Counter)
    operations: Counter[tuple[str, str]] = field(default_factory=Counter)  # by class and format
    read_bytes: Counter[str] = field(default_factory=Counter)  # by memory
    written_bytes: Counter[str] = field(default_factory=Counter)
    # Each unit's cycles at work. The host's count only while the cores wait for it.
    working: Counter[str] = field(default_factory=Counter)
    # The cycles that transfers lost by coming back to a few of the DRAM's banks, by their stride.
    conflicts: Counter[int] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        """Take in another's counts."""
        self.scratchpad_peak_bytes = max(self.scratchpad_peak_bytes, other.scratchpad_peak_bytes)
        for name in _COUNTERS:
            if counts := getattr(other, name):
                getattr(self, name).update(counts)

    def visit(self, state: Visitor) -> None:
        """All its counts."""
        for name in _COUNTERS:
            state.counts(getattr(self, name))


_COUNTERS = [name for name, value in vars(Tally()).items() if isinstance(value, Counter)]


class OpTimes(NamedTuple):
    """When an op ran."""

    first: int  # when anything was first done for it, such as fetching its weights
    start: int  # when its inputs were ready and its own work began
    end: int


@dataclass
class Measurement:
    """One segment's run. Times count from its start."""

    tallies: list[Tally]  # one for each op
    times: list[OpTimes] = field(default_factory=list)
    total: Tally = field(default_factory=Tally)
    meters: dict[str, Meter] = field(default_factory=dict)
    tracks: dict[str, Track] = field(default_factory=dict)
    # The bytes allocated in each on-chip memory (on the fullest core), from each cycle on.
    occupancy: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    slices: list[Slice] | None = None
    skipped_steps: int = 0  # those that repeat others, and were counted without being simulated

    @property
    def total_cycles(self) -> int:
        """All three phases."""
        return self.total.cycles.total()
