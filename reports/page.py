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
from tilespad.reports.comparison.content import comparison_content
from tilespad.reports.comparison.matching import Run
from tilespad.reports.generation.content import generation_content
from tilespad.reports.run.content import run_content
from tilespad.reports.sweep import answer as sweep_answer
from tilespad.reports.sweep import measures as sweep_measures
from tilespad.reports.sweep import wording as sweep_wording
from tilespad.reports.sweep.content import sweep_content

_TEMPLATES = Path(__file__).parent / "templates"
_EXPLORER = ("charts", "lanes", "view", "timeline", "contents", "roofline", "explorer")
# Each page's own, after those that all have. "charts" brings the plotting library.
_SCRIPTS = {
    "run.html": _EXPLORER,
    "generation.html": (*_EXPLORER, "curves"),
    "sweep.html": ("charts", "sweep"),
}


def page_of(document: Document, figures: Sequence[str] = ()) -> str:
    """The page of a run or a sweep. It names the `figures` that lie beside it."""
    if is_sweep(document):
        return _page("sweep.html", figures, sweep_content(document))
    return _page("run.html", figures, run_content(document))


def comparison_page(runs: Sequence[Run], figures: Sequence[str] = ()) -> str:
    """The page of several runs."""
    return _page("comparison.html", figures, comparison_content(runs))


def generation_page(
    document: Document, results: Mapping[str, Document], figures: Sequence[str] = ()
) -> str:
    """The page of a prompt and the tokens after it, given the result of each phase's step."""
    return _page("generation.html", figures, generation_content(document, results))


def notebook_html(document: Document) -> str:
    """The answer and one figure, with no script and no style that could leak into the notebook."""
    drawings = drawings_of(document)
    name = "types" if "types" in drawings else next(iter(drawings))
    with default_style():
        image = base64.b64encode(rendered(settled(drawings[name]()), "svg")).decode()
    template = _environment().get_template("notebook.html")
    return template.render(image=image, document=document, names=list(drawings))


def _page(template: str, figures: Sequence[str], content: Mapping[str, Any]) -> str:
    scripts = _SCRIPTS.get(template, ())
    script = _script(("common", "tables", *scripts))
    library = packing.plotting_library() if "charts" in scripts else None
    page = _environment().get_template(template)
    return page.render(content, figures=figures, script=script, library=library)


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
