"""A workload's tile plans, scratchpad maps, programs and first commands, as lines of text."""

import itertools
import math
from collections.abc import Iterator

from tilespad.accel.isa.commands import Command, Compute, Load, Stage
from tilespad.accel.machine.compute import kernel_cost
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.groups import Group
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.planner import Planner
from tilespad.sim.run.runner import Options, planned_groups
from tilespad.tiling.plan import Plan, Sweep

_COMMANDS_SHOWN = 12


def explanation(workload: Workload) -> Iterator[str]:
    """Every group in turn."""
    planner = Planner(workload.hardware)
    groups = planned_groups(workload, planner, Options(values=False))
    yield f"{workload.name} on {workload.hardware_name}"
    yield from (f"Note: {note}" for note in workload.notes)
    for group in groups:
        yield ""
        yield from _heading(group)
        plans, launch = planner.plan(group)[:2]
        for number, (plan, stage) in enumerate(zip(plans, launch.stages, strict=True), 1):
            if len(plans) > 1:
                yield f"  Stage {number} of {len(plans)}"
            yield from _plan_lines(plan, stage, workload.hardware)


def _heading(group: Group) -> Iterator[str]:
    for node in group.nodes:
        inputs, outputs = (
            ", ".join(f"{t.name} {list(t.shape)} {t.dtype}" for t in tensors)
            for tensors in (node.inputs, node.outputs)
        )
        if group.placement == "folded":
            inputs = inputs or "..."  # a folded op lets go of its constants
        yield f"{outputs} = {node.operator.name}({inputs})"
    fused = ", fused into one kernel" if len(group.nodes) > 1 else ""
    reason = "; ".join(filter(None, (*(node.reason for node in group.nodes), group.reason)))
    yield f"  Placement: {group.placement}{fused}" + (f" ({reason})" if reason else "")


def _plan_lines(plan: Plan, stage: Stage, hardware: Hardware) -> Iterator[str]:
    tile, buffers, order = plan.choice
    yield "  Tile plan"
    yield f"    {plan.output_tiles:,} output tile(s) of {list(plan.output_tile)}, {buffers} buffer(s) per operand"
    yield f"    loops {list(plan.loops)} in steps of {list(tile)}, outermost first {list(order + plan.reduced)}"
    if plan.chunks > 1:
        yield f"    the reduced loops {list(plan.reduced)} stream through in {plan.chunks:,} chunks"
    yield f"  Scratchpad map ({hardware.scratchpad.count} x {hardware.scratchpad.bytes} bytes)"
    for buffer in sorted(
        stage.buffers, key=lambda buffer: (buffer.scratchpad, buffer.offset_bytes)
    ):
        end = buffer.offset_bytes + buffer.size_bytes
        yield f"    scratchpad {buffer.scratchpad}  bytes {buffer.offset_bytes:>7}..{end:<7}  {buffer.name}"
    for number, phase in enumerate(plan.phases, 1):
        step = phase.last if isinstance(phase, Sweep) else phase
        if step.program:
            part = f", part {number} of {len(plan.phases)}" if len(plan.phases) > 1 else ""
            inputs = ", ".join(f"input {n} is {plan.operands[n].name}" for n in step.reads)
            yield f"  Vector program{part} ({inputs or 'no inputs'})"
            yield from (f"    {line}" for line in step.program.listing())
    yield "  Commands"
    stream = itertools.chain.from_iterable(map(stage.commands(), range(stage.jobs)))
    for command in itertools.islice(stream, _COMMANDS_SHOWN):
        yield f"    {_command_line(command, hardware)}"
    if next(stream, None):
        yield f"    ... ({plan.steps:,} steps in all)"


def _command_line(command: Command, hardware: Hardware) -> str:
    if isinstance(command, Compute):
        kernel = command.kernel
        reads = ", ".join(
            block.buffer.name + (" by img2col" if view.padding else "")
            for block, view in zip(command.reads, kernel.reads, strict=True)
        )
        writes = ", ".join(block.buffer.name for block in command.writes)
        cycles = kernel_cost(kernel, hardware).cycles
        return f"{kernel.unit:<6} {reads or 'a constant'} -> {writes}  ({cycles:,} cycles)"
    region, buffer = command.region, command.block.buffer.name
    memory = f"{region.tensor}+{command.offset} {list(region.shape)}"
    if region.gather:
        memory += f" gathered by {region.gather.indices}"
    route = (
        f"load   {memory} -> {buffer}"
        if isinstance(command, Load)
        else f"store  {buffer} -> {memory}"
    )
    runs = "" if region.packed else f" in {math.prod(region.runs[0]):,} run(s)"
    return f"{route}  ({region.size_bytes:,} bytes{runs} by {region.interface})"
