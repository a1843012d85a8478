"""Runs a workload's groups one after another on the machine."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located
from tilespad.accel.dtypes import NUMPY, Array
from tilespad.accel.machine import simulate
from tilespad.accel.meters import Measurement, Slice
from tilespad.sim.accuracy import accuracy_of
from tilespad.sim.fusion import fused_groups
from tilespad.sim.graph import Graph
from tilespad.sim.groups import Group, placed_groups
from tilespad.sim.liveness import check_values_fit, with_dead_tensors
from tilespad.sim.planner import Planned, Planner
from tilespad.sim.reference import stored
from tilespad.sim.stats import Statistics
from tilespad.sim.workload import Workload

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


class _Values(dict[str, Array]):
    """The live tensors. A source is loaded when first read."""

    def __init__(self, graph: Graph) -> None:
        self._sources = graph.sources

    def __missing__(self, name: str) -> Array:
        array = self[name] = self._sources[name].load()
        return array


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
    """Simulate the whole workload."""
    graph, planner = workload.graph, Planner(workload.hardware)
    groups = planned_groups(workload, planner, options)
    statistics = Statistics(workload)
    values = _Values(graph)
    measured: dict[Hashable, tuple[Planned, Measurement]] = {}
    slices = []
    for done, (group, dead) in enumerate(with_dead_tensors(groups, graph)):

        def report(share: float, done: int = done) -> None:
            if options.progress:
                options.progress("simulating", done + share, len(groups))

        report(0)
        key = planner.key(group)
        if options.values or key not in measured:
            planned = planner.plan(group)
            with located(f"{workload.origin}: {group.nodes[0].label}"):
                tensors = _prepare(group, values) if options.values else None
            measured[key] = (
                planned,
                simulate(
                    workload.hardware,
                    planned.launch,
                    tensors,
                    l2_hit_shares=planner.l2_hit_shares(group),
                    trace=options.trace,
                    progress=report if options.progress else None,
                ),
            )
        planned, measurement = measured[key]
        is_judged = options.values and options.accuracy
        if measurement.slices:
            slices.append((group.nodes[0].name, statistics.now, measurement.slices))
        statistics.add(
            group, planned, measurement, accuracy_of(group, values) if is_judged else None
        )
        for name in dead:
            values.pop(name, None)
    outputs = {
        name: _owned(values[name], name in graph.sources)
        for name in graph.outputs
        if options.values
    }
    return Outcome(statistics.result(), outputs, slices)


def _prepare(group: Group, values: _Values) -> dict[str, Array] | None:
    """Give the group's outputs their arrays: empty for the accelerator to fill, else finished."""
    lowering = group.lowering
    if lowering.check_values and group.placement != "folded":
        lowering.check_values(*(values[tensor.name] for tensor in group.nodes[0].inputs))
    if group.placement == "view":
        values[lowering.outputs[0].name] = values[group.inputs[0].name].reshape(
            lowering.outputs[0].shape
        )
    elif group.placement == "host":
        for tensor, exact in zip(lowering.outputs, group.reference(values), strict=True):
            values[tensor.name] = stored(exact, tensor)
    elif group.placement == "accelerator":
        values.update({t.name: np.zeros(t.shape, NUMPY[t.dtype]) for t in lowering.outputs})
        tensors = {t.name: values[t.name].reshape(-1) for t in group.inputs + lowering.outputs}
        return tensors | {t.name: make().reshape(-1) for t, make in lowering.tables.items()}
    return None


def _owned(array: Array, is_source: bool) -> Array:
    """An output must not share memory with the caller's input."""
    return array.copy() if is_source or array.base is not None else array
