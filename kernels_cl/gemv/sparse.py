"""The kernels of multi_gemv's sparse products on OpenCL."""

from functools import partial

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.arrays.sliced_ell import FIRST_PIECE, LANES, NARROW, NO_TARGET, QUAD, Lane, Slice
from dualk.ops.gemv.planning.launches import UNIFORM
from dualk.ops.gemv.planning.products import PARTIAL
from dualk.ops.gemv.planning.sparse import (
    GROUP,
    MASK_WORDS,
    MASKED_GROUP,
    MaskTask,
    SparseConfig,
    SparseKernels,
    Task,
)
from dualk.ops.sizes import power_of_two_up_to
from kernels_cl.compiler import Kernel
from kernels_cl.runtime import OpenCLDevice

_BYTES_OF_A_THREAD = 16
"""In local memory."""


def _product(config: SparseConfig, may_stream: bool = False) -> Kernel:
    name = "sparse_slices" if config.threads == 1 else "sparse_lanes"
    return Kernel.of(
        f"gemv/{name}.cl",
        name,
        Task,
        Slice,
        Lane,
        VALUE=config.dtype,
        X=config.x,
        TOTAL=accumulator(config.dtype),
        INDEX=config.index_type,
        STREAMS=may_stream and config.dtype == np.float32 and config.batch == 1,
        BATCH=config.batch,
        IS_MASKED=config.is_masked,
        STEPS=config.steps,
        MASK_WORDS=MASK_WORDS,
        LANES=LANES,
        QUAD=QUAD,
        NARROW=NARROW,
        NO_TARGET=NO_TARGET,
        FIRST_PIECE=FIRST_PIECE,
        PARTIAL=PARTIAL,
        UNIFORM=UNIFORM,
    )


def _mask(dtype: np.dtype) -> Kernel:
    return Kernel.of("gemv/sparse_mask.cl", "sparse_mask", MaskTask, X=dtype)


WHOLE_SLICES = SparseKernels(1, _product)
"""For CPUs, and for groups that are too small for a slice."""


def sparse_kernels(device: OpenCLDevice, is_masked: bool) -> SparseKernels:
    most = min(
        MASKED_GROUP if is_masked else GROUP,
        device.max_threads,
        device.local_memory // _BYTES_OF_A_THREAD,
    )
    if most < LANES:
        return WHOLE_SLICES
    product = partial(_product, may_stream=device.capability >= (7, 0))
    return SparseKernels(power_of_two_up_to(most), product, _mask if is_masked else None)
