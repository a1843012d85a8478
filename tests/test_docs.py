"""The manual's commands and snippets run, and its links lead somewhere.

A page's blocks run in order in one empty folder: one with a title is saved under that name, `sh`
is run by the shell, and `python` as one script for the page. Starting Python takes longer than
most of them, so that script and blocks of plain commands run in this process. The README's test
command is run by .ci/run, and its download by test_onnx_networks.py.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import ROOT

import tilespad
from tilespad.ops.language.definition import DEFINED

pytestmark = pytest.mark.usefixtures("hasty_mapper")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
SET_UP = re.compile(r"python3 -m venv \.venv && \.venv/bin/pip install [^&]+&& \.venv/bin/")
# Nothing for a shell to expand or redirect.
PLAIN = re.compile(r"tilespad (?:[\w .,:=/+-]|'[^']*')+( #.*)?")


def in_shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"


each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.slow
@each_page
def test_blocks_run(page, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("tilespad.reports.folder.FORMATS", ["svg"])  # the others only take time
    text = page.read_text(encoding="utf-8")
    (tmp_path / "validation").symlink_to(ROOT / "validation")
    snippets = []
    for language, title, body in BLOCK.findall(text):
        if title:
            (tmp_path / title).write_text(body, encoding="utf-8")
        elif language == "sh" and "pytest" not in body and "hf download" not in body:
            script = SET_UP.sub("", body)
            lines = script.replace("\\\n", "").splitlines()
            if all(map(PLAIN.fullmatch, lines)):
                for line in lines:
                    with patch.dict(DEFINED):  # a plugin's operators last for one command
                        code, _, err = cli(*shlex.split(line, comments=True)[1:])
                    assert code == 0, f"{line}\n{err}"
            else:
                in_shell(script)
        elif language == "python":
            snippets.append(body)
    with patch.dict(DEFINED):
        exec("\n".join(snippets), {"__name__": "__main__"})


def test_ci_runs_the_readmes_test_command():
    (command,) = (
        body
        for _, _, body in BLOCK.findall(PAGES[0].read_text(encoding="utf-8"))
        if "pytest" in body
    )
    assert command in (ROOT / ".ci" / "run").read_text()


def test_the_readme_lists_every_page():
    assert all(
        f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text(encoding="utf-8")
        for page in PAGES[1:]
    )


def test_every_public_name_is_documented():
    usage = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    assert all(f"`{name}" in usage for name in tilespad.__all__)
