"""The tables of a run's page."""

from tilespad.reports.common.tables import (
    BLANK,
    PHASE_HEADERS,
    Cell,
    Table,
    count_cell,
    energy_cell,
    error_cells,
    phase_cells,
    share_cell,
    size_cell,
    speedup_cell,
    utilisation_cell,
)
from tilespad.reports.common.wording import Document, counted, flags_text, shape_text, spoken
from tilespad.reports.run.components import components_table
from tilespad.reports.run.explorer import listed_ops
from tilespad.reports.run.intervals import can_overlap, running_cycles
from tilespad.reports.run.memories import memories_of
from tilespad.reports.run.op_facts import cause_of
from tilespad.reports.run.settings import settings_of
from tilespad.reports.run.summary import (
    Total,
    bottleneck_text,
    by_operator,
    by_placement,
    is_measured,
    judged_ops,
    unit_times,
)

_MOST_IN_ORDER = 20


def run_tables(result: Document, named: Document) -> dict[str, Table]:
    """By the id that each has in the page. `named` is the result with its groups' names."""
    settings = [[Cell(path), Cell(value)] for path, value in settings_of(result).items()]
    return {
        "advice": advice_table(result.get("advice", [])),
        "placements": _totals("placement", by_placement(result), result),
        "types": _totals("type", by_operator(named), result),
        "units": _units(result),
        "memories": _memories(result),
        "components": components_table(result),
        "settings": Table(["setting", "value"], settings),
    }


def advice_table(advice: list[Document]) -> Table:
    """The changes, and the flags that make them."""
    rows = [
        [
            Cell(entry["change"]),
            speedup_cell(entry["speedup"]),
            count_cell(entry["cycles"]),
            energy_cell(entry["energy_pj"]),
            Cell(entry.get("flags") or flags_text(entry["settings"]), is_code=True),
        ]
        for entry in advice
    ]
    return Table(["change", "speed-up", "cycles", "energy", "flags"], rows)


def _totals(heading: str, totals: list[Total], result: Document) -> Table:
    def note(total: Total) -> str:
        if total.estimated_cycles in (0, total.cycles["total"]):
            return "estimated" if total.estimated_cycles else ""
        return f"{total.estimated_cycles:,} estimated"

    rows = [
        [
            Cell(total.name),
            count_cell(total.ops),
            *phase_cells(total.cycles, note(total)),
            share_cell(total.cycles["total"], result["cycles"]["total"]),
        ]
        for total in totals
        if total.ops
    ]
    return Table([heading, "ops", *PHASE_HEADERS, "share"], rows)


def _units(result: Document) -> Table:
    units = unit_times(result)
    causes = sorted({cause for unit in units for cause in unit.stall_cycles})
    rows = [
        [Cell(unit.name), count_cell(unit.busy_cycles)]
        + [count_cell(n) if (n := unit.stall_cycles[cause]) else BLANK for cause in causes]
        for unit in units
    ]
    return Table(["unit", "busy", *map(spoken, causes)], rows)


def _memories(result: Document) -> Table:
    rows = [
        [
            Cell(memory.name),
            Cell(memory.place),
            *map(size_cell, (*memory.traffic_bytes, memory.peak_bytes)),
            size_cell(memory.capacity_bytes) if memory.capacity_bytes else BLANK,
        ]
        for memory in memories_of(result)
        if memory.traffic_bytes
    ]
    return Table(["memory", "where", "read", "written", "peak", "capacity"], rows)


def _running_cells(op: Document) -> list[Cell]:
    if not (cycles := running_cycles(op)):
        return [BLANK, BLANK]
    cores = counted(len(op["cores"]), "core") if "cores" in op else ""
    return [count_cell(op["start_cycle"]), count_cell(cycles, cores)]


def ops_table(result: Document) -> Table:
    """For a result with its groups' names."""
    ops, places = result["ops"], listed_ops(result)
    is_ranked = len(ops) > _MOST_IN_ORDER  # a network often opens with hundreds of constants
    places = places if is_ranked else sorted(places)
    caption = f"The {len(places):,} costliest of {len(ops):,} ops; the JSON has all."
    is_judged = bool(judged_ops(result))
    overlaps, multiplies = can_overlap(result), bool(result.get("matrix_utilisation"))
    # Host work that other ops hide leaves only compute, which the total then repeats.
    has_phases = not overlaps or result["cycles"]["compute"] < result["cycles"]["total"]
    total = "owned cycles" if overlaps else PHASE_HEADERS[-1]
    headers = ["name", total, "share", "why slow", "type", *["matrix use"] * multiplies, "#"]
    headers += [*PHASE_HEADERS[:-1] * has_phases, *["start", "ran for"] * overlaps, "tiles"]
    headers += ["bottleneck", "moved", "energy", *["max ULP", "max abs"] * is_judged, "placement"]
    rows = []
    for place in places:
        op = ops[place]
        tiles, moved, cause = op["tiles"], op["traffic_bytes"], cause_of(op)
        *phases, owned = phase_cells(op["cycles"], "estimated" if op.get("estimated") else "")
        into = f"into {op['fused_into']}" if "fused_into" in op else ""
        rows.append(
            [
                Cell(op["name"]),
                owned,
                share_cell(op["cycles"]["total"], result["cycles"]["total"]),
                Cell(cause["what"]) if cause else BLANK,
                Cell(op["op"]),
                *[utilisation_cell(op)] * multiplies,
                count_cell(place + 1),
                *phases * has_phases,
                *(_running_cells(op) if overlaps else ()),
                count_cell(tiles["count"], shape_text(tiles["shape"])) if tiles["count"] else BLANK,
                Cell(bottleneck_text(op)),
                size_cell(moved["read"] + moved["written"]),
                energy_cell(op["energy_pj"]["total"]),
                *(error_cells(op["accuracy"] if is_measured(op) else None) if is_judged else ()),
                Cell(op["placement"], note="; ".join(filter(None, (into, op.get("reason"))))),
            ]
        )
    in_order = [n for n, header in enumerate(headers) if header in ("#", "start")]
    caption *= len(places) < len(ops)
    return Table(headers, rows, caption, 1 if is_ranked else None, in_order, places)
