"""dualk.torch against PyTorch's own convolution."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")

import dualk.torch  # noqa: E402
from examples import digits  # noqa: E402

F = torch.nn.functional


@pytest.fixture
def home(accelerator, monkeypatch):
    """Where tensors live so that the accelerator convolves them."""
    if accelerator.kind == "simulator":
        pytest.skip("too slow for a simulator")
    if accelerator.backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    monkeypatch.setenv("DUALK_DEVICE", accelerator.name)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    return torch.device(accelerator.name if accelerator.backend == "cuda" else "cpu")


@pytest.fixture
def on_numpy(monkeypatch):
    """For what does not depend on the kernels."""
    monkeypatch.setenv("DUALK_DEVICE", "numpy")
    torch.manual_seed(0)


def output_and_gradients(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y.sin().sum(), (x, *layer.parameters()))


def assert_stands_in(layer, x, tolerance=1e-4):
    ours = dualk.torch.convert(copy.deepcopy(layer))
    assert type(ours) is dualk.torch.Conv2d
    pairs = zip(output_and_gradients(ours, x), output_and_gradients(layer, x), strict=True)
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_layer(home, memory_format):
    layer = torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, device=home)
    x = torch.randn(3, 4, 9, 8, device=home).contiguous(memory_format=memory_format)
    assert_stands_in(layer, x)
    assert dualk.torch.conv2d(x, layer.weight).is_contiguous(memory_format=memory_format)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("batch", [(), (0,), (2,)])
@pytest.mark.parametrize("padding", ["same", "valid", (1, 2)])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
def test_padding_and_batches(on_numpy, batch, padding, mode):
    options = {"padding": padding, "padding_mode": mode, "dilation": (1, 2), "groups": 2}
    layer = torch.nn.Conv2d(4, 6, (2, 3), bias=mode == "zeros", **options)
    assert_stands_in(layer, torch.randn(*batch, 4, 7, 8))


def test_first_and_second_derivatives(home):
    shapes = (1, 2, 4, 3), (2, 2, 2, 2), (2,)
    operands = [torch.randn(s, dtype=torch.float64, device=home).requires_grad_() for s in shapes]

    def convolve(*operands):
        return dualk.torch.conv2d(*operands, stride=[2], padding=(1, 0))

    assert torch.autograd.gradcheck(convolve, operands)
    assert torch.autograd.gradgradcheck(convolve, operands)


def test_a_gradient_penalty_on_the_input_alone(on_numpy):
    def penalty_gradient(convolve):
        (slope,) = torch.autograd.grad(convolve(x, w).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), w)

    x, w = torch.randn(2, 2, 5, 5).requires_grad_(), torch.randn(3, 2, 3, 3).requires_grad_()
    expected = penalty_gradient(F.conv2d)
    torch.testing.assert_close(penalty_gradient(dualk.torch.conv2d), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(home, dtype):
    layer, x = (
        torch.nn.Conv2d(2, 2, 3, padding=1, device=home),
        torch.randn(1, 2, 5, 4, device=home),
    )
    with torch.autocast(home.type, dtype):
        assert_stands_in(layer, x, tolerance=8 * torch.finfo(dtype).eps)
        assert dualk.torch.conv2d(x, layer.weight).dtype == dtype
        assert dualk.torch.conv2d(x.double(), layer.weight.double()).dtype == torch.float64


def test_on_a_side_stream(home):
    if home.type != "cuda":
        pytest.skip("only CUDA has streams")
    layer = torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, device=home)
    late = torch.zeros(3, 4, 9, 8, device=home)
    ours = dualk.torch.convert(copy.deepcopy(layer))
    output_and_gradients(ours, late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        late.normal_()
        actual, expected = output_and_gradients(ours, late), output_and_gradients(layer, late)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_in_a_compiled_model(on_numpy):
    layer, x = torch.nn.Conv2d(2, 2, 3), torch.randn(1, 2, 4, 4)
    compiled = torch.compile(dualk.torch.convert(copy.deepcopy(layer)), backend="eager")
    torch.testing.assert_close(output_and_gradients(compiled, x), output_and_gradients(layer, x))


def test_converting_keeps_parameters_and_spares_subclasses(on_numpy):
    class Custom(torch.nn.Conv2d):
        pass

    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.Sequential(Custom(2, 2, 1)))
    parameters = list(model.parameters())
    assert dualk.torch.convert(model, precision="tf32") is model
    assert (type(model[0]), type(model[1][0])) == (dualk.torch.Conv2d, Custom)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.save(model[0], stored := io.BytesIO())
    assert torch.load(io.BytesIO(stored.getvalue()), weights_only=False).precision == "tf32"
    torch.nn.Conv2d(1, 2, 3).load_state_dict(dualk.torch.Conv2d(1, 2, 3).state_dict())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": [[1.0]]}, TypeError, "input must be a Tensor, not list"),
        ({"weight": None}, TypeError, "weight must be a Tensor"),
        ({"input": torch.ones(4, 4)}, ValueError, r"has shape \(4, 4\)"),
        ({"weight": torch.ones(1, 3, 2, 2)}, ValueError, "has 2 channels"),
        ({"bias": torch.ones(1, device="meta")}, ValueError, "bias is on meta, and input on cpu"),
        ({"bias": torch.ones(1).double()}, TypeError, "bias is float64"),
        (
            {name: torch.ones(1, 2, 2, 2, device="meta") for name in ("input", "weight")},
            TypeError,
            "input must be on the CPU or a CUDA device",
        ),
        ({"precision": "half"}, ValueError, "precision must be one of"),
    ],
)
def test_refusals(on_numpy, change, error, message):
    operands = {"input": torch.ones(1, 2, 4, 4), "weight": torch.ones(1, 2, 2, 2)}
    with pytest.raises(error, match=message):
        dualk.torch.conv2d(**operands | change)


def test_digits_follow_the_loss_curve_of_pytorch(home):
    pytest.importorskip("sklearn")
    theirs, ours = digits.compare(epochs=3, device=home)
    assert ours.losses == pytest.approx(theirs.losses, rel=0.01)
    assert ours.accuracy > 0.9
