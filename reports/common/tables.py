"""The tables of a page: what a cell holds, and how each kind of number fills one."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilespad.reports.common.wording import (
    PHASES,
    Document,
    area_text,
    energy_text,
    micro,
    nonfinite_count,
    power_mw,
    power_text,
    share_text,
    size_text,
    speedup_text,
    spoken,
    utilisation_text,
)

MOST_ROWS = 2000
PHASE_HEADERS = (*map(spoken, PHASES), "total cycles")


class Cell(NamedTuple):
    """`value` is the exact number behind the text, by which the column sorts."""

    text: str
    value: float | None = None
    note: str = ""
    is_code: bool = False


class Table(NamedTuple):
    """The first column names each row. A short row's last cell spans the other columns."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    descending_by: int | None = None  # the column, if the rows come sorted
    least_first: Collection[int] = ()  # the numeric columns in which the first click ascends
    ids: Sequence[int] = ()  # by which a script knows the rows, if a reader can choose one

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        found = {n for row in self.rows for n, cell in enumerate(row) if cell.value is not None}
        return [column in found for column in range(len(self.headers))]


BLANK = Cell("")


def count_cell(count: int, note: str = "") -> Cell:
    """In full."""
    return Cell(f"{count:,}", count, note)


def phase_cells(cycles: Document, note: str = "") -> list[Cell]:
    """For PHASE_HEADERS. The note goes with the total."""
    return [*(count_cell(cycles[phase]) for phase in PHASES), count_cell(cycles["total"], note)]


def share_cell(part: int, whole: int) -> Cell:
    """A percentage."""
    return Cell(share_text(part, whole), part)


def utilisation_cell(measured: Document) -> Cell:
    """The matrix units', for a run or an op that has any."""
    share = measured.get("matrix_utilisation")
    return Cell(utilisation_text(share), share) if share else BLANK


def size_cell(size_bytes: int) -> Cell:
    """Bytes."""
    return Cell(size_text(size_bytes), size_bytes)


def energy_cell(picojoules: float) -> Cell:
    """An energy."""
    return Cell(micro(energy_text(picojoules)), picojoules)


def power_cell(picojoules: float, seconds: float) -> Cell:
    """An energy over its time."""
    milliwatts = power_mw(picojoules, seconds)
    return Cell(micro(power_text(milliwatts)), milliwatts)


def area_cell(mm2: float | None) -> Cell:
    """Blank where there is none."""
    return BLANK if mm2 is None else Cell(micro(area_text(mm2)), mm2)


def speedup_cell(speedup: float | None, note: str = "") -> Cell:
    """A dash where there is none."""
    return Cell(speedup_text(speedup), speedup, note) if speedup else Cell("\u2013")


def error_cells(accuracy: Document | None) -> list[Cell]:
    """The largest error in ULP, then the absolute one."""
    if accuracy is None:
        return [BLANK, BLANK]
    wild = nonfinite_count(accuracy)
    return [
        count_cell(accuracy["max_ulp"], f"+{wild:,} NaN or inf" if wild else ""),
        Cell(f"{accuracy['max_abs']:.2g}", accuracy["max_abs"]),
    ]
