import json
import shutil
from unittest.mock import patch

import pytest
from pages import NAMES, awkward

import tilespad
from tilespad._cli.main import main
from tilespad.reports.page import page_of

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with run.json, other.json and sweep.json, whose ops have awkward names."""
    folder = tmp_path_factory.mktemp("saved")
    run = tilespad.run(awkward()).to_dict()
    advice = {"settings": {"hardware.cores": 2}, "cycles": 9, "speedup": 1.5, "energy_pj": 7.0}
    run |= {"notes": [NAMES[0]], "advice": [{"change": NAMES[3], **advice}]}
    (folder / "run.json").write_text(json.dumps(run))
    tilespad.run(awkward(), settings={"schedule.staging": "in-place"}).save(folder / "other.json")
    vary = {f"ops.{NAMES[0]}.schedule.tile": [9, 64, 1024]}
    tilespad.sweep(awkward(), vary=vary, values=True, jobs=1).save(folder / "sweep.json")
    return folder


@pytest.fixture(scope="session")
def reports(saved):
    """The same folder, with the reports run/, sweep/ and comparison/."""
    inputs = {"run": ["run"], "sweep": ["sweep"], "comparison": ["run", "other"]}
    for out, names in inputs.items():
        files = [str(saved / f"{name}.json") for name in names]
        with patch("tilespad.reports.folder.FORMATS", ["svg"]):  # the others only take time
            assert main(["report", *files, "--out", str(saved / out)]) == 0
    return saved


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report's page or a document's, and fails the test if it logs, asks or fetches anything."""
    file, events = tmp_path / "index.html", []

    def open_page(source, width=1300, **options):
        if isinstance(source, dict):
            file.write_text(page_of(source), encoding="utf-8")
        else:
            shutil.copy(source / "index.html", file)
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        own = file.as_uri(), "data:"
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(own) or events.append(r.url))
        page.goto(own[0])
        page.wait_for_selector("html.ready")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert events == []
