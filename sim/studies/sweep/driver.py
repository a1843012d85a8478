"""A sweep from start to end: check it, run what is not already saved, and draw the conclusions."""

import copy
import os
from collections import Counter, deque
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tilespad._support import limits
from tilespad._support.errors import TilespadError, quoted
from tilespad._support.grids import Grid, by_path, points_of
from tilespad._support.schema import lowered, plain
from tilespad._support.sources import recording_sources
from tilespad._support.sweeps import CHIPS_FRONT, METRICS, SCHEDULES_FRONT, Point, rank
from tilespad._support.version import FORMAT, VERSION
from tilespad.sim.inputs.onnx_import import Converted
from tilespad.sim.inputs.workload import Request, sweep_table
from tilespad.sim.studies.sweep.cluster import cluster_rows
from tilespad.sim.studies.sweep.command import recorded
from tilespad.sim.studies.sweep.dependencies import Dependencies
from tilespad.sim.studies.sweep.effects import without_effect
from tilespad.sim.studies.sweep.goal import Goal, checked_goal
from tilespad.sim.studies.sweep.grid import BASES, grid_for, varies_hardware
from tilespad.sim.studies.sweep.journal import Journal
from tilespad.sim.studies.sweep.pareto import front_of
from tilespad.sim.studies.sweep.point import Job, Row
from tilespad.sim.studies.sweep.pool import local_rows
from tilespad.sim.studies.sweep.preflight import check_grid, check_not_broken
from tilespad.sim.studies.sweep.shipping import packed

_MOST_RARE_NOTES = 12  # some hold a number, and so differ from point to point
_PLANNING_KEYS = (
    "schedule",
    "schedule.plan",
    "hardware",
    "hardware.base",
    "hardware.schedule.plan",
)


@dataclass(frozen=True)
class Question:
    """The arguments of `tilespad.sweep` that decide its result. None leaves one to the scenario."""

    vary: Any = None
    objective: Any = None
    limits: Any = None
    values: bool = False
    accuracy: bool = True


@dataclass(frozen=True)
class Execution:
    """How the points are run, which leaves no trace in the result."""

    jobs: int | None = None
    scheduler: str | None = None
    resume: str | os.PathLike[str] | None = None
    progress: Callable[[int, int], object] | None = None  # points finished, out of
    notify: Callable[[str], None] = lambda text: None
    plugins: Sequence[Path] = ()

    def __post_init__(self) -> None:
        jobs, scheduler = plain(self.jobs), self.scheduler
        if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= limits.SWEEP_JOBS):
            raise TilespadError(
                f"jobs: should be from 1 to {limits.SWEEP_JOBS:,}, not {quoted(jobs)}; "
                "leave it out to use every core"
            )
        if scheduler is not None and not (isinstance(scheduler, str) and scheduler.strip()):
            raise TilespadError(
                f"scheduler: should be an address such as tcp://127.0.0.1:8786, not {quoted(scheduler)}"
            )
        if scheduler and jobs:
            raise TilespadError("a cluster has its own workers; drop --jobs or --scheduler")
        if not isinstance(self.resume, str | os.PathLike | None):
            raise TilespadError(f"resume: should be a folder's path, not {quoted(self.resume)}")
        if self.progress is not None and not callable(self.progress):
            raise TilespadError(
                f"progress: should be a function of (done, total), not {quoted(self.progress)}"
            )


def run_sweep(request: Request, question: Question, execution: Execution) -> dict[str, Any]:
    """The saved form of the sweep. docs/reference/sweeps.md describes its keys."""
    table = sweep_table(request)
    stated = {
        lowered(k): table.pop(k) for k in list(table) if lowered(k) in ("objective", "limits")
    }
    grid = grid_for(request, question.vary, table)
    has_accuracy = bool(question.values and question.accuracy)
    goal = checked_goal(
        stated.get("objective") if question.objective is None else question.objective,
        [stated.get("limits"), question.limits],
        grid,
        has_accuracy=has_accuracy,
    )
    # An open .npz file is a mapping too, but could not be sent to a worker.
    request = replace(request, inputs=dict(request.inputs))
    job = Job(request, bool(question.values), has_accuracy)
    workload, overridden = check_grid(job, grid)
    if isinstance(request.workload, Converted) and not job.values:  # or each worker gets a copy
        request = replace(request, workload=request.workload.without_unread_weights())
        job = replace(job, request=request)
    # Under "ops" no point depends on the objective, so a journal serves for any.
    varied = by_path(grid)
    if workload.schedule.plan == "graph" or any(lowered(key) in _PLANNING_KEYS for key in varied):
        job = replace(job, request=replace(request, objective=goal.planned_for))
    dependencies = Dependencies(job, grid, execution.plugins)
    rows = _rows(job, grid, execution, dependencies)
    check_not_broken(job, rows)
    points = [{"settings": s, **row} for s, row in zip(points_of(grid), rows, strict=True)]
    noted = [point.pop("notes") for point in points if "notes" in point]
    is_one_base = all(len(values) == 1 for key, values in varied.items() if lowered(key) in BASES)
    return {
        "format": FORMAT,
        "program": {"name": "tilespad", "version": VERSION},
        "workload": workload.name,
        "hardware_name": workload.hardware_name if is_one_base else "several machines",
        "notes": _notes(noted) if noted else list(workload.notes),
        "warnings": _warnings(grid, points),
        **recorded(job, varied, execution.plugins, has_own_operators=bool(dependencies.operators)),
        "vary": grid,
        "objective": goal.objective_among(points),
        "limits": goal.limits,
        **_conclusions(grid, points, goal, overridden),
        "points": points,
    }


def _notes(of_runs: list[list[str]]) -> list[str]:
    """The runs' notes, the commonest first. One that holds only for some says for how many."""
    counts = Counter(note for notes in of_runs for note in dict.fromkeys(notes)).most_common()
    common = [note for note, count in counts if count == len(of_runs)]
    rare = [
        f"{note} (At {count:,} of {len(of_runs):,} feasible points.)"
        for note, count in counts[len(common) :]
    ]
    if left_out := len(rare[_MOST_RARE_NOTES:]):
        rare[_MOST_RARE_NOTES:] = [
            f"Notes left out: {left_out:,}. Run a point to see all of its own."
        ]
    return common + rare


def _warnings(grid: Grid, points: list[Point]) -> list[str]:
    count = sum(point.get("left_at_fit", False) for point in points)
    if not (count and varies_hardware(grid)):
        return []
    return [
        f'The hardware varies, and {count:,} of {len(points):,} points leave their tiles at "fit". '
        "The fullest tile suits some chips worse than others, so a larger one can look slower; "
        "--set schedule.tile=best compares each at its best."
    ]


def _rows(job: Job, grid: Grid, execution: Execution, dependencies: Dependencies) -> list[Row]:
    points = list(points_of(grid))
    rows: dict[int, Row] = {}

    def report(done: int, total: int) -> None:
        if execution.progress:
            with recording_sources():  # what a caller's function reads is no input of the sweep
                execution.progress(done, total)

    with ExitStack() as stack:
        journal, keys = None, []
        if execution.resume is not None:
            keys = [dependencies.key(settings) for settings in points]
            journal = stack.enter_context(closing(Journal(Path(execution.resume))))
            saved = journal.rows(set(keys))
            rows = {index: saved[key] for index, key in enumerate(keys) if key and key in saved}
            if rows:
                execution.notify(f"Reusing {len(rows):,} of {len(points):,} points.")
        tasks = deque(task for task in enumerate(points) if task[0] not in rows)
        report(len(rows), len(points))
        if execution.scheduler and tasks:
            parcel = packed(job, dependencies.operators, dependencies.file_digests())
            finishing = cluster_rows(execution.scheduler, tasks, parcel, execution.notify)
        else:
            finishing = local_rows(
                job, tasks, execution.jobs, lambda: packed(job, dependencies.operators, {})
            )
        for index, row in stack.enter_context(closing(finishing)):
            dependencies.check_unchanged()
            rows[index] = row
            if journal and (key := keys[index]):
                journal.add(key, points[index], row)
            report(len(rows), len(points))
    return [rows[index] for index in range(len(points))]


def _conclusions(
    grid: Grid, points: list[Point], goal: Goal, overridden: Container[str]
) -> dict[str, Any]:
    """Also marks each feasible point as on the front or not, and within the limits or not."""
    feasible = [point for point in points if "cycles" in point]
    no_effect = list(without_effect(grid, points, overridden))
    for point in feasible:
        del point["usage"]
    over = list(CHIPS_FRONT if varies_hardware(grid) else SCHEDULES_FRONT)
    costs = [tuple(METRICS[name](point) for name in over) for point in feasible]
    front = front_of(costs)
    for point, cost in zip(feasible, costs, strict=True):
        point.update(pareto=cost in front, within_limits=goal.allows(point))
    allowed = (point for point in feasible if point["within_limits"])
    best = min(allowed, key=partial(rank, goal.objective_among(points)), default=None)
    return {
        "best": copy.deepcopy(best),
        "pareto_over": over,
        "no_effect": no_effect,
    }
