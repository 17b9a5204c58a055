"""Generated from the specs: every CUDA variant under each of compute-sanitizer's tools."""

import re
import shutil

import pytest

from dualk import specs
from tests.subprocesses import attempt_python

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]

TOOLS = {
    # Without padding, a stray access can land in the next allocation.
    "memcheck": ["--padding", "256"],
    "racecheck": [],
    "synccheck": [],
    "initcheck": [],
}
CHATTER = re.compile(r"sample \S+ \S+|=+ (COMPUTE-SANITIZER|\w+ SUMMARY: 0 .*)")


def assert_clean(tool, *command):
    sanitizer = ["compute-sanitizer", "--tool", tool, *TOOLS[tool], "--print-limit", "5"]
    # Its reports then follow the name of their sample.
    sanitizer += ["--log-file", "/dev/stderr", "--error-exitcode", "1"]
    run = attempt_python("-m", *command, "--exact", under=sanitizer)
    lines = run.stderr.splitlines()
    reports = [index for index, line in enumerate(lines) if not CHATTER.fullmatch(line)]
    assert not reports, "\n".join(lines[max(reports[0] - 1, 0) :][:120])
    assert run.returncode == 0 and "SUMMARY: 0" in lines[-1], f"{run.returncode}, {lines[-1:]}"
    assert not run.stdout.strip(), run.stdout


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("ops", [specs.names()[::2], specs.names()[1::2]], ids=",".join)
def test_samples(cuda, ops, tool):
    """A process takes seconds to start, so it has several ops."""
    assert_clean(tool, "tests.under_checker", cuda.name, *ops, "--large")


@pytest.mark.parametrize("tool", TOOLS)
def test_the_kernel_for_planted_faults_is_clean_without_them(cuda, tool):
    assert_clean(tool, "tests.planted_faults", "none", cuda.name)


@pytest.mark.parametrize(
    ("fault", "tool", "report"),
    [
        ("stray read", "memcheck", "Invalid __global__ read"),
        ("local race", "racecheck", "Race reported"),
        ("divergent barrier", "synccheck", "Barrier error detected"),
        ("stale scratch", "initcheck", "Uninitialized __global__ memory read"),
    ],
)
def test_a_planted_fault_is_caught(cuda, fault, tool, report):
    with pytest.raises(AssertionError, match=report):
        assert_clean(tool, "tests.planted_faults", fault, cuda.name)
