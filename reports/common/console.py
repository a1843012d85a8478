"""The terminal, set up so that users' text stays text and no number is ever cut short."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table

from tilespad.reports.common.wording import printable

_WIDEST = 400


def plain_console(*, stderr: bool = False) -> Console:
    """A console that interprets nothing."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(console: Console, text: str = "", style: str = "") -> None:
    """Print one line, leaving any wrapping to the terminal."""
    console.print(printable(text), style=style, soft_wrap=True)


def print_table(
    console: Console,
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    left: Sequence[int] = (0,),
    footer: Sequence[object] = (),
) -> None:
    """Columns align right, except those in `left`."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for index, header in enumerate(headers):
        table.add_column(
            printable(header), justify="left" if index in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    if footer:
        table.add_row(*map(printable, footer), style="bold")
    options = console.options.update_width(_WIDEST)
    table.width = Measurement.get(console, options, table).maximum
    say(console)
    console.print(table, crop=False)
