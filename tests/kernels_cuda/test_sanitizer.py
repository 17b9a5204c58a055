"""Every CUDA variant under each of compute-sanitizer's tools."""

import re
import shutil

import pytest

from tests.helpers.subprocesses import attempt_python
from tests.helpers.suites import SUITES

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
CONVOLUTIONS = [op for op in SUITES if op.startswith(("conv", "matmul"))]
OTHER_OPS = [op for op in SUITES if op not in CONVOLUTIONS]
REPORT = re.compile(r"=+ (?!COMPUTE-SANITIZER|\w+ SUMMARY: 0 )")


def run_clean(tool, *command, **environment):
    """The standard output of a module's run, in which the tool found nothing."""
    # Its reports then follow the name of their sample.
    options = ["--tool", tool, *TOOLS[tool], "--print-limit", "5", "--log-file", "/dev/stderr"]
    run = attempt_python("-m", *command, under=["compute-sanitizer", *options], **environment)
    lines = run.stderr.splitlines()
    reports = [index for index, line in enumerate(lines) if REPORT.match(line)]
    assert not reports, "\n".join(lines[max(reports[0] - 1, 0) :][:120])
    assert run.returncode == 0, run.stdout + "\n".join(lines[-60:])
    assert "SUMMARY: 0" in lines[-1]
    return run.stdout


def assert_clean(tool, *command):
    idle_variants = run_clean(tool, *command, "--exact")
    assert not idle_variants


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("ops", [CONVOLUTIONS, OTHER_OPS], ids=",".join)
def test_samples(cuda, ops, tool):
    """A process takes seconds to start, so it has several ops."""
    assert_clean(tool, "tests.helpers.under_checker", cuda.name, *ops, "--large")


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    "test",
    [
        "convolution/test_conv2d_depthwise.py::test_layer",
        "convolution/test_conv2d_tensor_cores.py::test_path",
        "convolution/test_conv2d_tensor_cores.py::test_other_forms_of_a_scattered_layer",
        "convolution/test_conv2d_diagonal.py::test_small_groups_on_the_diagonal",
        "linalg/test_matmul_tensor_cores.py::test_path",
    ],
)
def test_kernels_that_only_some_calls_choose(cuda, tool, test):
    command = "pytest", "-q", "-p", "no:cacheprovider", f"tests/ops/{test}"
    run_clean(tool, *command, DUALK_TEST_DEVICES=cuda.name)


@pytest.mark.parametrize("tool", TOOLS)
def test_fused_recordings(cuda, tool):
    # initcheck judges a graph's copies when it is launched, before its kernels have written.
    options = "--longest", 600, "--without", "driver"
    assert_clean(tool, "tests.helpers.fusible_programs", cuda.name, 10, *options)


@pytest.mark.parametrize("tool", TOOLS)
def test_the_kernel_for_planted_faults_is_clean_without_them(cuda, tool):
    assert_clean(tool, "tests.helpers.planted_faults", "none", cuda.name)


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
        assert_clean(tool, "tests.helpers.planted_faults", fault, cuda.name)
