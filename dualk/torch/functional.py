"""The four convolutions of `torch.nn.functional`: their arguments, and the choice of a path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_variadic

from dualk.torch import eager
from dualk.torch.library import call_op
from dualk.torch.options import Options, convolution_for, for_one_row

Lengths = int | Sequence[int]


def conv1d(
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
    """A 1-D convolution, in place of `torch.nn.functional.conv1d`.

    Parameters
    ----------
    input, weight, bias, stride, padding, dilation, groups
        As in PyTorch.
    precision : {"full", "tf32"}, default "full"
        As in `conv2d`.
    """
    options = stride, padding, None, dilation, groups, precision
    return convolve(conv1d, 1, input, weight, bias, options)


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
    """A 2-D convolution, in place of `torch.nn.functional.conv2d`.

    Parameters
    ----------
    input, weight, bias, stride, padding, dilation, groups
        As in PyTorch.
    precision : {"full", "tf32"}, default "full"
        TF32 is used only if this says so, whatever PyTorch's own settings are.
    """
    options = stride, padding, None, dilation, groups, precision
    return convolve(conv2d, 2, input, weight, bias, options)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    groups: int = 1,
    dilation: Lengths = 1,
    *,
    precision: str = "full",
) -> Tensor:
    """A 1-D transposed convolution, in place of `torch.nn.functional.conv_transpose1d`.

    Parameters
    ----------
    input, weight, bias, stride, padding, output_padding, groups, dilation
        As in PyTorch.
    precision : {"full", "tf32"}, default "full"
        As in `conv2d`.
    """
    options = stride, padding, _given(output_padding), dilation, groups, precision
    return convolve(conv_transpose1d, 1, input, weight, bias, options)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    groups: int = 1,
    dilation: Lengths = 1,
    *,
    precision: str = "full",
) -> Tensor:
    """A 2-D transposed convolution, in place of `torch.nn.functional.conv_transpose2d`.

    Parameters
    ----------
    input, weight, bias, stride, padding, output_padding, groups, dilation
        As in PyTorch.
    precision : {"full", "tf32"}, default "full"
        As in `conv2d`.
    """
    options = stride, padding, _given(output_padding), dilation, groups, precision
    return convolve(conv_transpose2d, 2, input, weight, bias, options)


def _given(output_padding: Lengths) -> Lengths:
    if output_padding is None:
        raise TypeError("output_padding takes integers, not None")
    return output_padding


def convolve(
    function: Callable[..., Tensor],
    spatial_axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: Options,
) -> Tensor:
    """A call of one of the four."""
    if not (is_compiling := is_dynamo_compiling()):
        if has_torch_function_variadic(input, weight, bias):
            return _overridden(function, (input, weight, bias), options)
        if spatial_axes == 2 and (y := eager.repeat(input, weight, bias, options)) is not None:
            return y
    if not isinstance(input, Tensor):
        raise TypeError(f"input must be a Tensor, not {type(input).__name__}")
    if not isinstance(weight, Tensor):
        raise TypeError(f"weight must be a Tensor, not {type(weight).__name__}")
    if bias is not None and not isinstance(bias, Tensor):
        raise TypeError(f"bias must be a Tensor, not {type(bias).__name__}")
    if spatial_axes == 2 and input.ndim == 4:
        is_lean = not is_compiling and eager.are_plain(input, weight, bias)
        return (eager.convolve if is_lean else _through_ops)(input, weight, bias, options)
    if input.ndim == spatial_axes + 1:
        return convolve(function, spatial_axes, input.unsqueeze(0), weight, bias, options).squeeze(
            0
        )
    if input.ndim != spatial_axes + 2:
        axes = "C, L" if spatial_axes == 1 else "C, H, W"
        raise ValueError(f"input must be (N, {axes}) or ({axes}), and has shape {(*input.shape,)}")
    if weight.ndim != 3:
        raise ValueError(f"weight must have three axes, and has shape {(*weight.shape,)}")
    # As in PyTorch, the result is contiguous whatever the operands are.
    row, filters = input.contiguous().unsqueeze(2), weight.contiguous().unsqueeze(2)
    return convolve(conv2d, 2, row, filters, bias, for_one_row(options)).squeeze(2)


def _overridden(
    function: Callable[..., Tensor], tensors: tuple[Any, ...], options: Options
) -> Tensor:
    """Pass the call to a `__torch_function__`: a subclass's, a mode's or a tracer's."""
    names = "stride", "padding", "output_padding", "dilation", "groups", "precision"
    named = dict(zip(names, options, strict=True))
    if named["output_padding"] is None:
        del named["output_padding"]
    result: Tensor = handle_torch_function(function, tensors, *tensors, **named)
    return result


def _through_ops(input: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    """A convolution of a batch of images, by the custom ops."""
    for name, tensor in ("input", input), ("weight", weight), ("bias", bias):
        if tensor is not None and (tensor.layout != torch.strided or tensor.is_nested):
            raise TypeError(f"{name} must be a plain strided tensor")
    by_op = partial(call_op, convolution_for(input, weight, options))
    if not all(each is None or each.is_complex() for each in (input, weight, bias)):
        return by_op(input, weight, bias)
    real, imag = (None, None) if bias is None else (bias.real, bias.imag)
    return torch.complex(
        by_op(input.real, weight.real, real) - by_op(input.imag, weight.imag, None),
        by_op(input.real, weight.imag, imag) + by_op(input.imag, weight.real, None),
    )
