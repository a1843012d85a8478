"""The single changes that would help a run most, each checked by simulating it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tilespad._support.errors import TilespadError
from tilespad.sim.inputs.workload import REQUEST_KEYS, Request, open_workload
from tilespad.sim.run.bottleneck import busiest_by_kind, kind_of
from tilespad.sim.run.levers import TRAFFIC, Lever, in_sentence, typed
from tilespad.sim.run.runner import Options, Progress, run_workload
from tilespad.sim.studies.candidates import candidates_for

_LEAST_SPEEDUP = 1.01
_RELIEVED = 0.9  # of a unit's busy cycles remain, at most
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
            target = _target(lever, result, changed)
            trials.append(_Trial(lever, target, *outcome, changed["bottleneck"]))
    trials.sort(key=lambda trial: trial.cycles)
    kind = kind_of(result["bottleneck"])
    aimed = [trial for trial in trials if trial.target == kind]
    specific = [trial for trial in aimed if len(trial.lever.targets) <= len(TRAFFIC)]
    listed = _listed(trials, [*aimed[:1], *specific[:1]])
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


def _target(lever: Lever, result: _Result, changed: _Result) -> str:
    """The bottleneck if the lever relieves that, else its main target, or the busiest of many."""
    kind, targets = kind_of(result["bottleneck"]), lever.targets
    if len(targets) <= len(TRAFFIC):
        return kind if kind in targets else targets[0]
    before, after = busiest_by_kind(result["units"]), busiest_by_kind(changed["units"])
    if after[kind] < _RELIEVED * before[kind]:
        return kind
    # One that shortens no unit's work, such as a second buffer, lets them work side by side.
    relieved = [name for name in targets if after[name] < _RELIEVED * before[name]] or targets
    return kind if kind in relieved else max(relieved, key=before.__getitem__)


def _listed(trials: Sequence[_Trial], required: Sequence[_Trial]) -> list[_Trial]:
    """The fastest first. Variations on one theme do not crowd out the other units."""
    seen: Counter[str] = Counter()
    ranks, changes = {}, []
    for n, trial in enumerate(trials):
        # One change for the whole run and for some ops is listed in its better form.
        keys = {path.rpartition("schedule.")[2]: v for path, v in trial.lever.settings.items()}
        if trial.speedup >= _LEAST_SPEEDUP and (keys not in changes or trial in required):
            changes.append(keys)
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
        f"{in_sentence(best.lever.change)}; it {gain}"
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
