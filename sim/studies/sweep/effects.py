"""Which varied keys made no difference, and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from tilespad._support.grids import Grid, paths_of
from tilespad._support.sweeps import METRICS, Point, clocks_differ, has_metric
from tilespad.sim.inputs.settings import spelling
from tilespad.sim.run.bottleneck import KIND_NAMES
from tilespad.sim.studies.sweep.usage import Usage

# A hidden unit still shows in the first and last tile, so exact equality would miss most cases.
_NEGLIGIBLE = 0.01
_ROOM = re.compile(r"hardware\.(scratchpad\.(bytes|count)|sram\.[^.]+\.bytes)")
# What these are for is the energy or the area.
_PRICE = re.compile(
    r"hardware\.(technology_nm|(energy|area|scaling|memory\.energy)\..+|.+\.(pj_per_byte|leakage_mw|bank_bytes))"
)
_UNITS = KIND_NAMES | {"memory": "the DRAM"}
_SIDE_EFFECTS = {"energy_pj": "energy", "area_mm2": "area", "max_abs": "numerical error"}


def without_effect(
    grid: Grid, points: Sequence[Point], overridden: Container[str]
) -> Iterator[dict[str, Any]]:
    """The keys that move the time by less than 1%, whatever the other keys are."""
    stride = len(points)
    for key, values in grid.items():
        stride //= len(values)
        lines = defaultdict[int, list[Point]](list)  # points that differ in `key` alone
        for index, point in enumerate(points):
            if "cycles" in point:
                lines[index - index // stride % len(values) * stride].append(point)
        compared = [line for line in lines.values() if len(line) > 1]
        if not compared or (change := _largest_change(compared, "time_seconds")) >= _NEGLIGIBLE:
            continue
        others = {word: _largest_change(compared, name) for name, word in _SIDE_EFFECTS.items()}
        paths = paths_of(key)
        if any(others.values()) and all(_PRICE.fullmatch(path.lower()) for path in paths):
            continue  # it did all that it is for
        why, bottleneck = _why(paths, compared, has_changed=change > 0)
        if not any(point["cycles"]["total"] for line in compared for point in line):
            why = "no op needs any cycles"
        if key in overridden and not change:
            is_schedule = key.lower().startswith("schedule")
            why = "each op's own schedule" if is_schedule else "the input or shape given for it"
            why += " overrides it"
        pace = "time" if any(map(clocks_differ, compared)) else "cycles"
        yield {
            "key": key,
            "largest_change": change,
            "bottleneck": bottleneck,
            "message": f"{key} {_what_changed(pace, change, others)}: {why}.",
        }


def _what_changed(pace: str, change: float, others: dict[str, float]) -> str:
    if not change and not any(others.values()):
        return "changed nothing"
    what = f"changed the {pace} by at most {max(change, 0.0001):.2%}"
    what = what if change else f"changed no {pace}"
    words = [word for word, share in others.items() if share >= _NEGLIGIBLE]
    return f"{what}, though it changed the {' and '.join(words)}" if words else what


def _why(paths: Sequence[str], lines: list[list[Point]], *, has_changed: bool) -> tuple[str, str]:
    """The reason, and the commonest bottleneck. That is named only if some unit's work changes."""
    points = [point for line in lines for point in line]
    using = [line for line in lines if not all(_is_unused(paths, point) for point in line)]
    units = Counter(point["bottleneck"] for line in using or lines for point in line)
    bottleneck = units.most_common(1)[0][0]
    keys = list(map(spelling, paths))

    def varies(value_of: Callable[[Usage], object]) -> bool:
        return any(len({value_of(point["usage"]) for point in line}) > 1 for line in lines)

    is_felt = has_changed or varies(lambda usage: usage["work"])
    if not using and not is_felt:
        reasons = (dict.fromkeys(p["usage"]["unused"][path] for p in points) for path in paths)
        return "; ".join(dict.fromkeys(map(", or else ".join, reasons))), bottleneck

    named = f"the bottleneck is {'mostly ' * (len(units) > 1)}{bottleneck}"
    why = f"what it sets is a small part of the time ({named})"
    if hidden := _hidden_unit(lines):
        why = f"it changes the work of {hidden}, but other work hides that, and {named}"
    if all(map(_PRICE.fullmatch, keys)) and not is_felt:
        return "it bears only on energy or area, and prices nothing at these points", bottleneck
    if all(map(_ROOM.fullmatch, keys)) and not _largest_change(lines, "scratchpad_peak_bytes"):
        why = "a tile that fits gains nothing from more room" + f", and {named}" * is_felt
    elif not is_felt:
        why = "every unit works and waits just as long at each of its values"
        is_capacity = set(keys) <= points[0]["usage"]["hit_lines"].keys()
        if is_capacity and not varies(lambda usage: tuple(usage["hit_lines"].values())):
            hits = any(point["usage"]["hit_lines"][key] for point in points for key in keys)
            why = "as many lines hit at each size" if hits else "no line hits at any of these sizes"
    if 0 < len(using) < len(lines):
        why = f"only {sum(map(len, using)):,} of {len(points):,} points use it, and there {why}"
    return why, bottleneck


def _hidden_unit(lines: list[list[Point]]) -> str:
    """The kind of unit whose busy cycles change most, if by clearly more than the run's cycles."""

    def spread(cycles: Iterable[int]) -> int:
        least, *_, most = sorted(cycles)
        return most - least

    excess: Counter[str] = Counter()
    for line in lines:
        busy = [point["usage"]["busy_cycles"] for point in line]
        shown = spread(point["cycles"]["total"] for point in line)
        for kind in dict.fromkeys(kind for cycles in busy for kind in cycles):
            excess[kind] += spread(cycles.get(kind, 0) for cycles in busy) - 2 * shown
    return next((_UNITS.get(kind, kind) for kind, _ in (+excess).most_common(1)), "")


def _is_unused(paths: Sequence[str], point: Point) -> bool:
    return all(path in point["usage"]["unused"] for path in paths)


def _largest_change(lines: list[list[Point]], metric: str) -> float:
    """As a share of the larger value."""
    measured = (
        [METRICS[metric](p) for p in line if has_metric(p, metric)] or [0] for line in lines
    )
    return max((max(line) - min(line)) / (max(line) or 1) for line in measured)
