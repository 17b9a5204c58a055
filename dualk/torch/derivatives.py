"""The ops' autograd rule: reverse and forward mode, to any order, and under `torch.func`.

`torch.library.register_autograd` gives only reverse mode, and not under `torch.func`. So the rule
is a kernel for the Autograd key, which like PyTorch's own handles one level of a transform.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from dualk.torch.convolution import OPERANDS, Convolution, Role
from dualk.torch.library import call_op, implement


def register() -> None:
    """Give the ops this rule."""
    implement("Autograd", _record)


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Its `apply`, without the Python wrapper that hands transforms to `torch.func`."""
    apply: Callable[..., Tensor] = super(torch.autograd.Function, function).apply  # type: ignore[misc]
    return apply


def differentiate(
    convolution: Convolution,
    grad: Tensor,
    first: Tensor,
    second: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The wanted gradients of the two operands and of the bias, from that of the result."""
    roles = OPERANDS[convolution.result]
    known = {roles[0]: first, roles[1]: second, convolution.result: grad}

    def gradient_of(role: Role | None) -> Tensor:
        if role is None:
            return grad.sum((0, 2, 3))
        one, other = OPERANDS[role]
        return call_op(convolution.giving(role, known[role]), known[one], known[other], None)

    # The backward pass keeps the forward's dtype, even if it is called under autocast.
    with torch._C._DisableAutocast():
        pairs = zip((*roles, None), wanted, strict=False)
        return [gradient_of(role) if is_wanted else None for role, is_wanted in pairs]


class DualkConvolutionOp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        first: Tensor,
        second: Tensor,
        bias: Tensor | None,
        convolution: Convolution,
        modes: tuple[bool, bool],
    ) -> Tensor:
        ctx.save_for_backward(first, second)
        ctx.save_for_forward(first, second)
        ctx.set_materialize_grads(False)
        ctx.convolution = convolution
        # `apply` has turned both modes off, but the outer levels of a transform need them.
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
            result = _below_autograd(convolution, first, second, bias)
        ctx.result_shape = result.shape
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * 5
        (first, second), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return *differentiate(ctx.convolution, grad, first, second, wanted), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        along_first, along_second, along_bias = tangents[:3]
        with forward_ad._set_fwd_grad_enabled(True):
            first, second = (
                forward_ad.unpack_dual(each, level=0).primal for each in ctx.saved_tensors
            )
            terms = [
                call_op(ctx.convolution, one, other, None)
                for one, other in ((along_first, second), (first, along_second))
                if one is not None and other is not None
            ]
            if along_bias is not None:
                terms.append(along_bias[:, None, None].expand(ctx.result_shape).clone())
            return sum(terms[1:], terms[0])


_apply = bare_apply(DualkConvolutionOp)


def _record(convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    if not any(modes):
        return _below_autograd(convolution, first, second, bias)
    with enable_single_level_autograd_function():
        return _apply(first, second, bias, convolution, modes)


def _below_autograd(
    convolution: Convolution, first: Tensor, second: Tensor, bias: Tensor | None
) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return call_op(convolution, first, second, bias)
