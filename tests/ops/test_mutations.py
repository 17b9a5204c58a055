"""Ten faults, each planted in a copy of the source, where the ordinary tests must catch it."""

import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.helpers.subprocesses import ROOT, samples_of


class Mutation(NamedTuple):
    file: str
    right: str
    wrong: str
    tests: tuple[str, ...]
    """Arguments of pytest."""
    symptom: str = r"\d+ of \d+ are wrong"
    """So that a kernel which merely fails to compile does not count."""


def in_oclgrind(op):
    return (f"tests/kernels_cl/test_oclgrind.py::test_samples[{op}-normal]",)


FAR_OFFSETS = ("tests/ops/elementwise/test_elementwise.py::test_offsets_past_2_to_the_31",)
MUTATIONS = {
    "OpenCL: no barrier in a transpose": Mutation(
        "kernels_cl/elementwise/tiles.cl",
        "barrier(CLK_LOCAL_MEM_FENCE);",
        "",
        in_oclgrind("copy"),
        "data race at local memory",
    ),
    "OpenCL: no barrier before local memory is used again": Mutation(
        "kernels_cl/gemv/teams.cl",
        "(me ^ distance)];\n        barrier(CLK_LOCAL_MEM_FENCE);",
        "(me ^ distance)];",
        in_oclgrind("multi_gemv"),
        "data race at local memory",
    ),
    "OpenCL: a line is one element too long": Mutation(
        "kernels_cl/elementwise/lines.cl",
        "clamp(length - column,",
        "clamp(length - column + 1,",
        samples_of("reset"),
        "wrote outside its outputs",
    ),
    "OpenCL: an output's offset has 32 bits": Mutation(
        "kernels_cl/elementwise/teams.cl",
        "dst + find_term(pieces, terms, first).dst",
        "dst + (find_term(pieces, terms, first).dst & INT_MAX)",
        FAR_OFFSETS,
        "Arrays are not equal",
    ),
    "OpenCL: the output is read although beta is 0": Mutation(
        "kernels_cl/convolution/epilogue.cl",
        "if (beta != 0)\n        value +=",
        "value +=",
        samples_of("conv2d"),
    ),
    "CUDA: no barrier between the rounds of a reduction": Mutation(
        "kernels_cuda/reduction/steps.py", "            barrier()\n", "", samples_of("reduce")
    ),
    "CUDA: a piece is one element too short": Mutation(
        "kernels_cuda/elementwise/teams.py",
        "k * team) < stop:",
        "k * team) < stop - 1:",
        samples_of("reset"),
    ),
    "CUDA: a line's offset has 32 bits": Mutation(
        "kernels_cuda/elementwise/lines.py",
        "cast(index, at_dst + outermost * dst_pitch)",
        "(at_dst + outermost * dst_pitch) & 0x7FFFFFFF",
        FAR_OFFSETS,
        "Arrays are not equal",
    ),
    "CUDA: the last of a tie is the argmax": Mutation(
        "kernels_cuda/reduction/states.py",
        "(b_tag < a_tag)",
        "(b_tag > a_tag)",
        samples_of("reduce"),
    ),
    "CUDA: relu turns NaN into 0": Mutation(
        "kernels_cuda/convolution/epilogue.py",
        "zero if z < zero else z",
        "z if z > zero else zero",
        (*samples_of("conv2d")[:2], "0-conv2d-not_finite"),
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_source_still_has_its_place(name):
    mutation = MUTATIONS[name]
    assert (ROOT / mutation.file).read_text("utf-8").count(mutation.right) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("name", MUTATIONS)
def test_it_is_caught(name, tmp_path):
    mutation = MUTATIONS[name]
    for folder in "dualk", "examples", "kernels_cl", "kernels_cuda", "tests":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    file = tmp_path / mutation.file
    file.write_text(file.read_text("utf-8").replace(mutation.right, mutation.wrong), "utf-8")
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    if name.startswith("CUDA"):
        environment |= {"DUALK_TEST_DEVICES": "cuda", "NUMBA_ENABLE_CUDASIM": "1"}
    else:
        environment["DUALK_TEST_DEVICES"] = "opencl"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", *mutation.tests]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == pytest.ExitCode.TESTS_FAILED, run.stdout + run.stderr
    assert re.search(f"^E .*{mutation.symptom}", run.stdout, re.MULTILINE), run.stdout
