"""From an operator's plans to its stages: the host's work, the launch, and the cores' jobs."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilespad.accel.cost.arithmetic import pieces
from tilespad.accel.cost.transfers import tensor_runs
from tilespad.accel.isa.stages import CoreStage, Homes, HostStage, HostWork, Stage, in_turn
from tilespad.tiling.likeness import likeness
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Plan
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.stream import Stream
from tilespad.tiling.templates import Templates


def stages_of(
    plans: Sequence[Plan],
    schedule: Schedule,
    cores: Sequence[Sequence[int]],
    homes: Homes | None = None,
) -> Sequence[Stage]:
    """Each waits for the one before. `cores` has the cores that each plan may use."""
    operands = [operand for plan in plans for operand in plan.operands]
    # What the host reads itself; for the rest it only builds descriptors.
    read = [o.name for o in operands if o.role == "input" and is_copied(o)]
    read += [gather.indices for o in operands if (gather := o.access.gather)]
    gathered = tuple(o.name for o in operands if o.role == "output" and is_copied(o))
    prep, launch, finalization = host_work(plans)
    return in_turn(
        [
            HostStage(kind="tensor_prep", work=prep, reads=tuple(read)),
            HostStage(kind="launch", work=launch),
            *(_core_stage(*pair, schedule, homes or {}) for pair in zip(plans, cores, strict=True)),
            *[HostStage(kind="finalization", work=finalization, writes=gathered)] * bool(gathered),
        ]
    )


def host_work(plans: Sequence[Plan]) -> tuple[HostWork, HostWork, HostWork]:
    """Its preparation, its one launch and its finalization."""
    prep, finalization = staging_work(plans)
    return prep, launch_work(max((plan.passes for plan in plans), default=1)), finalization


def launch_work(passes: int) -> HostWork:
    """For a kernel with so many passes over its rows."""
    return HostWork(launches=1, further_passes=max(1, passes) - 1)


def is_copied(operand: Operand) -> bool:
    """Whether the host copies it to or from its tiles during the run."""
    return operand.packed and not operand.access.tensor.constant


class Copies(NamedTuple):
    """All of an operand's distinct tiles, added up. The counts may be arrays of candidates."""

    tiles: Any
    size_bytes: Any
    runs: Any
    walks: Any = ()  # as in `HostWork`

    def in_rows(self, elements: int, tile: Any, pitch: int) -> "Copies":
        """If padded rows are cut flat, a run ends with each row, and with each tile inside a row."""
        together = np.lcm(tile, pitch) if isinstance(tile, np.ndarray) else math.lcm(tile, pitch)
        return self._replace(runs=elements // pitch + self.tiles - 1 - (elements - 1) // together)


def staging_work(plans: Sequence[Plan]) -> tuple[HostWork, HostWork]:
    """What the host does before the cores start, and after they end."""
    return staging_of(
        (o, _copies(plan, o)) for plan in plans for o in plan.operands if is_staged(o)
    )


def is_staged(operand: Operand) -> bool:
    """Whether the host has work with it. A constant table's descriptors depend on the indices."""
    is_constant = operand.access.tensor.constant and not operand.access.gather
    return operand.role != "scratch" and not is_constant


def staging_of(staged: Iterable[tuple[Operand, Copies]]) -> tuple[HostWork, HostWork]:
    """A packed tile is copied run by run. One in place needs a descriptor, a gather one a row."""
    prep = finalization = HostWork()
    for operand, (tiles, size_bytes, runs, walks) in staged:
        if operand.packed and not operand.derived:
            work = HostWork(size_bytes, size_bytes, size_bytes, runs, walks=walks)
        else:
            work = HostWork(size_bytes, descriptors=runs if operand.access.gather else tiles)
        if operand.role == "output" and operand.packed:
            finalization = finalization.plus(work)
        else:
            prep = prep.plus(work)
    return prep, finalization


def _copies(plan: Plan, operand: Operand) -> Copies:
    if operand.derived:
        tiles = math.prod(plan.counts[loop] for loop in operand.turns_with(plan.loops))
        return Copies(tiles, round(operand.distinct_bytes(plan.loops, plan.choice.tile)), tiles)
    size_bytes = runs = tiles = 0
    walks = []
    for shape, count in operand.tile_shapes(plan.loops, plan.choice.tile):
        region = operand.region(shape)
        size_bytes += count * region.size_bytes
        runs += count * math.prod(region.runs[0])
        tiles += count
        if operand.packed and math.prod(region.runs[0]) > 1:
            walks.append((count, operand.role == "output", tensor_runs(region)))
    copies = Copies(tiles, size_bytes, runs, tuple(walks))
    if rows := plan.padded_rows.get(operand.name):
        return copies.in_rows(plan.loops[0], plan.choice.tile[0], rows[1])
    return copies


def _core_stage(plan: Plan, cores: Sequence[int], schedule: Schedule, homes: Homes) -> CoreStage:
    streamed = [operand for operand in plan.operands if operand.role != "scratch"]
    elements = {}
    for operand in streamed:
        row, pitch = plan.padded_rows.get(operand.name, (1, 1))
        elements[operand.name] = operand.access.tensor.size // row * pitch
    spilled = [plan.operands[position] for position in plan.carried if plan.choice.spills]
    elements |= {operand.name: operand.access.tensor.size for operand in spilled}
    shares = plan.shares(len(cores))
    return CoreStage(
        reads=tuple(operand.name for operand in streamed if operand.role == "input"),
        writes=tuple(operand.name for operand in streamed if operand.role == "output"),
        homes={name: homes[name] for name in elements if name in homes},
        cores=cores[: len(shares)],
        shares=shares,
        tensor_elements=elements,
        buffers=tuple(dict.fromkeys(buffer for buffers in plan.buffers for buffer in buffers)),
        jobs=plan.jobs,
        steps=plan.steps,
        commands=partial(Stream, Templates(plan)),
        commands_likeness=partial(likeness, plan, list(elements)),
        stored_elements=sum(plan.points(o.loops) for o in plan.operands if o.role == "output")
        + sum(_spilled_elements(plan, operand) for operand in spilled),
        interfaces=frozenset(operand.interface for operand in plan.operands),
        jobs_in_flight=plan.choice.buffers if plan.steps == plan.jobs else 1,
        overlap=schedule.overlap and not plan.takes_turns,
        takes_turns=plan.takes_turns,
        first_free=schedule.dealing == "first-free",
    )


def _spilled_elements(plan: Plan, operand: Operand) -> int:
    """Every turn of the outer reduced loops but the last stores all the sums."""
    lengths = [dict[int, int]()]
    if parts := plan.parts:
        length = plan.loops[parts.reduced]
        lengths = [
            {parts.reduced: min(length, parts.size - n)} for n in range(0, parts.size, length)
        ]
    outer = [loop for loop in plan.outer if loop in plan.reduced]
    turns = (
        math.prod(pieces(own.get(n, plan.loops[n]), plan.choice.tile[n]) for n in outer)
        for own in lengths
    )
    return sum(count - 1 for count in turns) * plan.points(operand.loops) // len(lengths)
