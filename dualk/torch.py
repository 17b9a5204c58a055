"""PyTorch's `conv2d` and `Conv2d`, on dualk's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dualk import ops
from dualk.specs.conv2d_backward import Gradients
from dualk.specs.convolution.layer import checked_layer

__all__ = ["Conv2d", "conv2d", "convert"]

Lengths = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths | str = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    *,
    precision: str = "full",
) -> Tensor:
    """As `torch.nn.functional.conv2d`, but TF32 is used only with `precision="tf32"`."""
    for name, tensor in ("input", input), ("weight", weight), ("bias", bias):
        if not isinstance(tensor, Tensor) and (name != "bias" or tensor is not None):
            raise TypeError(f"{name} must be a Tensor, not {type(tensor).__name__}")
        if tensor is not None and tensor.device != input.device:
            raise ValueError(f"{name} is on {tensor.device}, and input on {input.device}")
    geometry = {
        "stride": _one_or_pair(stride),
        "padding": _one_or_pair(padding),
        "dilation": _one_or_pair(dilation),
        "groups": groups,
    }
    is_unbatched = input.ndim == 3
    operands = map(_autocast, (input[None] if is_unbatched else input, weight, bias))
    output = _Convolve.apply(*operands, geometry, precision)
    return output[0] if is_unbatched else output


class Conv2d(torch.nn.Conv2d):
    """As `torch.nn.Conv2d`, with the same parameters and state, and a `precision`."""

    def __init__(self, *args: Any, precision: str = "full", **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.precision = precision

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            margins, padding = self._reversed_padding_repeated_twice, 0
            input = torch.nn.functional.pad(input, margins, self.padding_mode)
        geometry = self.stride, padding, self.dilation, self.groups
        return conv2d(input, self.weight, self.bias, *geometry, precision=self.precision)


def convert(model: torch.nn.Module, *, precision: str = "full") -> torch.nn.Module:
    """Turn each plain `torch.nn.Conv2d` of `model` into a `Conv2d`, in place, and return it."""
    for module in model.modules():
        if type(module) in (torch.nn.Conv2d, Conv2d):
            module.__class__, module.precision = Conv2d, precision
    return model


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, geometry: dict, precision: str
    ) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.options = geometry, precision
        shape = checked_layer(tuple(x.shape), tuple(w.shape), **geometry).y_shape
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_memory_format(x, w))
        ops.conv2d(*map(_values, (x, w, bias)), **geometry, precision=precision, out=y)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[:3]
        return *_Differentiate.apply(grad_y, *ctx.saved_tensors, wanted, *ctx.options), None, None


class _Differentiate(torch.autograd.Function):
    """The gradients of x, w and bias. They are bilinear, so their own are convolutions again."""

    @staticmethod
    def forward(
        ctx: Any,
        grad_y: Tensor,
        x: Tensor,
        w: Tensor,
        wanted: tuple[bool, ...],
        geometry: dict,
        precision: str,
    ) -> tuple[Tensor | None, ...]:
        ctx.save_for_backward(grad_y, x, w)
        ctx.options = geometry, precision
        out = (
            torch.empty_like(x) if wanted[0] else None,
            torch.empty_like(w) if wanted[1] else None,
            w.new_empty(len(w)) if wanted[2] else None,
        )
        wrt = tuple(name for name, given in zip(Gradients._fields, wanted, strict=True) if given)
        operands = map(_values, (grad_y, x, w))
        ops.conv2d_backward(*operands, **geometry, precision=precision, wrt=wrt, out=out)
        return out

    @staticmethod
    def backward(
        ctx: Any, along_x: Tensor | None, along_w: Tensor | None, along_bias: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        grad_y, x, w = ctx.saved_tensors
        along_x = torch.zeros_like(x) if along_x is None else along_x
        along_w = torch.zeros_like(w) if along_w is None else along_w
        of_grad_y = _Convolve.apply(along_x, w, along_bias, *ctx.options)
        of_grad_y = of_grad_y + _Convolve.apply(x, along_w, None, *ctx.options)
        wanted = *ctx.needs_input_grad[1:3], False
        of_x, of_w, _ = _Differentiate.apply(grad_y, along_x, along_w, wanted, *ctx.options)
        return of_grad_y, of_x, of_w, None, None, None


def _one_or_pair(value: Any) -> Any:
    """PyTorch also takes a sequence of one value for both axes."""
    return value[0] if isinstance(value, tuple | list) and len(value) == 1 else value


def _autocast(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or not torch.is_autocast_enabled(tensor.device.type):
        return tensor
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if is_eligible else tensor


def _memory_format(*tensors: Tensor) -> torch.memory_format:
    """PyTorch's rule: channels last, if any operand is plainly so."""
    for tensor in tensors:
        if tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous():
            return torch.channels_last
    return torch.contiguous_format


def _values(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach()
