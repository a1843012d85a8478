"""Runs a workload's groups one after another on the machine."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located
from tilespad.accel.counters.meters import Measurement, Slice
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.machine.simulation import simulate
from tilespad.accel.values.product import one_blas_thread
from tilespad.sim.graph.fusion import fused_groups
from tilespad.sim.graph.groups import Group, placed_groups
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.planner import Planner
from tilespad.sim.run.accuracy import accuracy_of
from tilespad.sim.run.liveness import check_values_fit, with_dead_tensors
from tilespad.sim.run.stats import Statistics
from tilespad.sim.run.values import Values

Progress = Callable[[str, float, int], None]  # what is being done, how much is done, out of


@dataclass(frozen=True)
class Options:
    """The arguments of `tilespad.run` that say how much to compute."""

    values: bool = True
    accuracy: bool = True
    trace: bool = False
    progress: Progress | None = None


class Outcome(NamedTuple):
    """A finished run."""

    result: dict[str, Any]
    outputs: dict[str, Array]
    slices: list[tuple[str, int, list[Slice]]]  # each op's name, start and commands, if traced


def planned_groups(workload: Workload, planner: Planner, options: Options) -> list[Group]:
    """The groups, once every one is known to have a plan: bad input is refused before the run."""
    with located(workload.origin):
        groups = fused_groups(placed_groups(workload.graph, workload.hardware), workload.graph)
        if options.values:
            check_values_fit(groups, workload.graph, accuracy=options.accuracy)
        steps = 0
        for done, group in enumerate(groups):
            if options.progress:
                options.progress("planning", done, len(groups))
            steps += sum(plan.steps for plan in planner.plan(group, any_names=True).plans)
        if options.trace and steps > limits.TRACED_STEPS:
            raise TilespadError(
                f"{steps:,} tile steps are past the limit of {limits.TRACED_STEPS:,} for a trace; "
                "drop --trace, or use larger tiles or smaller tensors"
            )
    return groups


def run_workload(workload: Workload, options: Options) -> Outcome:
    """Simulate the whole workload. Without values, identical groups are simulated once."""
    planner, statistics = Planner(workload.hardware), Statistics(workload)
    groups = planned_groups(workload, planner, options)
    values = Values(workload.graph)
    measured: dict[Hashable, Measurement] = {}
    uses_left = Counter(map(planner.key, groups))
    slices = []
    for done, (group, dead) in enumerate(with_dead_tensors(groups, workload.graph)):

        def report(share: float, done: int = done) -> None:
            if options.progress:
                options.progress("simulating", done + share, len(groups))

        report(0)
        key, planned = planner.key(group), planner.plan(group, any_names=not options.values)
        multiplies = options.values and any(
            p.kind == "contraction" for p in group.lowering.patterns
        )
        with (
            located(f"{workload.origin}: {group.nodes[0].label}"),
            one_blas_thread() if multiplies else nullcontext(),
        ):
            if options.values or key not in measured:
                measured[key] = simulate(
                    workload.hardware,
                    planned.launch,
                    values.prepare(group) if options.values else None,
                    l2_hit_shares=planner.l2_hit_shares(group),
                    trace=options.trace,
                    progress=report if options.progress else None,
                )
            accuracy = accuracy_of(group, values) if options.values and options.accuracy else None
        if traced := measured[key].slices:
            slices.append((group.nodes[0].name, statistics.now, traced))
        statistics.add(group, planned, measured[key], accuracy)
        uses_left[key] -= 1
        if not uses_left[key]:
            planner.forget(group)
            del measured[key]
        for name in dead:
            values.pop(name, None)
    with located(workload.origin):
        return Outcome(statistics.result(), values.outputs() if options.values else {}, slices)
