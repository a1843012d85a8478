"""What the template of a comparison's page is filled with."""

from collections.abc import Sequence
from typing import Any

from tilespad.reports.comparison.figures import op_bars, total_bars
from tilespad.reports.comparison.matching import Run, speedup
from tilespad.reports.comparison.tables import comparison_notes, comparison_tables


def comparison_content(runs: Sequence[Run]) -> dict[str, Any]:
    """By the names that the template uses."""
    shown = min(range(1, len(runs)), key=lambda index: runs[index].result["time_seconds"])
    cycles = (runs[index].result["cycles"]["total"] for index in (0, shown))
    return {
        "runs": runs,
        "rival": runs[shown],
        "speedup": speedup(runs, shown, *cycles),
        "notes": comparison_notes(runs),
        "tables": comparison_tables(runs),
        "total_bars": total_bars(runs),
        "op_bars": op_bars(runs),
    }
