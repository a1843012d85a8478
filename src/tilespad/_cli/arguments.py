"""From the flags' text to a request."""

from argparse import Namespace
from typing import Any

from tilespad._support.errors import TilespadError, quoted
from tilespad._support.flags import parsed_value
from tilespad.sim.inputs.workload import Request


def request_from(arguments: Namespace) -> Request:
    """The workload and what the flags change about it."""
    shapes = pairs(arguments.shape, "--shape", "x=1x128")
    return Request(
        arguments.workload,
        arguments.hardware,
        settings_from(arguments),
        pairs(arguments.input, "--input", "x=x.npy"),
        {name: parsed_value(text) for name, text in shapes.items()},
        arguments.precision,
        weights=arguments.weights,
    )


def settings_from(arguments: Namespace) -> dict[str, Any]:
    """The values of --set, by path."""
    settings = pairs(arguments.set, "--set", "schedule.tile=4096")
    return {path: parsed_value(text) for path, text in settings.items()}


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
