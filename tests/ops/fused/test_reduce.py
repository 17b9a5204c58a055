"""A function's `.reduce`, against NumPy."""

from unittest import mock

import numpy as np
import pytest

import dualk
from dualk.ops.reduction.problem import OPS
from tests.helpers.arrays import numpy_reduce

product = dualk.elementwise(lambda a, b: a * b)
QUICK = "sum", "max", "norm"


@pytest.mark.parametrize(
    "op", [*QUICK, *(pytest.param(op, marks=pytest.mark.thorough) for op in OPS if op not in QUICK)]
)
def test_results_are_numpys(device, op):
    rng = np.random.default_rng(0)
    a, b = (rng.choice(np.float32([-1, 0.5, 1, 2]), shape) for shape in [(5, 1, 7), (3, 7)])
    for options in {}, {"axis": 0}, {"axis": -1, "keepdims": True}:
        got = product.reduce(a, b, op=op, **options, device=device)
        wanted = numpy_reduce(a * b, op, **options)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_no_array_holds_the_values(accelerator):
    column, row = (dualk.asarray(np.ones(s, "f4"), device=accelerator) for s in [(2000, 1), 2000])
    dualk.dispatch.forget_plans()
    pool = accelerator.pool
    with mock.patch.object(pool, "take", wraps=pool.take) as take:
        assert float(product.reduce(column, row)) == 2000**2
    assert sum(call.args[0] for call in take.call_args_list) < 2000**2 // 100


def test_recorded_calls_merge_whatever_their_scalars(device):
    vectors = [dualk.asarray(np.ones(n, np.float32), device=device) for n in range(1, 30)]
    with dualk.record(device) as step:
        sums = [product.reduce(x, b=float(len(x))) for x in vectors]
    step()
    assert step.launches == 1
    assert [*map(float, sums)] == [n * n for n in range(1, 30)]


def test_a_repeated_call_reads_its_new_operands(device):
    arrays = [dualk.asarray(np.full(9, n, np.float32), device=device) for n in range(12)]
    assert [float(product.reduce(a, arrays[1])) for a in arrays] == [9 * n for n in range(12)]
