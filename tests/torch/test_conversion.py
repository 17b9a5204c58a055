"""dualk.torch.convert."""

import copy
import io
import pickle
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import dualk.torch
from dualk.torch import convert, kernels
from tests.torch.helpers import assert_stands_in, converted

pytestmark = [pytest.mark.usefixtures("on_numpy"), pytest.mark.filterwarnings("error::UserWarning")]
each_layer = pytest.mark.parametrize(
    "name", ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]
)


def run_on_dualk(layer, name):
    x = torch.randn(1, 2, *[5] * int(name[-2]))
    with mock.patch.object(kernels, "result", wraps=kernels.result) as result:
        layer(x)
    assert result.call_args.args[0].precision == layer.precision
    return x


@each_layer
def test_a_layer_keeps_its_state(name):
    model = nn.Sequential(nn.ReLU(), nn.Sequential(getattr(nn, name)(2, 3, 3)))
    parameters, layer = list(model.parameters()), model[1][0]
    assert convert(model, precision="tf32") is model
    assert type(layer) is getattr(dualk.torch, name)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    run_on_dualk(layer, name)
    assert repr(layer).startswith(f"dualk.torch.{name}(2, 3,")
    assert repr(layer).endswith("precision='tf32')")
    torch.save(layer, stored := io.BytesIO())
    assert torch.load(io.BytesIO(stored.getvalue()), weights_only=False).precision == "tf32"
    getattr(nn, name)(2, 3, 3).load_state_dict(layer.state_dict())
    assert convert(layer).precision == "full"


def test_pickles_find_a_layer_by_its_public_name():
    assert pickle.loads(b"cdualk.torch\nConv2d\n.") is dualk.torch.Conv2d


@each_layer
def test_a_lazy_layer_runs_on_dualk_from_its_first_call(name):
    layer = convert(getattr(nn, f"Lazy{name}")(3, 3), precision="tf32")
    run_on_dualk(layer, name)
    assert type(layer) is getattr(dualk.torch, name)
    assert layer.in_channels == 2


@each_layer
def test_a_parametrized_layer(name):
    layer = parametrizations.weight_norm(getattr(nn, name)(2, 3, 3))
    ours = converted(layer)
    assert not isinstance(layer, getattr(dualk.torch, name))
    assert repr(ours).startswith(f"dualk.torch.Parametrized{name}(")
    x = run_on_dualk(convert(ours), name)
    assert_stands_in(layer, x, ours=copy.deepcopy(ours))
    assert type(parametrize.remove_parametrizations(ours, "weight")) is getattr(dualk.torch, name)
    torch.testing.assert_close(ours(x), layer(x))


class Custom(nn.Conv2d):
    pass


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_each_convolution_that_is_left_gets_a_warning():
    layers = (
        nn.Conv2d(1, 1, 1),
        Custom(1, 1, 1),
        nn.Conv3d(1, 1, 1),
        torch.jit.script(nn.Conv1d(1, 1, 1)),
    )
    model, kinds = nn.Sequential(nn.Sequential(*layers), nn.Linear(1, 1)), [*map(type, layers)]
    with pytest.raises(UserWarning):
        convert(model)
    assert [*map(type, layers)] == kinds
    with pytest.warns(UserWarning) as caught:
        convert(model)
    assert [str(each.message) for each in caught] == [
        "dualk leaves 0.1 to PyTorch: Custom is a subclass, which may compute something else",
        "dualk leaves 0.2 to PyTorch: dualk has no Conv3d",
        "dualk leaves 0.3 to PyTorch: it is compiled to TorchScript",
    ]
    assert [*map(type, layers)] == [dualk.torch.Conv2d, *kinds[1:]]


def test_arguments_are_checked_at_once():
    layer = nn.Conv2d(1, 1, 1)
    with pytest.raises(ValueError, match="precision must be one of"):
        convert(layer, precision="half")
    assert type(layer) is nn.Conv2d
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, not list"):
        convert([layer])
    with pytest.raises(ValueError, match="precision must be one of"):
        dualk.torch.Conv1d(1, 1, 1, precision="half")
