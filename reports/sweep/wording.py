"""How a sweep's settings and goal are written, in its tables and its figures."""

import shlex
from collections.abc import Iterator
from typing import Any

from tilespad._support.flags import round_size, set_flags, toml_key, toml_text, typed_value
from tilespad._support.grids import chosen, paths_of
from tilespad._support.sweeps import OBJECTIVES, rank
from tilespad.reports.common.wording import Document, printable, scaled, shortened
from tilespad.reports.sweep.measures import MEASURES
from tilespad.reports.sweep.records import is_shape, scalar

_UNRECORDED = (
    "This file does not say how its sweep was started. Put its workload in place of WORKLOAD, and "
    "add the flags that it had, such as --hardware and --set."
)


def value_text(key: str, value: Any) -> str:
    """Exact, and as --set would take it."""
    return round_size(key, value) or printable(
        scalar(value) if is_shape(value) else typed_value(value)
    )


def value_labels(key: str, values: list[Any], most: int) -> list[str]:
    """Each in `most` characters, or in more where those would not tell long tables or lists apart."""
    texts = [value_text(key, value) for value in values]
    if max(map(len, texts)) <= most or not all(isinstance(v, list | dict) for v in values):
        return [shortened(text, most) for text in texts]
    if all(isinstance(value, dict) for value in values) and len(values) > 1:
        tables = [list(_assignments(value)) for value in values]
        shared = set(tables[0]).intersection(*tables)
        texts = [
            printable(",".join(["\u2026"] * bool(shared) + [a for a in table if a not in shared]))
            or "{}"
            for table in tables
        ]
    while len({shortened(text, most) for text in texts}) < len(set(texts)):
        most += 8
    return [shortened(text, most) for text in texts]


def short_keys(sweep: Document) -> dict[str, str]:
    """Each varied key without `schedule.` or `hardware.`, where that leaves it distinct."""
    short = {
        key: "+".join(p.removeprefix("schedule.").removeprefix("hardware.") for p in paths_of(key))
        for key in sweep["vary"]
    }
    return short if len(set(short.values())) == len(short) else {key: key for key in short}


def settings_text(sweep: Document, settings: Document) -> str:
    """Some or all of a point's settings."""
    return ", ".join(
        f"{name} = {value_text(key, chosen(key, settings))}"
        for key, name in short_keys(sweep).items()
        if paths_of(key)[0] in settings
    )


def objective_name(sweep: Document) -> str:
    """In words."""
    return str(sweep["objective"]).replace("-", " x ")


def objective_text(sweep: Document, value: float, digits: int = 3) -> str:
    """A value of the objective."""
    if sweep["objective"] == "energy-delay":
        return f"{value * 1e-12:.{digits}g} J s"
    if sweep["objective"] == "cycles":
        return scaled(value, ("", "k", "M", "G", "T"), digits=digits).strip()
    return MEASURES[OBJECTIVES[sweep["objective"]].metrics[0]].text(value, digits)


def bottleneck_text(point: Document) -> str:
    """The unit's name. A point without cycles is saved with the host's, but has none."""
    return str(point["bottleneck"]) if point["cycles"]["total"] else "none"


def standing_text(sweep: Document, point: Document, over: str) -> str:
    """The marks that a feasible point has earned; `over` is that for breaking a limit."""
    marks = {
        "best": point == sweep["best"],
        "Pareto": point["pareto"],
        over: not point["within_limits"],
        'left at "fit"': point.get("left_at_fit") and sweep.get("warnings"),
    }
    return ", ".join(filter(marks.get, marks))


def ranked(sweep: Document, points: list[Document]) -> list[Document]:
    """The feasible ones: the best, then those within the limits, each by the objective."""
    return sorted(
        (point for point in points if "cycles" in point),
        key=lambda p: (not p["within_limits"], p != sweep["best"], rank(sweep["objective"], p)),
    )


def point_command(sweep: Document, point: Document) -> str:
    """What runs a point again, quoted for a shell."""
    settings = dict(point["settings"])
    if (aim := point.get("planned_for", "cycles")) != "cycles":
        settings.setdefault("schedule.objective", aim)
    start = sweep.get("command", ["tilespad", "run", "WORKLOAD"])
    return printable(shlex.join([*start, *set_flags(settings)]))


def command_note(sweep: Document) -> str:
    """What its commands lack; empty if they are complete."""
    return str(sweep.get("command_note", "")) if "command" in sweep else _UNRECORDED


def _assignments(table: Document, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _assignments(value, f"{prefix}{toml_key(key)}.")
        else:
            yield f"{prefix}{toml_key(key)}={toml_text(value)}"
