"""What the template of a language model's page is filled with."""

from collections.abc import Mapping
from typing import Any

from tilespad.reports.common.bars import Bars, plain_bar
from tilespad.reports.common.style import SERIES_COLOURS, page_colour
from tilespad.reports.common.wording import (
    Document,
    counted,
    micro,
    rounded_text,
    share_text,
    time_text,
)
from tilespad.reports.generation.figure import PANELS
from tilespad.reports.generation.text import facts_of, question_of, sampled_steps, steps_table
from tilespad.reports.run.content import explorer_content
from tilespad.reports.run.groups import with_group_names
from tilespad.reports.run.phases import part_bars
from tilespad.reports.run.tables import advice_table


def generation_content(document: Document, results: Mapping[str, Document]) -> dict[str, Any]:
    """By the names that the template uses. `results` has one step of each phase."""
    named = {phase: with_group_names(result) for phase, result in results.items()}
    return {
        "document": document,
        "question": question_of(document),
        "facts": facts_of(document),
        "advice": advice_table(document.get("advice", [])),
        "time_bars": _time_bars(document),
        "steps": sampled_steps(document),
        "curves": steps_table(("decode", step) for step in document["curves"]),
        "curves_data": {
            "contexts": sorted({step["context"] for step in document["curves"]}),
            "panels": [_panel(document, *panel) for panel in PANELS],
        },
        "runs": {phase: (explorer_content(one), part_bars(one)) for phase, one in named.items()},
    }


def _time_bars(document: Document) -> Bars:
    first, total = document["first_token_seconds"], document["total_seconds"]
    phases = {
        "prompt": (first, counted(document["prompt"], "token")),
        "decode": (total - first, counted(document["generate"] - 1, "step")),
    }
    rows = [
        plain_bar(
            name, seconds, f"{micro(time_text(seconds))} ({share_text(seconds, total)})", note
        )
        for name, (seconds, note) in phases.items()
    ]
    return Bars("Time by phase", rows, "time (s)")


def _panel(document: Document, key: str, unit: float, title: str) -> Document:
    def point(step: Document) -> Document:
        where = f"Batch of {step['batch']:,}, context of {step['context']:,}"
        tip = [where, f"{title}: {rounded_text(step[key] * unit)}", step["bottleneck_reason"]]
        return {"x": step["context"], "y": step[key] * unit, "tip": tip}

    steps = document["curves"]
    lines = [
        {
            "name": f"batch of {batch:,}",
            "colour": page_colour(colour),
            "points": [point(step) for step in steps if step["batch"] == batch],
        }
        for batch, colour in zip(sorted({s["batch"] for s in steps}), SERIES_COLOURS, strict=False)
    ]
    return {"title": title, "lines": lines, "asked": point(document["phases"]["decode"])}
