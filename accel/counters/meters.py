"""What a run leaves behind: counters for each unit and each op."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilespad.accel.counters.tracks import Track
from tilespad.accel.isa.commands import Buffer, Kernel
from tilespad.accel.isa.repeats import Visitor

# Where bytes also come from and go to. No SRAM can have such a name.
HOST, CACHES = "the host", "the caches"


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


class TransferKind(NamedTuple):
    """What a transfer's time depends on."""

    is_load: bool
    way: str  # a coherent interface, or else the memory that has most of its bytes
    runs: int
    run_bytes: int


@dataclass
class Tally:
    """What one op, or several, came to. Its cycles are those that it owns."""

    cycles: Counter[str] = field(default_factory=Counter)  # by phase
    scratchpad_peak_bytes: int = 0
    events: Counter[str] = field(default_factory=Counter)
    operations: Counter[tuple[str, str]] = field(default_factory=Counter)  # by class and format
    read_bytes: Counter[str] = field(default_factory=Counter)  # by memory
    written_bytes: Counter[str] = field(default_factory=Counter)
    moved_bytes: Counter[tuple[str, str]] = field(default_factory=Counter)  # from and to
    # Each unit's cycles at work. The host's count only while the cores wait for it.
    working: Counter[str] = field(default_factory=Counter)
    # The cycles that transfers lost by coming back to a few of the DRAM's banks, by their stride.
    conflicts: Counter[int] = field(default_factory=Counter)
    transfers: Counter[TransferKind] = field(default_factory=Counter)  # an op's without its fetch
    # Their cycles. Like kernels of two runs are not equal.
    kernels: Counter[Kernel] = field(default_factory=Counter, compare=False)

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


class Tenancy(NamedTuple):
    """Ranges of the shared SRAMs or the first core's, and when they were held."""

    op: int
    kind: str  # "tiles" for a stage's buffers; a home is "kept" or "fetched"
    buffers: Sequence[Buffer]
    start: int
    end: int


@dataclass(eq=False)
class Measurement:
    """One segment's run. Times count from its start."""

    tallies: list[Tally]  # one for each op
    times: list[OpTimes] = field(default_factory=list)
    total: Tally = field(default_factory=Tally)
    meters: dict[str, Meter] = field(default_factory=dict)
    tracks: dict[str, Track] = field(default_factory=dict)
    # The bytes allocated in each on-chip memory (on the fullest core), from each cycle on.
    occupancy: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    tenancies: list[Tenancy] = field(default_factory=list)
    # Where ops overlap: a lane of the host or of a fetch, the op that it worked for, from and until.
    errands: list[tuple[str, int, int, int]] = field(default_factory=list)
    slices: list[Slice] | None = None
    skipped_steps: int = 0  # those that repeat others, and were counted without being simulated

    @property
    def total_cycles(self) -> int:
        """All three phases."""
        return self.total.cycles.total()
