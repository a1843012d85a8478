"""A sweep's points as flat records, and as CSV."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from tilespad.reports.common.wording import Document, printable, shape_text

_FORMULA_STARTS = ("=", "+", "-", "@")


def records_of(sweep: Document) -> list[dict[str, Any]]:
    """One dict for each point, all with the same keys: the varied paths, then the metrics."""
    rows = [dict(_cells(point)) for point in sweep["points"]]
    names = dict.fromkeys(name for row in rows for name in row if name != "infeasible")
    # These two are always there, so that a script need not ask whether they are.
    columns = [*(names | {"cycles.total": None}), "infeasible"]
    return [{name: row.get(name) for name in columns} for row in rows]


def csv_bytes(sweep: Document) -> bytes:
    """The records, with a header."""
    records = records_of(sweep)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, records[0]))
    writer.writerows(map(_inert, record.values()) for record in records)
    return text.getvalue().encode()


def is_shape(value: Any) -> bool:
    """A list of whole numbers."""
    return isinstance(value, list) and bool(value) and all(type(size) is int for size in value)


def scalar(value: Any) -> Any:
    """A shape as 8x128, and any other list or table as JSON, so that a column can be grouped by."""
    if is_shape(value):
        return shape_text(value)
    return json.dumps(value) if isinstance(value, list | dict) else value


def _cells(point: Document) -> Iterator[tuple[str, Any]]:
    for name, value in point.items():
        if isinstance(value, dict):
            prefix = "" if name == "settings" else f"{name}."
            yield from ((prefix + key, scalar(inner)) for key, inner in value.items())
        else:
            yield name, value


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that looks like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
