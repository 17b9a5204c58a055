"""The OpenCL variants of each op, best first. An op's kernels are imported when it first runs."""

from collections.abc import Sequence
from functools import partial

from dualk.dispatch import Op, Variant
from dualk.fusion.interpreters import Interpreter, register_interpreter
from dualk.ops import (
    apply,
    apply_reduce,
    conv2d,
    conv2d_backward,
    conv2d_transpose,
    copy,
    elementwise_inc,
    matmul,
    multi_gemv,
    random,
    reduce,
    reset,
)


def _elementwise(by_driver: bool) -> Sequence[Variant]:
    from kernels_cl.elementwise import KERNELS
    from kernels_cl.elementwise.driver import DRIVER

    return [DRIVER, *KERNELS] if by_driver else KERNELS


def _fused() -> Sequence[Variant]:
    from kernels_cl.fused import VARIANTS

    return VARIANTS


def _copy() -> Sequence[Variant]:
    from dualk.ops.elementwise.planning.rows import with_rows
    from kernels_cl.elementwise.rows import ROW_VARIANTS

    return with_rows(ROW_VARIANTS, _elementwise(by_driver=True))


def _gemv() -> Sequence[Variant]:
    from kernels_cl.gemv import VARIANTS

    return VARIANTS


def _philox() -> Sequence[Variant]:
    from kernels_cl.philox import VARIANTS

    return VARIANTS


def _reduction() -> Sequence[Variant]:
    from dualk.ops.reduction.planning.items import for_one_array
    from kernels_cl.reduction import VARIANTS

    return [*for_one_array(VARIANTS), *_reduction_of_items()]


def _reduction_of_items() -> Sequence[Variant]:
    from kernels_cl.reduction.items import VARIANTS

    return VARIANTS


def _convolution(is_forward: bool) -> Sequence[Variant]:
    from dualk.ops.convolution.planning.methods import backward_variants, forward_variants
    from kernels_cl.convolution import METHODS
    from kernels_cl.convolution.kernels import slope_kernel

    return forward_variants(METHODS) if is_forward else backward_variants(METHODS, slope_kernel)


def _matmul() -> Sequence[Variant]:
    from dualk.ops.linalg.planning.variants import variants
    from kernels_cl.convolution import MATMUL_METHODS

    return variants(MATMUL_METHODS)


def _interpreter() -> Interpreter:
    from kernels_cl.interpreter import INTERPRETER

    return INTERPRETER


register_interpreter("opencl", _interpreter)
Op.of(reset).register("opencl", partial(_elementwise, by_driver=True))
Op.of(copy).register("opencl", _copy)
Op.of(elementwise_inc).register("opencl", partial(_elementwise, by_driver=False))
Op.of(apply).register("opencl", _fused)
Op.of(matmul).register("opencl", _matmul)
Op.of(multi_gemv).register("opencl", _gemv)
Op.of(random).register("opencl", _philox)
Op.of(reduce).register("opencl", _reduction)
Op.of(conv2d).register("opencl", partial(_convolution, is_forward=True))
Op.of(conv2d_transpose).register("opencl", partial(_convolution, is_forward=True))
Op.of(conv2d_backward).register("opencl", partial(_convolution, is_forward=False))
Op.of(apply_reduce).register("opencl", _reduction_of_items)
