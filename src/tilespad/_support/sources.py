"""The record of the files that a command reads, which keeps its outputs from replacing them.

Readers call `note_source` and writers `note_output`. Whichever comes second is refused.
"""

import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from tilespad._support.errors import TilespadError

# Paths without links or dots, each with the spelling that the user knows.
Sources = dict[str, str]

_RECORD: ContextVar[tuple[Sources, Sources] | None] = ContextVar("sources", default=None)


class _Clash(BaseException):
    """No Exception, which would be taken for an infeasible point or a failure of a user's code."""


@contextmanager
def recording_sources(earlier: Sources | None = None) -> Iterator[Sources]:
    """Gives the files that are read inside, after any `earlier` ones."""
    sources = dict(earlier or {})
    token = _RECORD.set((sources, {}))
    try:
        yield sources
    except _Clash as clash:
        raise TilespadError(str(clash)) from None
    finally:
        _RECORD.reset(token)


def note_source(path: Path) -> None:
    """The file is read, now or once its data is needed."""
    if record := _RECORD.get():
        sources, outputs = record
        _note(path, sources, outputs, is_output=False)


def note_output(path: Path) -> None:
    """The file is written, now or at the end."""
    if record := _RECORD.get():
        sources, outputs = record
        _note(path, outputs, sources, is_output=True)


def note_journal(path: Path) -> None:
    """The file is both read and added to, so it may be no other source and no other output."""
    if record := _RECORD.get():
        _note(path, {}, record[0], is_output=True)
        note_source(path)


@cache
def watch_users_code() -> None:
    """From now on, note whatever Python opens to read: users' code does not call `note_source`."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _RECORD.get():
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                name = os.fsdecode(path)
                with suppress(ValueError):  # an import reads a module's bytecode in its place
                    name = importlib.util.source_from_cache(name)
                if os.path.isfile(name):
                    note_source(Path(name))

    sys.addaudithook(hear)


def _note(path: Path, alike: Sources, opposite: Sources, *, is_output: bool) -> None:
    real = os.path.realpath(path)
    if real in alike or (os.path.exists(real) and not os.path.isfile(real)):  # as a terminal is
        return
    if other := _same_file(real, opposite):
        output, source = (str(path), opposite[other])[:: 1 if is_output else -1]
        which = "" if output == source else f", {source}"
        raise _Clash(f"{output}: the output would overwrite an input{which}; write it elsewhere")
    alike[real] = str(path)


def _same_file(real: str, others: Iterable[str]) -> str | None:
    for other in others:
        with suppress(OSError):  # one of them does not exist yet
            if real == other or os.path.samefile(real, other):
                return other
    return None
