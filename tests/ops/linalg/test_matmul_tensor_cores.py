"""What matmul adds to the kernels for tensor cores: its tiles, and its ways to store."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from dualk import Op, dispatch, ops
from dualk.ops.convolution.planning.tensor_cores import schedule
from dualk.ops.convolution.planning.tensor_cores.architectures import HOPPER
from dualk.testing.mirror import Mirror
from dualk.testing.sampler import Sampler
from tests.helpers.convolutions import check_variant, relative_error
from tests.helpers.devices import Imagined
from tests.helpers.subprocesses import run_in_cuda_simulator
from tests.helpers.tensor_cores import MODES, only_tile, variants_of
from tests.ops.linalg.samples import heads


class Path(NamedTuple):
    """A kernel, the axes along which it copies and writes, and a call that it does so for."""

    kernel: str
    mode: str
    tile: tuple
    copies: str | None
    writes: str
    sizes: tuple
    """Rows, terms and columns."""

    def __str__(self):
        return "-".join(map(str, (self.kernel, self.mode, *self.tile, self.copies, self.writes)))

    @property
    def variant(self):
        return "mma" if self.kernel == "mma" else "wgmma"

    @contextmanager
    def forced(self):
        """Only its kernel and tile, with `a` on the left, and `b` packed or copied as it lies."""
        layouts = schedule._right_layouts

        def its_layout(job, product):
            own = [each for each in layouts(job, product) if each[0] == self.copies]
            return own if job.image.pointer.name == "a" else []

        try:
            with (
                only_tile(self.kernel, self.tile),
                mock.patch.object(schedule, "_right_layouts", its_layout),
            ):
                yield
        finally:
            dispatch.forget_plans()

    def call(self):
        (dtype, precision), (rows, terms, columns) = MODES[self.mode], self.sizes
        s = Sampler(dtype)
        b = s.random(columns, terms).T if self.copies == "terms" else s.random(terms, columns)
        operands = {"a": s.random(rows, terms), "b": b, "out": s.random(rows, columns)}
        return "matmul", s, operands | {"alpha": 0.5, "beta": -2, "precision": precision}


SMALL = [
    Path("piped", "f16", (1, 1, 64), "columns", "columns", (20, 40, 56)),
    Path("wgmma", "f16", (1, 1, 96), "columns", "pairs", (12, 32, 88)),
    Path("mma", "bf16", (1, 1, 32), "terms", "pairs", (35, 40, 30)),
]
LARGE = [
    *(
        Path("piped", "f16", tile, copies, "columns", (300, 200, 520))
        for tile in HOPPER["piped"].matmul_tiles
        for copies in ("columns", "terms", None)
    ),
    *(
        Path("wgmma", "f16", tile, "columns", "pairs", (300, 200, 520))
        for tile in HOPPER["wgmma"].matmul_tiles
    ),
    *(Path("wgmma", "split", (1, 1, n), None, "columns", (300, 200, 520)) for n in (16, 96, 128)),
    Path("piped", "bf16", (2, 2, 128), "terms", "pairs", (300, 200, 522)),
    Path("piped", "tf32", (2, 1, 256), "terms", "pairs", (300, 72, 522)),
]


@pytest.mark.parametrize("path", SMALL + LARGE, ids=str)
def test_path(accelerator, path, monkeypatch):
    if path.variant not in variants_of(accelerator, monkeypatch if path in SMALL else None):
        pytest.skip("needs Hopper")
    with path.forced():
        check_variant(*path.call(), accelerator, path.variant)


def test_paths_in_the_simulator():
    run_in_cuda_simulator(f"{__file__}::test_path")


@pytest.mark.parametrize("path", SMALL + LARGE, ids=str)
def test_a_path_has_its_config_and_compiles(path, pytestconfig):
    pytest.importorskip("numba_cuda")
    from kernels_cuda.compiler import compile_kernel

    device, (_, sampler, arguments) = Imagined("cuda", (9, 0)), path.call()
    with path.forced():
        Op.of(ops.matmul).prepare_call(**Mirror(sampler, device).of(arguments)).plan(path.variant)
    (recipe,) = (each for each in device.kernels if each[0].shared_bytes)
    config = recipe[0].constants[-1]
    assert (config.tile, config.copies, config.writes) == path[2:5]
    assert recipe[0].shared_bytes <= 227 << 10
    if path == SMALL[0] or pytestconfig.getoption("thorough"):
        assert compile_kernel(*recipe, (9, 0)).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("mode", MODES)
def test_a_stack_on_two_axes(accelerator, mode):
    dtype, precision = MODES[mode]
    for variant in variants_of(accelerator):
        sampler = Sampler(dtype)
        check_variant(
            "matmul", sampler, heads(sampler) | {"precision": precision}, accelerator, variant
        )


def test_long_sums_do_not_drift(accelerator):
    """Tensor cores round toward zero, which adds up where all the terms are positive."""
    variants = variants_of(accelerator)
    a, b = 1 + np.random.default_rng(0).standard_normal((2, 100_000, 72), np.float32)
    for variant in variants:
        actual = ops.matmul(a.T, b, device=accelerator, variant=variant)
        assert relative_error(actual, a.T.astype(float) @ b) <= 1.5e-6
