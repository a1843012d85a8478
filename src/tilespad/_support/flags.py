"""A setting's value as it is typed on the command line, in both directions."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

SHAPE = re.compile(r"\d{1,20}(\s*x\s*\d{1,20})+", re.IGNORECASE)
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_SIZES = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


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


def typed_value(value: Any) -> str:
    """What `parsed_value` reads as this value."""
    is_bare = isinstance(value, str) and value.isprintable() and value.strip() == value != ""
    return value if is_bare and parsed_value(value) == value else toml_text(value)


def round_size(path: str, value: Any) -> str | None:
    """As in "64 KiB", where the path counts bytes and the value is a whole number of a unit."""
    if type(value) is not int or not value or "bytes" not in path.rpartition(".")[2].lower():
        return None
    return next((f"{value // size} {unit}" for unit, size in _SIZES if value % size == 0), None)


def set_flags(settings: Mapping[str, Any]) -> list[str]:
    """The arguments that give these settings."""
    words = []
    for path, value in settings.items():
        size = round_size(path, value) if path.lower().startswith("hardware.") else None
        words += ["--set", f"{path}={size.replace(' ', '') if size else typed_value(value)}"]
    return words


def toml_key(key: str) -> str:
    """Quoted where it must be."""
    return key if _BARE_KEY.fullmatch(key) else toml_text(key)


def toml_text(value: Any) -> str:
    """On one line, without spaces."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{toml_key(k)}={toml_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(toml_text, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
