"""Generated from the specs: every OpenCL variant in Oclgrind, as a normal and a small device."""

import re
import shutil

import pytest

from dualk import specs
from tests.subprocesses import attempt_python

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")

CHECKS = ["--data-races", "--uniform-writes", "--max-errors", "5"]
SIZES = {
    "normal": ["--max-wgsize", "1024", "--local-mem-size", "49152"],
    "small": ["--max-wgsize", "32", "--local-mem-size", "1024"],
}
CHATTER = re.compile(r"sample \S+|\d+ warnings? generated\.")


def assert_clean(size, *command):
    run = attempt_python("-m", *command, under=["oclgrind", *CHECKS, *SIZES[size]])
    # Oclgrind exits with 0 whatever it finds, so all but the known chatter counts as a report.
    lines = run.stderr.splitlines()
    reports = [index for index, line in enumerate(lines) if not CHATTER.fullmatch(line)]
    assert not reports, "\n".join(lines[max(reports[0] - 1, 0) :][:120])
    assert run.returncode == 0, f"exit status {run.returncode} after {lines[-1:]}"
    # A variant may need more than a small device has.
    assert size == "small" or not run.stdout.strip(), f"no sample ran the variants: {run.stdout}"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("op", specs.names())
def test_samples(op, size):
    assert_clean(size, "tests.under_oclgrind", op)


def test_the_kernel_for_planted_faults_is_clean_without_them():
    assert_clean("normal", "tests.planted_faults", "none")


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("stray read", "Invalid read"),
        ("global race", "data race at global memory"),
        ("local race", "data race at local memory"),
        ("divergent barrier", "Work-group divergence"),
        ("idle variant", "no sample ran the variants: shy"),
    ],
)
def test_a_planted_fault_is_caught(fault, report):
    with pytest.raises(AssertionError, match=report):
        assert_clean("normal", "tests.planted_faults", fault)
