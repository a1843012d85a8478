"""Runs a workload's segments one after another on the machine."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located
from tilespad._support.memory import rarely_collecting
from tilespad._support.pace import Patience
from tilespad.accel.counters.meters import Measurement, Slice
from tilespad.accel.isa.dtypes import Array
from tilespad.accel.machine.simulation import simulate
from tilespad.sim.graph.groups import Group
from tilespad.sim.inputs.onnx_import.hosted import PlannedForOtherData
from tilespad.sim.inputs.what_if import NO_VALUES
from tilespad.sim.inputs.workload import Workload, open_workload
from tilespad.sim.plan.planned import PlannedOp, Planning
from tilespad.sim.plan.planning import planning_of
from tilespad.sim.run.liveness import check_values_fit
from tilespad.sim.run.replay import Replays
from tilespad.sim.run.stats import Statistics
from tilespad.sim.run.values import SegmentValues, Values

_MOST_REPLANS = 32
_REPLANNED = (
    "The accelerator's rounding changed data that decides a shape or a branch, so the run was "
    "planned again for its own values. A timing-only run may differ."
)

Progress = Callable[[str, float, int], None]  # what is being done, how much is done, out of


@dataclass(frozen=True)
class Options:
    """The arguments of `tilespad.run` that say how much to compute."""

    values: bool = True
    accuracy: bool = True
    trace: bool = False
    progress: Progress | None = None
    causes: bool = True  # off where only the totals are read


class Outcome(NamedTuple):
    """A finished run."""

    result: dict[str, Any]
    outputs: dict[str, Array]
    # If traced, each segment's ops by their places in the result, its start and its commands.
    slices: list[tuple[list[int], int, list[Slice]]]


def planned(workload: Workload, options: Options) -> Planning:
    """Bad input is refused here, before the run."""
    nodes = len(workload.graph.nodes)

    def check(groups: Sequence[Group]) -> None:
        if options.values and not workload.is_timed_alone:
            check_values_fit(groups, workload.graph, accuracy=options.accuracy)

    def report(share: float) -> None:
        if options.progress:
            options.progress("planning", share * nodes, nodes)

    with located(workload.origin):
        if options.values and not (workload.has_values or workload.is_timed_alone):
            raise TilespadError(NO_VALUES)
        plan = workload.schedule.plan
        planning = planning_of(workload.graph, workload.hardware, plan, check, report)
        if options.trace and planning.steps > limits.TRACED_STEPS:
            raise TilespadError(
                f"{planning.steps:,} tile steps are past the limit of {limits.TRACED_STEPS:,} for "
                "a trace; drop --trace, or use larger tiles or smaller tensors"
            )
    return planning


@rarely_collecting()
def run_workload(workload: Workload, options: Options) -> Outcome:
    """Simulate the whole workload, and start again where its own data gives other shapes."""
    observed: dict[str, Array] = {}
    for _ in range(_MOST_REPLANS):
        try:
            return _run(workload, options)
        except PlannedForOtherData as other:
            if workload.request is None:
                raise
            observed |= other.observed
        workload = open_workload(workload.request, observed)
        workload = replace(workload, notes=(*workload.notes, _REPLANNED))
    return _run(workload, options)


def _run(workload: Workload, options: Options) -> Outcome:
    """Identical segments are simulated once."""
    planning = planned(workload, options)
    options = replace(options, values=False) if workload.is_timed_alone else options
    statistics = Statistics(workload, planning.groups, causes=options.causes)
    values = Values(workload.graph, planning.groups)
    measured: dict[Hashable, Measurement] = {}
    replays = Replays()
    slices, progress = [], _Reports(planning, options.progress)
    with located(workload.origin):
        for ops, segment, key, recurs in planning.segments(any_names=True):
            report = progress.of_next(ops)
            simulated = partial(
                simulate,
                workload.hardware,
                segment,
                trace=options.trace,
                progress=report,
            )
            dram = SegmentValues(values, ops, accuracy=options.accuracy) if options.values else None
            if dram:
                with dram.one_thread():
                    measurement = replays.measure(simulated, dram, key, recurs=recurs)
            else:
                measurement = measured.pop(key) if key in measured else simulated()
                if recurs:
                    measured[key] = measurement
            if measurement.slices:
                places = [statistics.place_of(op.group.nodes[0]) for op in ops]
                slices.append((places, statistics.now, measurement.slices))
            statistics.add(ops, measurement, dram.accuracies if dram else {})
        outputs = values.outputs() if options.values else {}  # which may add to the entries
        return Outcome(dict(statistics.result()), outputs, slices)


class _Reports:
    """Progress through the segments: in ops for the caller, and in steps for the pace."""

    def __init__(self, planning: Planning, progress: Progress | None) -> None:
        self._progress, self._patience = progress, Patience(planning.steps)
        self._all_ops = len(planning.groups)
        self._ops = self._steps = 0

    def of_next(self, ops: Sequence[PlannedOp]) -> Callable[[float], None]:
        """To be told how much of the next segment is done."""
        steps = sum(plan.steps for op in ops for plan in op.plans)
        ops_before, self._ops = self._ops, self._ops + len(ops)
        steps_before, self._steps = self._steps, self._steps + steps

        def report(share: float) -> None:
            self._patience.report(steps_before + share * steps)
            if self._progress:
                self._progress("simulating", ops_before + share * len(ops), self._all_ops)

        report(0)
        return report
