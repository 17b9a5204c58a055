"""PyTorch's `conv2d` and `Conv2d`, on dualk's kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
@torch.compiler.disable  # type: ignore[untyped-decorator]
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
    """A 2-D convolution with autograd, in place of `torch.nn.functional.conv2d`.

    Parameters
    ----------
    input, weight, bias, stride, padding, dilation, groups
        As in PyTorch.
    precision : {"full", "tf32"}, default "full"
        TF32 is used only if this says so, whatever PyTorch's own settings are.
    """
    for name, tensor in ("input", input), ("weight", weight), ("bias", bias):
        if not isinstance(tensor, Tensor) and (name != "bias" or tensor is not None):
            raise TypeError(f"{name} must be a Tensor, not {type(tensor).__name__}")
        if tensor is not None and tensor.device != input.device:
            raise ValueError(f"{name} is on {tensor.device}, and input on {input.device}")
    if not (input.is_cuda or input.is_cpu):
        raise TypeError(f"input must be on the CPU or a CUDA device, not on {input.device}")
    options = _Options(_frozen(stride), _frozen(padding), _frozen(dilation), groups, precision)
    if input.ndim == 3:
        return _convolve(*_autocast(input[None], weight, bias), options)[0]
    return _convolve(*_autocast(input, weight, bias), options)


class Conv2d(torch.nn.Conv2d):
    """A layer like `torch.nn.Conv2d`, with the same arguments and state, and a `precision`."""

    def __init__(self, *args: Any, precision: str = "full", **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.precision = precision

    def forward(self, input: Tensor) -> Tensor:
        padding: Lengths | str = self.padding
        if self.padding_mode != "zeros":
            margins, padding = self._reversed_padding_repeated_twice, 0
            input = torch.nn.functional.pad(input, margins, self.padding_mode)
        geometry = self.stride, padding, self.dilation, self.groups
        # Nothing may follow this call, or torch.compile would resume tracing with its result.
        return conv2d(input, self.weight, self.bias, *geometry, precision=self.precision)  # type: ignore[no-any-return]


def convert(model: torch.nn.Module, *, precision: str = "full") -> torch.nn.Module:
    """Turn each plain `torch.nn.Conv2d` of a model into a `Conv2d`.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed in place, keeps its parameters, and is returned.
    precision : {"full", "tf32"}, default "full"
    """
    for module in model.modules():
        if type(module) in (torch.nn.Conv2d, Conv2d):
            module.__class__, vars(module)["precision"] = Conv2d, precision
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
        differentiate = _differentiate if torch.is_grad_enabled() else _gradients
        (x, w), wanted = ctx.saved_tensors, ctx.needs_input_grad[:3]
        return *differentiate(grad_y, x, w, wanted, ctx.options), None


class _Differentiate(torch.autograd.Function):
    """The gradients as a function. They are bilinear, so their own are convolutions again."""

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
        of_grad_y = _convolve(along_x, w, along_bias, ctx.options)
        of_grad_y = of_grad_y + _convolve(x, along_w, None, ctx.options)
        wanted = *ctx.needs_input_grad[1:3], False
        of_x, of_w, _ = _differentiate(grad_y, along_x, along_w, wanted, ctx.options)
        return of_grad_y, of_x, of_w, None, None


_convolve: Callable[..., Tensor] = _Convolve.apply
_differentiate: Callable[..., tuple[Tensor | None, ...]] = _Differentiate.apply


def _gradients(
    grad_y: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, ...], options: _Options
) -> tuple[Tensor | None, ...]:
    """The gradients of x, w and bias."""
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
    """Lengths that can be hashed. PyTorch also takes a sequence of one value for both axes."""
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
    """The output's format, by PyTorch's rule: channels last, if any operand is plainly so."""
    for tensor in tensors:
        if tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous():
            return torch.channels_last
    return torch.contiguous_format
