"""Every OpenCL variant in Oclgrind."""

import re
import shutil

import pytest

from tests.helpers.subprocesses import attempt_python
from tests.helpers.suites import OPS_WITH_KERNELS

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")

RACES = ["--data-races", "--uniform-writes"]
CHECKS = {
    "normal": [*RACES, "--max-wgsize", "1024", "--local-mem-size", "49152"],
    "small": [*RACES, "--max-wgsize", "32", "--local-mem-size", "1024"],
    # This check stops at instructions that the optimiser and the inliner make.
    "uninitialised": [
        *("--uninitialized", "--max-wgsize", "1024", "--local-mem-size", "49152"),
        *("--build-options", "-cl-opt-disable -Dalways_inline=unused"),
    ],
}
NVIDIA_ONLY = ["wgmma", "mma", "diagonal"]
NOT_JUDGED = ["driver", "cpu_rows", "cpu_columns", "panels"]
"""For uninitialised reads: Oclgrind loses track in fills and copies, and crashes on 16 lanes."""
CHATTER = re.compile(r"sample \S+ \S+|\d+ warnings? generated\.")


def assert_clean(check, *command, without=()):
    options = []
    if check == "uninitialised":
        options, without = ["--exact"], [*without, *NOT_JUDGED]
    options += ["--without", ",".join([*NVIDIA_ONLY, *without])]
    oclgrind = ["oclgrind", "--max-errors", "5", *CHECKS[check]]
    run = attempt_python("-m", *command, *options, under=oclgrind)
    # Oclgrind exits with 0 whatever it finds, so all but the known chatter counts as a report.
    lines = run.stderr.splitlines()
    reports = [index for index, line in enumerate(lines) if not CHATTER.fullmatch(line)]
    assert not reports, "\n".join(lines[max(reports[0] - 1, 0) :][:120])
    assert run.returncode == 0, f"exit status {run.returncode} after {lines[-1:]}"
    # A variant may need more than a small device has.
    assert check == "small" or not run.stdout.strip(), run.stdout


@pytest.mark.parametrize(
    "check",
    [pytest.param(check, marks=[pytest.mark.thorough] * (check != "normal")) for check in CHECKS],
)
@pytest.mark.parametrize("op", OPS_WITH_KERNELS)
def test_samples(op, check):
    # multi_gemv's strips has 16 lanes too. Convolution's has not, and is judged.
    without = ["strips"] if (op, check) == ("multi_gemv", "uninitialised") else []
    assert_clean(check, "tests.helpers.under_checker", "opencl:simulator", op, without=without)


@pytest.mark.parametrize("op", ["conv2d", "multi_gemv", "reduce"])
def test_the_float32_samples_on_a_small_device(op):
    assert_clean("small", "tests.helpers.under_checker", "opencl:simulator", op, "--only=float32")


@pytest.mark.parametrize(
    ("check", "seeds"),
    [
        ("normal", 3),
        pytest.param("normal", 60, marks=pytest.mark.thorough),
        pytest.param("uninitialised", 20, marks=pytest.mark.thorough),
    ],
)
def test_fused_recordings(check, seeds):
    assert_clean(check, "tests.helpers.fusible_programs", "opencl:simulator", seeds)


@pytest.mark.parametrize("check", ["normal", "uninitialised"])
def test_the_kernel_for_planted_faults_is_clean_without_them(check):
    assert_clean(check, "tests.helpers.planted_faults", "none", "opencl:simulator")


@pytest.mark.parametrize(
    ("fault", "check", "report"),
    [
        ("stray read", "normal", "Invalid read"),
        ("global race", "normal", "data race at global memory"),
        ("local race", "normal", "data race at local memory"),
        ("divergent barrier", "normal", "Work-group divergence"),
        ("stale scratch", "uninitialised", "uninitialized value"),
        ("idle variant", "normal", "no sample of reduce ran the variants: shy"),
    ],
)
def test_a_planted_fault_is_caught(fault, check, report):
    with pytest.raises(AssertionError, match=report):
        assert_clean(check, "tests.helpers.planted_faults", fault, "opencl:simulator")
