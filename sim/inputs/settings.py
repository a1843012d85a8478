"""Dotted paths into a scenario, such as `schedule.tile` or `ops.y.alpha`."""

from collections.abc import Mapping
from typing import Any

from tilespad._support.errors import TilespadError, located, unknown
from tilespad._support.schema import lowered, plain
from tilespad.sim.inputs.op_names import OpNames, schedule_starts

_ROOTS = ("hardware", "schedule", "tensors", "ops", "outputs")
_TABLES_BY_TENSOR = (["interface", "tensors"], ["mapping", "buffers"], ["planned_with", "buffers"])


def apply_settings(document: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Set each path in `document`. Whole tables go first, so that keys within them are kept."""
    for path, value in sorted(settings.items(), key=lambda item: str(item[0]).count(".")):
        with located(f"setting {path!r}"):
            _set(document, parts_of(path), plain(value))


def popped_top_layer(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings for the SRAMs and the DRAM, as hardware keys to lay over the scenario's.

    Merged into the scenario's table, they could not be told from keys that named SRAMs or a
    DRAM device replace.
    """
    layer = {}
    for path, value in list(settings.items()):
        parts = tuple(map(lowered, str(path).split(".")))
        is_dram = parts[1:2] == ("memory",) or parts[1:] == ("energy", "dram_pj_per_byte")
        if parts[:1] == ("hardware",) and (is_dram or parts[1:2] in (("sram",), ("scratchpad",))):
            layer[path] = value
            if parts[1:] not in (
                ("scratchpad",),
                ("memory",),
            ):  # a whole table also replaces the scenario's
                del settings[path]
    document: dict[str, Any] = {"hardware": {}}
    apply_settings(document, layer)
    return dict(document["hardware"])


def op_name(entry: Any) -> Any:
    """An op's own `name`, or else its first output."""
    keys = {lowered(key): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    name = keys.get("name") or keys.get("output") or keys.get("outputs")
    return name[0] if isinstance(name, list) and name else name


def parts_of(path: Any) -> list[str]:
    """A path, cut at every dot: a name may span several parts."""
    return str(path).strip().split(".")


def schedule_key(path: str) -> str | None:
    """`schedule.KEY`, if the path leads into the workload's schedule or an op's."""
    parts = parts_of(path)
    start = _schedule_start(parts)
    return None if start is None else spelling(".".join(parts[start:]))


def spelling(path: str) -> str:
    """Equal for two spellings of a path. Keys ignore case; names of tensors and ops do not."""
    parts = parts_of(path)
    start = _schedule_start(parts)
    if start is None:
        start = len(parts) - 1 if lowered(parts[0]) in ("tensors", "ops") else 0
    end = start + _tensor_name_start(parts[start:])
    return ".".join(
        lowered(part) if at == 0 or start <= at < end else part for at, part in enumerate(parts)
    )


def _schedule_start(parts: list[str]) -> int | None:
    if lowered(parts[0]) == "ops":
        return next((at + 1 for at in schedule_starts(parts[1:])), None)
    return 0 if lowered(parts[0]) == "schedule" else None


def _tensor_name_start(keys: list[str]) -> int:
    """A tensor's name keeps its case, and may hold dots. Past the end, if there is none."""
    words = [lowered(key) for key in keys]
    starts = (at for at in range(2, len(keys)) if words[at - 2 : at] in _TABLES_BY_TENSOR)
    return next(starts, len(keys))


def _set(document: dict[str, Any], path: list[str], value: Any) -> None:
    root, rest = lowered(path[0]), path[1:]
    if root not in _ROOTS:
        raise TilespadError(unknown("first part", path[0], _ROOTS))
    if root in ("tensors", "ops") and rest:
        set_key(*_entry(document.get(root), root, rest), value)
    else:
        set_key(document, path, value)


def set_key(table: dict[str, Any], keys: list[str], value: Any) -> None:
    """Set a key at any depth, making the tables on the way to it."""
    start = _tensor_name_start(keys)
    is_name = start < len(keys)
    keys = [*keys[:start], ".".join(keys[start:])] if is_name else keys
    if not keys or not all(keys):
        raise TilespadError("name one key, as in schedule.tile or tensors.x.shape")
    *tables, last = keys
    for part in tables:
        key = _spelt_as_in(table, part)
        below = table.setdefault(key, {})
        if isinstance(below, str) and lowered(key) == "hardware":
            below = table[key] = {"base": below}
        elif isinstance(below, str) and lowered(key) == "interface":
            below = table[key] = {"inputs": below, "outputs": below}
        if not isinstance(below, dict):
            raise TilespadError(f"{part} is a value, not a table; set it as a whole")
        table = below
    table[last if is_name else _spelt_as_in(table, last)] = value


def _entry(entries: Any, root: str, path: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The tensor or op that the path starts with, by name or position. Names may hold dots."""
    if root == "ops" and isinstance(entries, list):
        position, rest = OpNames(map(op_name, entries)).find(path)
        if not isinstance(entries[position], dict):
            raise TilespadError(f"{root}.{position} is a value, not a table; mend the scenario")
        return entries[position], rest
    named = entries if isinstance(entries, dict) else {}
    for length in range(len(path), 0, -1):
        if isinstance(entry := named.get(".".join(path[:length])), dict):
            return entry, path[length:]
    raise TilespadError(unknown(root.removesuffix("s"), path[0], named))


def _spelt_as_in(table: dict[str, Any], key: str) -> str:
    if key in table:
        return key
    return next((known for known in table if lowered(known) == lowered(key)), key)
