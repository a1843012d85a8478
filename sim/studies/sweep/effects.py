"""Which varied keys made no difference, and what hid them."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from tilespad._support.errors import TilespadError
from tilespad._support.sweeps import METRICS, Point
from tilespad.sim.graph.groups import placed_groups
from tilespad.sim.inputs.op_names import OpNames
from tilespad.sim.inputs.settings import parts_of, schedule_key
from tilespad.sim.inputs.workload import Workload
from tilespad.sim.studies.sweep.grid import Grid, root_of

# A hidden unit still shows in the first and last tile, so exact equality would miss most cases.
_NEGLIGIBLE = 0.01
_ROOM = re.compile(r"hardware\.(scratchpad\.(bytes|count)|sram\.[^.]+\.bytes)")
_PRICE = re.compile(r"hardware\.(energy\..+|sram\.[^.]+\.(pj_per_byte|leakage_mw))")
_NOT_FOR_GRAPHS = (
    (
        "hardware.scratchpad.buffers",
        "the planner chooses the buffers; vary schedule.buffers to bind it",
    ),
    (
        ("hardware.l2.", "hardware.acp.", "hardware.cache."),
        'only schedule.plan = "ops" uses the caches',
    ),
)
_UNTILED = {"host": "runs on the host", "folded": "is folded into a constant", "view": "is a view"}
_SIDE_EFFECTS = {"time_seconds": "time", "energy_pj": "energy", "max_abs": "numerical error"}


def without_effect(
    grid: Grid, points: Sequence[Point], overridden: Container[str], workload: Workload
) -> Iterator[dict[str, Any]]:
    """The keys that move the cycles by less than 1%, whatever the other keys are."""
    shared = [name for name, sram in workload.hardware.sram.items() if sram.shared]
    unused = tuple(f"hardware.sram.{name}." for name in shared if workload.schedule.plan == "ops")
    stride = len(points)
    for key, values in grid.items():
        stride //= len(values)
        lines: defaultdict[int, list[Point]] = defaultdict(
            list
        )  # points that differ in `key` alone
        for index, point in enumerate(points):
            if "cycles" in point:
                lines[index - index // stride % len(values) * stride].append(point)
        compared = [line for line in lines.values() if len(line) > 1]
        if not compared or (change := _largest_change(compared, "cycles")) >= _NEGLIGIBLE:
            continue
        others = [
            word
            for metric, word in _SIDE_EFFECTS.items()
            if _largest_change(compared, metric) >= _NEGLIGIBLE
        ]
        if others and _PRICE.fullmatch(key.lower()):
            continue  # it did all that it is for
        units = Counter(point["bottleneck"] for line in compared for point in line)
        bottleneck = units.most_common(1)[0][0]
        what = f"changed the cycles by at most {max(change, 0.0001):.2%}" if change else ""
        if others:
            what = f"{what or 'changed no cycles'}, though it changed the {' and '.join(others)}"
        why = f"the bottleneck is {'mostly ' * (len(units) > 1)}{bottleneck}"
        if _ROOM.fullmatch(key.lower()) and not _largest_change(compared, "scratchpad_peak_bytes"):
            why = f"a tile that fits gains nothing from more room, and {why}"
        if key.lower().startswith(unused) and not change:
            why = 'only schedule.plan = "graph" puts anything in a shared SRAM'
        if workload.schedule.plan == "graph" and not change:
            why = next(
                (text for start, text in _NOT_FOR_GRAPHS if key.lower().startswith(start)), why
            )
        if root_of(key) == "ops" and schedule_key(key) and not change:
            why = _why_untiled(key, workload) or why
        if not any(point["cycles"]["total"] for line in compared for point in line):
            why = "no op needs any cycles"
        if key in overridden and not change:
            is_schedule = key.lower().startswith("schedule")
            why = "each op's own schedule" if is_schedule else "the input or shape given for it"
            why += " overrides it"
        yield {
            "key": key,
            "largest_change": change,
            "bottleneck": bottleneck,
            "message": f"{key} {what or 'changed nothing'}: {why}.",
        }


def _why_untiled(key: str, workload: Workload) -> str:
    """Why the op that the key names has no use for a schedule; empty if it has."""
    try:
        position, _ = OpNames(node.name for node in workload.graph.nodes).find(parts_of(key)[1:])
    except TilespadError:  # another setting has renamed it
        return ""
    group = placed_groups(workload.graph, workload.hardware)[position]
    fate = _UNTILED.get(group.placement)
    return f"{group.nodes[0].label} {fate}" if fate else ""


def _largest_change(lines: list[list[Point]], metric: str) -> float:
    """As a share of the larger value."""
    measured = (
        [METRICS[metric](p) for p in line if metric != "max_abs" or "accuracy" in p] or [0]
        for line in lines
    )
    return max((max(line) - min(line)) / (max(line) or 1) for line in measured)
