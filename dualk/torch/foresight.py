"""Planning the calls that are likely to come, so that helpers compile their kernels meanwhile.

Only a cold cache pays for it. A wrong guess costs a spare core some seconds, and changes no result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from dualk.torch import kernels
from dualk.torch.convolution import is_channels_last
from dualk.torch.options import Options
from dualk.torch.steps import Steps, plan_ahead

converted: WeakSet[nn.Module] = WeakSet()
"""The models whose layers are known."""

_MOST_GUESSES = 12
"""After each compile. A pooling layer spoils those that lie beyond it."""


def foresee(
    forward: Callable[..., Steps], options: Options, tensors: Sequence[Tensor], has_compiled: bool
) -> None:
    """Plan what follows a layer's first forward pass: the next layers, and its backward pass."""
    wanted = tuple(each.requires_grad for each in tensors)
    input, weight, *bias = (each.detach() for each in tensors)
    # Those calls may never come. One that does says what is wrong.
    with suppress(TypeError, ValueError, MemoryError, torch.OutOfMemoryError):
        # A gradient mostly lies as its result does.
        (result,) = forward(options, input, weight, *bias).outputs
        if torch.is_grad_enabled() and any(wanted):
            plan_ahead(kernels.backward((options, wanted), result, input, weight))
        if has_compiled:
            _plan_layers(forward, _layers_after(tensors[1]), input, result)


def _layers_after(weight: Tensor) -> list[Any]:
    """Those that follow the layer with this weight, in its model's order."""
    for model in [*converted]:
        layers: list[Any] = [*filter(_is_predictable, model.modules())]
        for index, layer in enumerate(layers):
            if layer.weight is weight:
                return layers[index + 1 :]
    return []


def _is_predictable(module: nn.Module) -> bool:
    """Whether it is a 2-D layer of dualk's, with a weight that is neither lazy nor computed."""
    is_ours = isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and hasattr(module, "precision")
    return is_ours and type(module._parameters.get("weight")) is nn.Parameter


def _plan_layers(
    forward: Callable[..., Steps], layers: list[Any], input: Tensor, result: Tensor
) -> None:
    """A layer's images are guessed to be the last that had its channels, or else the very last."""
    order = torch.channels_last if is_channels_last(result) else torch.contiguous_format
    new = partial(torch.empty, dtype=result.dtype, device=result.device, memory_format=order)
    sizes = {each.shape[1]: each.shape[2:] for each in (input, result)}
    last, planned = result.shape[2:], set[Any]()
    for layer in layers:
        images = new((len(result), layer.in_channels, *sizes.get(layer.in_channels, last)))
        extra = layer.output_padding if layer.transposed else None
        options = layer.stride, layer.padding, extra, layer.dilation, layer.groups, layer.precision
        parameters = (layer._parameters.get(name) for name in ("weight", "bias"))
        steps = forward(options, images, *(p.detach() for p in parameters if p is not None))
        sizes[layer.out_channels] = last = steps.outputs[0].shape[2:]
        if (kind := (images.shape, layer.weight.shape, options)) not in planned:
            planned.add(kind)
            plan_ahead(steps)
        if len(planned) == _MOST_GUESSES:
            return
