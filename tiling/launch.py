"""From an operator's plans to what the machine runs: the host's work and the cores' stages."""

import math
from collections.abc import Sequence
from functools import partial

from tilespad.accel.isa.commands import HostWork, Launch, Stage
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Plan
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.stream import Stream, Templates


def launch_of(plans: Sequence[Plan], schedule: Schedule) -> Launch:
    """The plans, run one after another."""
    elements: dict[str, int] = {}
    outputs: dict[str, None] = {}
    padded_rows = {name: rows for plan in plans for name, rows in plan.padded_rows.items()}
    for plan in plans:
        for operand in plan.operands:
            if operand.role != "scratch":
                row, pitch = padded_rows.get(operand.name, (1, 1))
                elements[operand.name] = operand.access.tensor.size // row * pitch
            if operand.role == "output":
                outputs[operand.name] = None
    prep, finalization = staging_work(plans)
    stages = tuple(_stage(plan, schedule) for plan in plans)
    return Launch(elements, tuple(outputs), stages, prep, finalization, padded_rows=padded_rows)


def staging_work(plans: Sequence[Plan]) -> tuple[HostWork, HostWork]:
    """What the host does before the cores start, and after they end."""
    prep = finalization = HostWork()
    for plan in plans:
        for operand in plan.operands:
            if operand.role == "output" and operand.packed:
                finalization = finalization.plus(_host_work(plan, operand))
            elif operand.role != "scratch" and (
                # A constant table's descriptors still depend on the indices.
                operand.access.gather or not operand.access.tensor.constant
            ):
                prep = prep.plus(_host_work(plan, operand))
    return prep, finalization


def _host_work(plan: Plan, operand: Operand) -> HostWork:
    """A packed tile is copied run by run. One in place needs a descriptor, a gather one a row."""
    size_bytes = runs = tiles = 0
    for shape, count in operand.tile_shapes(plan.loops, plan.choice.tile):
        region = operand.region(shape)
        size_bytes += count * region.size_bytes
        runs += count * math.prod(region.runs[0])
        tiles += count
    if not operand.packed:
        return HostWork(size_bytes, descriptors=runs if operand.access.gather else tiles)
    if operand.name in plan.padded_rows:
        # A run ends with each row, and with each tile that ends inside a row.
        (elements,), (tile,) = plan.loops, plan.choice.tile
        pitch = plan.padded_rows[operand.name][1]
        runs = elements // pitch + tiles - 1 - (elements - 1) // math.lcm(tile, pitch)
    return HostWork(size_bytes, size_bytes, runs)


def _stage(plan: Plan, schedule: Schedule) -> Stage:
    return Stage(
        buffers=tuple(buffer for buffers in plan.buffers for buffer in buffers),
        jobs=plan.jobs,
        commands=partial(Stream, Templates(plan)),
        stored_elements=sum(
            math.prod(plan.loops[loop] for loop in operand.loops)
            for operand in plan.operands
            if operand.role == "output"
        ),
        interfaces=frozenset(operand.interface for operand in plan.operands),
        jobs_in_flight=plan.choice.buffers if plan.steps == plan.jobs else 1,
        overlap=schedule.overlap,
        first_free=schedule.dealing == "first-free",
    )
