"""matmul against NumPy's, its operator, and the plans that it makes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import dualk
from dualk import Op, ops
from dualk.arrays.array import Array
from dualk.ops.linalg.planning.correlations import orientations
from tests.helpers.convolutions import by_variant, relative_error
from tests.helpers.devices import Imagined, skip_simulators

rng = np.random.default_rng(0)


def whole(*shape):
    """Small whole numbers, whose products are exact."""
    return rng.integers(-3, 4, shape).astype(np.float32)


@given(shapes=mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=4, min_side=0))
def test_shapes_and_values_are_numpys(device, shapes):
    skip_simulators(device)
    a, b = (whole(*shape) for shape in shapes.input_shapes)
    variant = "simple" if device.backend != "numpy" else None
    actual = ops.matmul(a, b, device=device, variant=variant)
    np.testing.assert_array_equal(actual, np.asarray(a @ b), strict=True)


def test_the_operator(device):
    a, b = whole(2, 4, 4), whole(4, 4)
    x, y = (dualk.asarray(each, device=device) for each in (a, b))
    for actual, expected in (x @ y, a @ b), (x.mT @ b, a.mT @ b), (y[0] @ y[1], b[0] @ b[1]):
        assert isinstance(actual, dualk.Array)
        np.testing.assert_array_equal(actual.numpy(), expected)
    assert type(a @ y) is np.ndarray
    before = x
    x @= y
    assert x is before
    np.testing.assert_array_equal(x.numpy(), a @ b)
    with pytest.raises(ValueError, match=r"out is \(4, 4\)"):
        y @= x
    with pytest.raises(TypeError, match="unsupported operand"):
        x @ None


def test_a_list_on_the_left():
    x = dualk.asarray(np.array([[1.0, 2.0], [3.0, 4.0]]), device="numpy")
    assert ([1.0, 10.0] @ x).tolist() == [31, 42]


def test_a_recording_reads_its_factors_at_each_replay(device):
    a, b = whole(9, 6), whole(6, 4)
    x, y = (dualk.asarray(each, device=device) for each in (a, b))
    out, alpha = dualk.zeros((9, 4), device=device), dualk.zeros((), device=device)
    with dualk.record(device) as step:
        ops.reset(alpha, 1, inc=True)
        ops.matmul(x, y, alpha=alpha, beta=1, out=out)
    step(times=3)
    np.testing.assert_array_equal(out.numpy(), 6 * a @ b)


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_a_deep_product_keeps_the_accuracy_rule(accelerator, scale):
    skip_simulators(accelerator)
    a, b = (scale * rng.standard_normal((30_000, n), np.float32) for n in (36, 32))
    for name, actual in by_variant("matmul", accelerator, a.T, b).items():
        assert relative_error(actual, a.T.astype(float) @ b) <= 2e-6, name


def planned(device, a, b, dtype=np.float32, view=lambda array: array):
    a, b = (Array.allocate(device, shape, np.dtype(dtype)) for shape in (a, b))
    return Op.of(ops.matmul).prepare_call(view(a), b)


@pytest.mark.parametrize(
    ("a", "b", "view", "groups", "rows", "columns"),
    [
        ((5, 7, 3), (3, 2), lambda a: a, 1, 35, 2),
        ((5, 7, 3), (3, 2), lambda a: a[:, 1:], 1, 30, 2),
        ((5, 4, 7, 3), (5, 4, 3, 2), lambda a: a, 20, 7, 2),
        ((5, 1, 7, 3), (4, 3, 2), lambda a: a, 4, 35, 2),
        ((7, 3), (5, 3, 1), lambda a: a, 1, 7, 5),
    ],
)
def test_axes_that_one_operand_lacks_join_the_matrices(a, b, view, groups, rows, columns):
    job, _ = orientations(planned(Imagined(), a, b, view=view).call.problem, 1 << 30)
    all_rows = job.batch * job.down.outputs * job.across.outputs
    assert (job.groups, all_rows, job.filters) == (groups, rows, columns)


@pytest.mark.parametrize(
    ("a", "b", "portable", "hopper"),
    [
        ((1900, 2100), (2100, 1700), "gemm", "wgmma"),
        ((5000, 6000), (6000,), "gemv", "gemv"),
        ((5000,), (5000, 6000), "gemv", "gemv"),
        ((100_000, 4, 4), (100_000, 4, 4), "strips", "strips"),
        ((250, 40_000), (40_000, 250), "gemm", "wgmma"),
    ],
)
def test_the_kernel_is_chosen_by_shape_and_its_memory_is_bounded(a, b, portable, hopper):
    for device, expected in (Imagined(), portable), (Imagined("cuda", (9, 0)), hopper):
        call = planned(device, a, b)
        plan = call.plan()
        assert plan.variant.split("_")[0] == expected
        nbytes = call.op.cost(call.call.problem).bytes
        assert plan.scratch_bytes <= 2 * nbytes and plan.table_bytes <= nbytes / 10


def test_a_deep_product_splits_its_sums_over_the_device():
    device = Imagined()
    products, total = planned(device, (64, 500_000), (500_000, 64)).plan().launches
    assert products.grid[0] >= device.compute_units
    assert total.kernel.name == "total"


def test_the_portable_device_has_no_tensor_cores(opencl):
    portable = opencl.portable
    assert (portable is opencl) == (opencl.capability == (0, 0))
    a, b = whole(64, 40), whole(40, 24)
    assert "mma" not in ops.variants("matmul", a, b, device=portable)
    np.testing.assert_array_equal(ops.matmul(a, b, device=portable), a @ b)
