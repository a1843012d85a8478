"""The one place where users' text files are opened and decoded."""

import codecs
import os
import stat
import tomllib
from pathlib import Path
from typing import Any

from tilespad._support import limits
from tilespad._support.errors import TilespadError
from tilespad._support.sources import note_source

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def unreadable(path: Path, error: OSError | ValueError) -> TilespadError:
    """The error for a file that the system would not open."""
    if isinstance(error, FileNotFoundError):
        return TilespadError(f"{path}: no such file; check the path")
    reason = getattr(error, "strerror", None) or error
    return TilespadError(f"{path}: cannot be read ({reason}); check the path and its permissions")


def read_text(path: Path, limit_bytes: int = limits.TEXT_FILE_BYTES) -> str:
    """Decode a file as editors and spreadsheets save it. Lines end in \\n."""
    try:
        with path.open("rb") as file:
            note_source(path)
            status = os.fstat(file.fileno())
            size_bytes = status.st_size if stat.S_ISREG(status.st_mode) else limit_bytes
            data = file.read(size_bytes + 1) if size_bytes <= limit_bytes else None
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if data is None or len(data) > limit_bytes:
        raise TilespadError(
            f"{path}: larger than the limit of {limit_bytes // 2**20} MiB; "
            "check that it is the right file, and keep tensor data in .npy files"
        )
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise TilespadError(f"{path}: not a text file; check the path, or save it as UTF-8")
    text = text.lstrip("\ufeff").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def read_toml(path: Path) -> dict[str, Any]:
    """The tables of a TOML file."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise TilespadError(f"{path}: nested more than {limits.NESTING} deep; flatten it") from None
    except ValueError as error:
        curly = any(quote in text for quote in "\u201c\u201d\u2018\u2019")
        mend = 'use straight quotes (")' if curly else "mend that line; text needs quotes"
        raise TilespadError(f"{path}: not valid TOML: {error}; {mend}") from None
