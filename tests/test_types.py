"""What a type checker makes of programs that use dualk."""

import re

import pytest

import dualk
from tests.helpers.subprocesses import attempt_python

PROGRAM = """
from typing import assert_type
import numpy as np
import dualk
from dualk import Array, Ragged, ops

a, h, r = dualk.zeros(3), np.zeros(3), dualk.ragged([np.ones(2)])
assert_type(ops.reset(r, 1), Ragged)
assert_type(ops.copy(h, a[1:].T), Array)
assert_type(ops.elementwise_inc(2.0, [a], [a]), list[Array])
assert_type(ops.multi_gemv(r, r, alpha=2, terms=dualk.terms([(0, 0, 0)])), Ragged)
assert_type(ops.reduce(a, "max", axis=0), Array)
assert_type(ops.matmul(a, h, alpha=2) @ a.mT, Array)
assert_type(ops.conv2d(a, a, padding="same", device="cuda"), Array)
assert_type(ops.conv2d_backward(a, (1, 1, 2, 2), a, wrt="x").x, Array | None)
ops.reduce(h).sum(), ops.conv2d(h, h, stride=(1, 2)).sum(), dualk.__version__.split(".")

ops.conv2d("cat", None)  # wrong
dualk.no_such_name  # wrong
ops.no_such_op  # wrong
ops.reduce(dualk.zeros(3)).no_such_method()  # wrong
ops.reduce(a, "median")  # wrong
ops.conv2d(a, a, strides=2)  # wrong
ops.conv2d(a, a, activation="gelu")  # wrong
ops.reset(3.0)  # wrong
dualk.zeros(3, device=0)  # wrong
"""


def test_mypy_rejects_just_the_wrong_lines():
    pytest.importorskip("mypy")
    options = "--strict", "--config-file=", "--follow-imports=silent"
    output = attempt_python("-m", "mypy", *options, "-c", PROGRAM).stdout
    rejected = {int(number) for number in re.findall(r"^<string>:(\d+): error", output, re.M)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert rejected == {number for number, line in lines if line.endswith("# wrong")}, output


def test_version():
    assert re.fullmatch(r"\d+\.\d+\.\d+", dualk.__version__)
