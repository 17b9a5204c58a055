"""What the intrinsics use to emit their code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils
from numba.cuda.extending import _intrinsic

Typed = tuple[Any, Callable[..., Any]] | None
"""What an intrinsic returns: its signature, and the function that emits its code."""

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
GLOBAL_SPACE, SHARED_SPACE, THREAD_SPACE = 1, 3, 5


def literal_intrinsic(function: Callable[..., Typed]) -> Any:
    """An intrinsic that sees constant arguments as such, with their `literal_value`."""
    return _intrinsic(target="cuda", prefer_literal=True)(function)


def ptx(builder: Any, result: Any, text: str, constraints: str, *operands: Any, pure: bool) -> Any:
    """One piece of inline PTX. A `pure` one may be moved, merged or dropped."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.asm(kind, text, constraints, operands, side_effect=not pure)


def statement(text: str) -> Callable[..., None]:
    """The `emit` of PTX that has no operands, and that no access to memory may pass."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ptx(builder, ir.VoidType(), text, "~{memory}", pure=False)

    return emit


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """A call of one of LLVM's or libdevice's functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
