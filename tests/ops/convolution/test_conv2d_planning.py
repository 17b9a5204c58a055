"""What the shared plans of convolution promise, on a large GPU that is only imagined."""

import math
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

from asv_bench.benchmarks.conv2d import LAYERS, shapes
from dualk import Op, dispatch, ops
from dualk.arrays.array import Array
from dualk.dispatch.plans import Scratch
from dualk.ops.convolution.layer import checked_layer
from dualk.ops.convolution.planning.butterflies import fourier_program
from dualk.ops.convolution.planning.fourier import SIZES
from tests.helpers.devices import Imagined
from tests.helpers.memory import traced_memory


def problems(device, layer_shapes, dtype=np.float32, **options):
    x, w, y = (Array.allocate(device, shape, np.dtype(dtype)) for shape in layer_shapes)
    yield "conv2d", Op.named("conv2d").prepare_call(x, w, **options).call.problem
    for wrt in "x", "w":
        call = Op.named("conv2d_backward").prepare_call(y, x, w, wrt=wrt, **options).call
        yield "conv2d_backward", call.problem


@pytest.mark.parametrize(("batch", "dtype"), [(None, np.float32), (1, np.float16)])
@pytest.mark.parametrize("name", LAYERS)
def test_scratch_is_at_most_twice_the_operands(name, batch, dtype):
    device, layer_shapes = Imagined(capability=(9, 0)), shapes(name, batch)
    options = {option: LAYERS[name][option] for option in ("stride", "padding", "groups")}
    operands = sum(map(math.prod, layer_shapes)) * np.dtype(dtype).itemsize
    for op, problem in problems(device, layer_shapes, dtype, **options):
        variants = Op.named(op).ranked_variants(problem, device)
        assert variants[0].name != "simple"
        for variant in variants:
            assert variant.plan(problem, device).scratch_bytes <= 2 * operands, variant.name


def imagined(name):
    if name == "H100":
        pytest.importorskip("numba_cuda")
    device = Imagined("cuda", (9, 0)) if name == "H100" else Imagined()
    if name == "cpu":
        device.kind, device.compute_units = "cpu", 8
    return device


def shapes_of(x, w, **options):
    geometry = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | options
    return x, w, checked_layer(x, w, **geometry).y_shape


AWKWARD = {
    "stride": ((1, 1, 3000, 3000), (1, 1, 1, 1), {"stride": 3000}),
    "stride of many filters": ((8, 3, 1000, 1000), (64, 3, 1, 1), {"stride": 1000}),
    "whole image": ((1, 1, 3000, 3000), (1, 1, 3000, 3000), {}),
    "dilation": ((1, 1, 3000, 3000), (1, 1, 2, 2), {"dilation": 2999}),
    "dilated stride": ((1, 4, 3000, 3000), (16, 4, 30, 30), {"dilation": 100, "stride": 31}),
    "padding": ((1, 1, 1, 1), (1, 1, 3, 3), {"padding": 1500}),
    "groups": ((1, 200_000, 9, 9), (200_000, 1, 3, 3), {"groups": 200_000}),
    "batch": ((10**6, 1, 6, 6), (1, 1, 3, 3), {}),
    "one channel": ((1, 1, 4000, 4000), (1, 1, 3, 3), {"padding": 1}),
    "one row": ((1, 1, 1, 16 * 10**6), (1, 1, 1, 9), {"padding": (0, 4)}),
}


def peak_while_planning(op, problem, device):
    dispatch.forget_plans()
    # Neither the back end's import nor the pool's first slab is the plan's.
    Op.named(op).variants(device)
    device.pool.take(0)
    with traced_memory() as used:
        Op.named(op).plan(problem, device)
    return used.peak


@pytest.mark.parametrize("device_name", ["cpu", "gpu", "H100"])
@pytest.mark.parametrize("name", AWKWARD)
def test_planning_takes_less_memory_than_the_operands(name, device_name):
    (x, w, options), device = AWKWARD[name], imagined(device_name)
    layer_shapes = shapes_of(x, w, **options)
    operands = 4 * sum(map(math.prod, layer_shapes))
    for op, problem in problems(device, layer_shapes, **options):
        assert peak_while_planning(op, problem, device) <= operands / 3


def test_fft_refuses_a_layer_whose_tables_would_outgrow_it():
    device, options = Imagined(), {"groups": 20_000, "padding": 1}
    layer_shapes = shapes_of((16, 40_000, 8, 8), (40_000, 2, 3, 3), **options)
    op, problem = next(problems(device, layer_shapes, **options))
    with pytest.raises(ValueError, match="'fft' cannot"):
        Op.named(op).plan(problem, device, "fft")


@pytest.mark.parametrize("device_name", ["cpu", "gpu", "H100"])
@pytest.mark.parametrize(
    ("x", "w", "dtype", "largest"),
    [
        ((256, 128, 56, 56), (128, 128, 3, 3), np.float32, 1 << 30),
        ((64, 64, 32, 32), (64, 64, 5, 5), np.float32, 24 << 20),
        ((16, 704, 16, 16), (704, 704, 3, 3), np.float16, 12 << 20),
    ],
)
def test_every_variant_fits_the_largest_allocation(x, w, dtype, largest, device_name):
    device, padding = imagined(device_name), w[-1] // 2
    device.max_allocation = largest
    x, w, y = (Array.allocate(device, s, np.dtype(dtype)) for s in shapes_of(x, w, padding=padding))
    calls = {"conv2d": ((x, w), {}), "conv2d_backward": ((y, x, w), {"activation": "relu", "y": y})}
    for op, (operands, options) in calls.items():
        problem = Op.named(op).prepare_call(*operands, padding=padding, **options).call.problem
        variants = Op.named(op).ranked_variants(problem, device)
        assert variants[0].name != "simple"
        for variant in variants:
            # The pool refuses a table that is too large.
            assert variant.plan(problem, device).scratch_bytes <= largest, variant.name


@pytest.mark.parametrize(("batch", "is_default"), [(8, False), (128, True)])
def test_fft_is_not_the_default_on_small_problems(batch, is_default):
    device = Imagined()
    for op, problem in problems(device, shapes("mnist_32c5", batch), padding=2):
        names = [variant.name for variant in Op.named(op).ranked_variants(problem, device)]
        assert "fft" in names
        assert (names[0] == "fft") == is_default


@pytest.mark.parametrize(
    ("backend", "capability", "precision", "expected"),
    [
        ("cuda", (9, 0), "full", "wgmma"),
        ("opencl", (9, 0), "tf32", "wgmma"),
        ("opencl", (8, 0), "tf32", "mma"),
        ("cuda", (8, 0), "tf32", "mma"),
        ("cuda", (8, 6), "full", "gemm"),
        ("cuda", (7, 5), "tf32", "gemm"),
    ],
)
def test_tensor_cores_are_the_default_where_they_are_fast(backend, capability, precision, expected):
    device = Imagined(backend, capability)
    for op, problem in problems(device, shapes("resnet_1x1", 16), precision=precision):
        assert Op.named(op).ranked_variants(problem, device)[0].name.startswith(expected)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_gradients_that_run_side_by_side_share_no_scratch_space(activation):
    device = imagined("H100")
    x, w, y = (
        Array.allocate(device, shape, np.dtype(np.float32))
        for shape in shapes_of((32, 64, 14, 14), (64, 64, 3, 3))
    )
    op = Op.named("conv2d_backward")
    plan = op.plan(op.prepare_call(y, x, w, activation=activation, y=y).call.problem, device)
    offsets = defaultdict(set)
    for launch in plan.launches:
        offsets[launch.strand] |= {
            each.offset for each in launch.arguments if type(each) is Scratch
        }
    sloped = offsets.pop("", set())
    assert [*offsets] == ["x", "w", "bias"]
    own = [offset for each in offsets.values() for offset in sorted(each - sloped)]
    assert len(own) >= 3 and own == sorted(set(own)) and own[-1] < plan.scratch_bytes


@pytest.mark.parametrize(
    ("x", "w", "groups", "expected"),
    [
        ((32, 120, 20, 20), (120, 1, 5, 5), 120, "depthwise"),
        ((48, 192, 40, 40), (192, 4, 3, 3), 48, "diagonal"),
        ((48, 192, 40, 40), (192, 192, 3, 3), 1, "wgmma"),
    ],
)
def test_the_default_for_narrow_floats_in_channels_last(x, w, groups, expected):
    device = imagined("H100")
    x, w = (
        Array.allocate(device, (n, *size, c), np.dtype(np.float16)).transpose(0, 3, 1, 2)
        for n, c, *size in (x, w)
    )
    assert ops.variants("conv2d", x, w, groups=groups)[0] == expected


@pytest.mark.parametrize("size", SIZES)
def test_butterflies_are_the_fourier_transform(size):
    steps, results = fourier_program(size)
    values = list(np.eye(2 * size))
    for base, factor, other in steps:
        values.append(values[base] + factor * values[other])
    re, im = np.split(np.array([scale * values[place] for place, scale in results]), 2)
    line = np.hstack([np.eye(size), 1j * np.eye(size)])
    assert_allclose(re + 1j * im, np.fft.fft(line, axis=0), atol=1e-14)
