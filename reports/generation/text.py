"""The answer in words, and its tables."""

from collections.abc import Iterable

from rich.console import Console

from tilespad.reports.common.console import print_table, say
from tilespad.reports.common.tables import Cell, Table, count_cell, size_cell, utilisation_cell
from tilespad.reports.common.wording import (
    Document,
    counted,
    energy_text,
    rounded_text,
    size_text,
    time_text,
    title_of,
)

_HEADERS = (
    "batch",
    "tokens",
    "context",
    "time",
    "tokens/s",
    "a token",
    "DRAM",
    "matrix",
    "bottleneck",
)


def facts_of(document: Document) -> dict[str, str]:
    """By their titles."""
    batch, rate = document["batch"], document["tokens_per_second"]
    each = f" ({rounded_text(rate / batch)} for each of {batch:,} sequences)" * (batch > 1)
    return {
        "First token": time_text(document["first_token_seconds"]),
        "Tokens a second": rounded_text(rate) + each,
        "Energy a token": energy_text(document["joules_per_token"] * 1e12),
        "In all": time_text(document["total_seconds"]),
        "Weights": size_text(document["weight_bytes"]),
        "Parameters": f"{document['parameters']:,}",
        "Cache at the end": size_text(document["cache_bytes"]),
    }


def question_of(document: Document) -> str:
    """What was asked."""
    return f"a prompt of {counted(document['prompt'], 'token')}, and {document['generate']:,} generated"


def sampled_steps(document: Document) -> Table:
    """The prompt, and the decoding steps that were timed."""
    steps = [("prompt", document["phases"]["prompt"])]
    return steps_table(steps + [("decode", step) for step in document["samples"]])


def steps_table(steps: Iterable[tuple[str, Document]]) -> Table:
    """A row for each step, after its phase."""
    rows = [
        [
            Cell(phase),
            *(count_cell(step[key]) for key in ("batch", "tokens", "context")),
            Cell(time_text(step["seconds"]), step["seconds"]),
            Cell(rounded_text(step["tokens_per_second"]), step["tokens_per_second"]),
            Cell(energy_text(step["joules_per_token"] * 1e12), step["joules_per_token"]),
            size_cell(step["dram_bytes"]),
            utilisation_cell(step),
            Cell(step["bottleneck"]),
        ]
        for phase, step in steps
    ]
    return Table(("phase", *_HEADERS), rows)


def print_generation(console: Console, document: Document) -> None:
    """The answer, the steps behind it, and what bounds each phase."""
    say(console, f"{title_of(document)}: {question_of(document)}", "bold")
    say(console)
    for title, text in facts_of(document).items():
        say(console, f"{title:<18}{text}")
    table = sampled_steps(document)
    rows = ([cell.text for cell in row] for row in table.rows)
    print_table(console, table.headers, rows, left=(0, len(_HEADERS)))
    say(console)
    for note in document["notes"]:
        say(console, f"Note: {note}")
    for phase, step in document["phases"].items():
        say(console, f"{phase.capitalize()}: {step['bottleneck_reason']}", "bold")
