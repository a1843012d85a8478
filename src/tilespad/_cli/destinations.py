"""Where a command's results go. Paths are checked before the work and written together after it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilespad._cli.messages import tell
from tilespad._support.errors import TilespadError
from tilespad._support.output import check_writable, write_files
from tilespad._support.saved import json_bytes
from tilespad._support.sources import note_output

_REPORT_FILES = ("index.html", "*.png", "*.svg", "*.pdf")


@contextmanager
def printing() -> Iterator[None]:
    """Around whatever goes to standard output, which may be a full disk or a closed pipe."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # What is still buffered would fail again as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise TilespadError(
            f"standard output cannot be written ({error.strerror or error}); "
            "free space or send it elsewhere"
        ) from None


class Destinations:
    """The files that the flags ask for."""

    def __init__(self, json: str | None, *files: Path | None, folder: Path | None = None) -> None:
        self._json_is_stdout = json == "-"
        self._json = None if json is None or self._json_is_stdout else Path(json)
        self._folder = folder
        self._contents: dict[Path, bytes] = {}
        paths = [path for path in (self._json, *files) if path is not None]
        if Path("-") in (*files, folder):
            raise TilespadError("-: only --json writes to standard output; name a path instead")
        if folder is not None:
            check_writable(folder, folder=True)
            # Which figures there will be is known only after the work, too late for a refusal.
            for pattern in _REPORT_FILES:
                for path in folder.glob(pattern):
                    note_output(path)
        for path in paths:
            if folder is None or folder.exists() or path.resolve().parent != folder.resolve():
                check_writable(path)
        self._named = paths + ([folder] if folder else [])
        if len({path.resolve() for path in self._named}) < len(self._named):
            raise TilespadError("two output flags name the same path; give each its own")

    def add(self, path: Path | None, make: Callable[[], bytes]) -> None:
        """Make a file's contents, if it was asked for."""
        if path is not None:
            self._contents[path] = make()

    def add_folder(self, make: Callable[[], dict[str, bytes]]) -> None:
        """Make the folder's files, if it was asked for."""
        if self._folder is not None:
            named = {path.resolve() for path in self._named}
            for name, data in make().items():
                if (self._folder / name).resolve() in named:
                    raise TilespadError(
                        f"{self._folder / name}: is a file of the report; give the other flag "
                        "another name"
                    )
                if (self._folder / name).is_dir():
                    check_writable(self._folder / name)
                self._contents[self._folder / name] = data

    def deliver(self, document: dict[str, Any], show: Callable[[], None]) -> None:
        """Write everything, then print the JSON or `show` the tables."""
        self.add(self._json, lambda: json_bytes(document))
        write_files(self._contents)
        with printing():
            if self._json_is_stdout:
                sys.stdout.write(json_bytes(document).decode())
            else:
                show()
        if self._named:
            tell("Wrote " + ", ".join(map(str, self._named)))
