"""From the flags' text to a request."""

import re
import tomllib
from argparse import Namespace
from typing import Any

from tilespad._support.errors import TilespadError, quoted
from tilespad.sim.workload import Request

_SHAPE = re.compile(r"\d{1,20}(\s*x\s*\d{1,20})+", re.IGNORECASE)


def request_from(arguments: Namespace) -> Request:
    """The workload and what the flags change about it."""
    settings = pairs(arguments.set, "--set", "schedule.tile=4096")
    shapes = pairs(arguments.shape, "--shape", "x=1x128")
    return Request(
        arguments.workload,
        arguments.hardware,
        {path: parsed_value(text) for path, text in settings.items()},
        pairs(arguments.input, "--input", "x=x.npy"),
        {name: parsed_value(text) for name, text in shapes.items()},
    )


def pairs(texts: list[str], flag: str, example: str) -> dict[str, str]:
    """NAME=VALUE flags. The last of a name wins."""
    found = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name.strip() or not value.strip():
            raise TilespadError(
                f"{flag} {quoted(text)}: write a name and a value, as in {flag} {example}"
            )
        found[name.strip()] = value.strip()
    return found


def parsed_value(text: str) -> Any:
    """A TOML value, a shape such as 8x128, or else the text itself."""
    if _SHAPE.fullmatch(text):
        return [int(size) for size in text.lower().split("x")]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text
