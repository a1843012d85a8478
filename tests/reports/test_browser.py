"""The pages in Chromium, each opened as a local file with nothing beside it."""

import shutil

import pytest
from pages import NAMES

import tilespad

pytestmark = pytest.mark.slow
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, reports, tmp_path):
    """Opens a page on a phone, and fails the test if it logs, asks or fetches anything."""
    context = browser.new_context(viewport={"width": 360, "height": 740}, offline=True)
    page, events = context.new_page(), []
    url = (tmp_path / "index.html").as_uri()
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith((url, "data:")) or events.append(r.url))

    def open_page(kind):
        shutil.copy(reports / kind / "index.html", tmp_path)
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert events == []


@pytest.mark.parametrize("kind", ["run", "sweep", "comparison"])
def test_a_page_stands_alone_and_fits_a_phone(opened, reports, kind):
    page = opened(kind)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(list((reports / kind).glob("*.svg")))
    assert all(widths)
    assert NAMES[0] in page.inner_text("main")
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    page.locator("figure img").first.click()
    assert page.locator("figure img").first.bounding_box()["width"] > 700
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_ops_sort_by_mouse_and_by_keyboard(opened, reports):
    page = opened("run")
    ops = tilespad.load(reports / "run.json").to_dict()["ops"]
    costliest = [op["name"] for op in sorted(ops, key=lambda op: -op["cycles"]["total"])]
    names = page.locator("#ops tbody th")
    assert names.all_inner_texts() == NAMES != costliest
    page.locator("#ops").get_by_role("button", name="total cycles").click()
    assert names.all_inner_texts() == costliest
    page.keyboard.press("Enter")
    assert names.all_inner_texts() == costliest[::-1]
    assert page.locator("#ops [aria-sort=ascending]").all_inner_texts() == ["total cycles"]
    page.locator("#ops").get_by_role("button", name="name").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert names.all_inner_texts() == [op["name"] for op in sorted(ops, key=lambda op: op["op"])]
    assert page.locator("#ops [aria-sort]").all_inner_texts() == ["type"]


def test_infeasible_points_sort_last_either_way(opened):
    page = opened("sweep")
    for tiles in (["64", "1024", "9"], ["1024", "64", "9"]):
        page.locator("#points").get_by_role("button", name="total cycles").click()
        assert page.locator("#points tbody th").all_inner_texts() == tiles
