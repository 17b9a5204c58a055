"""Tensor cores and what feeds them, as Numba intrinsics. `simulated_matrices` explains them."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

from kernels_cuda.primitives.emitting import (
    I32,
    I64,
    SHARED_SPACE,
    Typed,
    literal_intrinsic,
    ptx,
    statement,
)
from kernels_cuda.primitives.pointers import Pointer

__all__ = [
    "arrive",
    "arrive_after_copies",
    "async_fence",
    "await_older_wgmma",
    "await_signal",
    "await_wgmma",
    "copy_async",
    "copy_bulk",
    "dynamic_shared",
    "from_lane",
    "load_matrices",
    "load_words",
    "mma",
    "new_signal",
    "paired",
    "split",
    "store_sums",
    "to_tf32",
    "warp_barrier",
    "wgmma",
    "wgmma_of_tiles",
]

_VOID = ir.VoidType()
_DEPTHS = {"tf32": 8, "f16": 16, "bf16": 16}


def _read(builder: Any, array: Any, count: int) -> list[Any]:
    return [builder.load(builder.gep(array, [I32(index)])) for index in range(count)]


def _update(
    builder: Any, array: Any, count: int, text: str, *inputs: Any, keep: bool = False
) -> None:
    """PTX whose first operands are `count` registers of an array. It also reads them if `keep`."""
    element = array.type.pointee
    kind = ir.LiteralStructType([element] * count) if count > 1 else element
    constraints = ["=&r" if element == I32 else "=f"] * count
    constraints += ["r" if value.type == I32 else "l" for value in inputs]
    if keep:
        constraints += map(str, range(count))
        inputs = (*inputs, *_read(builder, array, count))
    result = ptx(builder, kind, text, ",".join(constraints), *inputs, pure=False)
    for index in range(count):
        value = builder.extract_value(result, index) if count > 1 else result
        builder.store(value, builder.gep(array, [I32(index)]))


def _float(value: float) -> str:
    return f"0f{struct.pack('>f', value).hex()}"


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def _shared_address(builder: Any, pointer: Any) -> Any:
    pointer = builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(SHARED_SPACE))
    return builder.ptrtoint(pointer, I32)


def _signalling(text: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ptx(builder, _VOID, text, "r,~{memory}", _shared_address(builder, arguments[0]), pure=False)

    return emit


@intrinsic
def dynamic_shared(typing: Any, dtype: Any, first: Any, total: Any) -> Typed:
    pointer = Pointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = builder.module.globals.get("dynamic_shared")
        if array is None:
            kind = ir.ArrayType(I32, 0)
            array = ir.GlobalVariable(builder.module, kind, "dynamic_shared", SHARED_SPACE)
            array.align, array.linkage = 1024, "external"
        words = builder.addrspacecast(array, pointer.stored.as_pointer())
        return builder.gep(words, [arguments[1]])

    return pointer(dtype, types.int64, types.int64), emit


@intrinsic
def warp_barrier(typing: Any) -> Typed:
    return types.void(), statement("bar.warp.sync -1;")


@intrinsic
def from_lane(typing: Any, value: Any, lane: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        text = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
        return ptx(builder, I32, text, "=r,r,r", *arguments, pure=False)

    return types.int32(types.int32, types.int32), emit


@literal_intrinsic
def load_words(
    typing: Any, into: Pointer, source: Pointer, index: Any, count: Any, flags: Any
) -> Typed:
    nbytes = count.literal_value * source.itemsize
    words = max(nbytes // 4, 1)
    kind = "u16" if nbytes == 2 else "b32" if words == 1 else f"v{words}.b32"
    zeros = "".join(f"mov.b32 ${word}, 0; " for word in range(words))
    text = f"""{{ .reg .pred p; setp.eq.b32 p, ${words + 1}, 0; {zeros}
        @p ld.global.nc.{kind} {_listed(0, words)}, [${words}]; }}"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.ptrtoint(builder.gep(arguments[1], [arguments[2]]), I64)
        _update(builder, arguments[0], words, text, address, arguments[4])

    return types.void(into, source, types.int32, count, types.int32), emit


@literal_intrinsic
def store_sums(typing: Any, target: Pointer, sums: Pointer, count: Any) -> Typed:
    length, name = count.literal_value, "f16" if target.element == types.float16 else "bf16"

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = _read(builder, arguments[1], length)
        if target.itemsize == 2:
            text = f"cvt.rn.{name}x2.f32 $0, $2, $1;"
            pairs = zip(values[::2], values[1::2] or values, strict=True)
            values = [ptx(builder, I32, text, "=r,f,f", *pair, pure=True) for pair in pairs]
            values = values if length > 1 else [builder.trunc(values[0], target.stored)]
        vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
        for lane, value in enumerate(values):
            vector = builder.insert_element(vector, value, I32(lane))
        address = builder.bitcast(arguments[0], vector.type.as_pointer())
        builder.store(vector, address, align=length * target.itemsize)

    return types.void(target, sums, count), emit


@intrinsic
def paired(typing: Any, low: Any, high: Any, half: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        selector = builder.select(arguments[2], I32(0x7632), I32(0x5410))
        text = "prmt.b32 $0, $1, $2, $3;"
        return ptx(builder, I32, text, "=r,r,r,r", *arguments[:2], selector, pure=True)

    return types.uint32(types.uint32, types.uint32, types.boolean), emit


@intrinsic
def to_tf32(typing: Any, word: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        text = f"mul.rn.f32 $0, $1, {_float(1 + 2**-11.5)};"
        return ptx(builder, I32, text, "=r,r", arguments[0], pure=True)

    return types.uint32(types.uint32), emit


@literal_intrinsic
def split(typing: Any, word: Any, is_left: Any) -> Typed:
    text = f"""{{ .reg .pred p; .reg .f32 x, t, low;
        abs.f32 t, $2; setp.lt.f32 p, t, {_float(2**128 - 2**120)}; selp.f32 x, $2, 0.0, p;
        fma.rn.f32 t, x, {_float(2**-13)}, x; sub.rn.f32 t, t, x;
        fma.rn.f32 low, t, {_float(-(2**13))}, x; sub.rn.f32 $0, $2, low;
        cvt.rn.bf16x2.f32 $1, {"x, low" if is_left.literal_value else "low, x"}; }}"""
    pair = types.UniTuple(types.uint32, 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.LiteralStructType([I32, I32])
        parts = ptx(builder, kind, text, "=r,=r,r", arguments[0], pure=True)
        return context.make_tuple(builder, pair, [builder.extract_value(parts, i) for i in (0, 1)])

    return pair(types.uint32, is_left), emit


@intrinsic
def new_signal(typing: Any, signal: Pointer, count: Any) -> Typed:
    text = "mbarrier.init.shared::cta.b64 [$0], $1;"

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _shared_address(builder, arguments[0])
        ptx(builder, _VOID, text, "r,r", address, arguments[1], pure=False)

    return types.void(signal, types.int32), emit


@intrinsic
def arrive(typing: Any, signal: Pointer) -> Typed:
    return types.void(signal), _signalling("mbarrier.arrive.shared::cta.b64 _, [$0];")


@literal_intrinsic
def await_signal(typing: Any, signal: Pointer, parity: Any, may_sleep: Any) -> Typed:
    wait = "try_wait" if may_sleep.literal_value else "test_wait"
    text = f"""{{ .reg .pred done; again:
        mbarrier.{wait}.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }}"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _shared_address(builder, arguments[0])
        ptx(builder, _VOID, text, "r,r,~{memory}", address, arguments[1], pure=False)

    return types.void(signal, types.int32, may_sleep), emit


@intrinsic
def copy_async(typing: Any, target: Pointer, source: Pointer, flags: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _shared_address(builder, arguments[0]), builder.ptrtoint(arguments[1], I64)
        nbytes = builder.select(builder.icmp_signed("==", arguments[2], I32(0)), I32(16), I32(0))
        text = "cp.async.cg.shared.global [$0], [$1], 16, $2;"
        ptx(builder, _VOID, text, "r,l,r", *addresses, nbytes, pure=False)

    return types.void(target, source, types.int32), emit


@intrinsic
def arrive_after_copies(typing: Any, signal: Pointer) -> Typed:
    return types.void(signal), _signalling("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];")


@intrinsic
def copy_bulk(typing: Any, target: Pointer, source: Pointer, words: Any, signal: Pointer) -> Typed:
    text = """mbarrier.arrive.expect_tx.shared::cta.b64 _, [$3], $2;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, counter = (_shared_address(builder, arguments[index]) for index in (0, 3))
        operands = into, builder.ptrtoint(arguments[1], I64), builder.mul(arguments[2], I32(4))
        ptx(builder, _VOID, text, "r,l,r,r", *operands, counter, pure=False)

    return types.void(target, source, types.int32, signal), emit


@intrinsic
def async_fence(typing: Any) -> Typed:
    return types.void(), statement("fence.proxy.async.shared::cta;")


@literal_intrinsic
def load_matrices(typing: Any, into: Pointer, chunk: Pointer, transposed: Any) -> Typed:
    turn = ".trans" if transposed.literal_value else ""
    text = f"ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 {_listed(0, 4)}, [$4];"

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _update(builder, arguments[0], 4, text, _shared_address(builder, arguments[1]))

    return types.void(into, chunk, transposed), emit


@literal_intrinsic
def mma(typing: Any, kind: Any, sums: Pointer, left: Pointer, right: Pointer) -> Typed:
    name, d = kind.literal_value, _listed(0, 4)
    text = (
        f"mma.sync.aligned.m16n8k{_DEPTHS[name]}.row.col.f32.{name}.{name}.f32"
        f" {d}, {_listed(4, 4)}, {_listed(8, 2)}, {d};"
    )

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs = _read(builder, arguments[2], 4) + _read(builder, arguments[3], 2)
        _update(builder, arguments[1], 4, text, *inputs, keep=True)

    return types.void(kind, sums, left, right), emit


def _descriptor(builder: Any, tile: Any, quarter: int, transposed: bool) -> Any:
    """Of a quarter of a tile's depth. It counts in 16 bytes: the address; 8 KB to the next 64
    columns of a transposed tile; 1 KB to the next eight lines; and then the swizzle of 128 bytes.
    """
    address = builder.lshr(builder.and_(_shared_address(builder, tile), I32(0x3FFFF)), I32(4))
    low = builder.add(address, I32(quarter * (128 if transposed else 2) | 512 << 16))
    return builder.or_(builder.zext(low, I64), I64(64 << 32 | 1 << 62))


def _wgmma_text(
    kind: str, columns: int, lefts: Sequence[str], orders: Sequence[bool], keep: bool
) -> str:
    """Its operands are the sums, four descriptors of the right tile, and then the `lefts`."""
    count, shape = columns // 2, f"m64n{columns}k{_DEPTHS[kind]}.f32.{kind}.{kind}"
    order = "" if kind == "tf32" else "".join(f", {int(each)}" for each in orders)
    products = (
        f"wgmma.mma_async.sync.aligned.{shape} {_listed(0, count)}, {left}, ${count + quarter},"
        f" {int(keep or quarter > 0)}, 1, 1{order};"
        for quarter, left in enumerate(lefts)
    )
    return "\n".join(["wgmma.fence.sync.aligned;", *products, "wgmma.commit_group.sync.aligned;"])


@literal_intrinsic
def wgmma(
    typing: Any,
    kind: Any,
    sums: Pointer,
    left: Pointer,
    right: Pointer,
    columns: Any,
    transposed: Any,
    keep: Any,
) -> Typed:
    count, turned = columns.literal_value // 2, transposed.literal_value
    lefts = [_listed(count + 4 + 4 * quarter, 4) for quarter in range(4)]
    text = _wgmma_text(kind.literal_value, 2 * count, lefts, [turned], keep.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        inputs = [_descriptor(builder, arguments[3], quarter, turned) for quarter in range(4)]
        inputs += _read(builder, arguments[2], 16)
        _update(builder, arguments[1], count, text, *inputs, keep=keep.literal_value)

    return types.void(kind, sums, left, right, columns, transposed, keep), emit


@literal_intrinsic
def wgmma_of_tiles(
    typing: Any,
    kind: Any,
    sums: Pointer,
    left: Pointer,
    right: Pointer,
    columns: Any,
    left_transposed: Any,
    transposed: Any,
) -> Typed:
    count = columns.literal_value // 2
    orders = left_transposed.literal_value, transposed.literal_value
    lefts = [f"${count + 4 + quarter}" for quarter in range(4)]
    text = _wgmma_text(kind.literal_value, 2 * count, lefts, orders, keep=True)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tiles = (arguments[3], orders[1]), (arguments[2], orders[0])
        inputs = [_descriptor(builder, tile, k, turned) for tile, turned in tiles for k in range(4)]
        _update(builder, arguments[1], count, text, *inputs, keep=True)

    return types.void(kind, sums, left, right, columns, left_transposed, transposed), emit


@literal_intrinsic
def await_older_wgmma(typing: Any, pending: Any) -> Typed:
    text = f"wgmma.wait_group.sync.aligned {pending.literal_value};"
    return types.void(pending), statement(text)


@literal_intrinsic
def await_wgmma(typing: Any, sums: Pointer, count: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        text = "wgmma.wait_group.sync.aligned 0;"
        _update(builder, arguments[0], count.literal_value, text, keep=True)

    return types.void(sums, count), emit
