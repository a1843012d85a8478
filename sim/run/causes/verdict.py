"""An op's cause: that of its bottleneck, unless its units or its cores stand idle."""

from collections.abc import Hashable, Sequence
from itertools import starmap

from tilespad._support.structure import CauseEntry, ChangeEntry
from tilespad.accel.counters.meters import Tally
from tilespad.sim.graph.groups import Group
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.bottleneck import bottleneck_of, host_work, kind_of
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.causes.host import host_finding
from tilespad.sim.run.causes.kernels import matrix_finding, vector_finding
from tilespad.sim.run.causes.room import SecondBuffers
from tilespad.sim.run.causes.transfers import dma_finding, memory_finding
from tilespad.sim.run.levers import (
    CORE,
    VECTOR_PIN,
    Lever,
    hardware_levers,
    in_sentence,
    op_path,
    schedule_levers,
    typed,
)

_FINDINGS = {
    "host": host_finding,
    "dma": dma_finding,
    "vector": vector_finding,
    "matrix": matrix_finding,
}
_MOST_LEVERS = 2
_OVERLAPPED = 0.7  # of the op's time on the cores, in which its bottleneck works
_IN_TURN = 1.15  # times that time, for the work of all of a core's units
_EVEN = 0.6  # of the busiest core's work, for the mean of all
_CLOSE = 0.85
_OWN = "ops.NAME."  # stands for the op, so that like ops share a finding


class Causes:
    """For the ops of one run."""

    def __init__(self, workload: Workload, groups: Sequence[Group], names: Sequence[str]) -> None:
        self._names = names
        self._workload = workload
        self._found: dict[Hashable, tuple[str, str, str, list[Lever], dict[str, int]]] = {}
        self._levers = schedule_levers(
            workload.schedule, workload.hardware, len(workload.graph.nodes)
        )
        self._room = SecondBuffers(workload.hardware, groups)

    def of(self, op: PlannedOp, tally: Tally, place: int) -> tuple[CauseEntry, dict[str, int]]:
        """Its cause, and its units' cycles. Its schedule is that of the op at `place`."""
        counts = (tuple(c.items()) for c in (tally.cycles, tally.working, tally.events))
        key = (op.twin or op.group).signature, *counts
        if not (found := self._found.get(key)):
            what, why, offered = self._finding(op, tally)
            levers = list(filter(None, offered))[:_MOST_LEVERS]
            found = self._found[key] = what, f"{why}.", _remedy(levers), levers, _unit_cycles(tally)
        what, why, remedy, levers, unit_cycles = found
        own = f"{op_path(self._names, place)}." if _OWN in remedy else _OWN
        changes: list[ChangeEntry] = [
            {
                "change": one.change,
                "settings": {k.replace(_OWN, own): v for k, v in one.settings.items()},
            }
            for one in levers
        ]
        remedy = remedy.replace(_OWN, own)
        return {"what": what, "why": why, "remedy": remedy, "changes": changes}, dict(unit_cycles)

    def _finding(self, op: PlannedOp, tally: Tally) -> Finding:
        hardware = self._workload.hardware
        unit = bottleneck_of(tally)
        seen = Evidence(op, tally, unit, hardware, hardware_levers(hardware), self._levers_for(op))
        finding = _FINDINGS.get(kind_of(unit), memory_finding)(seen)
        if kind_of(unit) in CORE and (
            idle := _uneven_cores(seen, finding) or _no_overlap(seen, finding, self._room)
        ):
            return idle
        return finding._replace(why=finding.why + _close_behind(seen))

    def _levers_for(self, op: PlannedOp) -> dict[str, Lever]:
        """An op's own schedule goes before the run's, so that is the one to change."""
        workload, schedule, levers = self._workload, op.group.schedule, dict(self._levers)
        if schedule is not workload.schedule and schedule != workload.schedule:
            levers = {
                name: _for_op(lever)
                for name, lever in schedule_levers(schedule, workload.hardware, 1).items()
            }
        if schedule.mapping:  # pins go before these
            levers.pop("tiles", None)
            levers.pop("buffers", None)
        if schedule.plan == "ops" and not schedule.mapping and schedule.tile in ("fit", "best"):
            settings = {f"{_OWN}{VECTOR_PIN}": "vector"}
            levers["vector unit"] = Lever(
                "Run depthwise products on the vector unit", settings, ("matrix",)
            )
        return levers


def _for_op(lever: Lever) -> Lever:
    settings = {_OWN + path.removeprefix(_OWN): value for path, value in lever.settings.items()}
    return lever._replace(settings=settings)


def _remedy(levers: Sequence[Lever]) -> str:
    choices = [
        f"{in_sentence(lever.change)} ({' '.join(starmap(typed, lever.settings.items()))})"
        for lever in levers
    ]
    text = ", or ".join(choices) or "no single setting would shorten it much"
    return f"{text[0].upper()}{text[1:]}."


def _unit_cycles(tally: Tally) -> dict[str, int]:
    """The busiest core is the one with the longest unit, and so with any bottleneck."""
    on_cores = {name: n for name, n in tally.working.items() if kind_of(name) in CORE}
    core = max(on_cores, key=on_cores.__getitem__, default="").partition(".")[0]
    shown = {"host": sum(host_work(tally).values())}
    shown |= {name: n for name, n in tally.working.items() if kind_of(name) not in ("host", *CORE)}
    shown |= {name: n for name, n in on_cores.items() if name.startswith(f"{core}.")}
    return {name: cycles for name, cycles in shown.items() if cycles}


def _close_behind(seen: Evidence) -> str:
    """A unit that would be the limit soon after this one. A DMA and its memory count as one."""
    working, kind = seen.tally.working, kind_of(seen.unit)
    rivals = {"host": (), "vector": ("matrix", "dma"), "matrix": ("vector", "dma")}
    kinds = rivals.get(kind, ("vector", "matrix"))
    others = (name for name in working if kind_of(name) in kinds)
    other = max(others, key=working.__getitem__, default=None)
    if other is None or working[other] < _CLOSE * working[seen.unit]:
        return ""
    return f"; {other} works {working[other]:,}, and would soon be the limit"


def _uneven_cores(seen: Evidence, finding: Finding) -> Finding | None:
    """Where the tiles were searched, that was the fastest way, and the unit's own cause stands."""
    working, cores, kind = seen.tally.working, seen.hardware.cores, kind_of(seen.unit)
    mean = sum(cycles for name, cycles in working.items() if kind_of(name) == kind) / cores
    if mean > _EVEN * working[seen.unit] or "tiles" not in seen.schedule_levers:
        return None
    why = (
        f"It runs on {seen.cores:,} of {cores:,} cores, and {seen.unit} works "
        f"{working[seen.unit]:,} cycles against a mean of {mean:,.0f}"
    )
    return Finding("cores unevenly used", why, [*seen.in_schedule("tiles"), *finding.levers])


def _no_overlap(seen: Evidence, finding: Finding, room: SecondBuffers) -> Finding | None:
    working, elapsed = seen.tally.working, seen.tally.events["on_cores_cycles"]
    core = seen.unit.partition(".")[0]
    own = {name: working[name] for kind in CORE if working[name := f"{core}.{kind}"]}
    together = sum(own.values())
    if own[seen.unit] > _OVERLAPPED * min(elapsed, together) or together > _IN_TURN * elapsed:
        return None
    parts = " and ".join(f"{name} {cycles:,}" for name, cycles in own.items() if name != seen.unit)
    why = (
        f"Its units take turns: of {elapsed:,} cycles on the cores, {seen.unit} works "
        f"{own[seen.unit]:,}, {parts}"
    )
    levers = seen.on_chip("matrix overlap") if f"{core}.matrix" in own else []
    why += ", as a core has only one tile" * (seen.steps_per_core <= 1)
    if seen.steps_per_core > 2 and not any(levers):
        levers = [_second_buffer(seen, room), *seen.in_schedule("overlap")]
        # In half the room, a product's tiles may be loaded more often; the search weighs that.
        if levers[0] and f"{core}.matrix" in own and 2 * working[f"{core}.dma"] > elapsed:
            levers[:1] = seen.in_schedule("tiles")
    return Finding("no overlap", why, [*levers, *finding.levers])


def _second_buffer(seen: Evidence, room: SecondBuffers) -> Lever | None:
    """For this op alone, if another would have no room."""
    if not (lever := seen.schedule_levers.get("buffers")) or not room.fit(seen.op.group):
        return None
    return lever if room.fit_everywhere else _for_op(lever)
