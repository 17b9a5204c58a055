"""The samples of every op, by its name."""

import numpy as np
import pytest

from dualk import ops
from dualk.arrays import dtypes
from dualk.testing.samples import Suite
from examples import outer_product
from tests.ops.convolution import refusals as convolution_refusals
from tests.ops.convolution import samples as convolution
from tests.ops.elementwise import copy_samples, elementwise_inc_samples, reset_samples, row_samples
from tests.ops.fused import reduce_samples as fused_reductions
from tests.ops.fused import samples as fused
from tests.ops.gemv import samples as gemv
from tests.ops.gemv import sparse_samples as sparse
from tests.ops.linalg import samples as linalg
from tests.ops.philox import samples as philox
from tests.ops.reduction import samples as reduction

_FLOAT32 = [np.dtype(np.float32)]

# `Op.named` knows an op once it is imported.
for name in ops.__all__:
    getattr(ops, name)

SUITES = {
    "apply": Suite(_FLOAT32, fused.SAMPLES, fused.REFUSALS),
    "apply_reduce": Suite(_FLOAT32, fused_reductions.SAMPLES, fused_reductions.REFUSALS),
    "conv2d": Suite(dtypes.FLOATS, convolution.FORWARD, convolution_refusals.FORWARD),
    "conv2d_backward": Suite(dtypes.FLOATS, convolution.BACKWARD, convolution_refusals.BACKWARD),
    "copy": Suite(
        _FLOAT32,
        copy_samples.SAMPLES + row_samples.SAMPLES,
        copy_samples.REFUSALS + row_samples.REFUSALS,
    ),
    "elementwise_inc": Suite(
        _FLOAT32, elementwise_inc_samples.SAMPLES, elementwise_inc_samples.REFUSALS
    ),
    "matmul": Suite(dtypes.FLOATS, linalg.SAMPLES, linalg.REFUSALS),
    "multi_gemv": Suite(
        dtypes.FLOATS, gemv.SAMPLES + sparse.SAMPLES, gemv.REFUSALS + sparse.REFUSALS
    ),
    "outer": outer_product.SUITE,
    "random": Suite(dtypes.FLOATS, philox.SAMPLES, philox.REFUSALS),
    "reduce": Suite(dtypes.ALL, reduction.SAMPLES, reduction.REFUSALS),
    "reset": Suite(_FLOAT32, reset_samples.SAMPLES, reset_samples.REFUSALS),
    "conv2d_transpose": Suite(_FLOAT32, convolution.TRANSPOSED, convolution_refusals.TRANSPOSED),
}

OPS_WITH_KERNELS = [
    pytest.param(op, marks=[pytest.mark.thorough] * (op == "conv2d_transpose")) for op in SUITES
]
"""For the tests of kernels. Only --thorough takes an op whose kernels are all another's."""


def every_sample():
    for op in SUITES:
        for sample in SUITES[op].samples:
            for dtype in sample.dtypes or SUITES[op].dtypes:
                yield op, sample, np.dtype(dtype)


def case_id(op, sample, dtype=""):
    return f"{op}-{sample.name.replace(' ', '_')}-{dtype}".rstrip("-")
