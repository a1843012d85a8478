"""What a page carries compressed. As base64, no text of a user's can end the element that holds it."""

import base64
import gzip
import hashlib
from functools import cache
from typing import NamedTuple


class Script(NamedTuple):
    """A page runs only the scripts whose digests it lists."""

    text: str
    digest: str


def packed(text: str) -> str:
    """The same text gives the same bytes."""
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def digest_of(script: str) -> str:
    """As a Content-Security-Policy names it."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def plotting_library() -> Script:
    """plotly.js, packed to two fifths of its size."""
    from plotly.offline import get_plotlyjs

    source = get_plotlyjs()
    return Script(packed(source), digest_of(source))
