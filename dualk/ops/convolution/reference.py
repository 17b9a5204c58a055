"""Convolution and its gradients in float64: a matrix product for each tap of the filters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualk.arrays import dtypes
from dualk.ops.convolution.layer import Layer


def forward(layer: Layer, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    images, filters = _by_pixel(layer, x), _by_tap(layer, w)
    y = np.zeros((layer.groups, layer.batch, *layer.output, layer.filters))
    for tap, outputs, inputs in _taps(layer):
        y[outputs] += (_matrices(images[inputs]) @ filters[tap].mT).reshape(y[outputs].shape)
    return _by_channel(y)


def input_gradient(layer: Layer, grad_y: np.ndarray, w: np.ndarray) -> np.ndarray:
    upstream, filters = _by_pixel(layer, grad_y), _by_tap(layer, w)
    x = np.zeros((layer.groups, layer.batch, *layer.image, layer.channels))
    for tap, outputs, inputs in _taps(layer):
        x[inputs] += (_matrices(upstream[outputs]) @ filters[tap]).reshape(x[inputs].shape)
    return _by_channel(x)


def weight_gradient(layer: Layer, grad_y: np.ndarray, x: np.ndarray) -> np.ndarray:
    upstream, images = _by_pixel(layer, grad_y), _by_pixel(layer, x)
    w = np.zeros((*layer.taps, layer.groups, layer.filters, layer.channels))
    for tap, outputs, inputs in _taps(layer):
        w[tap] = _matrices(upstream[outputs]).mT @ _matrices(images[inputs])
    return w.reshape(*layer.taps, layer.y_shape[1], layer.channels).transpose(2, 3, 0, 1)


def activate(activation: str | None, z: np.ndarray) -> np.ndarray:
    if activation == "relu":
        return np.asarray(np.maximum(z, 0))
    if activation == "sigmoid":
        return np.asarray(1 / (1 + np.exp(-z)))
    return np.tanh(z) if activation == "tanh" else z


def before_activation(activation: str | None, grad_y: np.ndarray, y: Any) -> np.ndarray:
    """The gradient of the activation's input, from that of its output `y`."""
    grad_y = grad_y.astype(np.float64)
    if activation is None:
        return grad_y
    y = y.astype(np.float64)
    if activation == "relu":
        return np.where(y <= 0, 0, grad_y)
    return np.asarray(grad_y * (1 - y) * (1 + y if activation == "tanh" else y))


def with_spread(magnitude: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """With 1,000 outputs or more, accuracy is that of the whole, and errors may spread evenly."""
    if sums.size < 1000:
        return magnitude
    return np.asarray(magnitude + np.sqrt(np.mean(np.where(np.isfinite(sums), sums, 0) ** 2)))


def allowed_error(
    dtype: np.dtype, precision: str, magnitude: np.ndarray, result: np.ndarray
) -> np.ndarray:
    """For sums whose absolute terms add up to `magnitude`, and which are stored as `result`."""
    relative = 1e-14 if dtype == np.float64 else 2e-6
    if precision == "tf32" and dtype == np.float32:
        relative = 2e-3
    limits = dtypes.float_limits(dtype)
    # An activation is good to a few units in the last place of the type that it is computed in.
    units = 1 if dtype in dtypes.NARROW_FLOATS else 4
    rounding = units * float(limits.eps) * np.abs(result) + float(limits.smallest_subnormal)
    return np.asarray(relative * magnitude + rounding)


def _by_pixel(layer: Layer, array: np.ndarray) -> np.ndarray:
    """(group, image, row, column, channel)"""
    batch, channels, *size = array.shape
    grouped = array.reshape(batch, layer.groups, channels // layer.groups, *size)
    return np.ascontiguousarray(grouped.transpose(1, 0, 3, 4, 2), np.float64)


def _by_channel(array: np.ndarray) -> np.ndarray:
    groups, batch, *size, channels = array.shape
    return array.transpose(1, 0, 4, 2, 3).reshape(batch, groups * channels, *size)


def _by_tap(layer: Layer, w: np.ndarray) -> np.ndarray:
    """(row, column, group, filter, channel)"""
    grouped = w.reshape(layer.groups, layer.filters, layer.channels, *layer.taps)
    return np.ascontiguousarray(grouped.transpose(3, 4, 0, 1, 2), np.float64)


def _matrices(array: np.ndarray) -> np.ndarray:
    groups, batch, rows, columns, channels = array.shape
    return array.reshape(groups, batch * rows * columns, channels)


def _taps(layer: Layer) -> Iterator[tuple[Any, Any, Any]]:
    """Each tap, the outputs at which it falls on the image, and the pixels under it there."""
    every = slice(None), slice(None)
    for down, across in itertools.product(_axis_taps(layer, 0), _axis_taps(layer, 1)):
        tap, outputs, inputs = zip(down, across, strict=True)
        yield tap, every + outputs, every + inputs


def _axis_taps(layer: Layer, axis: int) -> Iterator[tuple[int, slice, slice]]:
    stride = layer.stride[axis]
    for tap in range(layer.taps[axis]):
        shift = tap * layer.dilation[axis] - layer.padding[axis]
        first = max(-(shift // stride), 0)
        last = min((layer.image[axis] - 1 - shift) // stride, layer.output[axis] - 1)
        if first <= last:
            pixels = slice(first * stride + shift, last * stride + shift + 1, stride)
            yield tap, slice(first, last + 1), pixels
