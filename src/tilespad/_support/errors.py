"""The two kinds of failure, and the wording that their messages share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MOST_CHOICES_LISTED = 16
_MOST_QUOTED_CHARACTERS = 80
_MOST_PLACE_CHARACTERS = 500


class TilespadError(Exception):
    """Bad input. The message names the file, the key and the mend."""

    __module__ = "tilespad"


class InvariantError(RuntimeError):
    """The simulator broke one of its own rules: a bug here, not the user's to mend."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any TilespadError raised inside, and explain running out of memory."""
    if len(place) > _MOST_PLACE_CHARACTERS:
        place = place[:_MOST_PLACE_CHARACTERS] + "..."
    try:
        yield
    except TilespadError as error:
        error.args = (f"{place}: {error}",)
        raise
    except MemoryError:
        mend = "use --timing-only (values=False), --no-accuracy, or smaller tensors"
        raise TilespadError(f"{place}: ran out of memory; {mend}") from None


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= _MOST_QUOTED_CHARACTERS else text[:_MOST_QUOTED_CHARACTERS] + "..."


def unknown(what: str, name: object, choices: Iterable[str], see: str = "") -> str:
    """A message for a name outside `choices`, with the nearest one."""
    known = sorted(choices)
    by_lowered = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name)[:200].lower(), by_lowered, n=1)
    message = f"unknown {what} {quoted(name)}"
    message += f"; did you mean {by_lowered[nearest[0]]!r}?" if nearest else "."
    if 0 < len(known) <= _MOST_CHOICES_LISTED or (known and not see and not nearest):
        more = ", ..." if len(known) > _MOST_CHOICES_LISTED else ""
        return f"{message} Choose from: {', '.join(known[:_MOST_CHOICES_LISTED])}{more}"
    return f"{message} See `{see}`" if see else message
