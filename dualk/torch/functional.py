"""The four convolutions of `torch.nn.functional`: their arguments, and the choice of a path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_variadic

from dualk.ops.convolution.layer import (
    PRECISIONS,
    check_choice,
    checked_layer,
    checked_transposed_layer,
)
from dualk.torch import eager
from dualk.torch.convolution import Convolution, is_channels_last
from dualk.torch.library import Rule, autocast, call_op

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
    return _call(conv1d, 1, input, weight, bias, stride, padding, None, dilation, groups, precision)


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
    return _call(conv2d, 2, input, weight, bias, stride, padding, None, dilation, groups, precision)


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
    return _call(conv_transpose1d, 1, input, weight, bias, *options)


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
    return _call(conv_transpose2d, 2, input, weight, bias, *options)


def _given(output_padding: Lengths) -> Lengths:
    if output_padding is None:
        raise TypeError("output_padding takes integers, not None")
    return output_padding


def _call(
    function: Callable[..., Tensor],
    spatial_axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *options: Any,
) -> Tensor:
    """A call of one of the four. `options` are `_describe`'s, from `stride` on."""
    is_compiling = torch.compiler.is_dynamo_compiling()
    if not is_compiling and has_torch_function_variadic(input, weight, bias):
        return _overridden(function, (input, weight, bias), options)
    if not isinstance(input, Tensor):
        raise TypeError(f"input must be a Tensor, not {type(input).__name__}")
    if not isinstance(weight, Tensor):
        raise TypeError(f"weight must be a Tensor, not {type(weight).__name__}")
    if bias is not None and not isinstance(bias, Tensor):
        raise TypeError(f"bias must be a Tensor, not {type(bias).__name__}")
    if spatial_axes == 2 and input.ndim == 4:
        return _convolve(input, weight, bias, options)
    if input.ndim == spatial_axes + 1:
        return _call(function, spatial_axes, input.unsqueeze(0), weight, bias, *options).squeeze(0)
    if input.ndim != spatial_axes + 2:
        axes = "C, L" if spatial_axes == 1 else "C, H, W"
        raise ValueError(f"input must be (N, {axes}) or ({axes}), and has shape {(*input.shape,)}")
    if weight.ndim != 3:
        raise ValueError(f"weight must have three axes, and has shape {(*weight.shape,)}")
    # As in PyTorch, the result is contiguous whatever the operands are.
    row, filters = input.contiguous().unsqueeze(2), weight.contiguous().unsqueeze(2)
    return _convolve(row, filters, bias, _for_one_row(*options)).squeeze(2)


def _overridden(
    function: Callable[..., Tensor], tensors: tuple[Any, ...], options: Sequence[Any]
) -> Tensor:
    """Pass the call to a `__torch_function__`: a subclass's, a mode's or a tracer's."""
    names = "stride", "padding", "output_padding", "dilation", "groups", "precision"
    named = dict(zip(names, options, strict=True))
    if named["output_padding"] is None:
        del named["output_padding"]
    result: Tensor = handle_torch_function(function, tensors, *tensors, **named)
    return result


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, options: Sequence[Any]) -> Tensor:
    """A convolution of a batch of images."""
    rule: Rule
    if eager.are_plain(x, w, bias):
        rule, describe = eager.convolve, _described
        if list in map(type, options):
            options = [*map(_frozen, options)]
        if torch.is_autocast_enabled(device_type := "cuda" if x.is_cuda else "cpu"):
            x, w, bias = autocast(device_type, x, w, bias)
    else:
        rule, describe = call_op, _describe
        for name, tensor in ("input", x), ("weight", w), ("bias", bias):
            if tensor is not None and (tensor.layout != torch.strided or tensor.is_nested):
                raise TypeError(f"{name} must be a plain strided tensor")
    convolution = describe(x.shape, x.stride(), w.shape, w.stride(), *options)
    if x.is_complex() and w.dtype == x.dtype and (bias is None or bias.dtype == x.dtype):
        return _convolve_complex(convolution, x, w, bias)
    return rule(convolution, x, w, bias)


def _convolve_complex(
    convolution: Convolution, x: Tensor, w: Tensor, bias: Tensor | None
) -> Tensor:
    real, imag = (None, None) if bias is None else (bias.real, bias.imag)
    return torch.complex(
        call_op(convolution, x.real, w.real, real) - call_op(convolution, x.imag, w.imag, None),
        call_op(convolution, x.real, w.imag, imag) + call_op(convolution, x.imag, w.real, None),
    )


def _describe(
    x_shape: Sequence[int],
    x_strides: Sequence[int],
    w_shape: Sequence[int],
    w_strides: Sequence[int],
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
    precision: str,
) -> Convolution:
    """Check a call's shapes and options. It is transposed unless `output_padding` is None."""
    check_choice("precision", precision, PRECISIONS)
    x, w = tuple(x_shape), tuple(w_shape)
    stride, padding, extra, dilation = map(_frozen, (stride, padding, output_padding, dilation))
    if output_padding is None:
        layer = checked_layer(x, w, stride, padding, dilation, groups)
    else:
        layer = checked_transposed_layer(x, w, stride, padding, extra, dilation, groups)
    return Convolution(
        "x" if layer.is_transposed else "y",
        layer.image if layer.is_transposed else layer.output,
        is_channels_last(x, x_strides) or is_channels_last(w, w_strides),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups,
        precision,
    )


_described: Callable[..., Convolution] = lru_cache(maxsize=4096, typed=True)(_describe)


def _frozen(option: Any) -> Any:
    """An option that can be hashed. PyTorch also takes a sequence of one value for both axes."""
    if not isinstance(option, (tuple, list)):
        return option
    return option[0] if len(option) == 1 else tuple(option)


def _for_one_row(
    stride: Any, padding: Any, output_padding: Any, dilation: Any, groups: int, precision: str
) -> tuple[Any, ...]:
    """A 1-D layer's options, as those of a 2-D layer on images of one row."""

    def pair(name: str, down: int, option: Any) -> Any:
        across = _frozen(option)
        if isinstance(across, tuple):
            raise ValueError(f"{name} must be one value, not {option!r}")
        return down, across

    return (
        pair("stride", 1, stride),
        padding if isinstance(padding, str) else pair("padding", 0, padding),
        None if output_padding is None else pair("output_padding", 0, output_padding),
        pair("dilation", 1, dilation),
        groups,
        precision,
    )
