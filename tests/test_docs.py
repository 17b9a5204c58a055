"""The manual's code runs, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers.subprocesses import ROOT

PAGES = {
    page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RECIPE = ROOT / "docs/adding_a_kernel.md"


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", PAGES[page], re.M | re.S)


def each_of(pages):
    return pytest.mark.parametrize("page", [*pages], ids=lambda page: page.name)


@each_of(page for page in PAGES if page != RECIPE and blocks(page, "python"))
def test_a_page_is_one_program(page, monkeypatch):
    code = "".join(blocks(page, "python"))
    for module in re.findall(r"^import (\w+)", code, re.M):
        pytest.importorskip(module)
    if "asv_bench" in code:
        pytest.importorskip("pandas", reason="the bench extra is not installed")
        pytest.importorskip("asv", reason="the bench extra is not installed")
    monkeypatch.setenv("DUALK_DEVICE", "numpy")
    monkeypatch.chdir(ROOT)
    exec(compile(code, page, "exec"), {})


@each_of(PAGES)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / (file or page.name)).resolve()
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


def test_adding_a_kernel(tmp_path):
    for folder in "dualk", "kernels_cl", "kernels_cuda", "tests":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for block in blocks(RECIPE, "python|c"):
        heading, code = block.split("\n", 1)
        with open(tmp_path / heading.split()[1], "a", encoding="utf-8") as file:
            file.write(code)
    tests = ["tests/ops/test_equivalence.py", "tests/kernels_cuda/test_cuda_without_gpu.py"]
    # The tests of elementwise_inc have "outer" in their names too.
    chosen = "(outer- and float32 or outer-matrix or [outer]) and not elementwise"
    command = [sys.executable, "-m", "pytest", *tests, "-k", chosen]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
