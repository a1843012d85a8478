"""What the template of a comparison's page is filled with."""

from collections.abc import Sequence
from typing import Any

from tilespad.reports.comparison.figures import op_bars, total_bars
from tilespad.reports.comparison.matching import Run
from tilespad.reports.comparison.tables import comparison_notes, comparison_tables
from tilespad.reports.comparison.verdict import verdict_of


def comparison_content(runs: Sequence[Run]) -> dict[str, Any]:
    """By the names that the template uses."""
    reasons: dict[str, list[str]] = {}
    for run in runs:
        reasons.setdefault(run.result["bottleneck_reason"], []).append(run.letter)
    return {
        "reasons": reasons,
        "runs": runs,
        "verdict": verdict_of(runs),
        "notes": comparison_notes(runs),
        "tables": comparison_tables(runs),
        "total_bars": total_bars(runs),
        "op_bars": op_bars(runs),
    }
