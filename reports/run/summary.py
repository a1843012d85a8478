"""A run added up: its ops by where they ran and by what they are, and its units by kind."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tilespad._support.structure import PLACEMENTS
from tilespad.reports.common.wording import PHASES, Document, nonfinite_count
from tilespad.reports.run.intervals import is_hidden

_MOST_CORES_APART = 2
HOST_PHASES = "outside_the_compute_phase"  # when only the host works


class Total(NamedTuple):
    """Some ops together."""

    name: str
    ops: int
    cycles: dict[str, int]  # by phase, and "total"
    estimated_cycles: int


class UnitTime(NamedTuple):
    """One unit's cycles, or the sum over the same unit of every core."""

    name: str
    busy_cycles: int
    stall_cycles: Counter[str]

    @property
    def cycles(self) -> int:
        """Busy or not."""
        return self.busy_cycles + self.stall_cycles.total()


def by_placement(result: Document) -> list[Total]:
    """Every kind of placement, also those that no op has."""
    found = {total.name: total for total in totals_by(result["ops"], lambda op: op["placement"])}
    return [found.get(name) or _total(name, []) for name in PLACEMENTS]


def by_operator(result: Document) -> list[Total]:
    """For a result with its groups' names, the costliest type first."""
    totals = totals_by((op for op in result["ops"] if "fused_into" not in op), lambda op: op["op"])
    return sorted(totals, key=lambda total: -total.cycles["total"])


def is_measured(op: Document) -> bool:
    """Whether its error was. Earlier releases also stored that of values against themselves."""
    has_sizes = op.get("accuracy", {}).keys() >= {"max_ulp", "max_abs"}
    return has_sizes and op["placement"] not in ("host", "folded")


def judged_ops(result: Document) -> list[Document]:
    """The ops with an error of their own. A fused op repeats its group's."""
    return [op for op in result["ops"] if is_measured(op) and op["placement"] == "accelerator"]


def wild_ops(result: Document) -> list[Document]:
    """Those with NaNs or infinities that the reference lacks, or without some that it has."""
    own = (op for op in result["ops"] if op["placement"] in ("accelerator", "host"))
    return [op for op in own if "accuracy" in op and nonfinite_count(op["accuracy"])]


def bottleneck_text(op: Document) -> str:
    """An op that owns no cycles holds nothing up."""
    return str(op.get("bottleneck", "none: hidden" if is_hidden(op) else ""))


def dram_text(result: Document) -> str:
    """How well a DRAM device was used; empty for a flat one."""
    dram = result.get("memories", {}).get("dram", {})
    if not dram.get("bursts"):
        return ""
    return (
        f"The DRAM reached {dram.get('share_of_peak', 0):.0%} of its peak, and "
        f"{dram.get('row_hit_rate', 0):.0%} of its {dram['bursts']:,} bursts hit an open row."
    )


def unit_times(result: Document) -> list[UnitTime]:
    """The units that did any work, over the whole run. Many cores are added up, idle ones too."""
    cores, cycles = result["hardware"]["cores"], result["cycles"]
    outside = {HOST_PHASES: cycles["total"] - cycles["compute"]}
    groups: dict[str, list[Document]] = {}
    for name, unit in result["units"].items():
        is_pooled = cores > _MOST_CORES_APART and name.startswith("core")
        pool = f"{name.partition('.')[2]}, all {cores} cores" if is_pooled else name
        stalls = unit["stall_cycles"] | (outside if name != "host" else {})
        groups.setdefault(pool, []).append(unit | {"stall_cycles": stalls})
    return [
        UnitTime(name, busy, sum((Counter(unit["stall_cycles"]) for unit in units), Counter()))
        for name, units in groups.items()
        if (busy := sum(unit["busy_cycles"] for unit in units))
    ]


def totals_by(ops: Iterable[Document], name_of: Callable[[Document], str]) -> list[Total]:
    """In the order of each name's first op."""
    groups: dict[str, list[Document]] = {}
    for op in ops:
        groups.setdefault(name_of(op), []).append(op)
    return [_total(name, ops) for name, ops in groups.items()]


def _total(name: str, ops: list[Document]) -> Total:
    cycles = {key: sum(op["cycles"][key] for op in ops) for key in (*PHASES, "total")}
    estimated = sum(op["cycles"]["total"] for op in ops if op.get("estimated"))
    return Total(name, len(ops), cycles, estimated)
