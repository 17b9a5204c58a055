"""The manual's code runs, and its links lead somewhere."""

import re

import pytest

from dualk import Op
from tests.helpers.subprocesses import ROOT

PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RECIPE = ROOT / "docs/adding_a_kernel.md"


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page], re.M | re.S)


def each_of(pages):
    return pytest.mark.parametrize("page", [*pages], ids=lambda page: page.name)


@each_of(page for page in PAGES if blocks(page, "python"))
def test_a_page_is_one_program(page, monkeypatch):
    code = "".join(blocks(page, "python"))
    for module in re.findall(r"^import (\w+)", code, re.M):
        pytest.importorskip(module)
    if "asv_bench" in code:
        pytest.importorskip("pandas", reason="the bench extra is not installed")
        pytest.importorskip("asv", reason="the bench extra is not installed")
    monkeypatch.setenv("DUALK_DEVICE", "numpy")
    monkeypatch.chdir(ROOT)
    # A page may define an op again.
    monkeypatch.setattr(Op, "_by_name", Op._by_name.copy())
    exec(
        compile(code, page, "exec"),
        {"__name__": "examples.outer_product"} if page == RECIPE else {},
    )


@each_of(PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / (file or page.name)).resolve()
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


def test_the_page_on_adding_a_kernel_is_the_example():
    assert blocks(RECIPE, "python")[0] == (ROOT / "examples/outer_product.py").read_text("utf-8")
