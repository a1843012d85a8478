"""Predicted against measured cycles, row by row and by group."""

import math
from collections.abc import Sequence
from typing import Any

from tilespad._support.version import FORMAT
from tilespad.accel.spec.hardware import Hardware
from tilespad.accel.spec.presets import resolve_hardware
from tilespad.sim.studies.measured.replay import predicted_cycles
from tilespad.sim.studies.measured.table import Measured, Transfer


def rig_hardware() -> Hardware:
    """What the shipped tables were measured on. Its memory is as wide as any bus."""
    return resolve_hardware({"base": "axi-dma", "memory": {"gigabytes_per_second": 1e9}})


def validation(rows: Sequence[Measured], hardware: Hardware) -> dict[str, Any]:
    """Every row's prediction, and each group's errors."""
    entries: list[dict[str, Any]] = [
        {
            "id": row.id,
            "group": _group(row, hardware),
            "predicted_cycles": predicted_cycles(row, hardware),
            "measured_cycles": row.total_cycles,
        }
        for row in rows
    ]
    groups = {
        name: error_summary([entry for entry in entries if entry["group"] == name])
        for name in sorted({entry["group"] for entry in entries})
    }
    return {"format": FORMAT, "groups": groups, "rows": entries}


def error_summary(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Absolute errors, in percent of the measured cycles."""
    errors = sorted(100 * abs(e["predicted_cycles"] / e["measured_cycles"] - 1) for e in entries)
    return {
        "rows": len(errors),
        "exact_rows": errors.count(0),
        "mean_error_percent": sum(errors) / len(errors),
        "p95_error_percent": errors[math.ceil(0.95 * len(errors)) - 1],
        "worst_error_percent": errors[-1],
    }


def _group(row: Measured, hardware: Hardware) -> str:
    if isinstance(row.work, Transfer):
        return "strided transfers" if row.work.rows > 1 else "single transfers"
    return f"{row.hardware['dma'].get('port', hardware.dma.port)}-port pipelines"
