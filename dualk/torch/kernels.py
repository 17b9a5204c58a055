"""Convolutions of plain tensors, as calls of dualk's ops. Autograd knows nothing of them."""

from __future__ import annotations

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from dualk import ops
from dualk.torch.convolution import Convolution, check_alike
from dualk.torch.launching import OpCall, run

_GRADIENTS = "x", "w", "bias"


def compute(convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    """The result of a convolution."""
    inputs = (first, second) if bias is None else (first, second, bias)
    return run(_result_call, convolution, inputs)[0]


def gradients(
    convolution: Convolution, grad_y: Tensor, x: Tensor, w: Tensor, wanted: tuple[bool, ...]
) -> list[Tensor | None]:
    """The wanted ones of the gradients of `x`, `w` and the bias, from one plan."""
    found = iter(run(_gradients_call, (convolution, wanted), (grad_y, x, w)))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _result_call(
    convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None = None
) -> OpCall:
    out = convolution.empty_result(first, second, bias)
    if convolution.result == "y":
        x, options = _as_forward(convolution, first, second, out)
        arguments = {"x": x, "w": second, "bias": bias, "out": out, **options}
        return OpCall(ops.conv2d, arguments, ("x", "w", "bias"), {"out": out})
    if convolution.result == "x":
        options = _as_transposed(convolution, out, second, first)
        arguments = {"x": first, "w": second, "bias": bias, "out": out, **options}
        return OpCall(ops.conv2d_transpose, arguments, ("x", "w", "bias"), {"out": out})
    x, options = _as_forward(convolution, second, out, first)
    arguments = {"grad_y": first, "x": x, "w": tuple(out.shape), **options}
    arguments |= {"wrt": ("w",), "out": (None, out, None)}
    return OpCall(ops.conv2d_backward, arguments, ("grad_y", "x"), {"grad_w": out})


def _gradients_call(
    request: tuple[Convolution, tuple[bool, ...]], grad_y: Tensor, x: Tensor, w: Tensor
) -> OpCall:
    convolution, wanted = request
    check_alike({"input": x, "weight": w, "grad_output": grad_y})
    out = (
        torch.empty_like(x) if wanted[0] else None,
        torch.empty_like(w) if wanted[1] else None,
        w.new_empty(len(w)) if wanted[2] else None,
    )
    _, options = _as_forward(convolution, x, w, grad_y)
    wrt = tuple(compress(_GRADIENTS, wanted))
    arguments = {"grad_y": grad_y, "x": x, "w": w, "wrt": wrt, "out": out, **options}
    named = zip(_GRADIENTS, out, strict=True)
    outputs = {f"grad_{name}": each for name, each in named if each is not None}
    return OpCall(ops.conv2d_backward, arguments, ("grad_y", "x", "w"), outputs)


def _as_forward(
    convolution: Convolution, x: Tensor, w: Tensor, y: Tensor
) -> tuple[Tensor, dict[str, Any]]:
    """The `x` and the options for which `ops.conv2d` gives the shape of `y`.

    After a transposed layer's `output_padding`, `x` may be too long for that, and is cropped.
    """
    margins, ends = [], []
    for axis, span in enumerate(_spans(convolution, w, y)):
        # From this length of the padded image on, there would be one more output.
        too_long = span + convolution.stride[axis]
        before = min(convolution.padding[axis], too_long - 1)
        length = min(x.shape[2 + axis], too_long - 1 - before)
        is_even = span <= length + 2 * before < too_long
        margins.append(before if is_even else (before, max(span - before - length, 0)))
        ends.append(length)
    return x[:, :, : ends[0], : ends[1]], _options(convolution, tuple(margins))


def _as_transposed(convolution: Convolution, x: Tensor, w: Tensor, y: Tensor) -> dict[str, Any]:
    """The options for which `ops.conv2d_transpose` gives the shape of `x`."""
    margins, extra = [], []
    for axis, span in enumerate(_spans(convolution, w, y)):
        before = convolution.padding[axis]
        surplus = span - before - x.shape[2 + axis]
        margins.append((before, max(surplus, 0)))
        extra.append(max(-surplus, 0))
    return _options(convolution, tuple(margins)) | {"output_padding": tuple(extra)}


def _spans(convolution: Convolution, w: Tensor, y: Tensor) -> list[int]:
    """The rows and the columns of the padded image that the outputs cover."""
    axes = zip(y.shape[2:], convolution.stride, w.shape[2:], convolution.dilation, strict=True)
    return [(outputs - 1) * step + (taps - 1) * gap + 1 for outputs, step, taps, gap in axes]


def _options(convolution: Convolution, padding: object) -> dict[str, Any]:
    shared = "stride", "dilation", "groups", "precision"
    return {name: getattr(convolution, name) for name in shared} | {"padding": padding}
