"""A program as a function in OpenCL C."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from dualk.arrays import dtypes
from dualk.expressions.lowering import MATH, lower
from dualk.expressions.program import Node, Program
from kernels_cl.compiler import spell

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "left_shift": "<<"}
_OPERATORS = _WRAPPING | {
    "divide": "/",
    "floor_divide": "/",
    "right_shift": ">>",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
_FUNCTIONS = MATH | {"bitwise_count": "popcount"}
_STATEMENTS = {
    "round_to_half": """{T} {v};
    {{
        ushort{n} bits;
        vstore_half{n}({0}, 0, (__private half *)&bits);
        {v} = vload_half{n}(0, (const __private half *)&bits);
    }}""",
    "gcd": """{T} {v} = {0};
    for ({T} next = {1}; {any}(next != ({T})0);) {{
        const {T} rest = {v} % max(next, ({T})1);
        {v} = next != ({T})0 ? next : {v};
        next = rest;
    }}""",
}

# PoCL 3's vector forms of these are wrong for some arguments, or never return. One large angle
# spoils the small ones beside it, so those can still go together, which a CPU needs for its speed.
_BY_LANES = {("sin", 4), ("cos", 4), ("tan", 4), ("power", 8), ("fmod", 8)}
_WIDEST_ON_A_GPU = 8
_BY_ANGLES = """{T} {v} = {f}(fabs({0}) < 120 ? {0} : ({T})0);
    if (!all(fabs({0}) < 120))
        {v} = fabs({0}) < 120 ? {v} : {f}({0});"""


def render(program: Program, name: str, lanes: int = 1) -> str:
    """The function `void name(in0, in1, ..., *out0, *out1, ...)`, on vectors of `lanes`.

    A narrow float goes in and out as a float, as `LOAD` gives it, and a bool as a uchar. The text
    needs the prelude, and the options that `build_options` gives.
    """
    program, n = lower(program), str(lanes) if lanes > 1 else ""
    inputs = [f"const {spell(dtype)}{n} in{i}" for i, dtype in enumerate(program.inputs)]
    outputs = [f"{spell(dtype)}{n} *out{i}" for i, dtype in enumerate(program.output_dtypes)]
    lines = [_statement(node, f"v{place}", lanes) for place, node in enumerate(program.nodes)]
    lines += [f"*out{i} = v{position};" for i, position in enumerate(program.outputs)]
    body = "".join(f"    {line}\n" for line in lines)
    header = f"INLINE void {name}({', '.join(inputs + outputs)})"
    return f"{header}\n{{\n#pragma OPENCL FP_CONTRACT OFF\n{body}}}\n"


def build_options(device: Any) -> tuple[str, ...]:
    """A float's division and square root are off by some ulps, unless the compiler is asked."""
    can_round = device.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ("-cl-fp32-correctly-rounded-divide-sqrt",) if can_round else ()


def _statement(node: Node, name: str, lanes: int) -> str:
    n = str(lanes) if lanes > 1 else ""
    kind, args = spell(node.dtype) + n, [f"v{arg}" for arg in node.args]
    if node.op in _STATEMENTS:
        return _STATEMENTS[node.op].format(*args, T=kind, v=name, n=n, any="any" * bool(n))
    if not n or (node.op, node.dtype.itemsize) not in _BY_LANES:
        return f"const {kind} {name} = {_expression(node, args, n)};"
    if node.dtype == np.float32 and lanes > _WIDEST_ON_A_GPU:
        return _BY_ANGLES.format(*args, T=kind, v=name, f=node.op)
    parts = (_expression(node, [f"{arg}.s{lane:x}" for arg in args], "") for lane in range(lanes))
    return f"const {kind} {name} = ({kind})({', '.join(parts)});"


def _expression(node: Node, args: list[str], n: str) -> str:
    op, dtype = node.op, node.dtype

    def cast(to: np.dtype, value: str) -> str:
        return f"convert_{spell(to)}{n}({value})" if n else f"({spell(to)})({value})"

    def truth(comparison: str) -> str:
        """Vectors compare to -1, where scalars compare to 1."""
        return f"{cast(dtype, comparison)} & (uchar)1"

    if op == "input":
        return truth(f"in{node.number} != (uchar)0") if dtype.kind == "b" else f"in{node.number}"
    if op == "constant":
        bits = f"({spell(dtypes.bits(dtype))}){node.number:#x}U{'L' * (dtype.itemsize == 8)}"
        return f"({spell(dtype)}{n})as_{spell(dtype)}({bits})"
    if op == "cast":
        return cast(dtype, args[0])
    if op == "view":
        return f"as_{spell(dtype)}{n}({args[0]})"
    if op == "where":
        mask = f"-{cast(np.dtype(f'i{dtype.itemsize}'), args[0])}" if n else args[0]
        return f"{mask} ? {args[1]} : {args[2]}"
    if op in _COMPARISONS:
        return truth(f" {_COMPARISONS[op]} ".join(args))
    if op in _WRAPPING and dtype.kind != "f":
        # In C, only unsigned integers of 32 bits or more are sure to wrap around.
        wide = np.dtype(f"u{max(dtype.itemsize, 4)}")
        return cast(dtype, f" {_WRAPPING[op]} ".join(cast(wide, arg) for arg in args))
    if op in _OPERATORS:
        return f" {_OPERATORS[op]} ".join(args)
    return f"{_FUNCTIONS[op]}({', '.join(args)})"
