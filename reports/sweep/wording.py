"""How a sweep's settings and goal are written, in its tables and its figures."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from tilespad._support.sweeps import OBJECTIVES
from tilespad.reports.common.wording import Document, energy_text, printable, scaled, shortened
from tilespad.reports.sweep.records import is_shape, scalar

OBJECTIVE_NAMES = {"cycles": "cycles", "energy": "energy", "energy-delay": "energy x delay"}
SCRATCHPAD_NAMES = {"scratchpad_bytes": "scratchpad", "scratchpad_peak_bytes": "scratchpad used"}
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def value_text(key: str, value: Any) -> str:
    """Exact, and as --set would take it."""
    if type(value) is int and "bytes" in key.rpartition(".")[2].lower():
        for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
            if value and value % size == 0:
                return f"{value // size} {unit}"
    if not is_shape(value) and isinstance(value, list | dict):
        return printable(_toml(value))
    value = scalar(value)
    return printable(value if isinstance(value, str) else json.dumps(value))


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
    short = {k: k.removeprefix("schedule.").removeprefix("hardware.") for k in sweep["vary"]}
    return short if len(set(short.values())) == len(short) else {key: key for key in short}


def settings_text(sweep: Document, settings: Document) -> str:
    """Some or all of a point's settings."""
    names = short_keys(sweep)
    return ", ".join(f"{names[key]} = {value_text(key, value)}" for key, value in settings.items())


def limits_text(sweep: Document) -> str:
    """The limits, as a phrase."""
    return " and ".join(f"{k} <= {value_text(k, most)}" for k, most in sweep["limits"].items())


def objective_text(sweep: Document, point: Document) -> str:
    """A point's objective, to three digits."""
    value = OBJECTIVES[sweep["objective"]](point)
    if sweep["objective"] == "energy-delay":
        return f"{value * 1e-12:.3g} J s"
    if sweep["objective"] == "energy":
        return energy_text(value)
    return scaled(value, ("", "k", "M", "G", "T")).strip()


def bottleneck_text(point: Document) -> str:
    """The unit's name. A point without cycles is saved with the host's, but has none."""
    return str(point["bottleneck"]) if point["cycles"]["total"] else "none"


def ranked(sweep: Document, points: list[Document]) -> list[Document]:
    """The feasible ones: the best, then those within the limits, each by the objective."""
    objective = OBJECTIVES[sweep["objective"]]
    return sorted(
        (point for point in points if "cycles" in point),
        key=lambda point: (not point["within_limits"], objective(point), point != sweep["best"]),
    )


def answer_text(sweep: Document) -> str:
    """The best point's settings, and what it is best for."""
    within = f" with {limits_text(sweep)}" if sweep["limits"] else ""
    if best := sweep["best"]:
        goal = OBJECTIVE_NAMES[sweep["objective"]]
        return f"Best for {goal}{within}: {settings_text(sweep, best['settings'])}"
    return f"No point is feasible{within}"


def point_flags(settings: Document) -> str:
    """The flags that run a point again, quoted for a shell."""
    return " ".join(_flag(*item) for item in settings.items())


def _flag(key: str, value: Any) -> str:
    text = _toml(value) if isinstance(value, list | dict) else value_text(key, value)
    return "--set " + shlex.quote(f"{key}={text.replace(' ', '') if type(value) is int else text}")


def _assignments(table: Document, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _assignments(value, f"{prefix}{_toml_key(key)}.")
        else:
            yield f"{prefix}{_toml_key(key)}={_toml(value)}"


def _toml_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml_key(k)}={_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
