"""Convolutions of plain tensors, as steps of dualk's ops. Autograd knows nothing of them.

Under autocast a layer's parameters are wider than its input. Their casts are steps too, which
takes less of the host's time than PyTorch's own do.
"""

from __future__ import annotations

from itertools import compress, repeat
from typing import Any

import torch
from torch import Tensor

from dualk import ops
from dualk.torch.convolution import AUTOCAST_FLOATS, Convolution, check_alike
from dualk.torch.options import Options, convolution_for
from dualk.torch.steps import Step, Steps

_GRADIENTS = "x", "w", "bias"


def result(
    convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None = None
) -> Steps:
    """The steps that give a convolution's result."""
    out = convolution.empty_result(first, second, bias)
    if convolution.result == "w":
        step = _gradients_step(convolution, first, second, out, (None, out, None))
    else:
        step = _layer_step(convolution, first, second, bias, out)
    return Steps([step], [out])


def forward(options: Options, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Steps:
    """The steps of a layer."""
    return result(convolution_for(input, weight, options), input, weight, bias)


def autocast_forward(
    options: Options, input: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Steps:
    """The steps of a layer whose parameters are cast to its input's dtype."""
    parameters = [weight] if bias is None else [weight, bias]
    narrowed = [_like(each, input.dtype) for each in parameters]
    calls, outputs = forward(options, input, *narrowed)
    return Steps([*_casts(parameters, narrowed), *calls], outputs)


def backward(
    request: tuple[Options, tuple[bool, ...]], grad: Tensor, input: Tensor, weight: Tensor
) -> Steps:
    """The steps that give the wanted ones of the gradients of a layer's input, weight and bias."""
    options, wanted = request
    convolution, narrowed = convolution_for(input, weight, options), _like(weight, input.dtype)
    check_alike({"input": input, "weight": narrowed, "grad_output": grad})
    likes = input, weight, weight.new_empty(grad.shape[1])
    outputs = [torch.empty_like(like) for like in compress(likes, wanted)]
    sums = [_like(each, input.dtype) for each in outputs]
    found = dict(zip(compress(_GRADIENTS, wanted), sums, strict=True))
    grad_input, grad_weight, grad_bias = out = tuple(map(found.get, _GRADIENTS))
    calls = _casts([weight], [narrowed], "x") if wanted[0] else []
    if convolution.result == "y":
        calls.append(_gradients_step(convolution, grad, input, narrowed, out))
    else:
        # The roles are exchanged: `grad` is the images, and `input` the outputs.
        if grad_input is not None:
            inverse = convolution.giving("y", input)
            calls.append(
                _layer_step(inverse, grad, narrowed, None, grad_input)._replace(strand="x")
            )
        if grad_weight is not None:
            out = None, grad_weight, None
            calls.append(_gradients_step(convolution, input, grad, narrowed, out))
        if grad_bias is not None:
            calls.append(_channel_sums_step(grad, grad_bias))
    return Steps([*calls, *_casts(sums, outputs, *found)], outputs)


def _like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Room for a tensor in another dtype; or itself, if autocast would leave it."""
    is_cast = tensor.dtype != dtype and tensor.dtype in AUTOCAST_FLOATS
    return torch.empty_like(tensor, dtype=dtype) if is_cast else tensor


def _casts(sources: list[Tensor], targets: list[Tensor], *strands: str) -> list[Step]:
    return [
        Step(ops.copy, {"src": source, "dst": target}, {"a": source, "dst": target}, strand)
        for source, target, strand in zip(sources, targets, strands or repeat(""), strict=False)
        if source is not target
    ]


def _layer_step(
    convolution: Convolution, input: Tensor, w: Tensor, bias: Tensor | None, out: Tensor
) -> Step:
    tensors = {"x": input, "w": w, "bias": bias, "out": out}
    if convolution.result == "y":
        return Step(ops.conv2d, tensors | _as_forward(convolution, input, w, out), tensors)
    return Step(ops.conv2d_transpose, tensors | _as_transposed(convolution, out, w, input), tensors)


def _gradients_step(
    convolution: Convolution, y: Tensor, x: Tensor, w: Tensor, out: tuple[Tensor | None, ...]
) -> Step:
    """`out` has the gradients of `x`, `w` and the bias, with None for those that are not wanted."""
    named = dict(zip(_GRADIENTS, out, strict=True))
    wrt = tuple(name for name, each in named.items() if each is not None)
    inputs = {"grad_y": y, "x": x, "w": w if "x" in wrt else None}
    arguments = inputs | {"w": w, "wrt": wrt, "out": out} | _as_forward(convolution, x, w, y)
    return Step(ops.conv2d_backward, arguments, inputs | {f"grad_{n}": named[n] for n in wrt})


def _channel_sums_step(grad: Tensor, sums: Tensor) -> Step:
    """As the bias gradient of a pointwise layer."""
    batch, channels, *size = grad.shape
    arguments = {"grad_y": grad, "x": (batch, 1, *size), "w": (channels, 1, 1, 1)}
    arguments |= {"wrt": ("bias",), "out": (None, None, sums)}
    return Step(ops.conv2d_backward, arguments, {"grad_y": grad, "grad_bias": sums})


def _as_forward(convolution: Convolution, x: Tensor, w: Tensor, y: Tensor) -> dict[str, Any]:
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
    return _options(convolution, tuple(margins)) | {"x": x[:, :, : ends[0], : ends[1]]}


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
