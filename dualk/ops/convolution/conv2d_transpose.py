"""conv2d_transpose: conv2d's input gradient as a layer, with a bias and an activation."""

from __future__ import annotations

from typing import Unpack, overload

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.hints import ArrayLike, Output
from dualk.ops.convolution.conv2d import convolution_op
from dualk.ops.convolution.layer import (
    Activation,
    Lengths,
    Options,
    Padding,
    Precision,
    checked_transposed_layer,
)
from dualk.runtime.discovery import DeviceLike


class _Options(Options, total=False):
    output_padding: Lengths


@overload
def conv2d_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: Output,
    **options: Unpack[_Options],
) -> Output: ...
@overload
def conv2d_transpose(
    x: Array,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Array: ...
@overload
def conv2d_transpose(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> np.ndarray: ...
@overload
def conv2d_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: None = None,
    **options: Unpack[_Options],
) -> Array | np.ndarray: ...
def conv2d_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Lengths = 1,
    padding: Padding = 0,
    output_padding: Lengths = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    activation: Activation = None,
    precision: Precision = "full",
    out: ArrayLike | None = None,
    device: DeviceLike = None,
    variant: str | None = None,
) -> object:
    """A transposed convolution: each pixel adds its multiple of the filters to the result.

    Parameters
    ----------
    x : array, shape (N, C, H, W)
    w : array, shape (C, K / groups, R, S)
    bias : array, shape (K,), optional
    stride : int or pair of int, default 1
        How far apart the pixels of `x` fall in the result.
    padding : int, pair of int, pair of (before, after) pairs, "valid" or "same", default 0
        The cells that are cut from the result's borders. "same" leaves `stride` times x's size.
    output_padding : int or pair of int, default 0
        The cells by which the result is longer at its bottom and right.
    dilation, groups, activation, precision, out, device, variant
        As in `conv2d`.

    Returns
    -------
    out : array, shape (N, K, P, Q)
        A NumPy array if all the operands are on the host.

    Examples
    --------
    >>> ops.conv2d_transpose(np.ones((1, 1, 1, 2)), np.ones((1, 1, 1, 3)), stride=2)
    array([[[[1., 1., 2., 1., 1.]]]])
    """
    return CONV2D_TRANSPOSE.run(
        x, w, bias, stride, padding, output_padding, dilation, groups,
        activation, precision, out, device, variant,
    )  # fmt: skip


CONV2D_TRANSPOSE = convolution_op(conv2d_transpose, checked_transposed_layer)
