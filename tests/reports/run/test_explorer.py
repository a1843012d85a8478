"""Digging into a run's page in Chromium, as an architect would."""

import json
import re
from pathlib import Path

import onnx
import pytest
from helpers import ROOT, scenario
from pages import chain, two_products

import tilespad

pytestmark = pytest.mark.slow
RESNET_50 = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
RUNS = {
    "resnet": (RESNET_50, "ascend-310", {"precision": "float16"}),
    "decoder": ("smollm2-135m", "edge-npu", {"model.tokens": 1, "model.context": 256}),
}


def shown_cycles(page):
    return [int(n.replace(",", "")) for n in re.findall(r"[\d,]+", page.inner_text(".shown"))]


def point_at(page, row, cycle):
    """Moves the mouse to a row of the timeline, and gives what the page says there."""
    page.locator(".timeline").scroll_into_view_if_needed()
    page.wait_for_timeout(200)  # a chart that was out of sight is drawn now
    plot = page.locator(".timeline .nsewdrag").bounding_box()
    name = page.locator(".timeline .ytick").get_by_text(row, exact=True).bounding_box()
    first, last = shown_cycles(page)
    spot = plot["x"] + plot["width"] * (cycle - first) / (last - first), name["y"] + 7
    page.mouse.move(*spot)
    return spot, page.inner_text("#tip")


@pytest.mark.parametrize("name", RUNS)
def test_the_slowest_ops_are_found_and_explained(opened, name):
    workload, hardware, settings = RUNS[name]
    result = tilespad.run(workload, hardware, settings=settings, values=False).to_dict()
    slowest = sorted(result["ops"], key=lambda op: -op["cycles"]["total"])[:5]
    page = opened(result)
    rows = page.locator("#ops tbody th:visible")
    assert [t.split(" + ")[0] for t in rows.all_inner_texts()[:5]] == [o["name"] for o in slowest]

    op, other = slowest[0], slowest[4]
    middle = (other["start_cycle"] + other["span"][1]) / 2
    spot, tip = point_at(page, "ops", middle)
    assert tip.startswith(other["name"])
    page.mouse.click(*spot)
    assert page.inner_text("#ops [aria-current] th").startswith(other["name"])

    page.locator("[type=search]").fill(op["name"].upper())
    assert all(op["name"] in row for row in page.locator("#ops tbody tr:visible").all_inner_texts())
    rows.first.click()
    about = page.inner_text(".chosen")
    tile = [f"{loop}={extent}" for loop, extent in op["mapping"]["tile"].items()]
    span = f"{op['start_cycle']:,} to {op['span'][1]:,}"
    shape = "x".join(map(str, op["inputs"][0]["shape"]))
    cause = [op["cause"][key] for key in ("what", "why", "remedy")]
    assert [text for text in (*cause, *tile, span, shape) if text not in about] == []
    assert op["name"] in page.text_content(".chosen .roofline")
    first, last = shown_cycles(page)
    assert first < op["start_cycle"] < op["span"][1] <= last < first + 2 * op["cycles"]["total"]


def test_a_drag_zooms_to_single_commands_even_where_they_were_skipped(opened):
    workload, settings = scenario("tanh", [100_000 * 512]), {"schedule.tile": 512}
    result = tilespad.run(workload, settings=settings, values=False).to_dict()
    few = tilespad.run(scenario("tanh", [3 * 512]), settings=settings, values=False).to_dict()
    _, second, third = few["timeline"]["lanes"]["core0.vector"]
    period, cycles = third[0] - second[0], second[2]
    start = result["timeline"]["opening"]["lanes"]["core0.vector"][1][0] + 60_000 * period
    page = opened(result)
    assert f"At work for {cycles / period:.0%}" in point_at(page, "core0.vector", start)[1]
    while (length := -int.__sub__(*shown_cycles(page))) > 5 * period:
        reach = max(length / 40, period)
        ends = [point_at(page, "core0.vector", start + side * reach)[0] for side in (1, -1)]
        page.mouse.down()
        page.mouse.move(*ends[0], steps=3)
        page.mouse.up()
        page.wait_for_timeout(400)  # or the next drag would make a double click
        assert -int.__sub__(*shown_cycles(page)) < length
    tip = point_at(page, "core0.vector", start + cycles / 2)[1]
    assert f"One command: {cycles:,} cycles\n{start:,} to {start + cycles:,}" in tip
    page.keyboard.press("0")
    assert shown_cycles(page) == [0, result["cycles"]["total"]]


def test_five_thousand_ops_are_all_there_but_few_are_laid_out(opened, tmp_path):
    names = [f"/encoder/layer.{n}/attention/output/dense/Relu" for n in range(5000)]
    page = opened(chain(*(("relu", name) for name in names), shape=(8, 64)))
    assert (tmp_path / "index.html").stat().st_size < 8e6
    visible = "all => all.filter(row => row.checkVisibility()).length"
    assert page.eval_on_selector_all("#ops tbody tr", visible) == 100
    page.locator("[type=search]").fill("layer.4321/")
    assert page.inner_text(".found") == "1 of 5,000 ops"
    page.locator("#ops tbody tr:not([hidden]) th").click()
    assert names[4321] in page.text_content(".timeline")
    page.locator("[type=search]").fill("layer.40")
    page.emulate_media(media="print")
    assert page.eval_on_selector_all("#ops tbody tr", visible) == 1 + 10 + 100


@pytest.mark.parametrize("number", [1, 2])
def test_stored_results_draw(opened, number):
    result = json.loads((ROOT / f"tests/fixtures/format-{number}/result.json").read_text())
    page = opened(result)
    start, end, _ = max(result["timeline"]["lanes"]["core0.load"], key=lambda span: span[2])
    assert "At work for" in point_at(page, "core0.dma load", (start + end) / 2)[1]
    assert "Why slow" in page.inner_text(".chosen")
    assert page.locator(".contents .js-fill").count() > 0


def test_a_fetch_is_named_after_the_op_that_it_is_for(opened):
    result = tilespad.run(two_products(), "ascend-310", values=False).to_dict()
    (block,) = (b for b in result["timeline"]["contents"]["global"] if b.get("tensor") == "v")
    assert block["span"][0] + 500 < result["ops"][-1]["start_cycle"]
    page = opened(result)
    spot, tip = point_at(page, "global.dma load", block["span"][0] + 500)
    assert tip.endswith("For y (matmul)")
    page.mouse.click(*spot)
    assert page.inner_text(".chosen h3") == "y matmul"
