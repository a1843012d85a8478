"""The single changes that would help a run most, each checked by simulating it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tilespad._support.errors import TilespadError
from tilespad.sim.inputs.workload import REQUEST_KEYS, Request, open_workload
from tilespad.sim.run.bottleneck import kind_of
from tilespad.sim.run.levers import CORE, TRAFFIC, Lever, typed
from tilespad.sim.run.runner import Options, Progress, run_workload
from tilespad.sim.studies.candidates import candidates_for

_LEAST_SPEEDUP = 1.01
_MOST_ENTRIES = 6
_MOST_FOR_ONE_UNIT = 3  # unless there is room left
_Result = dict[str, Any]


class _Trial(NamedTuple):
    lever: Lever
    target: str
    cycles: int
    speedup: float
    energy_pj: float
    bottleneck: str  # with the change


def advice_for(
    request: Request, result: _Result, progress: Progress | None = None, *, batch_flag: str = ""
) -> dict[str, Any]:
    """The result's `advice` and any `advice_note`. An entry's settings, added, give its cycles."""
    levers, trials = candidates_for(result), []
    for done, lever in enumerate(levers):
        if progress:
            progress("trying changes", done, len(levers))
        if (changed := _run_with(request, lever.settings)) and (
            cycles := changed["cycles"]["total"]
        ):
            outcome = cycles, result["cycles"]["total"] / cycles, changed["energy_pj"]["total"]
            trials.append(_Trial(lever, _target(lever, result), *outcome, changed["bottleneck"]))
    trials.sort(key=lambda trial: trial.cycles)
    kind = kind_of(result["bottleneck"])
    aimed = [t for t in trials if t.target == kind and not {*CORE} <= {*t.lever.targets}]
    listed = _listed(trials, aimed[:1])
    notes = [*_about_bottleneck(result, aimed, listed), *_about_batch(request, result, batch_flag)]
    note = {"advice_note": " ".join(notes)} if notes else {}
    return {"advice": list(map(_entry, listed)), **note}


def _run_with(request: Request, settings: Any) -> _Result | None:
    # These go last, and so over any other spelling of their keys.
    kept = {path: value for path, value in request.settings.items() if path not in settings}
    try:
        workload = open_workload(replace(request, settings=kept | settings))
        return run_workload(workload, Options(values=False, causes=False)).result
    except TilespadError:  # such as a second buffer that the chosen tile has no room for
        return None


def _target(lever: Lever, result: _Result) -> str:
    """The bottleneck if the lever relieves that, else its main target, or the busiest of many."""
    if (kind := kind_of(result["bottleneck"])) in lever.targets:
        return kind
    if len(lever.targets) <= len(TRAFFIC):
        return lever.targets[0]
    units = {name: u for name, u in result["units"].items() if kind_of(name) in lever.targets}
    return kind_of(max(units, key=lambda name: units[name]["busy_cycles"]))


def _listed(trials: Sequence[_Trial], required: Sequence[_Trial]) -> list[_Trial]:
    """The fastest first. Variations on one theme do not crowd out the other units."""
    seen: Counter[str] = Counter()
    ranks = {}
    for n, trial in enumerate(trials):
        if trial.speedup >= _LEAST_SPEEDUP:
            seen[trial.target] += 1
            ranks[n] = trial not in required, seen[trial.target] > _MOST_FOR_ONE_UNIT
    return [trials[n] for n in sorted(sorted(ranks, key=ranks.__getitem__)[:_MOST_ENTRIES])]


def _entry(trial: _Trial) -> dict[str, Any]:
    settings = dict(trial.lever.settings)
    flags = [
        f"--{path} {value}" if path in REQUEST_KEYS else f"--set {typed(path, value)}"
        for path, value in settings.items()
    ]
    flags += ["--timing-only"] * (settings.get("precision") == "int8")  # which has no values
    return {
        "change": trial.lever.change,
        "settings": settings,
        "cycles": trial.cycles,
        "speedup": trial.speedup,
        "energy_pj": trial.energy_pj,
        "flags": " ".join(flags),
        "target": trial.target,
    }


def _about_bottleneck(
    result: _Result, aimed: Sequence[_Trial], listed: Sequence[_Trial]
) -> Iterator[str]:
    """Unless the first entry is for the bottleneck, and so says it all."""
    unit = result["bottleneck"]
    if not result["cycles"]["total"] or (listed and aimed and listed[0] is aimed[0]):
        return
    if not aimed:
        yield f"No change for the bottleneck, {unit}, could be simulated."
        return
    best = aimed[0]
    gain = f"gives {best.speedup:.2f}x" if best.speedup >= _LEAST_SPEEDUP else "saves under 1%"
    moved = kind_of(best.bottleneck) != kind_of(unit)
    yield (
        f"Of {len(aimed)} tried for the bottleneck, {unit}, the best change is to "
        f"{best.lever.in_sentence}; it {gain}"
        + f", and {best.bottleneck} is then the bottleneck" * moved
        + "."
    )


def _about_batch(request: Request, result: _Result, flag: str) -> Iterator[str]:
    """A larger batch lengthens the step, so it is no entry, but may give more tokens a second."""
    if not (model := result.get("model")):
        return
    batch = 2 * model["batch"]
    changed = _run_with(request, {"model.batch": batch})
    if changed and (gain := changed["tokens_per_second"] / result["tokens_per_second"]) >= 1.1:
        slower = changed["cycles"]["total"] / result["cycles"]["total"]
        flags = f"{flag} {batch}" if flag else f"--set model.batch={batch}"
        yield (
            f"Twice the batch ({flags}) gives {gain:.2f}x the tokens a second, in a step that "
            f"takes {slower:.2f}x as long."
        )
