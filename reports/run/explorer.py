"""The data from which a page's scripts draw a run's ops, timeline, memories and roofline."""

from tilespad.reports.common.style import (
    CONTENT_COLOURS,
    SERIES_COLOURS,
    WORK_COLOURS,
    page_colour,
)
from tilespad.reports.common.wording import Document, printable, share_text, size_text
from tilespad.reports.run.groups import members_of
from tilespad.reports.run.intervals import in_rows, interval_of
from tilespad.reports.run.memories import Memory, occupied_srams
from tilespad.reports.run.op_facts import cause_of, facts_of, unit_shares
from tilespad.reports.run.roofline import Roofline, left_out_text, rooflines_of, series_of
from tilespad.reports.run.timeline import lane_names

MOST_OPS = 20_000  # the costliest, in the table and for the scripts


def listed_ops(result: Document) -> list[int]:
    """The places of the ops that a page has, the costliest first."""
    ops = result["ops"]
    return sorted(range(len(ops)), key=lambda n: -ops[n]["cycles"]["total"])[:MOST_OPS]


def explorer_data(result: Document) -> Document:
    """For a result with its groups' names. Ops go by their places in it."""
    ops, total = result["ops"], result["cycles"]["total"]
    members = members_of(ops)
    listed = {
        n: _op(ops[n], [ops[m] for m in members.get(n, ())], result) for n in listed_ops(result)
    }
    for leader in members:
        group = [n for n in (leader, *members[leader]) if n in listed]
        for n in group:
            listed[n]["group"] = group
    rows = in_rows(ops[n] | {"place": n} for n in listed)
    rooflines = rooflines_of(result)
    colours = dict(zip(series_of(rooflines), map(page_colour, SERIES_COLOURS), strict=False))
    return {
        "cycles": total,
        "slowest": next(iter(listed), None),
        "ops": listed,
        "rows": [[op["place"] for op in row] for row in rows],
        "lanes": _lanes(result),
        "memories": [_memory(memory, result) for memory in occupied_srams(result)],
        "contentColours": {kind: page_colour(colour) for kind, colour in CONTENT_COLOURS.items()},
        "rooflines": [_roofline(roofline, colours) for roofline in rooflines],
        "leftOut": left_out_text(result, rooflines),
    }


def _op(op: Document, members: list[Document], result: Document) -> Document:
    cause, shares = cause_of(op), unit_shares(op, result)
    return {
        "name": printable(op["name"]),
        "ownName": printable(op["own_name"]),
        "type": printable(op["op"]),
        "interval": interval_of(op),
        "cores": op.get("cores"),
        "isOnHost": op["placement"] == "host",
        "cause": cause and {key: printable(cause[key]) for key in ("what", "why", "remedy")},
        "units": [(printable(unit), s, share_text(s, 1)) for unit, s in shares.items()],
        "facts": [
            (title, [*map(printable, lines)]) for title, lines in facts_of(op, members, result)
        ],
    }


def _lanes(result: Document) -> list[Document]:
    timeline = result["timeline"]
    lanes = []
    for lane, (name, kind, core) in lane_names(timeline["lanes"]).items():
        detail = timeline.get("detail", {}).get(lane)
        entries = detail or {"commands": [], "merged": timeline["lanes"][lane], "repeats": []}
        look: Document = {
            "name": printable(name.removeprefix("sram.")),
            "colour": page_colour(WORK_COLOURS[kind]),
            "core": core,
        }
        look["errands"] = timeline.get("errands", {}).get(lane, [])
        lanes.append(look | {key: entries[key] for key in ("commands", "merged", "repeats")})
    return lanes


def _memory(memory: Memory, result: Document) -> Document:
    blocks = result["timeline"].get("contents", {}).get(memory.name, [])
    core = ", on core 0" if blocks else ", on the fullest core"
    where = ", shared" if memory.is_shared else core * (result["hardware"]["cores"] > 1)
    peak = f"peak {size_text(memory.peak_bytes)} of {size_text(memory.capacity_bytes or 0)}"
    return {
        "title": f"{printable(memory.name)}{where}: {peak}",
        "capacity": memory.capacity_bytes,
        "levels": [] if blocks else memory.levels,
        "blocks": [
            [
                *b["span"],
                b["address"],
                b["bytes"],
                b["kind"],
                b["op"],
                printable(b.get("tensor", "")),
            ]
            for b in blocks
        ],
    }


def _roofline(roofline: Roofline, colours: dict[str, str]) -> Document:
    return {
        "title": roofline.title,
        "xTitle": roofline.x_label,
        "yTitle": roofline.y_label,
        "xRange": roofline.x_range,
        "yRange": roofline.y_range,
        "bandwidth": roofline.bandwidth,
        "roofs": [(peak, printable(formats)) for peak, formats in roofline.roofs.items()],
        "points": [
            {
                "op": p.op,
                "x": p.x,
                "y": p.y,
                "series": printable(p.series),
                "hasTraffic": p.has_traffic,
            }
            | {"colour": colours[p.series]}
            for p in roofline.points
        ],
    }
