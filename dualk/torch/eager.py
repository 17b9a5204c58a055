"""The lean path, which plain tensors take when nothing traces or transforms them.

It leaves out the dispatcher, whose trips to Python and back take longer than the launches, and
computes a layer's three gradients with one plan.
"""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _dispatch_keys, _dispatch_tls_local_include_set

from dualk.torch import kernels
from dualk.torch.convolution import Convolution
from dualk.torch.derivatives import bare_apply, differentiate, is_in_forward_mode
from dualk.torch.library import call_op

_PLAIN_KEYS = [
    *(kind + device for kind in ("", "Autograd", "Autocast") for device in ("CPU", "CUDA")),
    "ADInplaceOrView",
    "BackendSelect",
]
_OTHER_KEYS = ~reduce(
    or_, (DispatchKeySet(getattr(DispatchKey, name)).raw_repr() for name in _PLAIN_KEYS)
)


def are_plain(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    """Whether the dispatcher would add nothing but reverse-mode autograd and autocast.

    Each mode, transform and kind of tensor that needs more has a dispatch key of its own.
    """
    if torch.compiler.is_dynamo_compiling() or is_in_forward_mode():
        return False
    keys = _dispatch_tls_local_include_set().raw_repr()
    keys |= _dispatch_keys(first).raw_repr() | _dispatch_keys(second).raw_repr()
    if third is not None:
        keys |= _dispatch_keys(third).raw_repr()
    return not keys & _OTHER_KEYS


def convolve(
    convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None
) -> Tensor:
    """The result of a convolution of plain tensors, with autograd."""
    if torch.is_grad_enabled():
        return _apply(first, second, bias, convolution)
    return kernels.compute(convolution, first, second, bias)


class DualkConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, first: Tensor, second: Tensor, bias: Tensor | None, convolution: Convolution
    ) -> Tensor:
        ctx.save_for_backward(first, second)
        ctx.convolution = convolution
        return kernels.compute(convolution, first, second, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # A checkpoint gives them only once.
        first, second = ctx.saved_tensors
        convolution, wanted = ctx.convolution, ctx.needs_input_grad[:3]
        is_plain = are_plain(grad, first, second)
        if is_plain and convolution.result == "y" and not torch.is_grad_enabled():
            return *kernels.gradients(convolution, grad, first, second, wanted), None
        rule = convolve if is_plain else call_op
        return *differentiate(rule, convolution, grad, first, second, wanted), None


_apply = bare_apply(DualkConvolution)
