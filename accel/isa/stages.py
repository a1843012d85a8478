"""Stages: the work of the host, the cores and the fetching DMAs, and what each waits for."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tilespad.accel.isa.commands import Buffer, JobCommands
from tilespad.accel.isa.dtypes import Shape


@dataclass(frozen=True, eq=False)
class Home:
    """A range of a tensor's elements that lives on chip. The rest of the tensor is in the DRAM."""

    buffer: Buffer
    dtype: str
    first: int
    end: int
    core: int | None = None  # whose SRAM it is in; None for a shared one
    is_copy: bool = False  # fetched, so the DRAM has these elements too


# By tensor; a view has those of the tensor behind it. A tensor's homes are all in one memory. Those
# that one core can reach hold consecutive ranges, in order.
Homes = Mapping[str, Sequence[Home]]


def home_on(homes: Sequence[Home], core: int | None) -> Home | None:
    """The first that a core can reach. A tensor that is used in place has only one."""
    return next((home for home in homes if home.core in (None, core)), None)


def distinct_buffers(homes: Sequence[Home]) -> list[Buffer]:
    """The address ranges of one tensor's homes. The cores' shards share one."""
    return list({home.buffer.offset_bytes: home.buffer for home in homes}.values())


class HostWork(NamedTuple):
    """What the host does in one stage."""

    size_bytes: int = 0  # of the data concerned, which is what gets split into blocks
    read_bytes: int = 0
    written_bytes: int = 0
    runs: int = 0
    descriptors: int = 0
    operations: int = 0
    launches: int = 0
    # Its copies' walks through tensors: how many, whether they write, and their runs in bytes.
    walks: tuple[tuple[int, bool, tuple[Shape, Shape, int]], ...] = ()
    further_passes: int = 0  # over the rows of what is launched
    starts: int = 0  # of the whole program

    @property
    def copied_bytes(self) -> int:
        """A copy reads and writes each byte; an op's pass over a tensor does one of the two."""
        return (self.read_bytes + self.written_bytes) // 2

    def plus(self, other: "HostWork") -> "HostWork":
        """Both pieces of work."""
        return HostWork(*map(operator.add, self, other))


@dataclass(eq=False, kw_only=True)
class Stage:
    """It starts once all in `waits` have ended. The host's also queue for the host."""

    op: int = 0  # its op's position in the segment
    reads: tuple[str, ...] = ()  # tensors
    writes: tuple[str, ...] = ()
    homes: Homes = field(default_factory=dict)
    waits: list["Stage"] = field(default_factory=list, repr=False)

    @property
    def phase(self) -> str:
        """The phase that its cycles count for."""
        return "compute"

    def homes_used(self) -> Iterator[tuple[Home, bool]]:
        """Each on-chip home that it touches, and whether it writes to it."""
        for name, homes in self.homes.items():
            yield from ((home, name in self.writes) for home in homes)

    def buffers_used(self) -> Iterator[tuple[Buffer, int]]:
        """Each buffer that it holds while it runs, with its core."""
        yield from ()

    def executors(self) -> set[str]:
        """What it must have to itself on the chip."""
        return set()

    def tensors_moved(self) -> Iterable[str]:
        """Those that the chip moves for it."""
        return self.homes

    def likeness(self) -> Hashable:
        """Equal for stages that take the chip through the same cycles; None if that is unknown."""
        return tuple(
            tuple((h.buffer.memory, h.dtype, h.first, h.end, h.core) for h in self.homes.get(n, ()))
            for n in self.tensors_moved()
        )


@dataclass(eq=False, kw_only=True)
class HostStage(Stage):
    """Staging, a launch, or an op that no core can run. A view is one without work."""

    kind: Literal["tensor_prep", "launch", "compute", "finalization"]
    work: HostWork = field(default_factory=HostWork)

    @property
    def phase(self) -> str:
        """A launch is part of the compute phase."""
        return "compute" if self.kind == "launch" else self.kind


@dataclass(eq=False, kw_only=True)
class CoreStage(Stage):
    """Jobs, each the commands for one output tile, on some of the cores."""

    cores: Sequence[int]
    buffers: tuple[Buffer, ...]  # in each of them
    jobs: int
    # Called once for each core, since what is resident differs between them.
    commands: Callable[[], JobCommands]
    tensor_elements: Mapping[str, int]
    stored_elements: int
    steps: int = 1  # a measure of its length, for progress
    # Equal for the same commands on other tensors, given in the order of `tensor_elements`.
    commands_likeness: Callable[[], Hashable] | None = None
    interfaces: frozenset[str] = frozenset({"dma"})
    jobs_in_flight: int = 1
    overlap: bool = True
    takes_turns: bool = False  # kernels also wait for the previous store
    first_free: bool = False
    shares: Sequence[Sequence[int]] = ()  # each core's jobs, unless they are dealt in blocks
    resident: tuple[Buffer, ...] = ()  # full before the stage, and still of use after it

    def buffers_used(self) -> Iterator[tuple[Buffer, int]]:
        """All cores have the same."""
        return ((buffer, core) for core in self.cores for buffer in self.buffers)

    def executors(self) -> set[str]:
        """Its cores."""
        return {f"core {core}" for core in self.cores}

    def tensors_moved(self) -> Iterable[str]:
        """With the op's own temporaries."""
        return self.tensor_elements

    def likeness(self) -> Hashable:
        """Caches remember earlier stages, so one that uses them is like no other."""
        if not self.commands_likeness or self.interfaces - {"dma"}:
            return None
        tensors = tuple((size, name in self.reads) for name, size in self.tensor_elements.items())
        dealing = tuple(self.cores), self.jobs, tuple(self.shares), self.first_free
        rules = self.jobs_in_flight, self.overlap, self.takes_turns
        return super().likeness(), self.commands_likeness(), tensors, dealing, rules


@dataclass(eq=False, kw_only=True)
class Fetch(Stage):
    """Fills its `homes` from the DRAM ahead of their op, in the time that others leave."""

    def homes_used(self) -> Iterator[tuple[Home, bool]]:
        """It reads the tensors, and writes their homes."""
        return ((home, True) for homes in self.homes.values() for home in homes)

    def executors(self) -> set[str]:
        """It may share a DMA with its core's stage, but not with another fetch."""
        return {
            f"the DMA of {home.buffer.memory if home.core is None else f'core {home.core}'}"
            for home, _ in self.homes_used()
        }


@dataclass(frozen=True)
class Segment:
    """The stages between two barriers, in the order of issue. Nothing else runs beside them."""

    stages: Sequence[Stage]
    ops: int = 1
    # The share of each tensor that the L2 serves on first touch.
    l2_hit_shares: Mapping[str, float] = field(default_factory=dict)
    filled: Sequence[Home] = ()  # homes that are full when it starts


def in_turn(stages: Sequence[Stage]) -> Sequence[Stage]:
    """Make each wait for the one before."""
    for earlier, later in itertools.pairwise(stages):
        later.waits.append(earlier)
    return stages


def dealt_in_blocks(jobs: int, cores: int) -> list[range]:
    """A run of neighbouring jobs for each core that gets any."""
    cores = min(cores, jobs)
    return [range(-(-n * jobs // cores), -(-(n + 1) * jobs // cores)) for n in range(cores)]
