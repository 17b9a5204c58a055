"""The layers and the functions against PyTorch's own, in eager mode."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dualk.torch
from dualk.torch.convolution import is_channels_last
from examples import digits
from tests.torch.helpers import assert_stands_in, converted, down_and_up, output_and_gradients


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_layer(home, memory_format):
    layer = nn.Conv2d(4, 6, 3, stride=2, padding=1, device=home)
    x = torch.randn(3, 4, 9, 8, device=home).contiguous(memory_format=memory_format)
    assert_stands_in(layer, x)
    assert dualk.torch.conv2d(x, layer.weight).is_contiguous(memory_format=memory_format)


def test_a_transposed_layer(home):
    layer = nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=(0, 1), device=home)
    assert_stands_in(layer, torch.randn(3, 6, 5, 4, device=home))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("batch", [(), (0,), (2,)])
@pytest.mark.parametrize("padding", ["same", "valid", 2])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_and_batches(on_numpy, batch, padding, mode):
    options = {"padding": padding, "padding_mode": mode, "groups": 2, "bias": mode == "zeros"}
    layer = nn.Conv2d(4, 6, (2, 3), dilation=(1, 2), **options)
    assert_stands_in(layer, torch.randn(*batch, 4, 7, 8))
    assert_stands_in(nn.Conv1d(4, 6, 2, dilation=3, **options), torch.randn(*batch, 4, 7))


def test_padding_that_pytorch_lacks(on_numpy):
    x, w = torch.randn(1, 2, 6, 7), torch.randn(3, 2, 3, 3)
    expected = F.conv2d(F.pad(x, (1, 1, 0, 1)), w, stride=2)
    for padding in "same", ((0, 1), (1, 1)):
        torch.testing.assert_close(dualk.torch.conv2d(x, w, None, 2, padding), expected)


@pytest.mark.parametrize("batch", [(), (0,), (2,)])
@pytest.mark.parametrize(
    ("length", "taps", "stride", "padding", "output_padding", "dilation"),
    [
        (4, 3, 2, 1, 1, 1),
        (4, 1, 3, 0, 2, 1),
        (3, 2, 1, 1, 3, 4),
        (3, 3, 2, 4, 2, 3),
        (1, 1, 1, 2, 4, 5),
    ],
)
def test_transposed_geometry(
    on_numpy, batch, length, taps, stride, padding, output_padding, dilation
):
    options = taps, stride, padding, output_padding, 2, True, dilation
    assert_stands_in(nn.ConvTranspose1d(4, 6, *options), torch.randn(*batch, 4, length))
    assert_stands_in(nn.ConvTranspose2d(4, 6, *options), torch.randn(*batch, 4, length, 5))


def test_a_transposed_layer_takes_an_output_size(on_numpy):
    layer, x = nn.ConvTranspose2d(2, 3, 3, stride=2), torch.randn(1, 2, 3, 3)
    torch.testing.assert_close(converted(layer)(x, [8, 7]), layer(x, [8, 7]))


def test_complex_layers(on_numpy):
    x = torch.randn(2, 4, 5, 5, dtype=torch.complex64).conj()
    assert_stands_in(down_and_up(dtype=x.dtype), x / 4, tolerance=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(home, dtype):
    layer, x = nn.Conv2d(2, 2, 3, padding=1, device=home), torch.randn(1, 2, 5, 4, device=home)
    with torch.autocast(home.type, dtype):
        assert_stands_in(layer, x, tolerance=8 * torch.finfo(dtype).eps)
        assert dualk.torch.conv2d(x, layer.weight).dtype == dtype
        assert dualk.torch.conv2d(x.double(), layer.weight.double()).dtype == torch.float64


def test_lazy_negation(on_numpy):
    x = torch.fft.ifft(torch.randn(2, 4, 5, 5)).imag
    assert x.is_neg()
    model = down_and_up()
    assert_stands_in(model, x)
    upstream = torch.fft.ifft(torch.randn(2, 6, 3, 3)).imag
    actual, expected = (
        torch.autograd.grad(layer(x.resolve_neg()), layer.weight, upstream)
        for layer in (converted(model[0]), model[0])
    )
    torch.testing.assert_close(actual, expected)


def test_a_zero_tensor(on_numpy):
    model, zeros = down_and_up(), torch._efficientzerotensor((2, 4, 5, 5))
    torch.testing.assert_close(converted(model)(zeros), model(torch.zeros(zeros.shape)))


def test_a_subclass_survives(on_numpy):
    class Labelled(torch.Tensor):
        pass

    model, x = down_and_up(), torch.randn(2, 4, 5, 5)
    y = converted(model)(x.as_subclass(Labelled))
    assert type(y) is Labelled
    torch.testing.assert_close(y.as_subclass(torch.Tensor), model(x))


def test_inference_mode_and_a_default_device(on_numpy):
    model, x = down_and_up(), torch.randn(2, 4, 5, 5)
    ours = converted(model)
    with torch.inference_mode(), torch.device("meta"):
        torch.testing.assert_close(ours(x.clone()), model(x))


def test_a_cropped_channels_last_input(on_numpy):
    x = torch.randn(2, 4, 9, 9).contiguous(memory_format=torch.channels_last)[:, :, 1:-1, 2:]
    y, grad_x, *_ = output_and_gradients(converted(down_and_up()), x)
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in (y, grad_x))
    assert dualk.torch.conv1d(x[:, :, 0], torch.randn(3, 4, 2)).is_contiguous()


def test_the_memory_format_is_the_one_that_pytorch_sees():
    from torch._prims_common import suggest_memory_format

    for lengths in torch.cartesian_prod(*[torch.tensor([1, 3])] * 4).tolist():
        dense = torch.empty(lengths), torch.empty(lengths, memory_format=torch.channels_last)
        for x in *dense, dense[0].mT, dense[1][:, :2, :2], torch.empty(()).expand(lengths):
            expected = suggest_memory_format(x) == torch.channels_last
            assert is_channels_last(x) == expected


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": [[1.0]]}, TypeError, "input must be a Tensor, not list"),
        ({"weight": None}, TypeError, "weight must be a Tensor"),
        ({"input": torch.ones(4, 4)}, ValueError, r"has shape \(4, 4\)"),
        ({"weight": torch.ones(2, 2, 2)}, ValueError, r"has shape \(2, 2, 2\)"),
        ({"weight": torch.ones(3, 3, 2, 2)}, ValueError, "has 2 channels"),
        ({"bias": torch.ones(2, device="meta")}, ValueError, "bias is on meta, and input on cpu"),
        ({"bias": torch.ones(2).double()}, TypeError, "bias is float64"),
        ({"bias": torch.ones(3)}, ValueError, r"bias \(3,\) must have a value for each of 2"),
        ({"input": torch.ones(1, 2, 4, 4).to_sparse()}, TypeError, "input must be a plain strided"),
        (dict.fromkeys(["input", "weight"], torch.ones(2, 2, 2, 2).long()), TypeError, "is int64"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": 1.0}, TypeError, "stride takes integers"),
        ({"precision": "half"}, ValueError, "precision must be one of"),
    ],
)
@pytest.mark.parametrize("function", [dualk.torch.conv2d, dualk.torch.conv_transpose2d])
def test_refusals(on_numpy, function, change, error, message):
    operands = {"input": torch.ones(1, 2, 4, 4), "weight": torch.ones(2, 2, 2, 2)}
    function(**operands)
    with pytest.raises(error, match=message):
        function(**operands | change)


def test_refusals_in_one_dimension(on_numpy):
    x, w = torch.ones(1, 2, 4), torch.ones(2, 2, 2)
    with pytest.raises(ValueError, match=r"stride must be one value, not \(1, 1\)"):
        dualk.torch.conv1d(x, w, stride=(1, 1))
    with pytest.raises(ValueError, match=r"input must be \(N, C, L\) or \(C, L\)"):
        dualk.torch.conv1d(x[None], w)
    with pytest.raises(ValueError, match="weight must have three axes"):
        dualk.torch.conv_transpose1d(x, w[None])
    with pytest.raises(TypeError, match="output_padding takes integers"):
        dualk.torch.conv_transpose1d(x, w, output_padding=None)


def test_digits_follow_the_loss_curve_of_pytorch(home):
    pytest.importorskip("sklearn")
    theirs, ours = digits.compare(epochs=3, device=home)
    assert ours.losses == pytest.approx(theirs.losses, rel=0.01)
    assert ours.accuracy > 0.9
