"""Runs whose ops overlap, on several memories. A stored one keeps these apart from the planner."""

import io
import json

import pytest
from helpers import ROOT
from pages import NAMES, Page, chain, undrawn_page
from rich.console import Console

from tilespad.reports.catalog import drawings_of
from tilespad.reports.common.wording import size_text
from tilespad.reports.run.intervals import in_rows, interval_of
from tilespad.reports.run.memories import memories_of
from tilespad.reports.run.terminal import print_result

FIXTURES = ROOT / "tests" / "fixtures"


def stored(number):
    return json.loads((FIXTURES / f"format-{number}" / "result.json").read_text(encoding="utf-8"))


def printed(result):
    console = Console(file=io.StringIO(), markup=False, highlight=False)
    print_result(console, result)
    return console.file.getvalue()


def hide(result, name):
    """Give an op's cycles to the first op."""
    first, op = result["ops"][0], next(op for op in result["ops"] if op["name"] == name)
    for key, cycles in op["cycles"].items():
        first["cycles"][key] += cycles
        op["cycles"][key] = 0
    op.pop("bottleneck", None)
    return op


def test_ops_that_overlap_go_in_different_rows():
    spans = [(0, 10), (2, 4), (3, 12), (4, 6), (10, 11), (11, 11)]
    ops = [{"placement": "host", "start_cycle": a, "span": [0, b]} for a, b in spans]
    assert [list(map(interval_of, row)) for row in in_rows(ops)] == [
        [(0, 10), (10, 11)],
        [(2, 4), (4, 6)],
        [(3, 12)],
    ]


def test_format_1_has_one_memory_and_ops_back_to_back():
    result = stored(1)
    (memory,) = memories_of(result)
    assert (memory.capacity_bytes, memory.traffic_bytes) == (3 * 4096, None)
    assert max(size for _, size in memory.levels) == result["scratchpad_peak_bytes"]
    (row,) = in_rows(result["ops"])
    assert [interval_of(op) for op in row] == [(0, 7212), (7212, 8773)]
    assert "of 12 KiB" in printed(result)


def test_every_memory_is_listed_and_drawn():
    result = stored(2)
    memories, page = result["memories"], Page(undrawn_page(result))
    assert page.texts("memories", "memory") == list(memories)
    lines = {line.split()[0]: line for line in printed(result).splitlines() if line}
    for heading in ("read", "written", "peak", "capacity"):
        sizes = {name: memory.get(f"{heading}_bytes") for name, memory in memories.items()}
        assert page.values("memories", heading) == list(sizes.values())
        assert all(size_text(size) in lines[name] for name, size in sizes.items() if size)
    panels = drawings_of(result)["scratchpad"]().axes
    peaks = [1024 * axes.patches[0].get_data().values.max() for axes in panels]
    assert peaks == [memory["peak_bytes"] for name, memory in memories.items() if name != "dram"]


def test_the_timeline_has_the_shared_srams_dma_and_each_ops_band():
    result = stored(2)
    axes = drawings_of(result)["timeline"]().axes[0]
    assert "sram.global.dma load" in [text.get_text() for text in axes.get_yticklabels()]
    bands = [path.get_extents() for row in axes.collections[-2:] for path in row.get_paths()]
    assert sorted((band.x0, band.x1) for band in bands) == sorted(
        (op["start_cycle"], op["span"][1]) for op in result["ops"] if op["placement"] != "fused"
    )


def test_every_stall_cause_has_its_own_colour():
    result = stored(2)
    result["units"]["core0.dma"]["stall_cycles"] |= {"waiting_for_host": 9, "waiting_for_fetch": 9}
    bars = drawings_of(result)["stalls"]().axes[0].containers
    colours = {bar.get_label(): bar[0].get_facecolor() for bar in bars}
    assert {"waiting for host", "waiting for fetch"} <= colours.keys()
    assert len(set(colours.values())) == len(bars)


def test_a_hidden_op_without_dram_traffic_stays_in_every_report():
    result = stored(2)
    op = hide(result, "down")
    op["counters"]["dram_bytes"] = 0
    ran = op["span"][1] - op["start_cycle"]
    axes = drawings_of(result)["roofline"]().axes[0]
    (mark,) = (line for line in axes.lines if line.get_label() == "matmul")
    assert [text.xy for text in axes.texts if text.get_text() == "down"] == [
        tuple(*mark.get_xydata())
    ]
    assert mark.get_xydata().tolist() == [[axes.get_xlim()[1], 64 * 128 * 64 / ran]]
    assert "no DRAM traffic" in axes.get_xlabel()
    page, row = Page(undrawn_page(result)), result["ops"].index(op)
    assert [page.values("ops", key)[row] for key in ("owned cycles", "ran for")] == [0, ran]
    assert "hidden" in page.texts("ops", "bottleneck")[row]
    assert any(line.startswith("down") and "hidden" in line for line in printed(result).split("\n"))


def test_the_hint_follows_the_bottleneck():
    result = chain(("relu", "a"), ("relu", "b"))
    for text in (printed(result), Page(undrawn_page(result)).text):
        assert text.index(result["bottleneck_reason"]) < text.index(result["hint"])
        assert "Matrix utilisation" not in text
    assert "Matrix utilisation" in printed(stored(2))


def test_a_memorys_name_stays_text():
    result = json.loads(json.dumps(stored(2)).replace("global", "$x_1$<blink>"))
    assert "<blink" not in undrawn_page(result | {"hint": NAMES[0] + "<blink>"})
    title = drawings_of(result)["scratchpad"]().axes[-1].get_title("left")
    assert title.startswith(r"\$x_1\$<blink>, shared")


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_comparison_groups_fused_ops_whatever_they_own(is_hidden):
    a, b = stored(2), stored(2)
    if is_hidden:
        for result in (a, b):
            result["ops"].insert(0, result["ops"].pop(2))
            hide(result, "up")
    page = Page(undrawn_page(a, b))
    assert "up + active" in page.texts("ops", "op")
    assert sum(page.values("ops", "B cycles")) == b["cycles"]["total"]
    assert "Ops may overlap in A, B" in page.text


def test_formats_and_plans_compare():
    old, new = stored(1), stored(2)
    page = Page(undrawn_page(old, new))
    dram = new["memories"]["dram"]
    assert page.values("runs", "DRAM traffic") == [None, dram["read_bytes"] + dram["written_bytes"]]
    settings = [[text for text, _ in row.values()] for row in page.tables["settings"]]
    assert ["schedule.plan", "ops", "graph"] in settings
