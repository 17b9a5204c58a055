"""Pointers and vector access, as Numba intrinsics. See `simulated` for their meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import (
    _intrinsic,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from dualk.arrays.layout import VECTOR_BYTES

__all__ = [
    "Pointer",
    "cast",
    "from_words",
    "is_null",
    "load",
    "load_or",
    "load_unless",
    "pinned",
    "pointer_to",
    "prefetch",
    "prefetch_if_cut",
    "record",
    "registers",
    "shared",
    "store",
    "straight_line",
    "thread_memory",
]

Typed = tuple[Any, Callable[..., Any]] | None
"""What an intrinsic returns: its signature, and the function that emits its code."""

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
_GLOBAL_SPACE, _SHARED_SPACE, _THREAD_SPACE = 1, 3, 5


class Pointer(types.Type):
    """Numba's type for a pointer to elements of the type `element`, which are read as `value`."""

    def __init__(self, element: Any):
        self.element = element
        self.value = types.float32 if element in (types.float16, types.bfloat16) else element
        self.itemsize = 1 if element == types.boolean else element.bitwidth // 8
        floats = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        self.stored = floats.get(element) or ir.IntType(8 * self.itemsize)
        super().__init__(f"Pointer_{element}")


class Record(Pointer):
    """Numba's type for a pointer to a record, whose attributes are the fields of `schema`."""

    def __init__(self, schema: Any, element: Any):
        super().__init__(element)
        self.fields = schema._fields
        self.name += "".join(f"_{field}" for field in self.fields)


def numba_type(dtype: np.dtype) -> Any:
    return types.float16 if dtype == np.float16 else from_dtype(dtype)


@register_model(Pointer)
@register_model(Record)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pointer: Pointer):
        super().__init__(manager, pointer, pointer.stored.as_pointer())


def literal_intrinsic(function: Callable[..., Typed]) -> Any:
    """An intrinsic that sees constant arguments as such, with their `literal_value`."""
    return _intrinsic(target="cuda", prefer_literal=True)(function)


def ptx(builder: Any, result: Any, text: str, constraints: str, *operands: Any, pure: bool) -> Any:
    """One piece of inline PTX. A `pure` one may be moved, merged or dropped."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.asm(kind, text, constraints, operands, side_effect=not pure)


def _decode(builder: Any, pointer: Pointer, stored: Any) -> Any:
    if pointer.element == types.float16:
        return ptx(builder, ir.FloatType(), "cvt.f32.f16 $0, $1;", "=f,h", stored, pure=True)
    if pointer.element == types.bfloat16:
        return builder.bitcast(builder.shl(builder.zext(stored, I32), I32(16)), ir.FloatType())
    if pointer.element == types.boolean:
        return builder.icmp_unsigned("!=", stored, I8(0))
    return stored


def _encode(context: Any, builder: Any, pointer: Pointer, value: Any, kind: Any) -> Any:
    if pointer.element == types.float16 and kind == types.float64:
        return ptx(builder, I16, "cvt.rn.f16.f64 $0, $1;", "=h,d", value, pure=True)
    if pointer.element == types.bfloat16:
        return _to_bfloat16(context, builder, value, types.unliteral(kind))
    value = context.cast(builder, value, kind, pointer.value)
    if pointer.element == types.float16:
        return ptx(builder, I16, "cvt.rn.f16.f32 $0, $1;", "=h,f", value, pure=True)
    return builder.zext(value, I8) if pointer.element == types.boolean else value


def _to_bfloat16(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """The nearest bfloat16, made with integers since PTX's conversion needs capability 8.0."""
    if kind == types.boolean or kind.bitwidth < 32:
        value, kind = context.cast(builder, value, kind, types.float32), types.float32
    if kind == types.float32:
        bits = builder.bitcast(value, I32)
    else:
        # Cut to a float32 whose last bit says if anything was lost, so as to round only once.
        letter = "f" if kind == types.float64 else "s" if kind.signed else "u"
        operand = "d" if letter == "f" else "r" if kind.bitwidth == 32 else "l"
        text = f"cvt.rz.f32.{letter}{kind.bitwidth} $0, $1;"
        whole, value = value, ptx(builder, ir.FloatType(), text, f"=f,{operand}", value, pure=True)
        differ = builder.fcmp_ordered if letter == "f" else builder.icmp_unsigned
        lost = differ("!=", context.cast(builder, value, types.float32, kind), whole)
        bits = builder.or_(builder.bitcast(value, I32), builder.zext(lost, I32))
    half_or_less = builder.add(builder.and_(builder.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))
    is_nan = builder.fcmp_unordered("uno", value, value)
    bits = builder.select(is_nan, builder.or_(bits, I32(0x400000)), builder.add(bits, half_or_less))
    return builder.trunc(builder.lshr(bits, I32(16)), I16)


def _operator(function: Callable[..., Any], result: Callable[[Pointer], Any], *more: Any) -> Any:
    """Define an operator on a pointer, an index and maybe more. The decorated function emits it."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            pointer, *rest = arguments
            if isinstance(pointer, Pointer) and isinstance(rest[0], types.Integer):
                return result(pointer)(pointer, types.int64, *rest[1:])
            return None

    return lower_builtin(function, Pointer, types.int64, *more)


@_operator(operator.iadd, lambda pointer: Pointer(pointer.element))
@_operator(operator.add, lambda pointer: Pointer(pointer.element))
def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


@_operator(operator.getitem, lambda pointer: pointer.value)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _advance(context, builder, signature, arguments)
    return _decode(builder, signature.args[0], builder.load(address))


@_operator(operator.setitem, lambda pointer: types.void, types.Any)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pointer, _, kind = signature.args
    value = _encode(context, builder, pointer, arguments[2], kind)
    builder.store(value, _advance(context, builder, signature, arguments))


@intrinsic
def record(typing: Any, schema: Any, start: Pointer) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return arguments[1]

    return Record(schema.instance_class, start.element)(schema, start), emit


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Record

    def generic_resolve(self, kind: Record, field: str) -> Any:
        return kind.value if field in kind.fields else None


@lower_getattr_generic(Record)
def _read_field(context: Any, builder: Any, kind: Record, start: Any, field: str) -> Any:
    return _decode(builder, kind, builder.load(builder.gep(start, [I64(kind.fields.index(field))])))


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
                value = _decode(builder, source, builder.extract_element(vector, I32(lane)))
                value = _encode(context, builder, into, value, source.value)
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
        return _decode(builder, source, stored)

    return source.value(types.int32, source, index), emit


@intrinsic
def is_null(typing: Any, pointer: Pointer) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.is_null(builder, arguments[0])

    return types.boolean(pointer), emit


def _joined(builder: Any, low: Any, high: Any) -> Any:
    return builder.or_(builder.zext(low, I64), builder.shl(builder.zext(high, I64), I64(32)))


@intrinsic
def pointer_to(typing: Any, dtype: Any, low: Any, high: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _joined(builder, *arguments[1:])
        in_global = builder.inttoptr(address, pointer.stored.as_pointer(_GLOBAL_SPACE))
        return builder.addrspacecast(in_global, pointer.stored.as_pointer())

    return pointer(dtype, types.int32, types.int32), emit


@intrinsic
def from_words(typing: Any, dtype: Any, low: Any, high: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.trunc(_joined(builder, *arguments[1:]), ir.IntType(8 * pointer.itemsize))
        return _decode(builder, pointer, builder.bitcast(bits, pointer.stored))

    return pointer.value(dtype, types.int32, types.int32), emit


@intrinsic
def pinned(typing: Any, value: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(value, Pointer):
            return ptx(builder, I32, "mov.b32 $0, $1;", "=r,r", arguments[0], pure=False)
        address = builder.ptrtoint(arguments[0], I64)
        address = ptx(builder, I64, "mov.b64 $0, $1;", "=l,l", address, pure=False)
        pointer = builder.inttoptr(address, value.stored.as_pointer(_GLOBAL_SPACE))
        return builder.addrspacecast(pointer, arguments[0].type)

    kind = value if isinstance(value, Pointer) else types.int32
    return kind(kind), emit


@literal_intrinsic
def load_or(
    typing: Any, into: Pointer, source: Pointer, count: Any, is_there: Any, fill: Any
) -> Typed:
    length = count.literal_value
    words = length * source.itemsize // 4

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(source.stored, length)(ir.Undefined)
        filler = _encode(context, builder, source, arguments[4], fill)
        for lane in range(length):
            vector = builder.insert_element(vector, filler, I32(lane))
        vector = _load_words_if(builder, vector, words, arguments[1], arguments[3])
        for lane in range(length):
            value = _decode(builder, source, builder.extract_element(vector, I32(lane)))
            value = _encode(context, builder, into, value, source.value)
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
                value = _decode(builder, values, stored)
                value = _encode(context, builder, target, value, values.value)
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


@literal_intrinsic
def registers(typing: Any, dtype: Any, count: Any) -> Typed:
    pointer = Pointer(Pointer(dtype.dtype).value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = cgutils.alloca_once(builder, ir.ArrayType(pointer.stored, count.literal_value))
        return builder.bitcast(array, pointer.stored.as_pointer())

    return pointer(dtype, count), emit


@literal_intrinsic
def thread_memory(typing: Any, dtype: Any, count: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = cgutils.alloca_once(builder, ir.ArrayType(pointer.stored, count.literal_value))
        array.align = VECTOR_BYTES
        # An address that has been through PTX is hidden from LLVM, which would use registers.
        text, generic = "cvta.to.local.u64 $0, $1;", builder.ptrtoint(array, I64)
        address = ptx(builder, I64, text, "=l,l", generic, pure=False)
        local = builder.inttoptr(address, pointer.stored.as_pointer(_THREAD_SPACE))
        return builder.addrspacecast(local, pointer.stored.as_pointer())

    return pointer(dtype, count), emit


@literal_intrinsic
def shared(typing: Any, dtype: Any, count: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.ArrayType(pointer.stored, count.literal_value)
        name = f"{builder.function.name}_shared_{len(builder.module.globals)}"
        array = ir.GlobalVariable(builder.module, kind, name, _SHARED_SPACE)
        array.align, array.initializer = VECTOR_BYTES, kind(ir.Undefined)
        return builder.addrspacecast(array, pointer.stored.as_pointer())

    return pointer(dtype, count), emit


@intrinsic
def cast(typing: Any, dtype: Any, value: Any) -> Typed:
    result = Pointer(dtype.dtype).value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, result)

    return result(dtype, value), emit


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
