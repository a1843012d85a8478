"""Which kind a table is of, by its header."""

from collections.abc import Sequence
from pathlib import Path

from tilespad._support.errors import TilespadError
from tilespad.sim.studies.measured import dma_cases, layer_table, op_tables, streams
from tilespad.sim.studies.measured.cases import Bench, Case, Kind
from tilespad.sim.studies.measured.sheet import Sheet, read_sheet

# The first that a header has all the columns of.
KINDS = (streams.KIND, *dma_cases.KINDS, layer_table.KIND, *op_tables.KINDS)
_TELLING = {"cycles", "time_us"}.union(*(kind.columns for kind in KINDS))


def sheets_of(paths: Sequence[Path]) -> list[tuple[Kind, Sheet]]:
    """Each table with its kind."""
    sheets = [
        read_sheet(path, _TELLING, "total_cycles, total_clocks, cycles or time_us")
        for path in paths
    ]
    return [(_kind_of(sheet), sheet) for sheet in sheets]


def read_cases(paths: Sequence[Path], bench: Bench | None) -> list[Case]:
    """The rows of all the tables, in order."""
    return [case for kind, sheet in sheets_of(paths) for case in kind.cases(sheet, bench)]


def _kind_of(sheet: Sheet) -> Kind:
    header = set(sheet.header)
    for kind in KINDS:
        if kind.columns <= header:
            return kind
    nearest = max(KINDS, key=lambda kind: (len(kind.columns & header), -len(kind.columns)))
    if nearest.columns & header:
        missing = " and ".join(sorted(nearest.columns - header))
        problem = f"the column {missing} is missing; add it to the header and the rows"
    else:
        problem = "no column says what was run; add some, such as m, n and k for a matmul"
    raise TilespadError(
        f"{sheet.path}: line {sheet.line}: {problem} (see docs/reference/measurements.md)"
    )
