"""The CUDA kernels with no GPU: compiled for real, and run in Numba's simulator."""

import numpy as np
import pytest

import dualk
from dualk import Op, ops
from dualk.testing.mirror import Mirror
from dualk.testing.sampler import Sampler
from tests.helpers.devices import Imagined
from tests.helpers.subprocesses import run_in_cuda_simulator, run_python, samples_of
from tests.helpers.suites import OPS_WITH_KERNELS, every_sample

pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")

QUICKLY_LEFT_OUT = {
    "conv2d": ["bfloat16", "float64", "wide"],
    "conv2d_backward": ["bfloat16", "float16", "float64", "spectra", "wide"],
    "matmul": ["bfloat16", "float16", "float64", "wide"],
    "multi_gemv": ["bfloat16", "float64"],
}
"""Dtypes and samples that only --thorough takes. Their kernels are slow, and like the others."""


def leaves(value, path):
    """The values in nested tuples, each with its path."""
    if not isinstance(value, tuple) or not value:
        # A dtype in one place stands for it in all.
        yield path[:1] if isinstance(value, np.dtype) else path, repr(value)
        return
    for index, item in enumerate(value):
        yield from leaves(item, (*path, index))


class CompileOnly(Imagined):
    """An imagined H100 that compiles its kernels."""

    def __init__(self, thorough=True):
        """Unless `thorough`, a kernel is compiled only if one of its constants is new."""
        super().__init__("cuda", (9, 0))
        self.cubins = set()
        self._thorough, self._seen = thorough, set()

    def load(self, kernel, signature, groups, threads, arguments):
        from kernels_cuda.compiler import compile_kernel

        assert 0 < threads <= self.max_threads
        assert all(
            0 < n <= most for n, most in zip(groups, (2**31 - 1, 65535, 65535), strict=False)
        )
        constants = {*leaves(kernel.constants, (kernel.build,))}
        if self._thorough or not constants <= self._seen:
            self._seen |= constants
            self.cubins.add(compile_kernel(kernel, signature, threads, self.capability).cubin)
        return super().load(kernel, signature, groups, threads, arguments)


@pytest.mark.parametrize("op", OPS_WITH_KERNELS)
def test_every_variant_compiles(op, pytestconfig):
    thorough = pytestconfig.getoption("thorough")
    device = CompileOnly(thorough=thorough)
    planned = set()
    for _, sample, dtype in (case for case in every_sample() if case[0] == op):
        is_left_out = dtype.name in QUICKLY_LEFT_OUT.get(op, ()) and not thorough
        sampler = Sampler(dtype)
        arguments = sample.arguments(sampler)
        call = (
            Op.named(op).prepare_call(**Mirror(sampler, device).of(arguments), device=device).call
        )
        if call.problem is not None:
            for variant in Op.named(op).ranked_variants(call.problem, device):
                # The tests of tensor cores choose which of their many kernels to compile.
                if not is_left_out and variant.name not in ("mma", "wgmma", "diagonal"):
                    variant.plan(call.problem, device).load()
                planned.add(variant.name)
    assert planned == {variant.name for variant in Op.named(op).variants(device)}
    assert device.cubins
    assert all(cubin.startswith(b"\x7fELF") for cubin in device.cubins)


@pytest.mark.parametrize("op", OPS_WITH_KERNELS)
def test_samples_in_the_simulator(op, pytestconfig):
    *test, keywords = samples_of(op)
    if not pytestconfig.getoption("thorough"):
        keywords += "".join(f" and not -{name}" for name in QUICKLY_LEFT_OUT.get(op, ()))
    run_in_cuda_simulator(*test, keywords)


def test_the_interpreter_compiles():
    device = CompileOnly()
    A, x, y, log = (dualk.empty(shape, device=device) for shape in ((9, 8), 8, 9, (5, 9)))
    row = dualk.empty((), "int32", device=device)
    with dualk.record(device) as step:
        ops.multi_gemv(A, x, y)
        ops.copy(ops.apply(np.tanh, [y]), log, dst_index=row)
    assert step.launches == len(device.cubins) == 1


def test_fused_recordings_in_the_simulator(pytestconfig):
    seeds = 30 if pytestconfig.getoption("thorough") else 3
    assert not run_python(
        "-m", "tests.helpers.fusible_programs", "cuda", seeds, NUMBA_ENABLE_CUDASIM=1
    )


def test_primitives_in_the_simulator():
    run_in_cuda_simulator("tests/kernels_cuda/test_cuda_primitives.py")
