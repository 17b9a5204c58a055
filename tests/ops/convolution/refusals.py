"""Calls of the convolutions that must fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dualk.testing.sampler import Sampler
from dualk.testing.samples import Refusal

_X, _W, _Y = (2, 4, 4, 4), (6, 4, 3, 3), (2, 6, 2, 2)
Arguments = Callable[[Sampler], dict[str, Any]]
Row = tuple[str, dict[str, Any] | Arguments, type[Exception], str]
"""A name, what to change in a valid call, the error, and its message."""


def _forward(s: Sampler) -> dict[str, Any]:
    return {"x": s.random(*_X), "w": s.random(*_W), "out": s.random(*_Y)}


def _backward(s: Sampler) -> dict[str, Any]:
    return _forward(s) | {"grad_y": s.random(*_Y), "out": _gradients(s)}


def _transposed(s: Sampler) -> dict[str, Any]:
    return {"x": s.random(*_Y), "w": s.random(*_W), "out": s.random(*_X)}


def _gradients(s: Sampler) -> tuple[Any, ...]:
    return s.random(*_X), s.random(*_W), s.random(_W[0])


def _refusal(valid: Arguments, row: Row) -> Refusal:
    name, change, error, message = row
    return Refusal(
        name, lambda s: valid(s) | (change(s) if callable(change) else change), error, message
    )


_SHARED: list[Row] = [
    ("three axes", lambda s: {"x": s.random(4, 4, 4)}, ValueError, r"x must be \(N, C, H, W\)"),
    ("flat filters", lambda s: {"w": s.random(6, 36)}, ValueError, r"w must be .*\(6, 36\)"),
    ("channels differ", {"groups": 2}, ValueError, r"x \(2, 4, 4, 4\) has 4 channels.* takes 8"),
    ("uneven groups", lambda s: {"w": s.random(6, 1, 3, 3), "groups": 4}, ValueError, "6 filters"),
    ("no groups", {"groups": 0}, ValueError, "groups must be from 1"),
    ("no taps", lambda s: {"w": s.random(6, 4, 0, 3)}, ValueError, "no rows or no columns"),
    ("filter too wide", {"dilation": 2, "stride": 2}, ValueError, r"span \(5, 5\).*only \(4, 4\)"),
    ("stride 0", {"stride": 0}, ValueError, "stride must be from 1"),
    ("one stride 0", {"stride": (1, 0)}, ValueError, "stride must be from 1"),
    ("huge stride", {"stride": 2**70}, ValueError, "stride must be from 1 to 2147483647"),
    ("three strides", {"stride": (1, 1, 1)}, ValueError, "stride must be one value or a pair"),
    ("float dilation", {"dilation": 1.0}, TypeError, "dilation takes integers"),
    ("negative padding", {"padding": ((0, 1), (-1, 0))}, ValueError, "padding must be from 0"),
    ("unknown padding", {"padding": "full"}, ValueError, "'valid', 'same', not 'full'"),
    ("unknown activation", {"activation": "gelu"}, ValueError, "activation must be one of"),
    ("unknown precision", {"precision": "half"}, ValueError, "precision must be one of"),
    ("mixed dtypes", lambda s: {"w": s.random(*_W, dtype="f2")}, TypeError, "w is float16, and"),
]

_FORWARD: list[Row] = [
    ("integers", lambda s: {"x": s.random(*_X, dtype="i4")}, TypeError, "x is int32; it must be"),
    ("short bias", lambda s: {"bias": s.random(5)}, ValueError, r"bias \(5,\) must have a value"),
    ("out too small", {"padding": 1}, ValueError, r"out is \(2, 6, 2, 2\), but .* \(2, 6, 4, 4\)"),
    ("narrow out", lambda s: {"out": s.random(*_Y, dtype="f2")}, TypeError, "out is float16"),
]

_BACKWARD: list[Row] = [
    ("grad_y too small", {"padding": 1}, ValueError, r"grad_y is \(2, 6, 2, 2\), but"),
    ("no y", {"activation": "relu"}, ValueError, "needs the values of y"),
    ("wrong y", lambda s: {"activation": "tanh", "y": s.random(*_X)}, ValueError, "^y is"),
    ("unknown gradient", {"wrt": ("x", "b")}, ValueError, "in wrt must be one of.*not 'b'"),
    ("shape of x", {"x": _X}, TypeError, "x is only a shape, but the gradient of w"),
    ("shape of w", {"w": _W}, TypeError, "w is only a shape, but the gradient of x"),
    ("negative shape", {"x": (2, 4, -4, 4), "wrt": "x"}, ValueError, "negative length"),
    ("beta alone", {"beta": 1, "out": None}, ValueError, "beta scales out.x"),
    ("many alphas", lambda s: {"alpha": s.random(3)}, ValueError, "alpha must be a scalar"),
    ("complex alpha", {"alpha": 1j}, TypeError, "alpha must be real"),
    ("bare out", lambda s: {"out": s.random(*_X)}, TypeError, "out must be a tuple"),
    (
        "short bias gradient",
        lambda s: {"out": (*_gradients(s)[:2], s.random(5))},
        ValueError,
        r"out.bias is \(5,\), but bias is \(6,\)",
    ),
    (
        "gradients overlap",
        lambda s: {"out": (None, w := s.random(*_W), w[:, 0, 0, 0])},
        ValueError,
        "out.bias overlaps out.w",
    ),
]

_TRANSPOSED: list[Row] = [
    ("flat filters", lambda s: {"w": s.random(6, 36)}, ValueError, r"w must be \(C, K/groups"),
    ("channels differ", lambda s: {"x": s.random(*_X)}, ValueError, "4 channels, but .* takes 6"),
    ("uneven groups", {"groups": 4}, ValueError, "6 channels, which groups=4 does not divide"),
    ("no pixels", lambda s: {"x": s.random(2, 6, 0, 2)}, ValueError, "images with no rows"),
    ("all is padding", {"padding": (0, 2)}, ValueError, r"padding \(0, 2\) leaves nothing"),
    ("negative output padding", {"output_padding": -1}, ValueError, "output_padding must be from"),
    ("bias of x", lambda s: {"bias": s.random(6)}, ValueError, r"bias \(6,\) must have a value"),
    ("out too small", {"stride": 2}, ValueError, r"out is \(2, 4, 4, 4\), but .* \(2, 4, 5, 5\)"),
]

FORWARD = [_refusal(_forward, row) for row in _SHARED + _FORWARD]
BACKWARD = [_refusal(_backward, row) for row in _SHARED + _BACKWARD]
TRANSPOSED = [_refusal(_transposed, row) for row in _TRANSPOSED]
