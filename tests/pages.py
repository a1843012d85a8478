"""What the tests of reports share: a workload with awkward names, and reading a page's tables."""

from collections import defaultdict
from html.parser import HTMLParser
from unittest.mock import patch

import tilespad
from tilespad.reports.comparison.matching import lettered
from tilespad.reports.page import comparison_page, page_of

NAMES = ["<script>alert(1)</script>", "$x_1$", "[bold]", '_"><img src=x onerror=alert(2)>{{7*7}}']


def awkward():
    """Its ops' cycles sort differently as numbers and as text."""
    shapes = {"a": [8, 512], "b": [64, 512], "c": [8, 64], "w": [64, 64]}
    ops = [("gelu", ["a"]), ("softmax", ["b"]), ("relu", ["c"]), ("matmul", ["c", "w"])]
    return {
        "tensors": {name: {"shape": shape} for name, shape in shapes.items()},
        "ops": [
            {"op": op, "inputs": inputs, "output": f"y{n}", "name": NAMES[n]}
            for n, (op, inputs) in enumerate(ops)
        ],
    }


def chain(*ops, shape=(8, 512), **settings):
    """The result of ops in a row, each given as its type and its name."""
    entries = [
        {"op": op, "name": name, "inputs": [f"t{n}"], "output": f"t{n + 1}"}
        for n, (op, name) in enumerate(ops)
    ]
    workload = {"tensors": {"t0": {"shape": list(shape)}}, "ops": entries}
    return tilespad.run(workload, settings=settings, values=False).to_dict()


def two_products():
    """A product with a residual and a GELU, long enough to hide the fetch of the next one's weights."""
    shapes = {"x": [2048, 256], "skip": [2048, 512], "w": [256, 512], "v": [512, 256]}
    ops = [
        ("matmul", "x w", "h"),
        ("add", "h skip", "sum"),
        ("gelu", "sum", "g"),
        ("matmul", "g v", "y"),
    ]
    return {
        "tensors": {name: {"shape": s, "constant": name in "wv"} for name, s in shapes.items()},
        "ops": [
            {"op": op, "inputs": inputs.split(), "output": output} for op, inputs, output in ops
        ],
        "outputs": ["g", "y"],
    }


def undrawn_page(*documents):
    """Without the plotting library, which takes most of the time."""
    with patch("tilespad.reports.common.packing.plotting_library", return_value=None):
        if len(documents) == 1:
            return page_of(documents[0])
        return comparison_page(lettered([("run", document) for document in documents]))


class Page(HTMLParser):
    """`tables[id]` has a dict for each row, from each heading to the cell's text and exact value."""

    def __init__(self, html):
        super().__init__()
        self.tables, self.tags, self.text = defaultdict(list), [], ""
        self._cell = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        attributes = dict(attributes)
        if tag == "table":
            self._rows, self._headings = self.tables[attributes["id"]], None
        elif tag == "tr":
            self._row = []
        elif tag in ("th", "td"):
            value = attributes.get("data-value")
            self._cell = ["", value and float(value)]

    def handle_data(self, data):
        self.text += data
        if self._cell:
            self._cell[0] += data

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._row.append(tuple(self._cell))
            self._cell = None
        elif tag == "tr" and self._headings is None:
            self._headings = [text for text, _ in self._row]
        elif tag == "tr":
            self._rows.append(dict(zip(self._headings, self._row, strict=False)))

    def texts(self, table, heading):
        return [row[heading][0] for row in self.tables[table]]

    def values(self, table, heading):
        return [row.get(heading, ("", None))[1] for row in self.tables[table]]
