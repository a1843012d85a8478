"""What the units of a core have in common: commands in flight, and the run they belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tilespad.accel.counters.meters import Measurement, Meter
from tilespad.accel.counters.tracks import Track
from tilespad.accel.isa.commands import Region
from tilespad.accel.isa.repeats import Visitor
from tilespad.accel.isa.stages import Home
from tilespad.accel.machine.agenda import Agenda, Alarm
from tilespad.accel.machine.open_rows import OpenRows
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import OnChip
from tilespad.accel.values.datapath import Datapath


class Task(Alarm):
    """A command in flight. It is also the one SimPy event of its completion."""

    command: Any
    unit: "Unit"
    tile: int
    waits: int
    dependents: "list[Task]"
    started = -1
    issuer: "Issuer"
    route: Any
    lost_cycles = 0  # to other transfers
    dram_bytes = 0
    dram_share = 1.0  # of its tile
    homes: Sequence[Home] = ()  # where some or all of a transfer's tile lives
    shared: OnChip | None = None
    shared_bytes = 0

    def __init__(self, issuer: "Issuer", unit: "Unit", command: Any, tile: int) -> None:
        self.callbacks = [unit.finish]
        self.issuer = issuer
        self.unit = unit
        self.command = command
        self.tile = tile
        self.waits = 0
        self.dependents = []

    def visit(self, state: Visitor) -> None:
        """All but its command."""
        state.same(state.number(self), self.waits, *map(state.number, self.dependents))
        if not self.waits:
            self.started = state.cycle(self.started)
            state.same(self.lost_cycles, self.dram_bytes, self.dram_share, self.shared_bytes)


class Unit(Protocol):
    """Anything that executes commands.

    An issuer calls `start` once a task's dependencies are met. The unit schedules the task as an
    event, and its `finish` ends by handing the task back to the issuer.
    """

    kind: str

    def start(self, task: Task, now: int, cause: str) -> None:
        """Begin; `cause` is what the unit was waiting for."""

    def finish(self, task: Any) -> None:
        """Apply the command's effect, and count it."""


class Issuer(Protocol):
    """Takes one stage through its commands, on one executor."""

    op: int
    datapath: Datapath | None  # None in a run without values

    def retire(self, task: Task, now: int) -> None:
        """One of its commands is done."""


@dataclass
class Run:
    """What all units share while a segment runs."""

    env: Agenda
    hardware: Hardware
    measurement: Measurement
    # Cycles so far outside the compute phase, which only the host's meter counts.
    skipped_cycles: int = 0
    open_rows: OpenRows | None = None  # None for a flat DRAM

    def meter(self, unit: str) -> Meter:
        """The unit's meter."""
        meters = self.measurement.meters
        return meters.get(unit) or meters.setdefault(unit, Meter(self.skipped_cycles))

    def track(self, lane: str) -> Track:
        """A lane of the timeline."""
        tracks = self.measurement.tracks
        return tracks.get(lane) or tracks.setdefault(lane, Track(lane))


def describe(command: Any) -> str:
    """A command in a few words, for the message of a broken invariant."""
    region: Region | None = getattr(command, "region", None)
    if region is None:
        return f"a kernel writing {', '.join(block.buffer.name for block in command.writes)}"
    return f"{type(command).__name__.lower()} of {region.tensor!r} at element {command.offset}"
