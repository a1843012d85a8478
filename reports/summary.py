"""A run's ops, added up by where they ran and by what they are."""

from collections.abc import Callable
from typing import NamedTuple

from tilespad.reports.wording import PHASES, Document

PLACEMENTS = ("accelerator", "fused", "folded", "view", "host")


class Total(NamedTuple):
    """Some ops together."""

    name: str
    ops: int
    cycles: dict[str, int]  # by phase, and "total"


def by_placement(result: Document) -> list[Total]:
    """Every kind of placement, also those that no op has."""
    found = {total.name: total for total in _totals(result, lambda op: op["placement"])}
    return [
        found.get(name, Total(name, 0, dict.fromkeys((*PHASES, "total"), 0))) for name in PLACEMENTS
    ]


def by_operator(result: Document) -> list[Total]:
    """The costliest type first."""
    return sorted(_totals(result, lambda op: op["op"]), key=lambda total: -total.cycles["total"])


def _totals(result: Document, name_of: Callable[[Document], str]) -> list[Total]:
    groups: dict[str, list[Document]] = {}
    for op in result["ops"]:
        groups.setdefault(name_of(op), []).append(op)
    return [
        Total(
            name,
            len(ops),
            {key: sum(op["cycles"][key] for op in ops) for key in (*PHASES, "total")},
        )
        for name, ops in groups.items()
    ]
