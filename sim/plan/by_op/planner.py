"""Each group as a segment of its own. Identical groups are planned once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from tilespad._support.errors import located
from tilespad.accel.isa.stages import Segment
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.graph.groups import Group
from tilespad.sim.plan.by_op.best import best_choices
from tilespad.sim.plan.by_op.residency import L2Contents
from tilespad.sim.plan.mapping.effort import THOROUGH
from tilespad.sim.plan.mapping.variants import Variants
from tilespad.sim.plan.planned import PlannedOp, PlannedSegment, off_chip, started
from tilespad.tiling.launch import stages_of
from tilespad.tiling.mapping import OpMapping, mappings_of
from tilespad.tiling.request import checked_plan, scheduled
from tilespad.tiling.tilers import once_each, tiler_for


class OpByOp:
    """Plans every group at once, so that bad input is refused before the run."""

    def __init__(
        self, groups: Sequence[Group], hardware: Hardware, progress: Callable[[float], None]
    ) -> None:
        self.groups = groups
        self._hardware = hardware
        l2 = L2Contents(hardware)
        self._l2_hit_shares = {group: l2.run(group) for group in groups}
        self._planned: dict[Hashable, PlannedOp] = {}
        self.steps = 0
        self._variants = Variants(hardware, THOROUGH)
        for done, group in enumerate(groups):
            progress(done / len(groups))
            if (key := self._key(group)) not in self._planned:
                self._planned[key] = self._plan(group, None)
            self.steps += sum(plan.steps for plan in self._planned[key].plans)

    def mappings(self) -> Iterator[tuple[Group, Sequence[OpMapping]]]:
        """Of each group."""
        return ((group, _mappings(self._planned[self._key(group)], group)) for group in self.groups)

    def segments(self, *, any_names: bool) -> Iterator[PlannedSegment]:
        """With `any_names`, the stages may be those of an identical group on other tensors."""
        uses_left = Counter(map(self._key, self.groups))
        running = (group for group in self.groups if group.placement == "accelerator")
        starting = next(running, None) if self._hardware.host.start_cycles else None
        for group in self.groups:
            key = self._key(group)
            uses_left[key] -= 1
            twin = self._staged(self._planned.pop(key))
            if uses_left[key]:
                self._planned[key] = twin
            is_usable = any_names or twin.group is group
            op = twin if is_usable else self._staged(self._plan(group, twin))
            named = op.group
            op = op._replace(group=group, mappings=_mappings(twin, group), twin=named)
            recurs = uses_left[key] > 0 and group is not starting
            if group is starting:  # its twins get stages of their own, and another time
                stages = self._staged(op._replace(stages=())).stages
                op, key = op._replace(stages=started(stages, self._hardware)), (key, "first")
            segment = Segment(op.stages, l2_hit_shares=self._l2_hit_shares[named])
            yield PlannedSegment([op], segment, key, recurs)

    def _staged(self, op: PlannedOp) -> PlannedOp:
        """Stages are made only when they are due, as thousands would slow the garbage collector."""
        cores = [range(self._hardware.cores)] * len(op.plans)
        return op._replace(stages=op.stages or stages_of(op.plans, op.group.schedule, cores))

    def _key(self, group: Group) -> Hashable:
        if group.schedule.mapping:
            return group
        if group.placement in ("folded", "view"):  # no work is like any other
            return group.placement
        return group.signature, tuple(self._l2_hit_shares[group].values())

    def _plan(self, group: Group, twin: PlannedOp | None) -> PlannedOp:
        if group.placement != "accelerator":
            return off_chip(group)
        if group.schedule.mapping:
            return self._pinned(group)
        with located(group.nodes[0].label):
            hardware, schedule, report = self._hardware, group.schedule, None
            tilers = [tiler_for(pattern, hardware, schedule) for pattern in group.lowering.patterns]
            if twin:
                report, choices = twin.search, [plan.choice for plan in twin.plans]
            elif schedule.tile == "best":
                choices, report = best_choices(tilers, schedule, self._l2_hit_shares[group])
            else:
                choices = once_each(scheduled, tilers)
            plans = tuple(map(checked_plan, tilers, choices))
            mappings = () if twin else mappings_of(tilers, plans, hardware.cores)
            return PlannedOp(group, plans, (), report, mappings)

    def _pinned(self, group: Group) -> PlannedOp:
        """The mapper settles what the pins leave open."""
        op, pins = self._variants.op_of(group), group.schedule.mapping
        with located(group.nodes[0].label):
            if pins.depth_first:
                raise pins.unmet("depth_first", 'ops run in turn; set schedule.plan = "graph"')
            plans = tuple(plan for plan, _ in op.alone(self._hardware))
        return PlannedOp(
            group, plans, (), None, mappings_of(op.tilers, plans, self._hardware.cores)
        )


def _mappings(twin: PlannedOp, group: Group) -> Sequence[OpMapping]:
    if twin.group is group or not twin.mappings:
        return twin.mappings
    theirs, own = (
        [t.name for t in one.inputs + one.lowering.outputs] for one in (twin.group, group)
    )
    return [mapping.renamed(dict(zip(theirs, own, strict=True))) for mapping in twin.mappings]
