"""What the tests of dualk.torch share."""

import copy

import torch
from torch import nn

import dualk.torch


def converted(model):
    return dualk.torch.convert(copy.deepcopy(model))


def output_and_gradients(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y.sin().sum().real, (x, *layer.parameters()))


def assert_stands_in(layer, x, tolerance=1e-4, ours=None):
    ours = converted(layer) if ours is None else ours
    actual, expected = output_and_gradients(ours, x), output_and_gradients(layer, x)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def down_and_up(**factory):
    """A strided layer with groups, and a transposed one. It takes images of four channels."""
    return nn.Sequential(
        nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2, **factory),
        nn.Tanh(),
        nn.ConvTranspose2d(6, 2, (2, 3), stride=2, output_padding=(1, 0), groups=2, **factory),
    )


def ops_in(graph_module):
    """The names of the convolutions that a traced graph calls."""
    return [str(node.target) for node in graph_module.graph.nodes if "conv" in str(node.target)]
