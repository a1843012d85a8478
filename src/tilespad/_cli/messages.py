"""What a command says beside its results."""

import sys


def tell(text: str) -> None:
    """One line on standard error, in which nothing that the user typed can act on the terminal."""
    from tilespad.reports.common.wording import printable  # --help need not wait for pydantic

    print(printable(text), file=sys.stderr, flush=True)
