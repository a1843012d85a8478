"""An op's cause: that of its bottleneck, unless its units or its cores stand idle."""

from collections.abc import Hashable, Iterable, Sequence

from tilespad._support.structure import CauseEntry
from tilespad.accel.counters.meters import Tally
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.plan.planned import PlannedOp
from tilespad.sim.run.bottleneck import bottleneck_of, host_work, kind_of
from tilespad.sim.run.causes.evidence import Evidence, Finding
from tilespad.sim.run.causes.host import host_finding
from tilespad.sim.run.causes.kernels import matrix_finding, vector_finding
from tilespad.sim.run.causes.transfers import dma_finding, memory_finding
from tilespad.sim.run.levers import (
    CORE,
    VECTOR_PIN,
    Lever,
    hardware_levers,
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
_EVEN = 0.6  # of the busiest core's work, for the mean of all
_CLOSE = 0.85
_OWN = "ops.NAME."  # stands for the op, so that like ops share a finding


class Causes:
    """For the ops of one run."""

    def __init__(self, workload: Workload, names: Sequence[str]) -> None:
        self._names = names
        self._workload = workload
        self._found: dict[Hashable, tuple[str, str, str, dict[str, int]]] = {}
        self._levers = schedule_levers(
            workload.schedule, workload.hardware, len(workload.graph.nodes)
        )

    def of(self, op: PlannedOp, tally: Tally, place: int) -> tuple[CauseEntry, dict[str, int]]:
        """Its cause, and its units' cycles. Its schedule is that of the op at `place`."""
        counts = (tuple(c.items()) for c in (tally.cycles, tally.working, tally.events))
        key = (op.twin or op.group).signature, *counts
        if not (found := self._found.get(key)):
            what, why, levers = self._finding(op, tally)
            remedy = _remedy(filter(None, levers))
            found = self._found[key] = what, f"{why}.", remedy, _unit_cycles(tally)
        what, why, remedy, unit_cycles = found
        if _OWN in remedy:
            remedy = remedy.replace(_OWN, f"{op_path(self._names, place)}.")
        return {"what": what, "why": why, "remedy": remedy}, dict(unit_cycles)

    def _finding(self, op: PlannedOp, tally: Tally) -> Finding:
        hardware = self._workload.hardware
        unit = bottleneck_of(tally)
        seen = Evidence(op, tally, unit, hardware, hardware_levers(hardware), self._levers_for(op))
        finding = _FINDINGS.get(kind_of(unit), memory_finding)(seen)
        if kind_of(unit) in CORE and (
            idle := _uneven_cores(seen, finding) or _no_overlap(seen, finding)
        ):
            return idle
        return finding._replace(why=finding.why + _close_behind(seen))

    def _levers_for(self, op: PlannedOp) -> dict[str, Lever]:
        """An op's own schedule goes before the run's, so that is the one to change."""
        workload, schedule, levers = self._workload, op.group.schedule, dict(self._levers)
        if schedule is not workload.schedule and schedule != workload.schedule:
            levers = {
                name: lever._replace(settings={_OWN + k: v for k, v in lever.settings.items()})
                for name, lever in schedule_levers(schedule, workload.hardware, 1).items()
            }
        if schedule.mapping:  # pins go before these
            levers.pop("tiles", None)
        if schedule.mapping or schedule.tile != "fit":  # such a tile may leave no room
            levers.pop("buffers", None)
        if schedule.plan == "ops" and not schedule.mapping and schedule.tile in ("fit", "best"):
            settings = {f"{_OWN}{VECTOR_PIN}": "vector"}
            levers["vector unit"] = Lever("Run it on the vector unit", settings, ("matrix",))
        return levers


def _remedy(levers: Iterable[Lever]) -> str:
    choices = [
        f"{lever.in_sentence} ({' '.join(typed(*setting) for setting in lever.settings.items())})"
        for lever in list(levers)[:_MOST_LEVERS]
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


def _no_overlap(seen: Evidence, finding: Finding) -> Finding | None:
    working, elapsed = seen.tally.working, seen.tally.events["on_cores_cycles"]
    core = seen.unit.partition(".")[0]
    own = {name: working[name] for kind in CORE if working[name := f"{core}.{kind}"]}
    if own[seen.unit] > _OVERLAPPED * min(elapsed, sum(own.values())):
        return None
    parts = " and ".join(f"{name} {cycles:,}" for name, cycles in own.items() if name != seen.unit)
    why = (
        f"Its units take turns: of {elapsed:,} cycles on the cores, {seen.unit} works "
        f"{own[seen.unit]:,}, {parts}"
    )
    levers = seen.on_chip("matrix overlap") if f"{core}.matrix" in own else []
    why += ", as a core has only one tile" * (seen.steps_per_core <= 1)
    if seen.steps_per_core > 2 and not any(levers):
        levers = seen.in_schedule("buffers", "overlap")
        # In half the room, a product's tiles may be loaded more often; the search weighs that.
        if levers[0] and f"{core}.matrix" in own and 2 * working[f"{core}.dma"] > elapsed:
            levers[:1] = seen.in_schedule("tiles")
    return Finding("no overlap", why, [*levers, *finding.levers])
