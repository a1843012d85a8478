"""Dotted paths into a scenario, such as `schedule.tile` or `ops.y.alpha`."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from tilespad._support.errors import TilespadError, located, unknown
from tilespad._support.schema import lowered, plain

SHAPE = re.compile(r"\d{1,20}(\s*x\s*\d{1,20})+", re.IGNORECASE)
_ROOTS = ("hardware", "schedule", "tensors", "ops", "outputs")


def apply_settings(document: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Set each path in `document`. Whole tables go first, so that keys within them are kept."""
    for path, value in sorted(settings.items(), key=lambda item: str(item[0]).count(".")):
        with located(f"setting {path!r}"):
            _set(document, str(path).strip().split("."), plain(value))


def popped_sram_layer(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that size or name SRAMs, as hardware keys to lay over the scenario's.

    Merged into the scenario's table, they could not be told from keys that its SRAMs replace.
    """
    layer = {}
    for path, value in list(settings.items()):
        parts = tuple(map(lowered, str(path).split(".")))
        if parts[:2] in (("hardware", "sram"), ("hardware", "scratchpad")):
            layer[path] = value
            if parts[1:] != ("scratchpad",):  # a whole table also replaces the scenario's
                del settings[path]
    document: dict[str, Any] = {"hardware": {}}
    apply_settings(document, layer)
    return dict(document["hardware"])


def parsed_value(text: str) -> Any:
    """A TOML value, a shape such as 8x128, or else the text itself."""
    if SHAPE.fullmatch(text):
        return [int(size) for size in text.lower().split("x")]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def op_name(entry: Any) -> Any:
    """An op's own `name`, or else its first output."""
    keys = {lowered(key): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    name = keys.get("name") or keys.get("output") or keys.get("outputs")
    return name[0] if isinstance(name, list) and name else name


def _set(document: dict[str, Any], path: list[str], value: Any) -> None:
    root, rest = lowered(path[0]), path[1:]
    if root not in _ROOTS:
        raise TilespadError(unknown("first part", path[0], _ROOTS))
    if root in ("tensors", "ops") and rest:
        table, rest = _entry(document.get(root), root, rest)
    else:
        table, rest = document, path
    if not rest or not all(rest):
        raise TilespadError("name one key, as in schedule.tile or tensors.x.shape")
    tables, last = rest[:-1], rest[-1]
    is_name = False
    for end in range(2, len(rest)):
        if list(map(lowered, rest[end - 2 : end])) == ["interface", "tensors"]:
            # A tensor's name keeps its case, and may hold dots.
            tables, last, is_name = rest[:end], ".".join(rest[end:]), True
            break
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
    named = entries if isinstance(entries, dict) else {}
    if isinstance(entries, list):
        named = {str(n): entry for n, entry in enumerate(entries)}
        named |= {str(op_name(entry)): entry for entry in entries}
    for length in range(len(path), 0, -1):
        if isinstance(entry := named.get(".".join(path[:length])), dict):
            name = ".".join(path[:length])
            if isinstance(entries, list) and sum(op_name(other) == name for other in entries) > 1:
                raise TilespadError(f"several ops are named {name!r}; use a position, as in ops.0")
            return entry, path[length:]
    raise TilespadError(unknown(root.removesuffix("s"), path[0], named))


def _spelt_as_in(table: dict[str, Any], key: str) -> str:
    if key in table:
        return key
    return next((known for known in table if lowered(known) == lowered(key)), key)
