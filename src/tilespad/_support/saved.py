"""Saved results as JSON."""

import json
from pathlib import Path
from typing import Any

from tilespad._support import limits
from tilespad._support.errors import TilespadError
from tilespad._support.structure_checks import check_result, check_sweep
from tilespad._support.text import read_text
from tilespad._support.version import FORMAT


def json_bytes(document: dict[str, Any]) -> bytes:
    """One line for each top-level key, and for each entry of a list: compact, yet good to diff."""

    def text(value: Any) -> str:
        return json.dumps(value, allow_nan=False)

    def entry(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(text, value)) + "\n  ]"
        return text(value)

    lines = (f"  {text(key)}: {entry(value)}" for key, value in document.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def read_saved(path: Path) -> dict[str, Any]:
    """A result or a sweep that some version of tilespad up to this one saved."""
    try:
        document = json.loads(read_text(path, limits.RESULT_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise TilespadError(
            f"{path}: not valid JSON ({error}); save it again with --json"
        ) from None
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise TilespadError(
            f"{path}: not a tilespad result: it has no `format` number; make one with --json"
        )
    if version > FORMAT:
        raise TilespadError(
            f"{path}: has format {version}, newer than the {FORMAT} that this version reads; "
            "upgrade tilespad"
        )
    program = document.get("program")
    if not isinstance(program, dict) or program.get("name") != "tilespad":
        raise TilespadError(
            f"{path}: not a tilespad result: `program` does not say so; make one with --json"
        )
    if "first_token_seconds" in document:
        raise TilespadError(f"{path}: a summary of several runs; use `tilespad llm --report DIR`")
    try:
        (check_sweep if is_sweep(document) else check_result)(document)
    except TilespadError as error:
        raise TilespadError(
            f"{path}: damaged, or not a run or a sweep: {error}; save it again with --json"
        ) from None
    return dict(document)


def is_sweep(document: dict[str, Any]) -> bool:
    """Whether a saved document is a sweep rather than one run's result."""
    return "points" in document
