"""Pointers and their elements, as Numba intrinsics. See `simulated` for their meaning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from kernels_cuda.primitives.emitting import GLOBAL_SPACE, I8, I16, I32, I64, Typed, ptx

__all__ = ["Pointer", "cast", "from_words", "is_null", "pinned", "pointer_to", "record"]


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


def decode(builder: Any, pointer: Pointer, stored: Any) -> Any:
    if pointer.element == types.float16:
        return ptx(builder, ir.FloatType(), "cvt.f32.f16 $0, $1;", "=f,h", stored, pure=True)
    if pointer.element == types.bfloat16:
        return builder.bitcast(builder.shl(builder.zext(stored, I32), I32(16)), ir.FloatType())
    if pointer.element == types.boolean:
        return builder.icmp_unsigned("!=", stored, I8(0))
    return stored


def encode(context: Any, builder: Any, pointer: Pointer, value: Any, kind: Any) -> Any:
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
    return decode(builder, signature.args[0], builder.load(address))


@_operator(operator.setitem, lambda pointer: types.void, types.Any)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pointer, _, kind = signature.args
    value = encode(context, builder, pointer, arguments[2], kind)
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
    return decode(builder, kind, builder.load(builder.gep(start, [I64(kind.fields.index(field))])))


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
        in_global = builder.inttoptr(address, pointer.stored.as_pointer(GLOBAL_SPACE))
        return builder.addrspacecast(in_global, pointer.stored.as_pointer())

    return pointer(dtype, types.int32, types.int32), emit


@intrinsic
def from_words(typing: Any, dtype: Any, low: Any, high: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.trunc(_joined(builder, *arguments[1:]), ir.IntType(8 * pointer.itemsize))
        return decode(builder, pointer, builder.bitcast(bits, pointer.stored))

    return pointer.value(dtype, types.int32, types.int32), emit


@intrinsic
def pinned(typing: Any, value: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(value, Pointer):
            return ptx(builder, I32, "mov.b32 $0, $1;", "=r,r", arguments[0], pure=False)
        address = builder.ptrtoint(arguments[0], I64)
        address = ptx(builder, I64, "mov.b64 $0, $1;", "=l,l", address, pure=False)
        pointer = builder.inttoptr(address, value.stored.as_pointer(GLOBAL_SPACE))
        return builder.addrspacecast(pointer, arguments[0].type)

    kind = value if isinstance(value, Pointer) else types.int32
    return kind(kind), emit


@intrinsic
def cast(typing: Any, dtype: Any, value: Any) -> Typed:
    result = Pointer(dtype.dtype).value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, result)

    return result(dtype, value), emit
