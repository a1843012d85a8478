"""Fills the templates. Every value is escaped, and what scripts read travels packed."""

import base64
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tilespad._support.saved import is_sweep
from tilespad.reports.catalog import drawings_of
from tilespad.reports.common import packing, wording
from tilespad.reports.common.style import (
    PHASE_COLOURS,
    default_style,
    page_colour,
    rendered,
    settled,
)
from tilespad.reports.common.wording import Document, printable
from tilespad.reports.comparison.matching import Run, speedup
from tilespad.reports.comparison.tables import comparison_notes, comparison_tables
from tilespad.reports.generation.content import generation_content
from tilespad.reports.run.content import run_content
from tilespad.reports.sweep import answer as sweep_answer
from tilespad.reports.sweep import measures as sweep_measures
from tilespad.reports.sweep import wording as sweep_wording
from tilespad.reports.sweep.tables import points_table

Images = dict[str, bytes]  # SVG files by their figures' names
_TEMPLATES = Path(__file__).parent / "templates"
_EXPLORER = ("charts", "lanes", "view", "timeline", "contents", "roofline", "explorer")
# Each page's own, after those that all have. "charts" brings the plotting library.
_SCRIPTS = {"run.html": _EXPLORER, "generation.html": (*_EXPLORER, "curves")}


def page_of(document: Document, images: Images) -> str:
    """The page of a run or a sweep."""
    if is_sweep(document):
        return _filled("sweep.html", images, sweep=document, points=points_table(document))
    return _filled("run.html", images, **run_content(document))


def comparison_page(runs: Sequence[Run], images: Images) -> str:
    """The page of several runs."""
    shown = min(range(1, len(runs)), key=lambda index: runs[index].result["time_seconds"])
    cycles = (runs[index].result["cycles"]["total"] for index in (0, shown))
    return _filled(
        "comparison.html",
        images,
        runs=runs,
        rival=runs[shown],
        speedup=speedup(runs, shown, *cycles),
        notes=comparison_notes(runs),
        tables=comparison_tables(runs),
    )


def generation_page(document: Document, results: Mapping[str, Document], images: Images) -> str:
    """The page of a prompt and the tokens after it, given the result of each phase's step."""
    return _filled("generation.html", images, **generation_content(document, results))


def notebook_html(document: Document) -> str:
    """The answer and one figure, with no script and no style that could leak into the notebook."""
    drawings = drawings_of(document)
    name = "types" if "types" in drawings else next(iter(drawings))
    with default_style():
        image = rendered(settled(drawings[name]()), "svg")
    return _filled("notebook.html", {name: image}, document=document, names=list(drawings))


def _filled(template: str, images: Images, **values: Any) -> str:
    sources = {
        name: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
        for name, svg in images.items()
    }
    scripts = _SCRIPTS.get(template, ())
    values |= {
        "script": _script(("common", "tables", *scripts)),
        "library": packing.plotting_library() if "charts" in scripts else None,
    }
    page = _environment().get_template(template)
    return page.render(images=sources, figures=list(images), **values)


@cache
def _script(names: tuple[str, ...]) -> packing.Script:
    text = "".join((_TEMPLATES / f"{name}.js").read_text(encoding="utf-8") for name in names)
    return packing.Script(text, packing.digest_of(text))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        grouped="{:,}".format,
        page_colour=page_colour,
        packed=packing.packed,
        packed_json=lambda data: packing.packed(json.dumps(data, separators=(",", ":"))),
    )
    environment.globals.update(
        words=wording,
        sweep_words=sweep_wording,
        sweep_answer=sweep_answer,
        sweep_measures=sweep_measures,
        phase_colours=PHASE_COLOURS,
    )
    return environment
