"""reduce over many arrays, against NumPy; and recorded reductions, which merge."""

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.ops.reduction.problem import OPS
from dualk.testing import check
from tests.helpers.arrays import numpy_reduce

SHAPES = [(1, 1), (3, 700), (5000, 2), (2, 3, 40), (33, 65, 2), (7, 9, 4, 3)]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        *zip(OPS, "f4 i2 f2 u1 f4 i8 f4 ? f4 f4".split(), strict=True),  # noqa: SIM905
        *(
            pytest.param(op, dtype, marks=pytest.mark.thorough)
            for op in OPS
            for dtype in ("bfloat16", "f8", "i1", "u8", "bool")
        ),
    ],
)
def test_every_variant_on_every_axis(accelerator, op, dtype):
    def arguments(axis):
        def make(s):
            items = [
                s.random(*shape).swapaxes(0, number % 2) for number, shape in enumerate(SHAPES)
            ]
            if op == "prod" and items[0].dtype.kind not in "biu":
                for item in items:
                    item[...] = np.sign(item)
            return {"x": [item[::-1] for item in items], "op": op, "axis": axis}

        return make

    for axis in None, 0, -1, *[(0, -1)] * (not op.startswith("arg")):
        assert check("reduce", arguments(axis), dtype, accelerator)


@pytest.mark.parametrize("op", ["sum", "argmax", "norm"])
def test_results_are_numpys(device, op):
    rng = np.random.default_rng(0)
    items = [rng.standard_normal(shape, np.float32) for shape in SHAPES]
    ragged = dualk.ragged(items, device=device)
    for options in {}, {"axis": 1}, {"axis": 0, "keepdims": True}:
        results = ops.reduce(ragged, op, **options)
        assert isinstance(results, dualk.Ragged)
        on_host = ops.reduce(items, op, **options, device=device)
        for item, got, other in zip(items, results.numpy(), on_host, strict=True):
            wanted = numpy_reduce(item, op, **options)
            assert got.shape == other.shape == wanted.shape
            np.testing.assert_allclose([got, other], [wanted] * 2, rtol=1e-5, atol=1e-3)
    assert len(ops.reduce(ragged[:0], op)) == 0


def test_a_long_item_among_many_short_ones(device):
    items = [np.full(n, 0.1, np.float32) for n in [*range(2000), 3_000_000]]
    ragged, sums = dualk.ragged(items, device=device), dualk.empty(len(items), device=device)
    with dualk.record(device) as step:
        assert ops.reduce(ragged, out=sums) is sums
    step()
    assert step.launches <= 4
    np.testing.assert_allclose(sums.numpy(), [item.sum(dtype="f8") for item in items], rtol=2e-6)


def test_recorded_reductions_merge(device):
    rng = np.random.default_rng(0)
    items = [rng.integers(-9, 9, (n, 3)).astype("f4") for n in range(1, 41)]
    arrays, axes = [dualk.asarray(item, device=device) for item in items], [None, 0, 1, ()] * 10
    pairs = [dualk.Ragged.from_views(arrays[first : first + 2]) for first in range(0, 40, 2)]
    with dualk.record(device) as step:
        singles = [ops.reduce(a, "sum", axis) for a, axis in zip(arrays, axes, strict=True)]
        columns = [ops.reduce(pair, "sum", 0, keepdims=True) for pair in pairs]
        totals = [ops.reduce(each, "sum") for each in singles]
    step()
    assert [[rows[0].calls for rows in level] for level in step.levels] == [[60], [40]]
    for number, (item, axis) in enumerate(zip(items, axes, strict=True)):
        np.testing.assert_array_equal(singles[number].numpy(), item.sum(axis), strict=True)
        assert columns[number // 2][number % 2].numpy().tolist() == [item.sum(0).tolist()]
        assert float(totals[number]) == item.sum()
