"""The CUDA variants of each op, best first. An op's kernels are imported when it first runs."""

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
from kernels_cuda.parallel import backlog


def _elementwise(by_driver: bool) -> Sequence[Variant]:
    from kernels_cuda.elementwise import STRIDED, TILED
    from kernels_cuda.elementwise.driver import DRIVER

    return [DRIVER, TILED, STRIDED] if by_driver else [TILED, STRIDED]


def _fused() -> Sequence[Variant]:
    from kernels_cuda.fused import VARIANTS

    return VARIANTS


def _copy() -> Sequence[Variant]:
    from dualk.ops.elementwise.planning.rows import with_rows
    from kernels_cuda.elementwise.rows import ROW_VARIANTS

    return with_rows(ROW_VARIANTS, _elementwise(by_driver=True))


def _gemv() -> Sequence[Variant]:
    from kernels_cuda.gemv import VARIANTS

    return VARIANTS


def _philox() -> Sequence[Variant]:
    from kernels_cuda.philox import VARIANTS

    return VARIANTS


def _reduction() -> Sequence[Variant]:
    from dualk.ops.reduction.planning.items import for_one_array
    from kernels_cuda.reduction import VARIANTS

    return [*for_one_array(VARIANTS), *_reduction_of_items()]


def _reduction_of_items() -> Sequence[Variant]:
    from kernels_cuda.reduction.items import VARIANTS

    return VARIANTS


# A product on tensor cores takes up to three kernels, which pack, multiply and add up. A call's
# gradients are two products. This process compiles the first kernel, and helpers the others.


def _convolution(is_forward: bool) -> Sequence[Variant]:
    if is_forward:
        backlog.expect("convolutions", helpers=2)
    else:
        backlog.expect("gradients", helpers=4)
    from dualk.ops.convolution.planning.methods import backward_variants, forward_variants
    from kernels_cuda.convolution import METHODS
    from kernels_cuda.convolution.slope import slope_kernel

    return forward_variants(METHODS) if is_forward else backward_variants(METHODS, slope_kernel)


def _matmul() -> Sequence[Variant]:
    backlog.expect("matrix products", helpers=2)
    from dualk.ops.linalg.planning.variants import variants
    from kernels_cuda.convolution import MATMUL_METHODS

    return variants(MATMUL_METHODS)


def _interpreter() -> Interpreter:
    from kernels_cuda.interpreter import INTERPRETER

    return INTERPRETER


register_interpreter("cuda", _interpreter)
Op.of(reset).register("cuda", partial(_elementwise, by_driver=True))
Op.of(copy).register("cuda", _copy)
Op.of(elementwise_inc).register("cuda", partial(_elementwise, by_driver=False))
Op.of(apply).register("cuda", _fused)
Op.of(matmul).register("cuda", _matmul)
Op.of(multi_gemv).register("cuda", _gemv)
Op.of(random).register("cuda", _philox)
Op.of(reduce).register("cuda", _reduction)
Op.of(conv2d).register("cuda", partial(_convolution, is_forward=True))
Op.of(conv2d_transpose).register("cuda", partial(_convolution, is_forward=True))
Op.of(conv2d_backward).register("cuda", partial(_convolution, is_forward=False))
Op.of(apply_reduce).register("cuda", _reduction_of_items)
