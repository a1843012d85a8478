"""`schedule.tile = "best"` for a whole op, whose patterns are searched alone but run together."""

from collections.abc import Mapping, Sequence

from tilespad.sim.plan.by_op.search import Found, launch_cycles, search
from tilespad.tiling.plan import Choice
from tilespad.tiling.schedule import Schedule
from tilespad.tiling.tiler import Tiler
from tilespad.tiling.tilers import once_each


def best_choices(
    tilers: Sequence[Tiler], schedule: Schedule, l2_hit_shares: Mapping[str, float]
) -> tuple[list[Choice], Mapping[str, int]]:
    """One for each tiler, and what they save over "fit" and took to find."""
    parts = once_each(lambda tiler: search(tiler, l2_hit_shares), tilers)
    searches = list({id(found): found for found in parts}.values())

    def with_answers_of(adopted: Sequence[Found]) -> list[Choice]:
        return [found.choice if found in adopted else found.fit for found in parts]

    def cycles_with(adopted: Sequence[Found]) -> int:
        plans = list(map(Tiler.plan, tilers, with_answers_of(adopted)))
        return launch_cycles(plans, tilers[0].hardware, schedule, l2_hit_shares)

    adopted = gaining = [found for found in searches if found.choice != found.fit]
    fit_cycles, cycles = parts[0].fit_cycles, parts[0].cycles
    if gaining and len(parts) > 1:
        # The parts share the host's threads, the caches and the DRAM's open rows.
        fit_cycles, cycles = cycles_with([]), cycles_with(gaining)
    if cycles > fit_cycles:
        adopted, cycles = [], fit_cycles
        for found in gaining if len(gaining) > 1 else ():
            if (trial_cycles := cycles_with([*adopted, found])) < cycles:
                adopted, cycles = [*adopted, found], trial_cycles
    return with_answers_of(adopted), {
        "saved_cycles": fit_cycles - cycles,
        "points": sum(found.points for found in searches),
        "simulated": sum(found.simulated for found in searches),
    }
