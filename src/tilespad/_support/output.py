"""Writing files so that a failure leaves the earlier ones whole."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tilespad._support.errors import TilespadError
from tilespad._support.sources import note_output


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse a bad output path now, rather than after a long run."""
    try:
        if path.exists() and path.is_dir() != folder:
            found, wanted = ("file", "folder") if folder else ("folder", "file")
            raise TilespadError(f"{path}: is a {found}; name a {wanted} to write")
        if _is_stream(path):
            return
        if not folder:
            note_output(path)
        inside = (path if folder else path.resolve().parent).absolute()
        existing = next(place for place in (inside, *inside.parents) if place.exists())
        if not folder and existing != inside:
            raise TilespadError(f"{path}: the folder {path.parent} does not exist; create it first")
        probe = _draft_beside(existing / "probe")
        probe.touch()
        probe.unlink()
    except (OSError, ValueError) as error:
        raise _unwritable(path, error) from None


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write every file, or none: each is drafted in full before any takes its place."""
    drafts: dict[Path, Path] = {}
    path = Path()
    try:
        for path in contents:
            note_output(path)
        for path, data in contents.items():
            if _is_stream(path):
                path.write_bytes(data)
                continue
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = _draft_beside(target)
            drafts[draft] = target
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        for draft, path in drafts.items():
            draft.replace(path)
    except (OSError, ValueError) as error:
        raise _unwritable(path, error) from None
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """As `write_files`, for files by name in a folder that need not exist yet."""
    for name in files:
        if (folder / name).is_dir():
            check_writable(folder / name)
    write_files({folder / name: data for name, data in files.items()})


def _is_stream(path: Path) -> bool:
    """A device or a pipe, which a rename would destroy."""
    return path.exists() and not path.is_file() and not path.is_dir()


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".tilespad-{secrets.token_hex(6)}.draft")


def _unwritable(path: Path, error: OSError | ValueError) -> TilespadError:
    reason = getattr(error, "strerror", None) or error
    return TilespadError(f"{path}: cannot be written ({reason}); free space or choose another path")
