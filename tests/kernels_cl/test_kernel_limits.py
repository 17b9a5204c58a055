"""Kernels that can have less than their device's limits, as on Mali. The driver is imagined."""

import numpy as np
import pyopencl as cl
import pytest

import dualk
from dualk import dispatch, ops
from dualk.dispatch import Op
from kernels_cl import platforms

INFO = cl.kernel_work_group_info
X = np.arange(4 * 5000, dtype=np.float32).reshape(4, -1) % 7


@pytest.fixture
def answer(opencl, monkeypatch):
    """Makes the driver answer one question about each kernel with `function(true answer)`."""
    if not platforms.knows_kernel_limits(opencl.handle):
        pytest.skip("this driver is not asked")
    ask = cl.Kernel.get_work_group_info

    def patch(question, function):
        def get_info(kernel, asked, device):
            true = ask(kernel, asked, device)
            return function(true) if asked == question else true

        monkeypatch.setattr(cl.Kernel, "get_work_group_info", get_info)

    dispatch.forget_plans()
    yield patch
    dispatch.forget_plans()


def plan_of(function, *arguments, variant=None, **options):
    return Op.of(function).prepare_call(*arguments, **options).plan(variant)


def test_a_plan_is_made_again_with_smaller_groups(opencl, answer):
    limit = opencl.max_threads
    answer(INFO.WORK_GROUP_SIZE, lambda _: 48)
    plan = plan_of(ops.reduce, X, axis=1, device=opencl, variant="rows")
    assert {launch.threads for launch in plan.launches} == {32}
    assert plan.device is opencl
    assert opencl.max_threads == limit
    assert (ops.reduce(X, axis=1, device=opencl, variant="rows") == X.sum(axis=1)).all()


def test_a_variant_that_needs_its_large_groups_is_passed_over(opencl, answer, monkeypatch):
    conv2d = Op.of(ops.conv2d)
    by_name = {variant.name: variant for variant in conv2d.variants(opencl)}
    large = by_name["gemm_64x16"]._replace(prefers=lambda *_: True)
    monkeypatch.setattr(conv2d, "variants", lambda _: [large, by_name["simple"]])
    x, w = (dualk.asarray(np.ones((2, 2, n, n), np.float32), device=opencl) for n in (5, 3))
    assert ops.variants("conv2d", x, w)[0] == large.name
    answer(INFO.WORK_GROUP_SIZE, lambda _: 16)
    assert (ops.conv2d(x, w).numpy() == 18).all()
    assert [*dualk.tune(ops.conv2d, x, w).seconds] == ["simple"]
    with pytest.raises(dualk.DeviceError, match=r"gemm needs \d+ threads, and can have 16"):
        ops.conv2d(x, w, variant=large.name)


def test_a_plan_is_made_again_with_less_local_memory(opencl, answer, monkeypatch):
    """On a device with 2 KiB, whose driver takes for itself all that the first plan leaves."""
    monkeypatch.setattr(opencl, "local_memory", 2048)
    first = plan_of(ops.reduce, X, axis=1, device=opencl, variant="rows").launches[0]
    dispatch.forget_plans()
    too_much = iter([2049])
    answer(INFO.LOCAL_MEM_SIZE, lambda true: next(too_much, true))
    again = plan_of(ops.reduce, X, axis=1, device=opencl, variant="rows").launches[0]
    assert again.threads < first.threads
    assert (ops.reduce(X, axis=1, device=opencl, variant="rows") == X.sum(axis=1)).all()


def test_a_kernel_that_never_fits_is_refused_before_it_runs(opencl, answer):
    answer(INFO.LOCAL_MEM_SIZE, lambda _: 1 << 40)
    out = dualk.zeros(4, device=opencl)
    with pytest.raises(
        dualk.DeviceError, match=r"^the kernel reduce_rows needs \d+ bytes of local"
    ):
        ops.reduce(X, axis=1, out=out, variant="rows")
    assert not out.numpy().any()
