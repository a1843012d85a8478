"""From a group to its tile plans and its launch. Identical groups are planned once."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from tilespad._support.errors import located
from tilespad.accel.isa.commands import HostWork, Launch
from tilespad.accel.isa.primitives import PRIMITIVES
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.tracing import traced
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.residency import L2Contents
from tilespad.sim.plan.search import Found, search
from tilespad.tiling.launch import launch_of
from tilespad.tiling.plan import Plan
from tilespad.tiling.request import checked_plan, scheduled
from tilespad.tiling.tilers import tiler_for


class Planned(NamedTuple):
    """A group's plans, one for each pattern; none unless it runs on the accelerator."""

    plans: tuple[Plan, ...]
    launch: Launch
    searches: tuple[Found, ...] = ()


class Planner:
    """Plans a run's groups, which it must be shown in order, since they share the L2."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._l2 = L2Contents(hardware)
        self._l2_hit_shares: dict[Group, dict[str, float]] = {}
        self._planned: dict[Hashable, tuple[Group, Planned]] = {}

    def l2_hit_shares(self, group: Group) -> dict[str, float]:
        """The share of each coherent operand that the L2 serves on first touch."""
        if group not in self._l2_hit_shares:
            self._l2_hit_shares[group] = self._l2.run(group)
        return self._l2_hit_shares[group]

    def key(self, group: Group) -> Hashable:
        """Equal for groups that are planned and timed alike."""
        return group.signature, tuple(self.l2_hit_shares(group).values())

    def plan(self, group: Group, *, any_names: bool = False) -> Planned:
        """With `any_names`, the plan may be that of an identical group on other tensors."""
        twin, known = self._planned.get(self.key(group), (None, None))
        if known and (any_names or twin is group):
            return known
        with located(group.nodes[0].label):
            planned = self._planned_anew(group, known)
        self._planned.setdefault(self.key(group), (group, planned))
        return planned

    def forget(self, group: Group) -> None:
        """Drop the plan of the group and of those like it."""
        del self._planned[self.key(group)]

    def _planned_anew(self, group: Group, twin: Planned | None) -> Planned:
        if group.placement != "accelerator":
            work = self._host_work(group) if group.placement == "host" else HostWork()
            return Planned((), Launch({}, on_host=work))
        tilers = [tiler_for(p, self._hardware, group.schedule) for p in group.lowering.patterns]
        searches: tuple[Found, ...] = ()
        if twin:
            searches, choices = twin.searches, [plan.choice for plan in twin.plans]
        elif group.schedule.tile == "best":
            searches = tuple(search(tiler, self.l2_hit_shares(group)) for tiler in tilers)
            choices = [found.choice for found in searches]
        else:
            choices = [scheduled(tiler) for tiler in tilers]
        plans = tuple(checked_plan(tiler, c) for tiler, c in zip(tilers, choices, strict=True))
        return Planned(plans, launch_of(plans, group.schedule), searches)

    def _host_work(self, group: Group) -> HostWork:
        """The op's own primitives, one element at a time, and a pass over its tensors."""
        tensors = group.inputs + group.lowering.outputs
        operations = 0
        for pattern in group.lowering.patterns:
            instructions = traced(pattern).instructions if pattern.body else ()
            count = sum(instruction.op in PRIMITIVES for instruction in instructions)
            operations += math.prod(pattern.loops) * (count + 2 * (pattern.kind == "contraction"))
        if not group.lowering.patterns:
            operations = group.lowering.host_operations or max(tensor.size for tensor in tensors)
        size_bytes = max(1, sum(tensor.size_bytes for tensor in tensors))
        # A copy reads and writes each byte; an op does only one of the two.
        return HostWork(size_bytes, size_bytes // 2, len(tensors), operations=max(1, operations))
