"""Small samples on the kernels with 64-bit indices, which otherwise only huge arrays reach."""

import numpy as np
import pytest

from dualk.arrays import dtypes
from dualk.testing import check
from tests.helpers.suites import case_id, every_sample

QUICK = "multi_gemv-odd_minibatch-float32", "reduce-argmax_of_aligned_columns-float32"
SAMPLES = [
    pytest.param(*case, id=name, marks=() if name in QUICK else pytest.mark.thorough)
    for case in every_sample()
    if (name := case_id(*case)) in QUICK or (case[2] == np.float32 and not case[1].large)
]


@pytest.mark.parametrize(("op", "sample", "dtype"), SAMPLES)
def test_sample_with_wide_indices(accelerator, op, sample, dtype, monkeypatch):
    # Its code, since planners import the function by name.
    monkeypatch.setattr(dtypes.index_type, "__code__", (lambda _: np.dtype(np.int64)).__code__)
    check(op, sample.arguments, dtype, accelerator)
