"""`schedule.tile = "best"` for a whole op, whose patterns are searched alone but run together."""

from collections import deque
from collections.abc import Mapping, Sequence

from tilespad.accel.cost.host import host_time
from tilespad.accel.spec.hardware import Hardware
from tilespad.sim.plan.by_op.search import Search, launch_cycles
from tilespad.sim.plan.planned import Searched
from tilespad.tiling.launch import host_work
from tilespad.tiling.plan import Choice, Plan
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.space import MOST_SIMULATED
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import once_each


def best_choices(
    tilers: Sequence[Tiler], schedule: Schedule, l2_hit_shares: Mapping[str, float]
) -> tuple[list[Choice], Searched]:
    """One for each tiler, and what they save over "fit" and took to find."""
    parts = once_each(lambda tiler: Search(tiler, l2_hit_shares), tilers)
    searches = list(dict.fromkeys(parts))
    simulated = _search_in_turns(searches)
    hardware = tilers[0].hardware
    # Parts that share a search may be aligned otherwise, and the budget may not reach them all.
    are_timed = len(searches) == len(parts) and all(part.cycles for part in parts)
    add_up = are_timed and all(map(_leaves_nothing_behind, tilers))

    def with_answers_of(adopted: Sequence[Search]) -> list[Choice]:
        return [part.best if part in adopted else part.fit for part in parts]

    def cycles_with(adopted: Sequence[Search]) -> int:
        choices = with_answers_of(adopted)
        if len(parts) == 1:
            return parts[0].cycles[choices[0]]
        plans = list(map(Tiler.plan, tilers, choices))
        if not add_up:
            return launch_cycles(plans, hardware, schedule, l2_hit_shares)
        alone = sum(part.cycles[choice] for part, choice in zip(parts, choices, strict=True))
        on_cores = alone - sum(_on_host([plan], hardware) for plan in plans)
        return on_cores + _on_host(plans, hardware)

    adopted = gaining = [search for search in searches if search.best != search.fit]
    fit_cycles, cycles = (cycles_with([]), cycles_with(gaining)) if gaining else (0, 0)
    if cycles > fit_cycles:
        adopted, cycles = [], fit_cycles
        for search in gaining if len(gaining) > 1 else ():
            if (trial_cycles := cycles_with([*adopted, search])) < cycles:
                adopted, cycles = [*adopted, search], trial_cycles
    points = sum(search.points for search in searches)
    expected = (cycles or cycles_with([])) if len(parts) == 1 or add_up else None
    return with_answers_of(adopted), Searched(fit_cycles - cycles, points, simulated, expected)


def _leaves_nothing_behind(tiler: Tiler) -> bool:
    """For the next part to find: no line in a cache, and no open row."""
    is_cached = any(operand.interface != "dma" for operand in tiler.streamed)
    return not (is_cached or tiler.hardware.memory.geometry)


def _on_host(plans: Sequence[Plan], hardware: Hardware) -> int:
    return sum(host_time(work, hardware).cycles for work in host_work(plans))


def _search_in_turns(searches: Sequence[Search]) -> int:
    """They share one op's budget. Gives how many candidates were simulated."""
    going, simulated = deque(search.simulations() for search in searches), 0
    while going and simulated < MOST_SIMULATED:
        if next(simulations := going.popleft(), None):
            going.append(simulations)
            simulated += 1
    return simulated
