"""A convolution's geometry, and the checks of the arguments that describe it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import Shape
from dualk.runtime.discovery import DeviceLike

ACTIVATIONS = (None, "relu", "tanh", "sigmoid")
PRECISIONS = ("full", "tf32")
LARGEST_OPTION = 2**31 - 1
"""Of a stride, a dilation or a padding: positions must fit in 64 bits."""
CHANNELS_FIRST, CHANNELS_LAST = (0, 1, 2, 3), (0, 2, 3, 1)

Pair = tuple[int, ...]
"""Down, then across."""


Lengths = int | Sequence[int]
"""One for both axes, or a pair."""
Padding = int | Sequence[Lengths] | Literal["valid", "same"]
Activation = Literal["relu", "tanh", "sigmoid"] | None
Precision = Literal["full", "tf32"]


class Options(TypedDict, total=False):
    """The keywords that the convolutions share."""

    stride: Lengths
    padding: Padding
    dilation: Lengths
    groups: int
    activation: Activation
    precision: Precision
    device: DeviceLike
    variant: str | None


class Layer(NamedTuple):
    """The sizes of a convolution."""

    batch: int
    groups: int
    channels: int
    """In one group."""
    filters: int
    """In one group."""
    image: Pair
    taps: Pair
    output: Pair
    stride: Pair
    dilation: Pair
    padding: Pair
    """Before the image. What comes after it shows only in `output`."""
    is_transposed: bool = False
    """Whether it runs the other way: it takes what has `y_shape`, and gives images."""

    @property
    def y_shape(self) -> Shape:
        return (self.batch, self.groups * self.filters, *self.output)

    @property
    def result_shape(self) -> Shape:
        if self.is_transposed:
            return (self.batch, self.groups * self.channels, *self.image)
        return self.y_shape

    @property
    def flops(self) -> int:
        """Of the forward pass, or of the gradient of `x` or of `w`."""
        return 2 * math.prod(self.y_shape) * self.channels * math.prod(self.taps)


def checked_layer(
    x: Shape, w: Shape, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Layer:
    _check_axes(x, w, "(K, C/groups, R, S)")
    groups = _integer("groups", groups, least=1)
    if x[1] != groups * w[1]:
        raise ValueError(
            f"x {x} has {x[1]} channels, but w {w} with groups={groups} takes {groups * w[1]}"
        )
    if w[0] % groups:
        raise ValueError(f"w {w} has {w[0]} filters, which groups={groups} does not divide")
    image, taps = x[2:], w[2:]
    stride, dilation = _pair("stride", stride, least=1), _pair("dilation", dilation, least=1)
    reach = _reach(taps, dilation)
    margins = _margins(padding, image, reach, stride)
    padded = tuple(image[axis] + sum(margins[axis]) for axis in (0, 1))
    if padded[0] < reach[0] or padded[1] < reach[1]:
        raise ValueError(
            f"the filters of w {w} span {reach} with dilation {dilation}, "
            f"but the images of x {x} are only {padded} with their padding"
        )
    output = tuple((padded[axis] - reach[axis]) // stride[axis] + 1 for axis in (0, 1))
    before = tuple(margin[0] for margin in margins)
    return Layer(x[0], groups, w[1], w[0] // groups, image, taps, output, stride, dilation, before)


def checked_transposed_layer(
    x: Shape, w: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any, groups: Any
) -> Layer:
    """The layer whose input gradient is the transposed convolution of `x`."""
    _check_axes(x, w, "(C, K/groups, R, S)")
    groups = _integer("groups", groups, least=1)
    if x[1] != w[0]:
        raise ValueError(f"x {x} has {x[1]} channels, but w {w} takes {w[0]}")
    if w[0] % groups:
        raise ValueError(f"x {x} has {x[1]} channels, which groups={groups} does not divide")
    if 0 in x[2:]:
        raise ValueError(f"x {x} has images with no rows or no columns")
    stride, dilation = _pair("stride", stride, least=1), _pair("dilation", dilation, least=1)
    extra, reach = _pair("output_padding", output_padding, least=0), _reach(w[2:], dilation)
    enlarged = tuple(x[2 + axis] * stride[axis] for axis in (0, 1))
    margins = _margins(padding, enlarged, reach, stride)
    # A filter that is shorter than the stride leaves a gap at the end, which "same" keeps.
    ends = tuple(map(max, reach, stride)) if padding == "same" else reach
    image = tuple(
        enlarged[axis] - stride[axis] + ends[axis] + extra[axis] - sum(margins[axis])
        for axis in (0, 1)
    )
    if image[0] < 1 or image[1] < 1:
        raise ValueError(f"padding {padding} leaves nothing of the result of x {x} and w {w}")
    before = tuple(margin[0] for margin in margins)
    sizes = x[0], groups, w[1], w[0] // groups, image, w[2:], x[2:]
    return Layer(*sizes, stride, dilation, before, is_transposed=True)


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def order_following(*arrays: Array | None) -> Shape:
    """The order in memory of a new array: that of the first of `arrays` not to fit both."""
    for array in (array for array in arrays if array is not None):
        steps = [abs(array.strides[axis]) for axis in (2, 3) if array.shape[axis] > 1]
        if array.shape[1] > 1 and steps:
            return CHANNELS_LAST if 0 < abs(array.strides[1]) < min(steps) else CHANNELS_FIRST
    return CHANNELS_FIRST


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _check_axes(x: Shape, w: Shape, axes_of_w: str) -> None:
    if len(x) != 4:
        raise ValueError(f"x must be (N, C, H, W), and has shape {x}")
    if len(w) != 4:
        raise ValueError(f"w must be {axes_of_w}, and has shape {w}")
    if 0 in w[2:]:
        raise ValueError(f"w {w} has filters with no rows or no columns")


def _reach(taps: Pair, dilation: Pair) -> Pair:
    """The pixels from a filter's first tap to its last."""
    return tuple((taps[axis] - 1) * dilation[axis] + 1 for axis in (0, 1))


def _integer(name: str, value: Any, least: int) -> int:
    if not is_integer(value):
        raise TypeError(f"{name} takes integers, not {value!r}")
    if not least <= value <= LARGEST_OPTION:
        raise ValueError(f"{name} must be from {least} to {LARGEST_OPTION}, and is {value}")
    return int(value)


def _two(name: str, value: Any) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a pair, not {value!r}")
    return value


def _pair(name: str, value: Any, least: int) -> Pair:
    return tuple(_integer(name, item, least) for item in _two(name, value))


def _margins(padding: Any, image: Pair, reach: Pair, stride: Pair) -> list[Pair]:
    """The cells before and after the image, on each axis."""
    if not isinstance(padding, str):
        return [_pair("padding", sides, least=0) for sides in _two("padding", padding)]
    check_choice("padding, as a string,", padding, ("valid", "same"))
    if padding == "valid":
        return [(0, 0), (0, 0)]
    margins: list[Pair] = []
    for size, span, step in zip(image, reach, stride, strict=True):
        total = max((size - 1) // step * step + span - size, 0)
        margins.append((total // 2, total - total // 2))
    return margins
