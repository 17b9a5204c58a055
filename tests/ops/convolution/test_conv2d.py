"""Convolution on every device and variant, beyond its samples."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import dualk
from asv_bench.benchmarks.conv2d import LAYERS, shapes
from dualk import ops
from dualk.ops.convolution.planning import parts
from dualk.testing import check
from tests.helpers.convolutions import by_variant, layers, noise_like, random_layer, relative_error
from tests.ops.convolution.samples import Case

DEEPCL = [name for name, layer in LAYERS.items() if "DeepCL" in layer["source"]]


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_accurate(device, layer, x_scale=1, w_scale=1):
    """Each variant obeys the accuracy rule in each direction, and so agrees with the others."""
    x, w = layer.x * np.float32(x_scale), layer.w * np.float32(w_scale)
    wide = x.astype(np.float64), w.astype(np.float64)
    y = ops.conv2d(*wide, device="numpy", **layer.options)
    grad_y = noise_like(y).astype(np.float32) * np.float32(w_scale)
    wanted = {"wrt": ("x", "w"), **layer.options}
    gradients = ops.conv2d_backward(grad_y.astype(np.float64), *wide, device="numpy", **wanted)
    for name, actual in by_variant("conv2d", device, x, w, **layer.options).items():
        assert relative_error(actual, y) <= 2e-6, name
    for name, actual in by_variant("conv2d_backward", device, grad_y, x, w, **wanted).items():
        assert relative_error(actual.x, gradients.x) <= 2e-6, name
        assert relative_error(actual.w, gradients.w) <= 2e-6, name


def test_full_precision_is_not_lowered(device):
    for y in by_variant("conv2d", device, ones(1, 1, 1, 1), 1024.5 * ones(1, 1, 1, 1)).values():
        assert y.item() == 1024.5


def test_same_padding_of_an_even_filter(device):
    x = ones(1, 1, 4, 4)
    for y in by_variant("conv2d", device, x, x, padding="same").values():
        assert_array_equal(y[0, 0], np.outer([3, 4, 3, 2], [3, 4, 3, 2]))


def test_input_gradient_of_overlapping_strides(device):
    w = np.float32([1, 2, 3, 4]).reshape(1, 1, 4, 1)
    arguments = ones(1, 1, 2, 1), (1, 1, 8, 1), w
    for grads in by_variant("conv2d_backward", device, *arguments, stride=3, wrt="x").values():
        assert_array_equal(grads.x.ravel(), [1, 2, 3, 5, 2, 3, 4, 0])


def test_gradients_of_an_empty_batch(device):
    arguments = ones(0, 2, 2, 2), ones(0, 3, 4, 4), ones(2, 3, 3, 3)
    for grads in by_variant("conv2d_backward", device, *arguments).values():
        assert grads.x.shape == (0, 3, 4, 4)
        assert_array_equal(grads.w, np.zeros((2, 3, 3, 3)))
        assert_array_equal(grads.bias, [0, 0])


@pytest.mark.parametrize(("size", "taps"), [(33, 1), (19, 19), (28, 28)])
def test_smallest_and_largest_filters(device, size, taps):
    case = Case("", (2, 2, size, size), (2, 2, taps, taps))
    check("conv2d", case.forward, np.float32, device)
    check("conv2d_backward", case.backward, np.float32, device)


def test_image_larger_than_a_work_group(opencl, monkeypatch):
    monkeypatch.setattr(opencl, "max_threads", 64)
    check("conv2d", Case("", (1, 2, 40, 40), (2, 2, 3, 3), padding=1).forward, np.float32, opencl)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow_on_a_cpu] * (name in ("soumith2", "go_64c7")))
        for name in DEEPCL
    ],
)
def test_deepcl_layers(accelerator, name):
    x, w, _ = shapes(name, batch=1 if name == "soumith2" else 8)
    assert_accurate(accelerator, random_layer(x, w, np.float32, padding=LAYERS[name]["padding"]))


@pytest.mark.parametrize("scales", [(1e-15, 1e-15), (1e15, 1e15), (1e-15, 1e15)])
def test_accuracy_at_any_scale(accelerator, scales):
    layer = random_layer((8, 16, 28, 28), (16, 16, 5, 5), np.float32, padding=2)
    assert_accurate(accelerator, layer, *scales)


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        pytest.param((2, 16, 200, 200), (16, 16, 2, 2), {}, id="weights"),
        pytest.param((4, 40000, 1, 1), (260, 40000, 1, 1), {}, id="channels"),
        pytest.param(
            (1, 8, 40, 40),
            (8, 8, 61, 61),
            {"padding": 30},
            id="taps",
            marks=pytest.mark.slow_on_a_cpu,
        ),
    ],
)
def test_accuracy_of_long_sums(accelerator, x, w, options):
    assert_accurate(accelerator, random_layer(x, w, np.float32, **options))


@given(layer=layers(np.float32))
def test_any_geometry(accelerator, layer):
    """With two variants that need no new kernel for a new geometry."""
    x, w, options = layer
    y = ops.conv2d(x, w, device="numpy", **options)
    grad_y, wanted = noise_like(y), {"wrt": ("x", "w"), **options}
    expected = ops.conv2d_backward(grad_y, x, w, device="numpy", **wanted)
    for name in "simple", "gemm_64x16":
        where = {"device": accelerator, "variant": name}
        assert_allclose(ops.conv2d(x, w, **where, **options), y, atol=1e-4)
        actual = ops.conv2d_backward(grad_y, x, w, **where, **wanted)
        assert_allclose(actual.x, expected.x, atol=1e-4)
        assert_allclose(actual.w, expected.w, atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [
        Case("huge stride", (1, 2, 700, 650), (2, 2, 2, 3), stride=(300, 320), dilation=(2, 150)),
        Case("dilated stride", (1, 1, 120, 130), (2, 1, 9, 10), (11, 12), 7, (12, 14)),
        Case("many groups", (1, 4500, 3, 3), (4500, 1, 2, 2), groups=4500),
        Case("many images", (4500, 1, 3, 3), (2, 1, 2, 2)),
    ],
    ids=lambda case: case.name,
)
def test_awkward_layers(accelerator, case):
    check("conv2d", case.forward, np.float32, accelerator)
    check("conv2d_backward", case.backward, np.float32, accelerator)


def test_positions_past_32_bits(device):
    x, w, far = np.float32([[[[2, 3]]]]), np.float32([[[[5], [7]]]]), 2**31 - 1
    options = {"padding": (far, 0), "stride": (far, 1), "dilation": (far, 1)}
    for y in by_variant("conv2d", device, x, w, **options).values():
        assert_array_equal(y[0, 0], [[14, 21], [10, 15]])


def test_offsets_past_32_bits(accelerator):
    if accelerator.kind != "gpu":
        pytest.skip("needs 9 GB on the device")
    layer = random_layer((2, 16, 14, 14), (16, 16, 3, 3), np.float32, padding=1)
    layer = layer._replace(x=np.resize(layer.x, (8, 16, 14, 14)))
    spaced = dualk.empty((8, 320_000_000), device=accelerator)[:, : layer.x[0].size]
    x, w = spaced.reshape(layer.x.shape), dualk.asarray(layer.w, device=accelerator)
    x[...] = layer.x
    expected = ops.conv2d(layer.x, layer.w, padding=1, device="numpy")
    for name, y in by_variant("conv2d", accelerator, x, w, padding=1).items():
        assert relative_error(y.numpy(), expected) <= 2e-6, name


def test_sums_with_more_parts_than_fit_in_scratch_space(accelerator, monkeypatch):
    monkeypatch.setattr(parts, "LONGEST_PART", 16)
    case = Case("", (2, 17, 9, 7), (17, 17, 3, 3), padding=1)
    assert "gemm_64x32" in check("conv2d", case.forward, np.float32, accelerator)


def test_split_sums_give_the_same_bits(accelerator):
    x, w, _ = random_layer((8, 16, 28, 28), (16, 16, 5, 5), np.float32)
    arguments = accelerator, noise_like(x), x, w
    first, second = (by_variant("conv2d_backward", *arguments, padding=2) for _ in range(2))
    for name in first:
        assert [a.tobytes() for a in first[name]] == [a.tobytes() for a in second[name]], name


def is_channels_last(array):
    return array.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(("x_last", "w_last"), [(True, False), (False, True), (False, False)])
def test_outputs_follow_their_operands(x_last, w_last):
    x, w, _ = random_layer((2, 2, 5, 5), (3, 2, 2, 2))
    x, w = (
        a.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if last else a
        for a, last in ((x, x_last), (w, w_last))
    )
    y = ops.conv2d(x, w, device="numpy")
    gradients = ops.conv2d_backward(y, x, w, device="numpy")
    assert list(map(is_channels_last, (y, *gradients[:2]))) == [x_last, x_last, w_last]


def test_output_follows_w_where_x_fits_both():
    w = ones(3, 2, 2, 4).transpose(0, 3, 1, 2)
    assert is_channels_last(ops.conv2d(ones(2, 4, 1, 1), w, padding=1, device="numpy"))
    assert not is_channels_last(ops.conv2d(ones(2, 4, 1, 1), w.copy(), padding=1, device="numpy"))


def test_host_gradients_are_written_in_place(device):
    x, w = ones(1, 2, 5, 4), ones(2, 2, 3, 3)
    out = ones(*x.shape), ones(*w.shape), ones(2)
    gradients = ops.conv2d_backward(
        ones(1, 2, 3, 2), x, w.shape, wrt=("bias", "w"), alpha=2, beta=-1, out=out, device=device
    )
    assert gradients.x is None and gradients.w is out[1] and gradients.bias is out[2]
    assert [np.unique(array).tolist() for array in out] == [[1], [11], [11]]


def test_a_recording_reads_device_scalars_at_each_replay(device):
    grad_y, x, w, rate = (
        dualk.asarray(array, device=device)
        for array in (ones(1, 2, 3, 2), ones(1, 2, 5, 4), ones(2, 2, 3, 3), np.float32(-1))
    )
    with dualk.record(device) as descend:
        ops.conv2d_backward(grad_y, x, w, wrt="w", alpha=rate, beta=1, out=(None, w, None))
    descend()
    rate[...] = 0.5
    descend()
    assert_array_equal(w.numpy(), np.full(w.shape, 1 - 6 + 3))


def test_recorded_gradients_have_the_bits_of_a_plain_call(accelerator):
    """In a CUDA graph they run side by side, and their kernels start early."""
    x, w, _ = random_layer((8, 16, 28, 28), (16, 16, 5, 5), np.float32)
    grad_y, x, w = (dualk.asarray(each, device=accelerator) for each in (noise_like(x), x, w))
    expected = ops.conv2d_backward(grad_y, x, w, padding=2)
    with dualk.record(accelerator) as step:
        actual = ops.conv2d_backward(grad_y, x, w, padding=2)
    step(times=3)
    for recorded, plain in zip(actual, expected, strict=True):
        assert_array_equal(recorded.numpy(), plain.numpy())
