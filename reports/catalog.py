"""Which figures a run, a sweep or a comparison has the data for, by name."""

from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.figure import Figure

from tilespad._support.saved import is_sweep
from tilespad.reports.common.bars import MOST_BARS, Bars, bars_figure
from tilespad.reports.common.wording import Document, title_of
from tilespad.reports.comparison.figures import comparable_ops, speedups_figure, totals_figure
from tilespad.reports.comparison.matching import Run
from tilespad.reports.run.accuracy import accuracy_figure
from tilespad.reports.run.costs import area_bars, energy_bars, traffic_bars
from tilespad.reports.run.groups import with_group_names
from tilespad.reports.run.memories import occupied_srams
from tilespad.reports.run.occupancy import occupancy_figure
from tilespad.reports.run.phases import op_bars, type_bars
from tilespad.reports.run.roofline import rooflines_of
from tilespad.reports.run.roofline_figure import roofline_figure
from tilespad.reports.run.stalls import stall_bars
from tilespad.reports.run.summary import judged_ops
from tilespad.reports.run.timeline import timeline_figure
from tilespad.reports.sweep.cycles import cycles_figure
from tilespad.reports.sweep.heatmap import heatmap_figure
from tilespad.reports.sweep.layout import plotted_keys
from tilespad.reports.sweep.sizing import has_sizing_figure, sizing_figure
from tilespad.reports.sweep.tradeoffs import error_figure, pareto_figure

Drawings = dict[str, Callable[[], Figure]]


def drawings_of(document: Document) -> Drawings:
    """For a run or a sweep. Nothing is drawn until it is called for."""
    document = document if is_sweep(document) else with_group_names(document)
    figures = _sweep_figures(document) if is_sweep(document) else _run_figures(document)
    return {name: partial(draw, document) for name, draw, has_data in figures if has_data}


def comparison_drawings(runs: Sequence[Run]) -> Drawings:
    """As `drawings_of`."""
    drawings: Drawings = {"phases": partial(totals_figure, runs)}
    if comparable_ops(runs):
        drawings["speedups"] = partial(speedups_figure, runs)
    return drawings


def _run_figures(result: Document) -> list[tuple[str, Callable[[Document], Figure], object]]:
    cycles = result["cycles"]["total"]
    return [
        ("phases", _as_figure(op_bars), True),
        ("types", _as_figure(type_bars), cycles and len(result["ops"]) > MOST_BARS),
        ("timeline", timeline_figure, True),
        ("stalls", _as_figure(stall_bars), cycles),
        ("roofline", roofline_figure, rooflines_of(result)),
        ("scratchpad", occupancy_figure, occupied_srams(result)),
        ("traffic", _as_figure(traffic_bars), result.get("transfers")),
        ("energy", _as_figure(energy_bars), result["energy_pj"]["total"]),
        ("area", _as_figure(area_bars), result.get("area_mm2", {}).get("total")),
        ("error", accuracy_figure, judged_ops(result)),
    ]


def _as_figure(bars_of: Callable[[Document], Bars]) -> Callable[[Document], Figure]:
    return lambda result: bars_figure(bars_of(result), title_of(result))


def _sweep_figures(sweep: Document) -> list[tuple[str, Callable[[Document], Figure], object]]:
    return [
        ("cycles", cycles_figure, True),
        ("sizing", sizing_figure, has_sizing_figure(sweep)),
        ("heatmap", heatmap_figure, len(plotted_keys(sweep)) > 1),
        ("pareto", pareto_figure, True),
        ("error", error_figure, any("accuracy" in point for point in sweep["points"])),
    ]
