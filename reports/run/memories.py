"""The memories of a result, in whichever format it was saved."""

from collections.abc import Sequence
from typing import NamedTuple

from tilespad.reports.common.wording import Document

Levels = Sequence[Sequence[int]]  # [cycle, the bytes allocated from then on]


class Memory(NamedTuple):
    """A per-core SRAM has all cores' traffic, but the capacity of one and the peak of the fullest."""

    name: str
    peak_bytes: int
    capacity_bytes: int | None  # the DRAM has none
    is_shared: bool
    levels: Levels
    traffic_bytes: tuple[int, int] | None  # read and written, which format 1 does not record

    @property
    def place(self) -> str:
        """Where it is, in words."""
        if self.capacity_bytes is None:
            return "off chip"
        return "shared" if self.is_shared else "per core"


def memories_of(result: Document) -> list[Memory]:
    """In the result's order. Format 1 knows only a core's scratchpads, taken together."""
    if "memories" not in result:
        return [_scratchpads(result)]
    levels = result["timeline"].get("memories", {})
    return [
        Memory(
            name,
            entry["peak_bytes"],
            entry.get("capacity_bytes"),
            entry.get("shared", False),
            levels.get(name, ()),
            (entry["read_bytes"], entry["written_bytes"]),
        )
        for name, entry in result["memories"].items()
    ]


def occupied_srams(result: Document) -> list[Memory]:
    """The on-chip memories in which anything was ever allocated."""
    return [m for m in memories_of(result) if m.capacity_bytes and m.peak_bytes and m.levels]


def core_sram_bytes(result: Document) -> int:
    """All the SRAM of one core."""
    return sum(m.capacity_bytes or 0 for m in memories_of(result) if not m.is_shared)


def dram_traffic_bytes(result: Document) -> int | None:
    """Read and written, by the host too."""
    found = (m.traffic_bytes for m in memories_of(result) if m.capacity_bytes is None)
    return sum(traffic) if (traffic := next(found, None)) else None


def _scratchpads(result: Document) -> Memory:
    """An op holds its largest allocation throughout its compute phase."""
    levels = []
    for op in result["ops"]:
        if op["scratchpad_peak_bytes"]:
            start = op["start_cycle"] + op["cycles"]["tensor_prep"]
            levels += [(start, op["scratchpad_peak_bytes"]), (start + op["cycles"]["compute"], 0)]
    scratchpad = result["hardware"]["scratchpad"]
    capacity_bytes = scratchpad["count"] * scratchpad["bytes"]
    return Memory(
        "scratchpad", result["scratchpad_peak_bytes"], capacity_bytes, False, levels, None
    )
