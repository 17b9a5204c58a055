"""Vector and conditional accesses, as Numba intrinsics. See `simulated` for their meaning."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

from dualk.arrays.layout import VECTOR_BYTES
from kernels_cuda.primitives.emitting import I16, I32, I64, Typed, literal_intrinsic, ptx
from kernels_cuda.primitives.pointers import Pointer, decode, encode

__all__ = ["load", "load_or", "load_unless", "prefetch", "prefetch_if_cut", "store"]


def _vectors(builder: Any, pointer: Pointer, address: Any, count: int) -> list[tuple[Any, range]]:
    """The address of each vector that makes up `count` elements, and which ones it holds."""
    width = min(count, VECTOR_BYTES // pointer.itemsize)
    kind = ir.VectorType(pointer.stored, width).as_pointer()
    return [
        (builder.bitcast(builder.gep(address, [I32(first)]), kind), range(first, first + width))
        for first in range(0, count, width)
    ]


@literal_intrinsic
def load(typing: Any, into: Pointer, source: Pointer, count: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for address, indices in _vectors(builder, source, arguments[1], count.literal_value):
            vector = builder.load(address, align=len(indices) * source.itemsize)
            for lane, index in enumerate(indices):
                value = decode(builder, source, builder.extract_element(vector, I32(lane)))
                value = encode(context, builder, into, value, source.value)
                builder.store(value, builder.gep(arguments[0], [I32(index)]))

    return types.void(into, source, count), emit


@intrinsic
def load_unless(typing: Any, flags: Any, source: Pointer, index: Any) -> Typed:
    letters = {ir.FloatType(): "f", ir.DoubleType(): "d", I16: "h", I32: "r", I64: "l"}
    bits = 8 * source.itemsize
    # The test and the address are made here, or LLVM would widen both to 64 bits.
    multiply = "mad.wide.u32" if index.bitwidth == 32 else "mad.lo.s64"
    text = (
        f"{{ .reg .pred p; .reg .b64 a; setp.eq.b32 p, $1, 0; mov.b{bits} $0, 0;"
        f" {multiply} a, $3, {source.itemsize}, $2; @p ld.global.nc.b{bits} $0, [a]; }}"
    )

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = arguments[0], builder.ptrtoint(arguments[1], I64), arguments[2]
        constraints = f"=&{letters[source.stored]},r,l,{letters[arguments[2].type]}"
        stored = ptx(builder, source.stored, text, constraints, *operands, pure=False)
        return decode(builder, source, stored)

    return source.value(types.int32, source, index), emit


@literal_intrinsic
def load_or(
    typing: Any, into: Pointer, source: Pointer, count: Any, is_there: Any, fill: Any
) -> Typed:
    length = count.literal_value
    words = length * source.itemsize // 4

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(source.stored, length)(ir.Undefined)
        filler = encode(context, builder, source, arguments[4], fill)
        for lane in range(length):
            vector = builder.insert_element(vector, filler, I32(lane))
        vector = _load_words_if(builder, vector, words, arguments[1], arguments[3])
        for lane in range(length):
            value = decode(builder, source, builder.extract_element(vector, I32(lane)))
            value = encode(context, builder, into, value, source.value)
            builder.store(value, builder.gep(arguments[0], [I32(lane)]))

    return types.void(into, source, count, types.boolean, fill), emit


def _load_words_if(builder: Any, otherwise: Any, count: int, address: Any, condition: Any) -> Any:
    """A predicated load. It is PTX, since LLVM would branch around it and unpack inside."""
    words = builder.bitcast(otherwise, ir.VectorType(I32, count))
    vector = f".v{count}" if count > 1 else ""
    targets = ", ".join(f"${word}" for word in range(count))
    text = f"""{{ .reg .pred there; setp.ne.b32 there, ${2 * count + 1}, 0;
        @there ld.global{vector}.b32 {{{targets}}}, [${2 * count}]; }}"""
    constraints = ",".join(["=r"] * count + [*map(str, range(count)), "l", "r"])
    operands = [builder.extract_element(words, I32(word)) for word in range(count)]
    operands += builder.ptrtoint(address, I64), builder.zext(condition, I32)
    result = ir.LiteralStructType([I32] * count) if count > 1 else I32
    loaded = ptx(builder, result, text, constraints, *operands, pure=True)
    for word in range(count):
        value = builder.extract_value(loaded, word) if count > 1 else loaded
        words = builder.insert_element(words, value, I32(word))
    return builder.bitcast(words, otherwise.type)


@literal_intrinsic
def store(typing: Any, target: Pointer, values: Pointer, count: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for address, indices in _vectors(builder, target, arguments[0], count.literal_value):
            vector = address.type.pointee(ir.Undefined)
            for lane, index in enumerate(indices):
                stored = builder.load(builder.gep(arguments[1], [I32(index)]))
                value = decode(builder, values, stored)
                value = encode(context, builder, target, value, values.value)
                vector = builder.insert_element(vector, value, I32(lane))
            builder.store(vector, address, align=len(indices) * target.itemsize)

    return types.void(target, values, count), emit


@intrinsic
def prefetch(typing: Any, source: Pointer) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.ptrtoint(arguments[0], I64)
        ptx(builder, ir.VoidType(), "prefetch.global.L2 [$0];", "l", address, pure=False)

    return types.void(source), emit


@intrinsic
def prefetch_if_cut(typing: Any, edge: Pointer) -> Typed:
    text = """{ .reg .pred cut; .reg .b64 past;
        and.b64 past, $0, 31; setp.ne.b64 cut, past, 0; @cut prefetch.global.L2 [$0]; }"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ptx(builder, ir.VoidType(), text, "l", builder.ptrtoint(arguments[0], I64), pure=False)

    return types.void(edge), emit
