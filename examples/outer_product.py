"""An op of your own, in one file: `outer(x, y)`, with a kernel for CUDA and one for OpenCL."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import dualk
from dualk.arrays import dtypes
from dualk.arrays.layout import ArrayLayout
from dualk.dispatch import Call, Cost, Operand, Plan, Scalar, Stage, Variant
from dualk.dispatch.tuning_keys import ignored
from dualk.testing import Refusal, Sample, Suite


# The public function. It passes all its arguments on, in order; the last two are always these.
def outer(
    x: Any, y: Any, *, alpha: float = 1, out: Any = None, device: Any = None, variant: Any = None
) -> Any:
    """`out[i, j] = alpha * x[i] * y[j]`."""
    return OUTER.run(x, y, alpha, out, device, variant)


# The spec. A problem holds layouts, and no addresses or scalars, so that calls share a plan.
class Problem(NamedTuple):
    x: ArrayLayout
    y: ArrayLayout
    out: ArrayLayout


def prepare(stage: Stage, x: Any, y: Any, alpha: float, out: Any) -> Call:
    """Check a call. The stage brings NumPy's and other libraries' arrays to the device and back."""
    x, y = stage.input("x", x), stage.input("y", y)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(f"x {x.shape} and y {y.shape} must be vectors")
    shape = len(x), len(y)
    out = stage.empty(shape, x.dtype) if out is None else stage.output("out", out, is_read=False)
    if out.shape != shape:
        raise ValueError(f"out is {out.shape}, but the result is {shape}")
    dtypes.common_float({"x": x, "y": y, "out": out})
    x, y = stage.clear_of(x, out), stage.clear_of(y, out)
    problem = Problem(x.layout, y.layout, out.layout) if out.size else None
    return Call(problem, {"x": x, "y": y, "alpha": np.float64(alpha), "out": out}, out)


def reference(x: np.ndarray, y: np.ndarray, alpha: float, out: np.ndarray) -> None:
    out[...] = alpha * np.outer(x.astype(np.float64), y)


def tolerance(x: np.ndarray, y: np.ndarray, alpha: float, out: np.ndarray) -> list[np.ndarray]:
    limits = dtypes.float_limits(out.dtype)
    sizes = abs(alpha * np.outer(x.astype(np.float64), y))
    return [2 * float(limits.eps) * sizes + float(limits.smallest_subnormal)]


def cost(problem: Problem) -> Cost:
    return Cost(sum(each.size * each.dtype.itemsize for each in problem), 2 * problem.out.size)


OUTER = dualk.Op(
    outer,
    prepare=prepare,
    reference=reference,
    tolerance=tolerance,
    cost=cost,
    tuning_key={"alpha": ignored, "out": ignored},
)


# The planner, which both back ends share. Sizes, strides and scalars are kernel arguments. Only
# small sets, such as dtypes and group sizes, are compiled in.
def plan(kernel_for: Callable[..., Any], threads: int, problem: Problem, device: Any) -> Plan:
    """One launch, with a thread for each element."""
    x, y, out = problem
    threads, result = min(threads, device.max_threads), Plan(device)
    result.launch(
        kernel_for(out.dtype, threads),
        -(-out.size // threads),
        threads,
        *(Operand(name, out.dtype) for name in Problem._fields),
        Scalar("alpha", dtypes.accumulator(out.dtype)),
        *map(np.int64, (*out.shape, *x.strides, *y.strides, *out.strides)),
    )
    return result


def variants(kernel_for: Callable[..., Any]) -> list[Variant]:
    return [Variant(f"groups_of_{n}", partial(plan, kernel_for, n)) for n in (128, 32)]


# The CUDA kernel is Python, on raw pointers that read 16-bit floats as float32.
def cuda_kernel(threads: int) -> Callable[..., None]:
    from kernels_cuda.primitives import group, thread

    def kernel(x, y, out, alpha, rows, columns, x_step, y_step, down, across):
        element = group(0) * threads + thread()
        i, j = element // columns, element % columns
        if i < rows:
            out[i * down + j * across] = alpha * x[i * x_step] * y[j * y_step]

    return kernel


def cuda_variants() -> list[Variant]:
    from kernels_cuda.compiler import Kernel

    return variants(lambda dtype, threads: Kernel(cuda_kernel, (threads,)))


# The OpenCL kernel is OpenCL C 1.2. A pointer arrives as a buffer and an offset.
OPENCL_SOURCE = """
KERNEL outer(POINTER(T, x), POINTER(T, y), POINTER(T, out), WIDE alpha, long rows, long columns,
             long x_step, long y_step, long down, long across)
{
    OPEN(T, x); OPEN(T, y); OPEN(T, out);
    const long i = get_global_id(0) / columns, j = get_global_id(0) % columns;
    if (i < rows) {
        const WIDE product = alpha * LOAD(T, x, i * x_step) * LOAD(T, y, j * y_step);
        STORE(T, out, i * down + j * across, product);
    }
}
"""


def opencl_variants() -> list[Variant]:
    from kernels_cl.compiler import Kernel

    def kernel_for(dtype: np.dtype, threads: int) -> Kernel:
        return Kernel.from_source(OPENCL_SOURCE, "outer", T=dtype, WIDE=dtypes.accumulator(dtype))

    return variants(kernel_for)


OUTER.register("cuda", cuda_variants)
OUTER.register("opencl", opencl_variants)

# The calls from which its tests are generated.
SUITE = Suite(
    dtypes.FLOATS,
    [
        Sample("strided", lambda s: {"x": s.random(9)[::-2], "y": s.random(70), "alpha": -0.5}),
        Sample("overlap", lambda s: {"x": (a := s.random(5, 5))[0], "y": a[1], "out": a.T}),
    ],
    [Refusal("matrix", lambda s: {"x": s.random(2, 2), "y": [1.0]}, ValueError, "vectors")],
)

if __name__ == "__main__":
    print(outer(np.arange(3, dtype=np.float32), np.ones(2, np.float32), alpha=10))
