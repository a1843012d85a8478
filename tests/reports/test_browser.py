"""The pages in Chromium, each opened as a local file with nothing beside it."""

import json

import pytest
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


def test_infeasible_points_sort_last_either_way(opened, reports):
    page = opened(reports / "sweep")
    for tiles in (["64", "1024", "9"], ["1024", "64", "9"]):
        page.locator("#points").get_by_role("button", name="total cycles").click()
        assert page.locator("#points tbody th").all_inner_texts() == tiles
