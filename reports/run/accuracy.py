"""Numerical error by op."""

from matplotlib.figure import Figure

from tilespad.reports.common.bars import Bars, plain_bar
from tilespad.reports.common.style import (
    NEUTRAL_COLOUR,
    count_up_to,
    label,
    name_rows,
    new_figure,
    row_label,
    tidy,
)
from tilespad.reports.common.wording import Document, nonfinite_count, title_of
from tilespad.reports.run.summary import judged_ops

_MOST_BARS = 12
_LOGARITHMIC_ULP = 100
_LARGEST_DRAWN = 1e300  # an axis needs room beyond its longest bar


def accuracy_figure(result: Document) -> Figure:
    """Two measures, since a value near zero can be many ULP off yet hardly wrong."""
    ops, caption = _shown(result)
    title = f"Largest error against float64: {label(title_of(result), 55)}\n{caption}".rstrip()
    figure = new_figure(1.25 + 0.2 * title.count("\n") + 0.27 * len(ops), title)
    relative, absolute = figure.subplots(1, 2)
    errors = [op["accuracy"] for op in ops]

    ulps = [float(error["max_ulp"]) for error in errors]
    bars = relative.barh(range(len(ops)), ulps, 0.7, color=NEUTRAL_COLOUR)
    relative.bar_label(bars, [f"{e['max_ulp']:,}" for e in errors], padding=4, fontsize=9)
    name_rows(relative, [row_label(op["name"], op["op"]) + _nonfinite_text(op) for op in ops])
    if max(ulps) > _LOGARITHMIC_ULP:
        relative.set_xscale("symlog", linthresh=1)
        relative.set_xlim(0, 10 * max(ulps) ** 1.6)
        digits = len(f"{max(ulps):.0f}")
        step = 3 * (digits // 10 + 1) if digits > 4 else 2
        relative.set_xticks([0, *(10.0**n for n in range(step, digits + step, step))])
        tidy(relative, "", "error (ULP, log scale)")
    else:
        count_up_to(relative, 1.25 * max(ulps))
        tidy(relative, "", "error (ULP)")

    sizes = [min(float(error["max_abs"]), _LARGEST_DRAWN) for error in errors]
    bars = absolute.barh(range(len(ops)), sizes, 0.7, color=NEUTRAL_COLOUR)
    absolute.bar_label(bars, [f"{e['max_abs']:.2g}" for e in errors], padding=4, fontsize=9)
    name_rows(absolute, [""] * len(ops))
    absolute.set_xlim(0, 1.4 * max(sizes) or 1)
    tidy(absolute, "", "absolute error (output's units)")
    absolute.xaxis.set_major_formatter("{x:.2g}")
    absolute.locator_params(axis="x", nbins=3)
    return figure


def error_bars(result: Document) -> list[Bars]:
    """The same, for a page."""
    ops, caption = _shown(result)
    places = {id(op): place for place, op in enumerate(result["ops"])}
    charts = []
    for title, key, form in (("In ULP", "max_ulp", ","), ("Absolute", "max_abs", ".2g")):
        rows = [
            plain_bar(
                op["name"],
                min(op["accuracy"][key], _LARGEST_DRAWN),
                f"{op['accuracy'][key]:{form}}{_nonfinite_text(op)}".replace("\n", " "),
                op["op"],
                places[id(op)],
            )
            for op in ops
        ]
        charts.append(Bars(title, rows, "", caption=caption))
    return charts


def _shown(result: Document) -> tuple[list[Document], str]:
    if len(ops := judged_ops(result)) <= _MOST_BARS:
        return ops, ""
    return _worst(ops), f"{_MOST_BARS} of {len(ops):,} ops: the worst by either measure"


def _worst(ops: list[Document]) -> list[Document]:
    """Any with wrong NaNs or infinities come first; then the two measures take turns."""
    ranks = [len(ops)] * len(ops)
    for key in ("max_ulp", "max_abs"):
        errors = [op["accuracy"][key] for op in ops]
        for rank, at in enumerate(sorted(range(len(ops)), key=errors.__getitem__, reverse=True)):
            ranks[at] = min(ranks[at], rank)
    order = sorted(range(len(ops)), key=lambda n: (-nonfinite_count(ops[n]["accuracy"]), ranks[n]))
    return sorted((ops[n] for n in order[:_MOST_BARS]), key=lambda op: -op["accuracy"]["max_abs"])


def _nonfinite_text(op: Document) -> str:
    count = nonfinite_count(op["accuracy"])
    return f"\n+{count:,} wrong NaN or inf" if count else ""
