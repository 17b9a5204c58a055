"""PyTorch's `conv2d` and `Conv2d`, on dualk's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualk import ops
from dualk.ops.convolution.conv2d_backward import Gradients
from dualk.ops.convolution.layer import checked_layer

__all__ = ["Conv2d", "conv2d", "convert"]

Lengths = int | Sequence[int]


# Dynamo would trace into the planners, and turn their NumPy into PyTorch.
@torch.compiler.disable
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
    if not (input.is_cuda or input.is_cpu):
        raise TypeError(f"input must be on the CPU or a CUDA device, not on {input.device}")
    options = _Options(_frozen(stride), _frozen(padding), _frozen(dilation), groups, precision)
    if input.ndim == 3:
        return _Convolve.apply(*_autocast(input[None], weight, bias), options)[0]
    return _Convolve.apply(*_autocast(input, weight, bias), options)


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


class _Options(NamedTuple):
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    precision: str


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, options: _Options) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.options = options
        shape = _output_shape(x.shape, w.shape, options)
        y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_memory_format(x, w))
        return ops.conv2d(x, w, bias, out=y, **options._asdict())

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        differentiate = _Differentiate.apply if torch.is_grad_enabled() else _gradients
        (x, w), wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
        return *differentiate(grad_y, x, w, wanted, ctx.options), None


class _Differentiate(torch.autograd.Function):
    """The gradients are bilinear, so their own gradients are convolutions again."""

    @staticmethod
    def forward(
        ctx: Any, grad_y: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, ...], options: _Options
    ) -> tuple[Tensor | None, ...]:
        ctx.save_for_backward(grad_y, x, w)
        ctx.options = options
        return _gradients(grad_y, x, w, wanted, options)

    @staticmethod
    def backward(
        ctx: Any, along_x: Tensor | None, along_w: Tensor | None, along_bias: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        grad_y, x, w = ctx.saved_tensors
        along_x = torch.zeros_like(x) if along_x is None else along_x
        along_w = torch.zeros_like(w) if along_w is None else along_w
        of_grad_y = _Convolve.apply(along_x, w, along_bias, ctx.options)
        of_grad_y = of_grad_y + _Convolve.apply(x, along_w, None, ctx.options)
        wanted = *ctx.needs_input_grad[1:3], False
        of_x, of_w, _ = _Differentiate.apply(grad_y, along_x, along_w, wanted, ctx.options)
        return of_grad_y, of_x, of_w, None, None


def _gradients(
    grad_y: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, ...], options: _Options
) -> tuple[Tensor | None, ...]:
    """Of x, w and bias."""
    out = (
        torch.empty_like(x) if wanted[0] else None,
        torch.empty_like(w) if wanted[1] else None,
        w.new_empty(len(w)) if wanted[2] else None,
    )
    wrt = tuple(compress(Gradients._fields, wanted))
    ops.conv2d_backward(grad_y, x, w, wrt=wrt, out=out, **options._asdict())
    return out


@lru_cache(maxsize=1024)
def _output_shape(x: torch.Size, w: torch.Size, options: _Options) -> tuple[int, ...]:
    return checked_layer(tuple(x), tuple(w), *options[:4]).y_shape


def _frozen(lengths: Any) -> Any:
    """Hashable. PyTorch also takes a sequence of one value for both axes."""
    if isinstance(lengths, tuple | list):
        return lengths[0] if len(lengths) == 1 else tuple(lengths)
    return lengths


def _autocast(*tensors: Any) -> Sequence[Tensor | None]:
    device_type = tensors[0].device.type
    if not torch.is_autocast_enabled(device_type):
        return tensors
    dtype = torch.get_autocast_dtype(device_type)
    eligible = torch.float16, torch.bfloat16, torch.float32
    return [t.to(dtype) if t is not None and t.dtype in eligible else t for t in tensors]


def _memory_format(*tensors: Tensor) -> torch.memory_format:
    """PyTorch's rule: channels last, if any operand is plainly so."""
    for tensor in tensors:
        if tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous():
            return torch.channels_last
    return torch.contiguous_format
