"""The passes that make one segment of a whole graph.

1. `fusing`: which nodes run as one op, and on which unit.
2. `depth_first`: which ops run as one chain.
3. `waves`: the order of the ops, and which share the cores.
4. `homes`: the tensors that stay on chip.
5. Wave by wave, `fetching` and the mapper: what is fetched ahead, and each op's tiles.
6. `shards`: what several cores can keep in the room that is left in their own SRAMs.
7. `hazards`: what each stage waits for.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tilespad._support.errors import located
from tilespad.accel.isa.stages import Fetch, Segment, Stage
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.memories import memories_of, shared_memories
from tilespad.sim.graph.groups import Group
from tilespad.sim.graph.nodes import Graph
from tilespad.sim.plan.mapping.effort import THOROUGH, effort_for
from tilespad.sim.plan.mapping.ops import NO_ROOM, Op, rough_cost, total_cost
from tilespad.sim.plan.mapping.variants import Variants
from tilespad.sim.plan.planned import PlannedOp, PlannedSegment, off_chip, on_cores, started
from tilespad.sim.plan.whole_graph.depth_first import chained
from tilespad.sim.plan.whole_graph.draft import Draft, ForcedFetch
from tilespad.sim.plan.whole_graph.fetching import IdleTime, fetch_for
from tilespad.sim.plan.whole_graph.fusing import ops_of
from tilespad.sim.plan.whole_graph.hazards import add_waits
from tilespad.sim.plan.whole_graph.homes import settle_tensors
from tilespad.sim.plan.whole_graph.judge import Judge
from tilespad.sim.plan.whole_graph.shards import fetch_shards, keep_shards
from tilespad.sim.plan.whole_graph.uses import size_bytes_of
from tilespad.tiling.allocation import whole_rooms
from tilespad.tiling.launch import stages_of
from tilespad.tiling.mapping import OpMapping, mappings_of
from tilespad.tiling.prices import Source

_SLIGHT = 0.08  # of the average op's cycles
_SHORT = 100  # times the wait for a launch and the DRAM
# Estimates that differ by less are settled by simulation: a bound, and those of whole drafts.
_MARGIN, _WIDE_MARGIN = 1.1, 1.3


class WholeGraph:
    """A planned graph."""

    def __init__(
        self,
        groups: Sequence[Group],
        graph: Graph,
        hardware: Hardware,
        progress: Callable[[float], None],
    ) -> None:
        effort = effort_for(groups)
        judge = Judge(hardware, groups[0].schedule.objective if groups else "cycles")
        self._planned = judge.best(_plans(groups, graph, Variants(hardware, effort), progress))
        if cycles_per_pj := judge.cycles_per_pj(self._planned):
            frugal = _plans(groups, graph, Variants(hardware, effort, cycles_per_pj), progress)
            self._planned = judge.best([self._planned, *frugal])
        self.groups = [op.group for op in self._planned.ops]
        self.steps = sum(plan.steps for op in self._planned.ops for plan in op.plans)

    def mappings(self) -> Iterator[tuple[Group, Sequence[OpMapping]]]:
        """Of each group's layers."""
        return ((op.group, op.mappings) for op in self._planned.ops)

    def segments(self, *, any_names: bool) -> Iterator[PlannedSegment]:
        """There is just the one."""
        yield self._planned


def _plans(
    groups: Sequence[Group], graph: Graph, variants: Variants, progress: Callable[[float], None]
) -> list[PlannedSegment]:
    """Those between which the estimates cannot decide."""
    hardware, outputs = variants.hardware, graph.lasting()
    ops = ops_of(groups, graph, variants, lambda share: progress(share / 2))
    in_chains, apart = (chained(ops, outputs, variants, only_pinned=only) for only in (False, True))
    draft = _drafted(in_chains, outputs, variants, hardware.cores, lambda s: progress((1 + s) / 2))
    drafts = [draft]
    if len(in_chains) < len(apart) and variants.effort.is_careful:
        drafts.append(_drafted(apart, outputs, variants, hardware.cores))
    has_parts = any(tiler.pattern.parts for op in ops for tiler in op.tilers)
    if has_parts:
        ops = ops_of(groups, graph, variants.without_parts(), lambda share: None)
        apart = chained(ops, outputs, variants, only_pinned=True)
    if has_parts and variants.effort.is_careful:
        drafts.append(_drafted(apart, outputs, variants, hardware.cores))
    # One core can keep whole tensors in its own SRAM, which may beat several on a slow DRAM.
    if hardware.cores > 1 and _least_alone(apart, hardware) < _MARGIN * _cycles_of(draft):
        drafts.append(_drafted(apart, outputs, variants, 1))
    # In a short run, it matters how a fetch overlaps the launch, which no estimate sees.
    waits = hardware.host.launch_cycles + hardware.memory.latency_cycles
    is_lone = variants.effort is THOROUGH or sum(bool(op.tilers) for op in apart) == 1
    if is_lone and _cycles_of(draft) < _SHORT * waits:
        for cores, forced in _ways_to_fetch(hardware):
            if not _needs_cores(apart, hardware, cores):
                drafts.append(_drafted(apart, outputs, variants, cores, forced_fetch=forced))
    least = min(map(_cycles_of, drafts)) + _SHORT * waits
    close = {
        draft.outline(): draft for draft in drafts if _cycles_of(draft) <= _WIDE_MARGIN * least
    }
    return list(map(_assembled, close.values()))


def _ways_to_fetch(hardware: Hardware) -> Iterator[tuple[int, ForcedFetch]]:
    """Each with its cores. Only a lone core can fetch whole tensors into its own SRAMs."""
    for option in (0, 1, None):
        yield 1, ForcedFetch(shared=None, own=option)
    if shared_memories(hardware):
        yield 1, ForcedFetch(shared=1, own=0)  # the two fetches run side by side
        # The mapper may still take just one of the cores.
        for option in (0, 1, None):
            yield hardware.cores, ForcedFetch(shared=option, own=option)


def _drafted(
    ops: Sequence[Op],
    outputs: Sequence[str],
    variants: Variants,
    cores: int,
    progress: Callable[[float], None] = lambda share: None,
    forced_fetch: ForcedFetch | None = None,
) -> Draft:
    for number, op in enumerate(op for op in ops if op.tilers):
        op.is_first = not number
    draft = Draft(ops, outputs, variants, cores)
    draft.forced_fetch = forced_fetch
    settle_tensors(draft)
    copies = [s for s in dict.fromkeys(draft.stored.values()) if s.homes and not s.is_kept]
    copies.sort(key=lambda stored: -stored.waves[0])
    idle = IdleTime(draft)
    cycles = [draft.cost(op, n).cycles for n, wave in enumerate(draft.waves) for op in wave.cores]
    slight_cycles = _SLIGHT * sum(cycles) / max(1, len(cycles))
    for number, wave in enumerate(draft.waves):
        progress(number / len(draft.waves))
        for op in wave.cores:
            fetch_for(draft, idle, op, number)
        while copies and copies[-1].waves[0] == number:
            stored = copies.pop()
            draft.fetch({stored: stored.homes}, number)
            idle.spend(number, 0)
        for op in wave.cores:
            _map(draft, op, number, slight_cycles)
        plans = [plan for op in wave.cores for plan, _ in draft.plans[op]]
        for buffer in (buffer for plan in plans for some in plan.buffers for buffer in some):
            draft.space.reserve(buffer, [number])
        idle.add_wave(number)
    if cores > 1:
        keep_shards(draft)
        if not draft.fetches:
            fetch_shards(draft)
    return draft


def _map(draft: Draft, op: Op, wave: int, slight_cycles: float) -> None:
    cores, homes = draft.waves[wave].cores[op], draft.homes_of(op)
    settings = op.settings(
        draft.source_of(op), draft.space.rooms(wave), len(cores), draft.dram_weight(wave)
    )
    with located(op.group.nodes[0].label):
        chosen = op.mapped(list(settings), homes, slight_cycles)
    draft.plans[op] = [(plan, cores[: priced.choice.cores]) for plan, priced in chosen]
    draft.costs[op] = total_cost([priced for _, priced in chosen])


def _needs_cores(ops: Sequence[Op], hardware: Hardware, cores: int) -> bool:
    """Whether a pin asks for more than these."""
    return any(rough_cost(op, hardware, cores) == NO_ROOM for op in ops)


def _cycles_of(draft: Draft) -> float:
    """Roughly: the longer of the cores' time and the DRAM's, for ops in turn."""
    fetches = (fetch for some in draft.fetches.values() for fetch in some)
    fetched_bytes = sum(size_bytes_of(fetch.homes.values()) for fetch in fetches)
    on_cores = sum(max((draft.costs[op].cycles for op in w.cores), default=0) for w in draft.waves)
    in_dram = sum(cost.dram_cycles for cost in draft.costs.values())
    return max(on_cores, in_dram + fetched_bytes / draft.hardware.dram_bytes_per_cycle)


def _least_alone(ops: Sequence[Op], hardware: Hardware) -> float:
    """One core's cycles, if each op had the nearest memories that can hold its tensors to itself."""
    cycles, source_bytes = 0.0, {}
    made = {
        t.name for op in ops if op.group.placement != "folded" for t in op.group.lowering.outputs
    }
    for op in ops:
        sources, free = {}, {memory: memory.size_bytes for memory in memories_of(hardware).values()}
        for operand in sorted(op.operands(), key=lambda o: o.access.tensor.size_bytes):
            size_bytes = operand.access.tensor.size_bytes
            fitting = [m for m in free if operand.sram_role in m.holds and size_bytes <= free[m]]
            if fitting and operand.name not in sources:
                free[fitting[0]] -= size_bytes
                sources[operand.name] = Source(fitting[0], 1)
            if operand.name not in made and op.tilers[0].pattern.kind != "movement":
                source_bytes[operand.name] = size_bytes
        if op.tilers:
            cycles += op.cost(
                defaultdict(Source, sources).__getitem__, whole_rooms(hardware), 1
            ).cycles
    # Any plan must read the sources, so one core can at best equal one that takes no longer.
    return max(cycles, _MARGIN * 1.01 * sum(source_bytes.values()) / hardware.dram_bytes_per_cycle)


def _assembled(draft: Draft) -> PlannedSegment:
    """Every stage, in the order of issue."""
    order = [op for wave in draft.waves for op in (*wave.off_chip, *wave.cores)]
    numbers = {op: number for number, op in enumerate(order)}
    planned = [_planned(draft, op) for op in order]
    for number, op_plan in enumerate(planned):
        for stage in op_plan.stages:
            stage.op = number
    stages: list[Stage] = []
    for number, wave in enumerate(draft.waves):
        stages += [stage for op in wave.off_chip for stage in planned[numbers[op]].stages]
        for op, homes in draft.fetches[number]:
            stages.append(Fetch(op=numbers[op], reads=tuple(homes), homes=homes))
        stages += [stage for op in wave.cores for stage in planned[numbers[op]].stages]
    add_waits(stages)
    return PlannedSegment(planned, Segment(started(stages, draft.hardware), len(order)))


def _planned(draft: Draft, op: Op) -> PlannedOp:
    if not op.tilers:
        return off_chip(op.group)
    plans, cores = zip(*draft.plans[op], strict=True)
    stages = stages_of(plans, op.group.schedule, cores, draft.homes_of(op))
    mappings = mappings_of(op.tilers, plans, max(map(len, cores)))
    return on_cores(op.group, plans, stages)._replace(mappings=mappings)
