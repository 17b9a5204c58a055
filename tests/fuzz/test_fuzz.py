"""The first cases of the fuzzer's first families, which mostly use the samples' kernels."""

import pytest

from tests.fuzz.cases import run_case
from tests.fuzz.draw import FAMILY, SUBJECTS
from tests.helpers.devices import skip_simulators

CASES = 24


@pytest.mark.parametrize("subject", SUBJECTS)
def test_cases(accelerator, subject):
    skip_simulators(accelerator)
    first = SUBJECTS.index(subject) * FAMILY
    ran = {run_case(number, accelerator) for number in range(first, first + CASES)}
    assert any("empty" not in name for name in ran)
