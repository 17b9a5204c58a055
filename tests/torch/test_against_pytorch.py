"""What others have made: PyTorch's samples of its convolutions, and a pretrained network."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from tests.helpers.subprocesses import run_python
from tests.torch.helpers import converted


def assert_samples_pass(*arguments):
    pytest.importorskip("expecttest", reason="PyTorch's samples need it")
    counts = dict(map(str.split, run_python("-m", "tests.torch.opinfo", *arguments).splitlines()))
    assert len(counts) == 4
    assert all(int(count) >= 4 for count in counts.values())


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("complex128", marks=pytest.mark.thorough)]
)
def test_opinfo_samples(on_numpy, dtype):
    assert_samples_pass("cpu", dtype)


@pytest.mark.thorough
def test_opinfo_samples_on_the_kernels(home):
    assert_samples_pass(home, "float64")


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.conv1 = nn.Conv2d(channels, filters, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(filters), nn.BatchNorm2d(filters)
        shortcut = nn.Conv2d(channels, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18():
    """With the names of timm's, which itself would need torchvision."""
    layers = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "pool1": nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        **{
            f"layer{number}": nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for number, width in enumerate([64, 128, 256, 512], 1)
        },
        "pool2": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        "fc": nn.Linear(512, 1000),
    }
    return nn.Sequential(OrderedDict(layers))


def test_the_logits_of_a_pretrained_network(home):
    hub, weights = map(pytest.importorskip, ["huggingface_hub", "safetensors.torch"])
    datasets = pytest.importorskip("sklearn.datasets")
    try:
        file = hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the network cannot be downloaded: {error}")
    model = resnet18().eval()
    model.load_state_dict(weights.load_file(file))
    photo = torch.tensor(datasets.load_sample_image("flower.jpg")[::2, 106:534:2].copy())
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    image = ((photo / 255 - mean) / deviation).permute(2, 0, 1)[None].to(home)
    with torch.no_grad():
        actual, expected = converted(model).to(home)(image), model.to(home)(image)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
