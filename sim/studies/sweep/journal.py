"""The --resume folder: finished points, a line each, appended as they come."""

import hashlib
import json
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from tilespad._support import limits
from tilespad._support.errors import TilespadError
from tilespad._support.grids import Settings
from tilespad._support.output import check_writable
from tilespad._support.sources import note_journal
from tilespad.sim.studies.sweep.point import Row


class Journal:
    """A line counts only if its checksum holds, so one cut short by a kill is simply not there."""

    def __init__(self, folder: Path) -> None:
        check_writable(folder, folder=True)
        self._path = folder / "points.jsonl"
        with self._blamed():
            if self._path.exists() and not self._path.is_file():
                raise OSError("not a regular file")
            note_journal(self._path)
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("ab", buffering=0)
            self._needs_newline = self._file.tell() > 0  # the last line may be unfinished

    def rows(self, keys: Container[str | None]) -> dict[str, Row]:
        """The saved rows that have one of these keys."""
        found = {}
        with self._blamed(), self._path.open("rb") as file:
            while line := file.readline(limits.TEXT_FILE_BYTES):
                self._needs_newline = not line.endswith(b"\n")
                try:
                    entry = json.loads(line)
                    key, row = entry["key"], entry["row"]
                    if key in keys and entry["check"] == _checksum(key, row):
                        found[key] = row
                except (ValueError, TypeError, KeyError, RecursionError):
                    continue
        return found

    def add(self, key: str, settings: Settings, row: Row) -> None:
        """One unbuffered write: it outlives this process, and two sweeps may share the folder."""
        entry = {"settings": settings, "row": row, "key": key, "check": _checksum(key, row)}
        data = b"\n" * self._needs_newline + json.dumps(entry).encode() + b"\n"
        self._needs_newline = False
        with self._blamed():
            while data:
                data = data[self._file.write(data) :]

    def close(self) -> None:
        """Make sure that the lines are on the disk."""
        with self._blamed(), self._file:
            os.fsync(self._file.fileno())

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TilespadError(
                f"{self._path}: cannot keep the finished points ({error.strerror or error}); "
                "free space or give --resume another folder"
            ) from None


def _checksum(key: str, row: Row) -> str:
    return hashlib.sha256(json.dumps([key, row]).encode()).hexdigest()[:16]
