"""The options of a layer as PyTorch takes them, and the convolution that they describe."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from dualk.ops.convolution.layer import (
    PRECISIONS,
    check_choice,
    checked_layer,
    checked_transposed_layer,
)
from dualk.torch.convolution import Convolution, is_channels_last

Options = tuple[Any, ...]
"""stride, padding, output_padding, dilation, groups and precision, as the user gave them. The
output padding is None unless the layer is transposed."""


def convolution_for(input: Tensor, weight: Tensor, options: Options) -> Convolution:
    """Check a 2-D layer's shapes and options."""
    stride, padding, extra, dilation = map(frozen, options[:4])
    (groups, precision), x, w = options[4:], tuple(input.shape), tuple(weight.shape)
    check_choice("precision", precision, PRECISIONS)
    if extra is None:
        layer = checked_layer(x, w, stride, padding, dilation, groups)
    else:
        layer = checked_transposed_layer(x, w, stride, padding, extra, dilation, groups)
    return Convolution(
        "x" if layer.is_transposed else "y",
        layer.image if layer.is_transposed else layer.output,
        is_channels_last(input) or is_channels_last(weight),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups,
        precision,
    )


def frozen(option: Any) -> Any:
    """An option that can be hashed. PyTorch also takes a sequence of one value for both axes."""
    if not isinstance(option, (tuple, list)):
        return option
    return option[0] if len(option) == 1 else tuple(option)


def for_one_row(options: Options) -> Options:
    """A 1-D layer's options, as those of a 2-D layer on images of one row."""

    def pair(name: str, down: int, option: Any) -> Any:
        across = frozen(option)
        if isinstance(across, tuple):
            raise ValueError(f"{name} must be one value, not {option!r}")
        return down, across

    stride, padding, output_padding, dilation, groups, precision = options
    return (
        pair("stride", 1, stride),
        padding if isinstance(padding, str) else pair("padding", 0, padding),
        None if output_padding is None else pair("output_padding", 0, output_padding),
        pair("dilation", 1, dilation),
        groups,
        precision,
    )
