"""One point of a sweep: a run with its settings, cut down to a row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tilespad._support.errors import TilespadError, located
from tilespad._support.grids import Settings
from tilespad.accel.spec.memories import on_chip_bytes
from tilespad.sim.inputs.settings import spelling
from tilespad.sim.inputs.workload import Request, Workload, open_workload, origin_of
from tilespad.sim.run.accuracy import Accuracy
from tilespad.sim.run.runner import Options, run_workload
from tilespad.sim.studies.sweep.usage import usage_of
from tilespad.sim.studies.sweep.values import identity
from tilespad.tiling.schedule import Schedule

Row = dict[str, Any]  # a point without its settings
Task = tuple[int, Settings]  # with its position in the grid

_COPIED = (
    "cycles",
    "time_seconds",
    "traffic_bytes",
    "energy_pj",
    "area_mm2",
    "power_mw",
    "scratchpad_peak_bytes",
)


@dataclass(frozen=True)
class Job:
    """What all points of a sweep share."""

    request: Request
    values: bool
    accuracy: bool

    def settings_beside(self, varied: Iterable[str]) -> Settings:
        """The request's, but for the paths that vary."""
        spellings = set(map(spelling, varied))
        return {k: v for k, v in self.request.settings.items() if spelling(k) not in spellings}

    def opened(self, settings: Settings) -> Workload:
        """The workload at a point, whose settings win over the request's."""
        settings = self.settings_beside(settings) | settings
        return open_workload(replace(self.request, settings=settings))

    def row(self, settings: Settings, tick: Callable[[], None] = lambda: None) -> Row:
        """What cannot be planned is infeasible; what fails later, such as bad data, is an error."""
        is_planned = False

        def progress(activity: str, done: float, total: int) -> None:
            nonlocal is_planned
            is_planned = activity == "simulating"
            tick()

        try:
            workload = self.opened(settings)
            outcome = run_workload(
                workload, Options(self.values, self.accuracy, progress=progress, causes=False)
            )
        except TilespadError as error:
            if not is_planned:
                return {"infeasible": self.reason(error)}
            with located(f"at {described(settings)}"):
                raise
        usage = usage_of(settings, outcome.result, workload)
        return _row(outcome.result, workload) | {"usage": usage}

    def reason(self, error: TilespadError) -> str:
        """The message without the workload's path, which says nothing about the point."""
        return str(error).removeprefix(f"{origin_of(self.request.workload)}: ")


def described(settings: Settings) -> str:
    """A point, for a message."""
    return ", ".join(f"{key} = {identity(value)}" for key, value in settings.items())


def _row(result: dict[str, Any], workload: Workload) -> Row:
    hardware, ops = workload.hardware, result["ops"]
    row = {key: result[key] for key in _COPIED}
    row["runs_per_second"] = 1 / seconds if (seconds := result["time_seconds"]) else None
    row |= {key: result[key] for key in ["tokens_per_second"] if key in result}
    row["scratchpad_bytes"] = on_chip_bytes(hardware)
    row["bottleneck"] = result["bottleneck"]
    if tiled := [op for op in ops if op["tiles"]["count"]]:
        op = max(tiled, key=lambda op: op["cycles"]["total"])
        row["tiles"] = {"op": op["name"]} | {
            k: op["tiles"][k] for k in ("count", "shape", "buffers")
        }
    row["left_at_fit"] = any(
        op["tiles"]["count"] and _takes_fullest_tile(node.schedule)
        for op, (node, _) in zip(ops, workload.graph.listed(), strict=True)
        if op["placement"] == "accelerator"
    )
    row["planned_for"] = workload.schedule.objective
    row["notes"] = result["notes"]  # the sweep gathers them, and saves each once
    # A fused op repeats the accuracy of its group.
    judged = [op["accuracy"] for op in ops if "accuracy" in op and op["placement"] != "fused"]
    if judged:
        worst = reduce(Accuracy.joined, (Accuracy(**a) for a in judged))
        row["accuracy"] = worst.entry(any("wrapped" in a for a in judged))
    return row


def _takes_fullest_tile(schedule: Schedule) -> bool:
    """Under "ops", any pin hands the tile to the mapper."""
    pins = schedule.mapping if schedule.plan == "ops" else schedule.mapping.tile
    return schedule.tile == "fit" and not pins
