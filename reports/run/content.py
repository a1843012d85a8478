"""What the template of a run's page is filled with."""

from typing import Any

from tilespad.reports.common.wording import Document
from tilespad.reports.run.accuracy import error_bars
from tilespad.reports.run.costs import area_bars, energy_bars, traffic_bars
from tilespad.reports.run.explorer import explorer_data
from tilespad.reports.run.groups import with_group_names
from tilespad.reports.run.intervals import can_overlap
from tilespad.reports.run.memories import core_sram_bytes
from tilespad.reports.run.phases import op_bars, part_bars, type_bars
from tilespad.reports.run.stalls import stall_bars
from tilespad.reports.run.summary import by_placement, dram_text, wild_ops
from tilespad.reports.run.tables import ops_table, run_tables

_MOST_OP_BARS = 10


def run_content(result: Document) -> dict[str, Any]:
    """By the names that the template uses."""
    named = with_group_names(result)
    bars = {
        "phases": op_bars(named, _MOST_OP_BARS),
        "stalls": stall_bars(result),
        "energy": energy_bars(result),
        "area": area_bars(result),
    }
    if "model" in result:
        bars["parts"] = part_bars(named)
    elif len(result["ops"]) > _MOST_OP_BARS and result["cycles"]["total"]:
        bars["types"] = type_bars(named)
    return {
        "result": result,
        "run": explorer_content(named),
        "bars": bars,
        "errors": error_bars(named),
        "tables": run_tables(result, named),
        "core_sram_bytes": core_sram_bytes(result),
        "estimated_cycles": sum(total.estimated_cycles for total in by_placement(result)),
        "wild_ops": len(wild_ops(result)),
        "dram": dram_text(result),
    }


def explorer_content(named: Document) -> dict[str, Any]:
    """For the timeline and the ops of a result with its groups' names."""
    return {
        "data": explorer_data(named),
        "table": ops_table(named),
        "result": named,
        "traffic": traffic_bars(named),
        "can_overlap": can_overlap(named),
        "has_groups": any("fused_into" in op for op in named["ops"]),
    }
