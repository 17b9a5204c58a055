"""The kernels.

Every op takes NumPy arrays, or arrays on one device, and returns its output. `device` is a Device
or its name; `variant` is one of the names that `variants` gives for the call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualk import dispatch
from dualk.runtime.device import Device

Pair = int | tuple[int, int]


def reset(
    x: Any,
    value: Any = 0,
    *,
    inc: bool = False,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """`x[...] = value`, or `+=` with `inc`. `x` may be a Ragged or a list of arrays."""
    return dispatch.run("reset", device, variant, x=x, value=value, inc=inc)


def copy(
    src: Any,
    dst: Any,
    *,
    inc: bool = False,
    src_index: Any = None,
    dst_index: Any = None,
    triangle: str | None = None,
    k: int = 0,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """`dst[dst_index] = src[src_index]`, or `+=` with `inc`; `src` broadcasts, and is cast.

    Indices are integer or boolean arrays along axis 0. A `triangle`, "lower" or "upper", copies
    `np.tril(src, k)` or `np.triu(src, k)`.
    """
    return dispatch.run(
        "copy",
        device,
        variant,
        src=src,
        dst=dst,
        inc=inc,
        src_index=src_index,
        dst_index=dst_index,
        triangle=triangle,
        k=k,
    )


def elementwise_inc(
    a: Any,
    x: Any,
    y: Any,
    *,
    alpha: Any = 1,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """`y += alpha * a * x`, where `a` and `x` broadcast to `y`."""
    return dispatch.run("elementwise_inc", device, variant, a=a, x=x, y=y, alpha=alpha)


def multi_gemv(
    A: Any,
    x: Any,
    y: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    gamma: Any = 0,
    terms: Any = None,
    y_in: Any = None,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """`y[i] = gamma + beta * y_in[i] + alpha * sum(A[a] @ x[j] for (i, a, j) in terms)`.

    `terms` is `(i, i, i)` by default, and `y_in` is `y`. Each of `alpha`, `beta` and `gamma` is a
    scalar, or has a value for each output.
    """
    return dispatch.run(
        "multi_gemv",
        device,
        variant,
        A=A,
        x=x,
        y=y,
        alpha=alpha,
        beta=beta,
        gamma=gamma,
        terms=terms,
        y_in=y_in,
    )


def reduce(
    x: Any,
    op: str = "sum",
    axis: int | tuple[int, ...] | None = None,
    *,
    keepdims: bool = False,
    out: Any = None,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """The sum, prod, min, max, mean, argmin, argmax, any, all or norm of `x` over some axes."""
    return dispatch.run(
        "reduce", device, variant, x=x, op=op, axis=axis, keepdims=keepdims, out=out
    )


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Pair = 1,
    padding: Pair | tuple[Pair, Pair] | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    precision: str = "full",
    out: Any = None,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """Cross-correlate `x` (N, C, H, W) with `w` (K, C/groups, R, S), add `bias`, and activate."""
    return dispatch.run(
        "conv2d",
        device,
        variant,
        x=x,
        w=w,
        bias=bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        activation=activation,
        precision=precision,
        out=out,
    )


def conv2d_backward(
    grad_y: Any,
    x: Any,
    w: Any,
    *,
    stride: Pair = 1,
    padding: Pair | tuple[Pair, Pair] | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    y: Any = None,
    precision: str = "full",
    wrt: str | Sequence[str] = ("x", "w", "bias"),
    alpha: Any = 1,
    beta: Any = 0,
    out: Any = None,
    device: Device | str | None = None,
    variant: str | None = None,
) -> Any:
    """The gradients `(x, w, bias)` of `conv2d`, with None for those not in `wrt`.

    `out` is such a tuple, and receives `alpha * gradient + beta * out`. With an `activation`, `y`
    is the forward output. An operand whose values are not needed may be given as its shape.
    """
    return dispatch.run(
        "conv2d_backward",
        device,
        variant,
        grad_y=grad_y,
        x=x,
        w=w,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        activation=activation,
        y=y,
        precision=precision,
        wrt=wrt,
        alpha=alpha,
        beta=beta,
        out=out,
    )


def variants(name: str, /, *args: Any, **kwargs: Any) -> list[str]:
    """The names of the kernels that can serve a call of the op `name`, the default first."""
    return dispatch.variant_names(name, *args, **kwargs)
