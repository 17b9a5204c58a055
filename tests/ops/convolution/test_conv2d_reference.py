"""The reference of every variant, against sums over windows, finite differences and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from dualk import ops
from tests.helpers.convolutions import layers, noise_like, random_layer

ACTIVATIONS = st.sampled_from([None, "relu", "tanh", "sigmoid"])


@given(layers())
def test_forward_is_a_sum_over_windows(layer):
    x, w, options = layer
    (down, across), (gap_down, gap_across) = options["stride"], options["dilation"]
    reach = (w.shape[2] - 1) * gap_down + 1, (w.shape[3] - 1) * gap_across + 1
    padded = np.pad(x, ((0, 0), (0, 0), *options["padding"]))
    windows = sliding_window_view(padded, reach, axis=(2, 3))
    windows = windows[:, :, ::down, ::across, ::gap_down, ::gap_across]
    groups = np.split(windows, options["groups"], axis=1), np.split(w, options["groups"])
    expected = [np.einsum("ncpqrs,kcrs->nkpq", *pair) for pair in zip(*groups, strict=True)]
    actual = ops.conv2d(x, w, device="numpy", **options)
    assert_allclose(actual, np.concatenate(expected, axis=1), atol=1e-12)


@given(layers(), ACTIVATIONS)
def test_gradients_are_finite_differences(layer, activation):
    options = layer.options | {"activation": activation, "device": "numpy"}
    operands = [layer.x, layer.w, noise_like(layer.w[:, 0, 0, 0])]
    y = ops.conv2d(*operands, **options)
    grad_y = noise_like(y)
    gradients = ops.conv2d_backward(grad_y, layer.x, layer.w, y=y, **options)
    for which, gradient in enumerate(gradients):
        nudge = 1e-7 * noise_like(gradient, seed=2)
        ahead, behind = (
            ops.conv2d(*operands[:which], operands[which] + step, *operands[which + 1 :], **options)
            for step in (nudge, -nudge)
        )
        change = np.vdot(ahead - behind, grad_y) / 2
        assert_allclose(np.vdot(gradient, nudge), change, rtol=1e-5, atol=1e-12)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@given(layer=layers(), activation=ACTIVATIONS)
def test_against_pytorch(torch, layer, activation):
    operands = layer.x, layer.w, noise_like(layer.w[:, 0, 0, 0])
    x, w, bias = (torch.tensor(array, requires_grad=True) for array in operands)
    down, across = layer.options["padding"]
    padded = torch.nn.functional.pad(x, (*across, *down))
    expected = torch.nn.functional.conv2d(padded, w, bias, **layer.options | {"padding": 0})
    expected = getattr(torch, activation)(expected) if activation else expected
    options = layer.options | {"activation": activation, "device": "numpy"}
    y = ops.conv2d(*operands, **options)
    assert_allclose(y, expected.detach().numpy(), atol=1e-12)

    grad_y = noise_like(y)
    expected.backward(torch.tensor(grad_y))
    gradients = ops.conv2d_backward(grad_y, layer.x, layer.w, y=y, **options)
    for gradient, leaf in zip(gradients, (x, w, bias), strict=True):
        assert_allclose(gradient, leaf.grad.numpy(), atol=1e-11)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 2, (1, 3)])
def test_forms_of_padding_against_pytorch(torch, padding):
    x, w, options = random_layer((2, 3, 9, 8), (2, 3, 4, 2), padding=padding, dilation=(1, 3))
    expected = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(w), **options)
    assert_allclose(ops.conv2d(x, w, device="numpy", **options), expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("size", "taps", "stride", "margins"),
    [(7, 3, 2, (1, 1)), (8, 3, 2, (0, 1)), (8, 1, 3, (0, 0)), (5, 4, 1, (1, 2)), (2, 7, 3, (2, 3))],
)
def test_same_padding_with_a_stride(size, taps, stride, margins):
    x, w, _ = random_layer((1, 1, size, size), (1, 1, taps, taps))
    y = ops.conv2d(x, w, stride=stride, padding="same", device="numpy")
    assert y.shape[2:] == (-(-size // stride),) * 2
    assert_allclose(y, ops.conv2d(x, w, stride=stride, padding=(margins, margins), device="numpy"))


@given(layer=layers(), extra=st.integers(0, 5), activation=ACTIVATIONS)
def test_the_transpose_against_pytorch(torch, layer, extra, activation):
    x, bias = ops.conv2d(layer.x, layer.w, device="numpy", **layer.options), layer.x[0, :, 0, 0]
    operands = map(torch.tensor, (x, layer.w))
    whole = torch.nn.functional.conv_transpose2d(*operands, **layer.options | {"padding": 0})
    (top, bottom), (left, right) = layer.options["padding"]
    # Enough that the padding leaves something.
    extra += max(layer.options["stride"]) - 1
    margins = -left, extra - right, -top, extra - bottom
    expected = torch.nn.functional.pad(torch.nn.functional.pad(whole, (0, 9, 0, 9)), margins)
    expected = expected[..., :-9, :-9] + torch.tensor(bias)[:, None, None]
    expected = getattr(torch, activation)(expected) if activation else expected
    options = layer.options | {"output_padding": extra, "activation": activation}
    y = ops.conv2d_transpose(x, layer.w, bias, device="numpy", **options)
    assert_allclose(y, expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (4, 2), (3, 2), (1, 3)])
def test_a_transpose_with_same_padding_is_the_input_gradient(taps, stride):
    x, w, options = random_layer((1, 2, 3, 4), (2, 3, taps, taps), stride=stride, padding="same")
    enlarged = 1, 3, 3 * stride, 4 * stride
    expected = ops.conv2d_backward(x, enlarged, w, wrt="x", device="numpy", **options).x
    assert_allclose(ops.conv2d_transpose(x, w, device="numpy", **options), expected)
