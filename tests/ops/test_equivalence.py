"""Every device × variant × dtype × sample, and every refusal."""

import numpy as np
import pytest

from dualk.testing import check, check_refusal
from dualk.testing.mirror import map_leaves
from dualk.testing.sampler import Sampler
from tests.helpers.suites import SUITES, case_id, every_sample

SAMPLES = [pytest.param(*case, id=case_id(*case)) for case in every_sample()]
REFUSALS = [
    pytest.param(op, refusal, id=case_id(op, refusal))
    for op in SUITES
    for refusal in SUITES[op].refusals
]


def has_float64(sample, dtype):
    found = []
    map_leaves(found.append, sample.arguments(Sampler(dtype)))
    return any(isinstance(each, np.ndarray) and each.dtype == np.float64 for each in found)


@pytest.mark.parametrize(("op", "sample", "dtype"), SAMPLES)
def test_sample(device, op, sample, dtype):
    if sample.large and device.kind == "simulator":
        pytest.skip("too large for a simulator")
    if not device.has_float64 and has_float64(sample, dtype):
        pytest.skip("the device lacks float64")
    check(op, sample.arguments, dtype, device)


@pytest.mark.parametrize(("op", "refusal"), REFUSALS)
def test_refusal(device, op, refusal):
    check_refusal(op, refusal, device)
