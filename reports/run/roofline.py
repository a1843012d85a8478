"""The roofline: each op's rate of work against its work for each byte of DRAM traffic."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilespad.reports.common.style import SERIES_COLOURS
from tilespad.reports.common.wording import Document, counted, share_text
from tilespad.reports.run.intervals import can_overlap, running_cycles

_SERIES = len(SERIES_COLOURS)
_OTHERS = "other types"
_MARGIN = 6  # times, on either side of the points and the ridges


class _Unit(NamedTuple):
    name: str
    counter: str
    work: str


_MATRIX = _Unit("Matrix unit", "multiply_adds", "multiply-adds")
_VECTOR = _Unit("Vector unit", "vector_operations", "vector operations")


class Point(NamedTuple):
    """One without DRAM traffic is on the right edge."""

    op: int
    x: float
    y: float
    has_traffic: bool
    series: str
    cycles: int


class Roofline(NamedTuple):
    """One unit's. Its points come costliest first, and each flat roof has its formats."""

    title: str
    x_label: str
    y_label: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    bandwidth: float
    roofs: dict[float, str]
    points: list[Point]


def rooflines_of(result: Document) -> list[Roofline]:
    """For each unit that has ops. An op that uses both goes under the matrix unit's roof."""
    found: dict[_Unit, dict[int, Document]] = {_MATRIX: {}, _VECTOR: {}}
    for place, op in sorted(enumerate(result["ops"]), key=lambda pair: -pair[1]["cycles"]["total"]):
        unit = _MATRIX if op.get("matrix_utilisation", op["counters"]["multiply_adds"]) else _VECTOR
        is_on_unit = op["placement"] == "accelerator" and op["counters"][unit.counter]
        has_roof = result["peaks"][f"{unit.counter}_per_cycle"]
        if is_on_unit and has_roof and _working_cycles(result, op):
            found[unit][place] = op
    name_of = _namer([op for ops in found.values() for op in ops.values()])
    return [_roofline(result, unit, ops, name_of) for unit, ops in found.items() if ops]


def series_of(rooflines: Sequence[Roofline]) -> list[str]:
    """The costliest first."""
    cycles: Counter[str] = Counter()
    for point in (point for roofline in rooflines for point in roofline.points):
        cycles[point.series] += point.cycles
    return sorted(cycles, key=lambda name: (name == _OTHERS, -cycles[name]))


def left_out_text(result: Document, rooflines: Sequence[Roofline]) -> str:
    """Empty if every op that ran has a point."""
    points = [point for roofline in rooflines for point in roofline.points]
    count = sum(bool(running_cycles(op)) for op in result["ops"]) - len(points)
    whole = result["cycles"]["total"]
    share = share_text(whole - sum(point.cycles for point in points), whole)
    text = f"Leaves out {counted(count, 'op')} with no work on these units ({share} of the cycles)"
    return text if count > 0 else ""


def _working_cycles(result: Document, op: Document) -> int:
    """All the time that it ran, less the host's copies where no other op can hide them."""
    return running_cycles(op) if can_overlap(result) else int(op["cycles"]["compute"])


def _namer(ops: list[Document]) -> Callable[[Document], str]:
    """By type, and the rarer types together."""
    cycles: Counter[str] = Counter()
    for op in ops:
        cycles[op["op"]] += op["cycles"]["total"]
    kept = dict(cycles.most_common(_SERIES if len(cycles) <= _SERIES else _SERIES - 1))
    return lambda op: op["op"] if op["op"] in kept else _OTHERS


def _roofs(peaks: Document, unit: _Unit) -> dict[float, str]:
    """Earlier releases saved one roof, and no format."""
    key = f"{unit.counter}_per_cycle"
    by_format = peaks.get(f"{key}_by_format") if unit == _MATRIX else None
    formats: dict[float, list[str]] = {}
    for dtype, peak in (by_format or {"": peaks[key]}).items():
        formats.setdefault(float(peak), []).append(dtype)
    return {peak: ", ".join(names) for peak, names in formats.items()}


def _roofline(
    result: Document, unit: _Unit, ops: dict[int, Document], name_of: Callable[[Document], str]
) -> Roofline:
    roofs, bandwidth = _roofs(result["peaks"], unit), result["peaks"]["dram_bytes_per_cycle"]
    intensities = {
        place: op["counters"][unit.counter] / moved
        for place, op in ops.items()
        if (moved := op["counters"]["dram_bytes"])
    }
    finite = [*(roof / bandwidth for roof in roofs), *intensities.values()]
    left, right = min(finite) / _MARGIN, max(finite) * _MARGIN
    points = [
        Point(
            place,
            intensities.get(place, right),
            op["counters"][unit.counter] / _working_cycles(result, op),
            place in intensities,
            name_of(op),
            op["cycles"]["total"],
        )
        for place, op in ops.items()
    ]
    x_label = f"{unit.work} per DRAM byte"
    if can_overlap(result) and any(p.y > 1.001 * p.x * bandwidth for p in points):
        x_label += "\n(above the slope: weights fetched ahead)"
    if len(intensities) < len(ops):
        x_label += "\n(on the right edge: no DRAM traffic)"
    peak, rates = max(roofs), [point.y for point in points]
    most = f"{'up to ' * (len(roofs) > 1)}{peak:,.0f}"
    return Roofline(
        f"{unit.name}: {most} per cycle; DRAM: {bandwidth:,.4g} B per cycle",
        x_label,
        f"{unit.work} per {'cycle that the op runs' if can_overlap(result) else 'compute cycle'}",
        (left, right),
        (min(*rates, *roofs, peak / 8) / 2, max(*rates, peak) * 2),
        bandwidth,
        roofs,
        points,
    )
