"""Presets and users' hardware files: a `base` with keys laid over it."""

import itertools
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.schema import checked, lowered, lowered_keys
from tilespad._support.text import read_toml
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import scalesim

DEFAULT = "smv"
PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def resolve_hardware(description: Any, folder: Path = Path()) -> Hardware:
    """Hardware from a preset's name, a file's path, or a table. Paths start at `folder`."""
    return hardware_with_notes(description, folder)[0]


def hardware_with_notes(description: Any, folder: Path) -> tuple[Hardware, list[str]]:
    """The hardware, and sentences on what a SCALE-Sim file among its bases could not carry over."""
    notes: list[str] = []
    return checked(Hardware, _flattened(description, folder, (), notes), "hardware"), notes


def resolved_text(name: str) -> str:
    """A preset as a hardware file with every key written out and marked."""
    lines = PRESETS[name].read_text(encoding="utf-8").splitlines()
    text = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
    for header, entries in _marked(name).items():
        text += ["", header] if header else [""]
        for key, (value, mark, origin) in entries.items():
            # What was published or measured for the base says nothing about this hardware.
            shown = mark if origin == name else f"assumed: inherited from {origin}"
            text.append(f"{key} = {value}  # {shown}")
    return "\n".join(text) + "\n"


def _marked(name: str) -> dict[str, dict[str, tuple[str, str, str]]]:
    """Each key's value as written, its mark and the preset that sets it, by table header."""
    text = PRESETS[name].read_text(encoding="utf-8")
    base = tomllib.loads(text).get("base")
    tables = _marked(base) if base else {}
    header = ""
    for line in text.splitlines():
        setting, _, mark = line.partition("#")
        key, _, value = (part.strip() for part in setting.partition("="))
        if key.startswith("["):
            header = key
        elif value and key != "base":
            tables.setdefault(header, {})[key] = (value, mark.strip(), name)
    return tables


def overlaid(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in lowered_keys(changes).items():
        below = result.get(key)
        both_tables = isinstance(value, Mapping) and isinstance(below, Mapping)
        result[key] = overlaid(result[key], value) if both_tables else value
    return result


def _flattened(
    description: Any, folder: Path, followed: tuple[Path, ...], notes: list[str]
) -> dict[str, Any]:
    if isinstance(description, Mapping):
        changes = lowered_keys(description)
        return overlaid(_flattened(changes.pop("base", DEFAULT), folder, followed, notes), changes)
    if not isinstance(description, str):
        raise TilespadError(f"hardware: name a preset or a file, not {quoted(description)}")
    if lowered(description) in PRESETS:
        return _preset(lowered(description))
    path = folder / description
    if not path.suffix and path.name == description and not _exists(path):
        raise TilespadError("hardware: " + unknown("preset", description, PRESETS))
    return _from_file(path, followed, notes)


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _from_file(path: Path, followed: tuple[Path, ...], notes: list[str]) -> dict[str, Any]:
    if path.suffix.lower() in scalesim.SUFFIXES:
        table, found = scalesim.read_config(path)
        notes += found
    else:
        table = read_toml(path)
    if path.resolve() in followed or len(followed) > limits.NESTING:
        raise TilespadError(f"{path}: its `base` leads back to itself; end the chain in a preset")
    with located(str(path)):
        if not table:
            raise TilespadError(f'is empty; write at least base = "{DEFAULT}"')
        table = lowered_keys(table)
        # A scenario's [hardware] table, cut out and saved, is a hardware file too.
        description = table["hardware"] if set(table) == {"hardware"} else table
        flat = _flattened(description, path.parent, (*followed, path.resolve()), notes)
        checked(Hardware, flat)
    return flat


@cache
def _preset(name: str) -> dict[str, Any]:
    table = tomllib.loads(PRESETS[name].read_text(encoding="utf-8"))
    return overlaid(_preset(table.pop("base")), table) if "base" in table else table
