"""Threads, loops and index arithmetic, as Numba intrinsics. See `simulated` for their meaning."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.compiler import compile_cuda
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import intrinsic, lower_builtin, models, register_model

from kernels_cuda.primitives.emitting import I32, I64, Typed, call, literal_intrinsic, statement

__all__ = [
    "barrier",
    "device_function",
    "group",
    "groups",
    "inline",
    "int32",
    "let_next_start",
    "quotient",
    "rough_cos_sin",
    "shuffle_xor",
    "thread",
    "times_inverse",
    "unrolled",
    "wait_for_previous",
]

inline = cuda.jit(device=True, inline="always")
barrier = cuda.syncthreads
int32 = types.int32


class _DeviceFunction(CUDADispatcher):
    """A device function that compiles with no GPU. Numba's own asks one for its architecture."""

    def compile_device(self, args: Any, return_type: Any = None) -> Any:
        if args not in self.overloads:
            result = self.overloads[args] = compile_cuda(
                self.py_func, return_type, args, forceinline=True, nvvm_options={}, cc=(7, 5)
            )
            context = result.target_context
            context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return self.overloads[args]


def device_function(function: Any) -> Any:
    return _DeviceFunction(function, targetoptions={"device": True})


def _special_register(name: str) -> Any:
    return lambda context, builder, *_: call(builder, f"llvm.nvvm.read.ptx.sreg.{name}", I32)


@intrinsic
def thread(typing: Any) -> Typed:
    return types.int32(), _special_register("tid.x")


@literal_intrinsic
def group(typing: Any, axis: Any) -> Typed:
    return types.int32(axis), _special_register(f"ctaid.{'xyz'[axis.literal_value]}")


@literal_intrinsic
def groups(typing: Any, axis: Any) -> Typed:
    return types.int32(axis), _special_register(f"nctaid.{'xyz'[axis.literal_value]}")


@intrinsic
def let_next_start(typing: Any) -> Typed:
    return types.void(), statement("griddepcontrol.launch_dependents;")


@intrinsic
def wait_for_previous(typing: Any) -> Typed:
    return types.void(), statement("griddepcontrol.wait;")


@intrinsic
def shuffle_xor(typing: Any, value: Any, mask: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], ir.VectorType(I32, value.bitwidth // 32))
        every_lane, butterfly, last_lane = I32(-1), I32(3), I32(31)
        for index in map(I32, range(words.type.count)):
            operands = every_lane, butterfly, builder.extract_element(words, index), arguments[1]
            result = ir.LiteralStructType([I32, ir.IntType(1)])
            received = call(builder, "llvm.nvvm.shfl.sync.i32", result, *operands, last_lane)
            words = builder.insert_element(words, builder.extract_value(received, 0), index)
        return builder.bitcast(words, arguments[0].type)

    return value(value, types.int32), emit


@intrinsic
def quotient(typing: Any, dividend: Any, divisor: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.udiv(*arguments)

    return dividend(dividend, dividend), emit


@intrinsic
def times_inverse(typing: Any, number: Any, inverse: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(
            builder, "llvm.nvvm.mulhi.ui", I32, builder.shl(arguments[0], I32(1)), arguments[1]
        )

    return types.int32(types.int32, types.int32), emit


@intrinsic
def rough_cos_sin(typing: Any, angle: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        names = (f"llvm.nvvm.{name}.approx.f" for name in ("cos", "sin"))
        values = [call(builder, name, ir.FloatType(), arguments[0]) for name in names]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(types.float32, 2)(types.float32), emit


class _Unrolled(types.SimpleIteratorType):
    """The iterator of `unrolled`: (next, count) in memory, which LLVM turns into a counter."""

    def __init__(self) -> None:
        super().__init__("Unrolled", types.int64)


@register_model(_Unrolled)
class _UnrolledModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Unrolled):
        super().__init__(manager, kind, ir.ArrayType(I64, 2).as_pointer())


@intrinsic
def unrolled(typing: Any, count: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        state = cgutils.alloca_once(builder, ir.ArrayType(I64, 2))
        builder.store(I64(0), cgutils.gep_inbounds(builder, state, 0, 0))
        builder.store(arguments[0], cgutils.gep_inbounds(builder, state, 0, 1))
        return state

    return _Unrolled()(types.int64), emit


@lower_builtin("getiter", _Unrolled)
def _iterate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return arguments[0]


@lower_builtin("iternext", _Unrolled)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter, count = (cgutils.gep_inbounds(builder, arguments[0], 0, field) for field in (0, 1))
    index = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", index, builder.load(count)))
    result.yield_(index)
    builder.store(builder.add(index, I64(1)), counter)
    _ask_to_unroll(builder, header=builder.block)


def _ask_to_unroll(builder: Any, header: Any) -> None:
    """Mark a loop for unrolling, on the jumps back to its header that Numba has yet to emit."""
    module = builder.module
    full = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.full")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (_SelfReference(loop), full)
    jump = builder.branch

    def jump_and_mark(target: Any) -> Any:
        instruction = jump(target)
        if target is header:
            instruction.set_metadata("llvm.loop", loop)
        return instruction

    builder.branch = jump_and_mark


class _SelfReference:
    """The first operand of a loop's metadata, which is itself. llvmlite could not hash a cycle."""

    type = ir.MetaDataType()

    def __init__(self, node: Any):
        self.get_reference = node.get_reference
