"""What the shared plans of convolution promise, on a large GPU that is only imagined."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from asv_bench.benchmarks.conv2d import LAYERS, shapes
from dualk import dispatch
from dualk.arrays.creation import allocate
from dualk.ops.convolution.planning.butterflies import fourier_program
from dualk.ops.convolution.planning.fourier import SIZES
from tests.helpers.convolutions import Imagined


def problems(device, layer_shapes, dtype=np.float32, **options):
    x, w, y = (allocate(device, shape, np.dtype(dtype)) for shape in layer_shapes)
    yield "conv2d", dispatch.prepare_call("conv2d", x, w, **options)[1].problem
    for wrt in "x", "w":
        call = dispatch.prepare_call("conv2d_backward", y, x, w, wrt=wrt, **options)[1]
        yield "conv2d_backward", call.problem


@pytest.mark.parametrize(("batch", "dtype"), [(None, np.float32), (1, np.float16)])
@pytest.mark.parametrize("name", LAYERS)
def test_scratch_is_at_most_twice_the_operands(name, batch, dtype):
    device, layer_shapes = Imagined(capability=(9, 0)), shapes(name, batch)
    options = {option: LAYERS[name][option] for option in ("stride", "padding", "groups")}
    operands = sum(map(math.prod, layer_shapes)) * np.dtype(dtype).itemsize
    for op, problem in problems(device, layer_shapes, dtype, **options):
        variants = dispatch.ranked_variants(op, problem, device)
        assert variants[0].name != "simple"
        for variant in variants:
            assert variant.plan(problem, device).scratch_bytes <= 2 * operands, variant.name


@pytest.mark.parametrize(("batch", "is_default"), [(8, False), (128, True)])
def test_fft_is_not_the_default_on_small_problems(batch, is_default):
    device = Imagined()
    for op, problem in problems(device, shapes("mnist_32c5", batch), padding=2):
        names = [variant.name for variant in dispatch.ranked_variants(op, problem, device)]
        assert "fft" in names
        assert (names[0] == "fft") == is_default


@pytest.mark.parametrize(
    ("backend", "capability", "precision", "expected"),
    [
        ("cuda", (9, 0), "full", "wgmma"),
        ("opencl", (9, 0), "tf32", "mma"),
        ("cuda", (8, 0), "tf32", "mma"),
        ("cuda", (8, 6), "full", "gemm"),
        ("cuda", (7, 5), "tf32", "gemm"),
    ],
)
def test_tensor_cores_are_the_default_where_they_are_fast(backend, capability, precision, expected):
    device = Imagined(backend, capability)
    for op, problem in problems(device, shapes("resnet_1x1", 16), precision=precision):
        assert dispatch.ranked_variants(op, problem, device)[0].name.startswith(expected)


@pytest.mark.parametrize("size", SIZES)
def test_butterflies_are_the_fourier_transform(size):
    steps, results = fourier_program(size)
    values = list(np.eye(2 * size))
    for base, factor, other in steps:
        values.append(values[base] + factor * values[other])
    re, im = np.split(np.array([scale * values[place] for place, scale in results]), 2)
    line = np.hstack([np.eye(size), 1j * np.eye(size)])
    assert_allclose(re + 1j * im, np.fft.fft(line, axis=0), atol=1e-14)
