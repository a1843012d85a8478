"""A sweep's answer in sentences: its best point, or how near any came, and what to beware of."""

from tilespad._support.sweeps import OBJECTIVES, clocks_differ, limited
from tilespad.reports.common.wording import Document
from tilespad.reports.sweep.measures import MEASURES, feasible_points, is_sizing, pace_of
from tilespad.reports.sweep.wording import objective_name, objective_text, settings_text, value_text


def verdict_text(sweep: Document) -> str:
    """What the best point is best for, or that there is none."""
    limits = " and ".join(f"{k} <= {value_text(k, most)}" for k, most in sweep["limits"].items())
    within = f" with {limits}" if limits else ""
    if sweep["best"]:
        return f"Best for {objective_name(sweep)}{within}"
    return f"There is no point{within}" if feasible_points(sweep) else "No point is feasible"


def answer_text(sweep: Document) -> str:
    """The verdict, with the best point's settings."""
    best = sweep["best"]
    return verdict_text(sweep) + (f": {settings_text(sweep, best['settings'])}" if best else "")


def reached_text(sweep: Document) -> str:
    """What the best point achieves."""
    best, metrics = sweep["best"], OBJECTIVES[sweep["objective"]].metrics
    parts = [f"{best['cycles']['total']:,} cycles"]
    if pace_of(sweep) == "time_seconds" or metrics == ("time_seconds",):
        parts.insert(0, MEASURES["time_seconds"].text_at(best))
    parts.append(MEASURES["energy_pj"].text_at(best))
    parts += [objective_text(sweep, OBJECTIVES[sweep["objective"]].of(best))] * (len(metrics) > 1)
    return ", ".join([*parts, sizing_text(best)] if is_sizing(sweep) else parts)


def sizing_text(point: Document) -> str:
    """How many runs a second, in how much area and power."""
    rate, area, power = (
        MEASURES[name].text_at(point) for name in ("runs_per_second", "area_mm2", "power_mw")
    )
    return f"{rate} runs/s in {area} and {power}" if point["time_seconds"] else f"in {area}"


def shortfall_text(sweep: Document) -> str:
    """Where the limits rule out every feasible point, the one that misses them by least."""
    limits, points = sweep["limits"], feasible_points(sweep)
    if sweep["best"] or not (points and limits):
        return ""

    def excess(point: Document) -> float:
        """The shares by which it passes each limit, added up. A limit of zero counts outright."""
        return sum(
            max(0, limited(k, point) - most) / (abs(most) or 1) for k, most in limits.items()
        )

    nearest = min(points, key=excess)
    missed = " and ".join(
        f"{name} = {_beyond(name, value, most)}"
        for name, most in limits.items()
        if (value := limited(name, nearest)) > most
    )
    where = settings_text(sweep, nearest["settings"])
    return f"The nearest has {missed}, at {where}. Raise a limit, or vary over other values."


def warnings_of(sweep: Document) -> list[str]:
    """The saved ones, and one for a ranking by cycles across clocks, which earlier releases made."""
    warnings = list(sweep.get("warnings", ()))
    if not clocks_differ(sweep["points"]):
        return warnings
    if sweep["objective"] == "cycles":
        warnings.append(
            "The clocks differ, so the fewest cycles need not be the least time; "
            "--objective time finds the fastest point."
        )
    if sweep["pareto_over"][0] == "cycles":
        warnings.append(
            "This front is over cycles, whatever the clock; sweep again for one over time."
        )
    return warnings


def _beyond(name: str, value: float, most: float) -> str:
    """Never rounded back to within the limit."""
    if isinstance(value, int):
        return value_text(name, value)
    return next((text for n in range(4, 18) if float(text := f"{value:.{n}g}") > most), str(value))
