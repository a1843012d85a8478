"""From a group to its tile plans and its launch. Identical groups are planned once."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from tilespad._support.errors import located
from tilespad.accel.commands import HostWork, Launch
from tilespad.accel.hardware import Hardware
from tilespad.accel.primitives import PRIMITIVES
from tilespad.ops.tracing import traced
from tilespad.sim.groups import Group
from tilespad.tiling.launch import launch_of
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import tiler_for


class Planned(NamedTuple):
    """A group's plans, one for each pattern; none unless it runs on the accelerator."""

    plans: tuple[Plan, ...]
    launch: Launch


class Planner:
    """Plans groups for one piece of hardware."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._choices: dict[Hashable, list[Choice]] = {}
        self._planned: dict[Hashable, tuple[Group, Planned]] = {}

    def plan(self, group: Group, *, any_names: bool = False) -> Planned:
        """With `any_names`, the plan may be that of an identical group on other tensors."""
        known = self._planned.get(group.signature)
        if known and (any_names or known[0] is group):
            return known[1]
        with located(group.nodes[0].label):
            planned = self._planned_anew(group)
        self._planned.setdefault(group.signature, (group, planned))
        return planned

    def _planned_anew(self, group: Group) -> Planned:
        if group.placement != "accelerator":
            work = self._host_work(group) if group.placement == "host" else HostWork()
            return Planned((), Launch({}, on_host=work))
        tilers = [tiler_for(p, self._hardware, group.schedule) for p in group.lowering.patterns]
        if group.signature not in self._choices:
            self._choices[group.signature] = [self._choose(tiler) for tiler in tilers]
        choices = self._choices[group.signature]
        plans = tuple(tiler.checked_plan(c) for tiler, c in zip(tilers, choices, strict=True))
        return Planned(plans, launch_of(plans, group.schedule))

    def _choose(self, tiler: Tiler) -> Choice:
        return tiler.scheduled()

    def _host_work(self, group: Group) -> HostWork:
        """The op's own primitives, one element at a time, and a pass over its tensors."""
        tensors = group.inputs + group.lowering.outputs
        operations = 0
        for pattern in group.lowering.patterns:
            instructions = traced(pattern).instructions if pattern.body else ()
            count = sum(instruction.op in PRIMITIVES for instruction in instructions)
            operations += math.prod(pattern.loops) * (count + 2 * (pattern.kind == "contraction"))
        if not group.lowering.patterns:
            operations = max(tensor.size for tensor in tensors)
        size_bytes = max(1, sum(tensor.size_bytes for tensor in tensors))
        # A copy reads and writes each byte; an op does only one of the two.
        return HostWork(size_bytes, size_bytes // 2, len(tensors), operations=max(1, operations))
