"""The three functions as custom ops of PyTorch's, with their fake, autocast and FLOP rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from dualk.torch import kernels, launching
from dualk.torch.convolution import AUTOCAST_FLOATS, OPERANDS, Convolution, Role

Rule = Callable[[Convolution, Tensor, Tensor, Tensor | None], Tensor]
"""One way to get a convolution's result from its two operands and its bias."""

LIBRARY = torch.library.Library("dualk", "DEF")
_NAMES: dict[Role, str] = {"y": "conv2d", "x": "conv2d_transpose", "w": "conv2d_weight_gradient"}
_OPTIONS = (
    "SymInt[2] size, bool channels_last, int[2] stride, SymInt[2] padding, int[2] dilation, "
    "int groups, str precision"
)


def _define(result: Role) -> Any:
    first, second = OPERANDS[result]
    name = _NAMES[result]
    schema = f"{name}(Tensor {first}, Tensor {second}, Tensor? bias, {_OPTIONS}) -> Tensor"
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    return getattr(torch.ops.dualk, name).default


OPS = {result: _define(result) for result in _NAMES}


def call_op(convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    """The result of a convolution, through PyTorch's dispatcher."""
    result: Tensor = OPS[convolution.result](first, second, bias, *convolution[1:])
    return result


def convolution_of(result: Role, options: Sequence[Any]) -> Convolution:
    """What an op's last arguments describe."""
    size, channels_last, stride, padding, dilation, groups, precision = options
    geometry = tuple(stride), tuple(padding), tuple(dilation)
    return Convolution(result, tuple(size), channels_last, *geometry, groups, precision)


def implement(dispatch_key: str, rule: Rule) -> None:
    """Make a rule the three ops' kernel for one of the dispatcher's keys."""
    for result, name in _NAMES.items():
        LIBRARY.impl(name, _as_kernel(rule, result), dispatch_key)


def autocast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A tensor as PyTorch's autocast to `dtype` gives it to a convolution."""
    is_cast = tensor.dtype != dtype and tensor.dtype in AUTOCAST_FLOATS
    return tensor.to(dtype) if is_cast else tensor


def _as_kernel(rule: Rule, result: Role) -> Callable[..., Tensor]:
    def kernel(first: Tensor, second: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
        return rule(convolution_of(result, options), first, second, bias)

    return kernel


def _compute(
    convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None
) -> Tensor:
    inputs = (first, second) if bias is None else (first, second, bias)
    return launching.run(kernels.result, convolution, *inputs)[0]


def _under_autocast(device_type: str, convolution: Convolution, *tensors: Any) -> Tensor:
    dtype = torch.get_autocast_dtype(device_type)
    cast: list[Any] = [None if each is None else autocast(each, dtype) for each in tensors]
    with torch._C._DisableAutocast():
        return call_op(convolution, *cast)


def _flops(
    result: Role, first: torch.Size, second: torch.Size, *_: Any, out_shape: torch.Size
) -> int:
    shapes = dict(zip((*OPERANDS[result], result), (first, second, out_shape), strict=True))
    return 2 * math.prod(shapes["y"]) * math.prod(shapes["w"][1:])


implement("CompositeExplicitAutograd", _compute)
implement("AutocastCPU", partial(_under_autocast, "cpu"))
implement("AutocastCUDA", partial(_under_autocast, "cuda"))
for _result, _op in OPS.items():
    torch.library.register_fake(_op, _as_kernel(Convolution.empty_result, _result), lib=LIBRARY)
    register_flop_formula(_op.overloadpacket)(partial(_flops, _result))
