"""Presets and users' hardware files: a `base` with keys laid over it."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tilespad._support import limits
from tilespad._support.errors import TilespadError, located, quoted, unknown
from tilespad._support.schema import checked, lowered, lowered_keys, plain
from tilespad._support.text import read_toml
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import scalesim
from tilespad.accel.spec.presets.layers import layered

DEFAULT = "smv"
PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


class ScheduleTable(NamedTuple):
    """One layer's `[schedule]` of defaults. Those who know what a schedule is check it."""

    file: Path | None  # None for a table that the scenario or the caller holds
    keys: Any


@dataclass
class Chain:
    """What a description and its bases hold besides the hardware's keys."""

    files: list[Path] = field(default_factory=list)  # the user's, outermost first
    schedules: list[ScheduleTable] = field(default_factory=list)  # the deepest base's first
    notes: list[str] = field(default_factory=list)  # on what a SCALE-Sim file could not carry over


def resolve_hardware(description: Any, folder: Path = Path()) -> Hardware:
    """Hardware from a preset's name, a file's path, or a table. Paths start at `folder`."""
    return hardware_with_chain(description, folder)[0]


def hardware_with_chain(description: Any, folder: Path = Path()) -> tuple[Hardware, Chain]:
    """The hardware, and what else was found on the way through its bases."""
    chain = Chain()
    return checked(Hardware, _flattened(description, folder, None, chain), "hardware"), chain


def _flattened(description: Any, folder: Path, file: Path | None, chain: Chain) -> dict[str, Any]:
    if isinstance(description, Mapping):
        changes = lowered_keys(description)
        base = _flattened(changes.pop("base", DEFAULT), folder, file, chain)
        return _laid_over(base, changes, file, chain)
    if not isinstance(description, str):
        raise TilespadError(f"hardware: name a preset or a file, not {quoted(description)}")
    if preset := PRESETS.get(lowered(description)):
        changes = dict(_preset_table(preset))
        base = _flattened(changes.pop("base"), folder, preset, chain) if "base" in changes else {}
        return _laid_over(base, changes, preset, chain)
    path = folder / description
    if not path.suffix and path.name == description and not _exists(path):
        raise TilespadError("hardware: " + unknown("preset", description, PRESETS))
    return _from_file(path, chain)


def _laid_over(
    base: dict[str, Any], changes: dict[str, Any], file: Path | None, chain: Chain
) -> dict[str, Any]:
    if "schedule" in changes:
        chain.schedules.append(ScheduleTable(file, changes.pop("schedule")))
    return layered(base, changes, "" if file else "hardware.")


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _from_file(path: Path, chain: Chain) -> dict[str, Any]:
    if path.suffix.lower() in scalesim.SUFFIXES:
        table, notes = scalesim.read_config(path)
        chain.notes += notes
    else:
        table = read_toml(path)
    if path.resolve() in map(Path.resolve, chain.files) or len(chain.files) > limits.NESTING:
        raise TilespadError(f"{path}: its `base` leads back to itself; end the chain in a preset")
    chain.files.append(path)
    with located(str(path)):
        if not table:
            raise TilespadError(f'is empty; write at least base = "{DEFAULT}"')
        table = lowered_keys(plain(table))
        # A scenario's [hardware] and [schedule] tables, cut out and saved, are a hardware file too.
        if set(table) - {"schedule"} == {"hardware"}:
            table["base"] = table.pop("hardware")
        flat = _flattened(table, path.parent, path, chain)
        checked(Hardware, flat)
    return flat


@cache
def _preset_table(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8"))
