"""A candidate's cycles, from compiled code that keeps time and counts nothing else.

It follows the machine's rules for the plain case, and gives None for any other. Only the search
uses it: what a run reports comes from the machine.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilespad.accel import compiled
from tilespad.accel.cost.host import host_time
from tilespad.accel.cost.kernels import UNITS
from tilespad.accel.isa.dtypes import NIBBLES, Shape
from tilespad.accel.machine.arbiter import can_contend
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.batch import EXACT_CYCLES, Batch
from tilespad.tiling.launch import launch_work
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Step

# Past these, the machine is likely to be quicker, as it skips what repeats.
_MOST_STEPS = 100_000
_MOST_BURSTS = 2**24
_MOST_TILE_ELEMENTS = 2**24  # since bursts are counted only after each transfer


class _Step(NamedTuple):
    reads: Shape
    writes: Shape
    loaded: Shape
    stored: Shape
    unit: int  # -1 without a kernel


class Setup(NamedTuple):
    """What accel/compiled/module.cpp reads."""

    hardware: Hardware
    latency_cycles: Shape  # of a read and of a write
    is_contended: bool
    overlap: bool
    takes_turns: bool
    loops: Shape
    reduced: Shape
    operands: Sequence[Operand]
    body: Sequence[Sequence[_Step]]
    most_bursts: int


class Stopwatch:
    """For all choices with the batch's layout."""

    def __init__(self, batch: Batch) -> None:
        is_usable = compiled.IS_BUILT and _is_plain(batch)
        self._prepared = compiled.native.prepare(_setup(batch)) if is_usable else None
        self._copies: dict[int, list[int]] = {}
        self._launch_cycles = host_time(
            launch_work(batch.tiler.passes), batch.tiler.hardware
        ).cycles

    def cycles(self, batch: Batch, column: int) -> int | None:
        """As `search.launch_cycles`, for one choice of a batch."""
        is_long = batch.steps[column] > _MOST_STEPS or batch.elements[column] > _MOST_TILE_ELEMENTS
        if self._prepared is None or is_long:
            return None
        tile, buffers, order, *_ = batch.choices[column]
        if buffers not in self._copies:
            operands = enumerate(batch.operands)
            self._copies[buffers] = [batch.tiler.copies(*one, tile, buffers) for one in operands]
        kernel_cycles = batch.kernel_table[column].tolist()
        on_cores = compiled.native.cycles(
            self._prepared, tile, order, self._copies[buffers], kernel_cycles
        )
        staging = int(batch.staging_cycles[column])
        if on_cores is None or staging >= EXACT_CYCLES:
            return None
        return self._launch_cycles + staging + on_cores


def _is_plain(batch: Batch) -> bool:
    tiler = batch.tiler
    hardware, pattern = tiler.hardware, tiler.pattern
    if hardware.memory.geometry or hardware.dma.port == "shared":
        return False
    if tiler.schedule.dealing != "blocks" or pattern.attention or pattern.parts or tiler.feeds:
        return False
    return all(
        type(operand) is Operand
        and operand.interface == "dma"
        and not (operand.access.gather or operand.access.tensor.dtype in NIBBLES)
        for operand in batch.operands
    )


def _setup(batch: Batch) -> Setup:
    tiler, roles = batch.tiler, [operand.role for operand in batch.operands]
    hardware = tiler.hardware

    def described(step: Step) -> _Step:
        loaded = tuple(n for n in step.reads if roles[n] == "input")
        stored = tuple(n for n in step.writes if roles[n] == "output" and step.stores)
        unit, _ = batch.kernels[step]
        return _Step(step.reads, step.writes, loaded, stored, UNITS.index(unit) if unit else -1)

    return Setup(
        hardware,
        tuple(hardware.memory.latency_of(writing=writing) for writing in (False, True)),
        can_contend(hardware, frozenset({"dma"})),
        tiler.schedule.overlap and not tiler.takes_turns,
        tiler.takes_turns,
        tiler.loops,
        tiler.reduced,
        batch.operands,
        [[described(step) for step, _ in node] for node in batch.turns],
        _MOST_BURSTS,
    )
