"""The ops' `vmap` rule, which makes one larger convolution of many.

The first two axes of each tensor run over some of the layer's images `n`, groups `g`, and a group's
channels `c` or filters `k`. A mapped axis joins the one that runs through just the mapped operands
and the result.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dualk.torch.convolution import OPERANDS, Role
from dualk.torch.library import LIBRARY, OPS, call_op, convolution_of

_AXES: dict[Role, tuple[str, str]] = {"x": ("n", "gc"), "w": ("gk", "c"), "y": ("n", "gk")}
_SHARED = {frozenset("xy"): "n", frozenset("xw"): "c", frozenset("wy"): "k", frozenset("xwy"): "g"}


def register() -> None:
    """Give the ops this rule."""
    for result, op in OPS.items():
        torch.library.register_vmap(op, partial(_map, result), lib=LIBRARY)


def _map(
    result: Role, info: Any, mapped_axes: tuple[int | None, ...], *arguments: Any
) -> tuple[Tensor, int]:
    convolution, count = convolution_of(result, arguments[3:]), info.batch_size
    first, second, bias = (
        each if axis is None else each.movedim(axis, 0)
        for each, axis in zip(arguments[:3], mapped_axes, strict=False)
    )
    operands = dict(zip(OPERANDS[result], (first, second), strict=True))
    mapped = [role for role, axis in zip(operands, mapped_axes, strict=False) if axis is not None]
    if mapped:
        joined, groups = _SHARED[frozenset([*mapped, result])], convolution.groups
        for role in mapped:
            axis, outer = _place(role, joined, groups)
            split = operands[role].unflatten(axis + 1, (outer, -1)).movedim(0, axis + 1)
            operands[role] = split.flatten(axis, axis + 2)
        larger = convolution._replace(groups=groups * count if joined == "g" else groups)
        first, second = operands.values()
        axis, outer = _place(result, joined, groups)
        split = call_op(larger, first, second, None).unflatten(axis, (outer, count, -1))
        out = split.movedim(axis + 1, 0).flatten(axis + 1, axis + 2)
    else:
        out = call_op(convolution, first, second, None)
    return (out if bias is None else out + bias[..., None, :, None, None]), 0


def _place(role: Role, joined: str, groups: int) -> tuple[int, int]:
    """The tensor's axis that runs over `joined`, and the length of what is outside that there."""
    axis = next(axis for axis, runs_over in enumerate(_AXES[role]) if joined in runs_over)
    return axis, 1 if _AXES[role][axis].startswith(joined) else groups
