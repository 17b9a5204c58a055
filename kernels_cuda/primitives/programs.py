"""A program as one Numba intrinsic, which compiles far sooner than its lines of Python would."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from dualk.expressions.lowering import MATH, lower
from dualk.expressions.program import Node, Program
from kernels_cuda.primitives.emitting import I16, I32, Typed, call, ptx
from kernels_cuda.primitives.pointers import Pointer, numba_type

__all__ = ["program_function", "straight_line"]

_ROUNDED = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "sqrt": "sqrt"}
"""These have functions that round to nearest, and that no compiler fuses with another."""
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "floor_divide": "udiv",
    "left_shift": "shl",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
    "bitwise_count": "ctpop",
}
_WRAPPING = {"add": "add.u32", "subtract": "sub.u32", "multiply": "mul.lo.u32"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}


def program_function(program: Program) -> Any:
    program = lower(program)
    results = types.Tuple([*map(numba_type, program.output_dtypes)])

    @intrinsic
    def compute(typing: Any, inputs: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given, values = cgutils.unpack_tuple(builder, arguments[0], len(inputs)), list[Any]()
            for node in program.nodes:
                if node.op == "input":
                    source = given[node.number], inputs[node.number]
                    values.append(context.cast(builder, *source, numba_type(node.dtype)))
                else:
                    args = [values[arg] for arg in node.args]
                    values.append(_emit(context, builder, program, node, args))
            return context.make_tuple(builder, results, [values[i] for i in program.outputs])

        return results(inputs), emit

    return compute


def _emit(context: Any, builder: Any, program: Program, node: Node, args: list[Any]) -> Any:
    op, result = node.op, context.get_value_type(numba_type(node.dtype))
    if op == "constant":
        bits = ir.IntType(8 * node.dtype.itemsize)(node.number)
        return builder.bitcast(bits, result) if node.dtype.kind == "f" else result(node.number)
    source = program.nodes[node.args[0]].dtype
    if op == "cast":
        return context.cast(builder, args[0], numba_type(source), numba_type(node.dtype))
    if op == "view":
        return builder.bitcast(args[0], result)
    if op == "where":
        return builder.select(*args)
    if op in _COMPARISONS:
        of_floats = builder.fcmp_unordered if op == "not_equal" else builder.fcmp_ordered
        compare = {"f": of_floats, "i": builder.icmp_signed, "u": builder.icmp_unsigned}
        return compare[source.kind](_COMPARISONS[op], *args)
    if op == "round_to_half":
        half = ptx(builder, I16, "cvt.rn.f16.f32 $0, $1;", "=h,f", *args, pure=True)
        return ptx(builder, result, "cvt.f32.f16 $0, $1;", "=f,h", half, pure=True)
    if source.kind == "f":
        if op in _ROUNDED:
            name = f"{'f' if source.itemsize == 4 else 'd'}{_ROUNDED[op]}_rn"
        else:
            name = MATH[op] + "f" * (source.itemsize == 4)
        return call(builder, f"__nv_{name}", args[0].type, *args)
    if op in _WRAPPING and source.itemsize == 2:
        # NVIDIA's assembler gets 16-bit neg and abs wrong for -32768, so LLVM must not form them.
        words = (builder.zext(arg, I32) for arg in args)
        word = ptx(builder, I32, f"{_WRAPPING[op]} $0, $1, $2;", "=r,r,r", *words, pure=True)
        return builder.trunc(word, result)
    if op == "right_shift":
        return (builder.ashr if source.kind == "i" else builder.lshr)(*args)
    if op == "gcd":
        return _gcd(builder, *args)
    return getattr(builder, _INTEGER_INSTRUCTIONS[op])(*args)


def _gcd(builder: Any, x: Any, y: Any) -> Any:
    """Euclid's algorithm, which is the only loop in any program."""
    before = builder.block
    test, step, after = (builder.append_basic_block(name) for name in ("test", "step", "after"))
    builder.branch(test)
    builder.position_at_end(test)
    larger, smaller = builder.phi(x.type), builder.phi(x.type)
    builder.cbranch(builder.icmp_unsigned("!=", smaller, x.type(0)), step, after)
    builder.position_at_end(step)
    for phi, first, later in (larger, x, smaller), (smaller, y, builder.urem(larger, smaller)):
        phi.add_incoming(first, before)
        phi.add_incoming(later, step)
    builder.branch(test)
    builder.position_at_end(after)
    return larger


def straight_line(steps: Any, results: Any) -> Any:
    @intrinsic
    def run(typing: Any, array: Pointer) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            places = [builder.gep(arguments[0], [I32(i)]) for i in range(len(results))]
            values = [builder.load(place) for place in places]
            for base, factor, other in steps:
                values.append(
                    builder.fadd(values[base], builder.fmul(array.stored(factor), values[other]))
                )
            for place, (source, scale) in zip(places, results, strict=True):
                builder.store(builder.fmul(array.stored(scale), values[source]), place)

        return types.void(array), emit

    return run
