"""A page whose examples import dualk is a whole program, and runs."""

import re

import pytest

from tests.subprocesses import ROOT

PAGES = {
    page.name: "".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page in PAGES if "import dualk" in PAGES[page]])
def test_examples_run(page, monkeypatch):
    monkeypatch.setenv("DUALK_DEVICE", "numpy")
    names = {}
    exec(compile(PAGES[page], page, "exec"), names)
    assert "ops" in names
