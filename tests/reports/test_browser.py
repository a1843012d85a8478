"""The pages in Chromium, each opened as a local file with nothing beside it."""

import json

import pytest
from helpers import ROOT
from pages import NAMES

import tilespad

pytestmark = pytest.mark.slow

SMALLEST_TEXT_PX = """() => Math.min(...[...document.querySelectorAll("main *")]
  .filter((node) => node.checkVisibility() && [...node.childNodes].some((child) => child.nodeValue?.trim()))
  .map((node) => parseFloat(getComputedStyle(node).fontSize)))"""
LEFTS = "all => all.map(node => Math.round(node.getBoundingClientRect().left))"
LIGHTNESS = """(style) => getComputedStyle(document.body)[style].match(/\\d+/g).reduce((a, b) => +a + +b) / 765"""


@pytest.mark.parametrize("kind", ["run", "sweep", "comparison"])
def test_a_page_stands_alone_on_a_phone_in_the_dark_and_on_paper(opened, reports, kind):
    page = opened(reports / kind, width=400, color_scheme="dark")
    assert NAMES[0] in page.inner_text("main")
    links = page.eval_on_selector_all("[href]", "all => all.map(a => a.getAttribute('href'))")
    assert [link for link in links if link != "data:," and not page.locator(link).count()] == []
    assert (
        page.evaluate(LIGHTNESS, "backgroundColor") < 0.2 < 0.8 < page.evaluate(LIGHTNESS, "color")
    )
    page.get_by_role("button", name="Light or dark").click()
    assert page.evaluate(LIGHTNESS, "backgroundColor") == 1

    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate(SMALLEST_TEXT_PX) >= 11.5
    page.evaluate("document.querySelectorAll('.rows').forEach(box => box.scrollLeft = 9999)")
    assert set(page.locator("tbody th:visible").evaluate_all(LEFTS)) == {16}

    page.set_viewport_size({"width": 720, "height": 900})
    page.emulate_media(media="print")
    hidden = (
        "box => Math.max(box.scrollWidth - box.clientWidth, box.scrollHeight - box.clientHeight)"
    )
    assert max(box.evaluate(hidden) for box in page.locator(".rows").all()) <= 1


def test_ops_sort_by_mouse_and_by_keyboard(opened, reports):
    page = opened(reports / "run")
    ops = tilespad.load(reports / "run.json").to_dict()["ops"]
    costliest = [op["name"] for op in sorted(ops, key=lambda op: -op["cycles"]["total"])]
    names = page.locator("#ops tbody th")
    assert names.all_inner_texts() == NAMES != costliest
    page.locator("#ops").get_by_role("button", name="total cycles").click()
    assert names.all_inner_texts() == costliest
    page.keyboard.press("Enter")
    assert names.all_inner_texts() == costliest[::-1]
    assert page.locator("#ops [aria-sort=ascending]").all_inner_texts() == ["total cycles"]
    page.locator("#ops").get_by_role("button", name="why slow").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert names.all_inner_texts() == [op["name"] for op in sorted(ops, key=lambda op: op["op"])]
    assert page.locator("#ops [aria-sort]").all_inner_texts() == ["type"]


def test_names_stay_text_in_every_chart(opened, reports, tmp_path):
    name = '<a href="//x">%{x}</a></script>&lt;'
    saved = (reports / "run.json").read_text().replace(json.dumps(NAMES[1]), json.dumps(name))
    page = opened(json.loads(saved))
    page.locator("#ops").get_by_role("button", name=name).click()
    assert page.inner_text(".chosen h3").startswith(name)
    assert f"{name} (softmax)" in page.locator(".timeline text").all_text_contents()
    assert name[-20:] in page.text_content(".chosen .roofline")
    assert page.locator(".chart a, main img").count() == 0


def test_the_best_point_sorts_first_and_infeasible_ones_last(opened, reports):
    page = opened(reports / "sweep")
    for heading, tiles in (
        ("total cycles", "1024 64 9"),
        ("total cycles", "64 1024 9"),
        ("runs/s", "1024 64 9"),
    ):
        page.locator("#points").get_by_role("button", name=heading).click()
        assert page.locator("#points tbody th").all_inner_texts() == tiles.split()


def test_a_sweep_is_filtered_and_its_front_follows_the_axes(opened):
    vary = {"hardware.vector.lanes": [8, 32], "hardware.clock_mhz": [500, 1000]}
    sweep = tilespad.sweep("fp16-lanes", vary=vary, jobs=1).to_dict()
    page = opened(sweep)
    names, rows = (
        page.locator("#scatter .annotation-text"),
        page.locator("#points tbody th:visible"),
    )
    assert set(names.all_text_contents()) == {"8 \u00b7 1000", "32 \u00b7 1000"}
    page.get_by_label("1000", exact=True).uncheck()
    front = ["8 \u00b7 500", "32 \u00b7 500"]
    assert rows.all_inner_texts() == names.all_text_contents() == front
    page.get_by_label("across").select_option("cycles")
    assert (page.text_content("#scatter .xtitle"), names.all_text_contents()) == (
        "cycles",
        front[1:],
    )
    rows.first.click()
    assert page.inner_text("#point code").endswith("lanes=8 --set hardware.clock_mhz=500")
    page.get_by_role("spinbutton", name="cycles").fill(str(sweep["points"][2]["cycles"]["total"]))
    assert rows.all_inner_texts() == front[1:]


def test_a_sweep_of_format_1_draws(opened):
    sweep = json.loads((ROOT / "tests/fixtures/format-1/sweep.json").read_text())
    page = opened(sweep)
    feasible = sum("cycles" in point for point in sweep["points"])
    assert page.locator("#scatter .point").count() == feasible + 1  # and the best one's star
    assert "does not say how its sweep was started" in page.inner_text(".notes")
