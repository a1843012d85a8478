"""The command stream: the contract between the tilers and the machine.

Commands name the scratchpad buffers that they read and write, and the machine derives every
dependency from those. Tiles of one shape share their blocks, regions and kernels, so a command
is a few references and the machine works out each cost once.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

from tilespad.accel.isa.dtypes import BYTES, Shape
from tilespad.accel.isa.program import Program


def dense_strides(shape: Shape) -> Shape:
    """The strides, in elements, of a row-major array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def round_up(value: int, multiple: int) -> int:
    """The least multiple that is not below `value`."""
    return -(-value // multiple) * multiple


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A range of one scratchpad."""

    name: str
    scratchpad: int
    offset_bytes: int
    size_bytes: int


@dataclass(eq=False, slots=True)
class Block:
    """An array at the start of a buffer, its rows `pitch` elements apart."""

    buffer: Buffer
    shape: Shape
    dtype: str
    pitch: int
    size_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.size_bytes = math.prod(self.shape[:-1]) * self.pitch * BYTES[self.dtype]


class Gather(NamedTuple):
    """Makes a tensor of [outer, rows, inner] look like [outer, picked, inner]."""

    indices: str
    picked: int
    rows: int
    inner: int


@dataclass(frozen=True, eq=False)
class Region:
    """A strided part of a tensor in memory. Each command gives its first element."""

    tensor: str
    dtype: str
    shape: Shape
    strides: Shape
    pitch: int  # of its rows in the scratchpad
    packed: bool  # the host keeps a contiguous copy of the tile, padding included
    interface: str = "dma"
    gather: Gather | None = None

    @cached_property
    def runs(self) -> tuple[Shape, Shape, int]:
        """The counts and strides of its contiguous runs in the tensor, and a run's length."""
        shape, strides, length = list(self.shape), list(self.strides), 1
        while shape and (strides[-1] == length or shape[-1] == 1):
            if self.gather and length * shape[-1] > self.gather.inner:
                break
            length *= shape.pop()
            strides.pop()
            if self.pitch != self.shape[-1]:
                break
        return tuple(shape), tuple(strides), length

    @cached_property
    def size_bytes(self) -> int:
        """What a transfer moves."""
        row = self.pitch if self.packed else self.shape[-1]
        return math.prod(self.shape[:-1]) * row * BYTES[self.dtype]


class View(NamedTuple):
    """How a unit walks a block: a size and a stride for each loop of its kernel.

    The size is 1 along loops that the operand does not depend on. With `padding`, the block is
    first surrounded by `fill`, and strides that overlap gather windows (img2col).
    """

    shape: Shape
    strides: Shape
    padding: tuple[tuple[int, int], ...] = ()
    fill: float = 0


@dataclass(frozen=True, eq=False)
class VectorKernel:
    """A program, run over the loops of one tile."""

    unit: ClassVar[str] = "vector"
    program: Program
    shape: Shape
    reduced: Shape  # the loops that reductions run over
    lane_loop: int  # the loop that lies along the lanes
    lane_elements: int  # its size with padding, which is computed too
    reads: tuple[View, ...]  # one for each of program.inputs
    writes: tuple[View, ...]


class MatrixLoops(NamedTuple):
    """The loops of a product of [batch, m, k] and [batch, k, n], where k is depth x taps."""

    batch: Shape
    m: Shape
    n: Shape
    depth: Shape
    taps: Shape


@dataclass(frozen=True, eq=False)
class MatrixKernel:
    """The product of two tiles, added to partial sums if it reads a third."""

    unit: ClassVar[str] = "matrix"
    shape: Shape
    loops: MatrixLoops
    dtype: str
    reads: tuple[View, ...]
    writes: tuple[View, ...]

    @property
    def accumulates(self) -> bool:
        """Whether it reads partial sums."""
        return len(self.reads) > 2


Kernel: TypeAlias = VectorKernel | MatrixKernel


@dataclass(slots=True)
class Load:
    """Copy a region of memory into a block."""

    region: Region
    offset: int
    block: Block


@dataclass(slots=True)
class Store:
    """Copy a block into a region of memory."""

    region: Region
    offset: int
    block: Block


@dataclass(slots=True)
class Compute:
    """Run a kernel on blocks."""

    kernel: Kernel
    reads: list[Block]
    writes: list[Block]


Command: TypeAlias = Load | Store | Compute
JobCommands: TypeAlias = Callable[[int], Iterable[Command]]


@dataclass(frozen=True)
class Stage:
    """Independent jobs, each the commands for one output tile. A stage ends before the next."""

    buffers: tuple[Buffer, ...]
    jobs: int
    # Called once for each core, since what is resident differs between them.
    commands: Callable[[], JobCommands]
    stored_elements: int
    interfaces: frozenset[str] = frozenset({"dma"})
    jobs_in_flight: int = 1
    overlap: bool = True
    first_free: bool = False
    resident: tuple[Buffer, ...] = ()  # full before the stage, and still of use after it


class HostWork(NamedTuple):
    """What the host does in one phase."""

    size_bytes: int = 0  # of the data concerned, which is what gets split into blocks
    copied_bytes: int = 0
    runs: int = 0
    descriptors: int = 0
    operations: int = 0

    def plus(self, other: "HostWork") -> "HostWork":
        """Both pieces of work."""
        return HostWork(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Launch:
    """One operator, as the machine sees it."""

    tensor_elements: Mapping[str, int]
    outputs: tuple[str, ...] = ()
    stages: tuple[Stage, ...] = ()
    prep: HostWork = field(default_factory=HostWork)
    finalization: HostWork = field(default_factory=HostWork)
    on_host: HostWork = field(default_factory=HostWork)  # the op itself, if no core can run it
    # Tensors that the host lays out with padded rows: a row's length and its pitch.
    padded_rows: Mapping[str, tuple[int, int]] = field(default_factory=dict)
