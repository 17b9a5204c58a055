"""Running Python in a process of its own, for what must be set before a back end starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def attempt_python(*arguments, under=(), **environment):
    """A finished run, whether it succeeded or not."""
    inherited = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    return subprocess.run(
        [*under, sys.executable, *map(str, arguments)],
        env=inherited | {name: str(value) for name, value in environment.items()},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


def run_python(*arguments, under=(), **environment):
    """The standard output of a run that succeeded."""
    run = attempt_python(*arguments, under=under, **environment)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def run_tests(*selection, device, under=(), **environment):
    options = ["-q", "-x", "-p", "no:cacheprovider"]
    environment |= {"DUALK_TEST_DEVICES": device, "DUALK_REQUIRE": device}
    assert " passed" in run_python("-m", "pytest", *options, *selection, under=under, **environment)


def run_in_cuda_simulator(*selection):
    pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")
    run_tests(*selection, device="cuda", NUMBA_ENABLE_CUDASIM=1)


def samples_of(op):
    """The arguments that make pytest select an op's samples. The 0 ends a device's name."""
    return "tests/ops/test_equivalence.py::test_sample", "-k", f"0-{op}-"
