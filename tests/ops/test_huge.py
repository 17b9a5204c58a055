"""Every variant of every op on more than 2^31 elements, and so on more than 2^31 bytes.

The data repeats a small random block, which makes it cheap to build and to check on the device.
No block has a size that divides 2^31, so an index that wraps around lands on other values.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import dualk
from dualk import dispatch, ops
from dualk.ops.philox.generator import random_values
from dualk.testing.sampler import Sampler
from dualk.testing.trials import Reference, assert_close

pytestmark = pytest.mark.thorough

ELEMENTS = 2**31 + 2**26
_BYTES_OF_A_TEST = 24 << 30


@pytest.fixture
def gpu(accelerator):
    """A GPU with room, which tests in other processes then leave to this one."""
    if accelerator.kind != "gpu" or accelerator.max_allocation < 6 << 30:
        pytest.skip("needs a GPU that can allocate 6 GiB")
    turn = os.getpid() % max(accelerator.max_allocation // _BYTES_OF_A_TEST, 1)
    with FileLock(Path(tempfile.gettempdir(), f"dualk-huge-{os.getuid()}-{turn}.lock")):
        yield accelerator
        dispatch.forget_plans()
        accelerator.pool.release()


def times_for(block):
    return ELEMENTS // block.size + 1


def repeated(block, times, device):
    """`block`, again and again along its first axis."""
    stack = dualk.empty((times, *block.shape), block.dtype, device=device)
    ops.copy(dualk.asarray(block, device=device), stack)
    return stack.reshape(-1, *block.shape[1:])


def assert_repeats(array, block, allowed=None):
    """All of it, by the extremes over its blocks; and the last block with no kernel's help."""
    blocks = array.reshape(-1, block.size)
    for found in blocks[-1], ops.reduce(blocks, "min", 0), ops.reduce(blocks, "max", 0):
        assert_close(found.numpy().reshape(block.shape), block, allowed)


def expected(op, **arguments):
    """The outputs of a call on small arrays, each with the error that it may have."""
    reference = Reference(op, arguments)
    allowed = reference.allowed_errors()
    reference.run()
    return zip(map(np.asarray, reference.outputs), allowed, strict=True)


def each_variant(op, output, start=-1, names=None, /, **arguments):
    """Runs them one by one, on an `output` that is `start` all over, and yields their results."""
    for variant in names or ops.variants(op, **arguments):
        print(op, variant)
        ops.reset(output, start)
        yield getattr(ops, op)(**arguments, variant=variant)


def random(dtype, *shape):
    return Sampler(dtype, seed=len(shape)).random(*shape).copy()


@pytest.mark.parametrize("as_list", [False, True])
def test_reset(gpu, as_list):
    x = dualk.empty((ELEMENTS // 1001, 1001), "i1", device=gpu)
    for view, last in (x, 7), (x[:, :-1], -1):
        for _ in each_variant("reset", x, x=[view] if as_list else view, value=7):
            assert_repeats(x, np.int8([7] * 1000 + [last]))


@pytest.mark.parametrize("form", ["dense", "list", "transposed", "indexed"])
def test_copy(gpu, form):
    block = random("i1", 45, 1001)
    src = repeated(block, times_for(block), gpu)
    dst = dualk.empty(src.shape, src.dtype, device=gpu)
    arguments = {"src": [src], "dst": [dst]} if form == "list" else {"src": src, "dst": dst}
    if form == "transposed":
        block = block.T
        arguments = {
            "src": src.reshape(-1, 45, 1001).transpose(0, 2, 1),
            "dst": dst.reshape(-1, 1001, 45),
        }
    if form == "indexed":
        rows = src.reshape(-1, block.size)
        arguments = {"src": rows, "dst": dst.reshape(rows.shape)}
        arguments["dst_index"] = np.arange(len(rows))[::-1]
    for _ in each_variant("copy", dst, **arguments):
        assert_repeats(dst, block)


def test_triangle(gpu):
    side = int(ELEMENTS**0.5)
    dst, ones = dualk.empty((side, side), "i1", device=gpu), np.ones(side, "i1")
    for _ in each_variant("copy", dst, src=ones, dst=dst, triangle="lower"):
        assert np.array_equal(ops.reduce(dst, axis=1).numpy(), np.arange(side) + 1)


@pytest.mark.parametrize("transposed", [False, True])
def test_elementwise_inc(gpu, transposed):
    a, block = random("f2", 1001), random("f2", 1, 45, 1001)
    x = repeated(block, times_for(block), gpu)
    if transposed:
        a, block, x = a[:45], block.transpose(0, 2, 1), x.transpose(0, 2, 1)
    y = dualk.empty(x.shape, x.dtype, device=gpu)
    ((wanted, allowed),) = expected("elementwise_inc", a=a, x=block, y=-np.ones_like(block))
    for _ in each_variant("elementwise_inc", y, a=a, x=x, y=y):
        assert_repeats(y, wanted, allowed)


def test_sum_and_argmax_of_all(gpu):
    block = random("i1", 1001) // 2
    x = repeated(block, times := times_for(block), gpu)
    x[-2:] = 127
    total = times * int(block.sum()) - int(block[-2:].sum()) + 2 * 127
    for op, wanted in ("sum", total), ("argmax", len(x) - 2):
        out = dualk.empty((), np.int64, device=gpu)
        for _ in each_variant("reduce", out, x=x, op=op, out=out):
            assert int(out) == wanted


@pytest.mark.parametrize("length", [1, 7, 1001])
def test_reduce_of_rows(gpu, length):
    block = random("i1", 45, length)
    x = repeated(block, times_for(block), gpu)
    out = dualk.empty(len(x), x.dtype, device=gpu)
    for _ in each_variant("reduce", out, x=x, op="max", axis=1, out=out):
        assert_repeats(out, block.max(axis=1))


@pytest.mark.parametrize("shape", [(45, 1000), (45, 1001)])
def test_multi_gemv(gpu, shape):
    block, x = random("f2", *shape), random("f2", shape[1])
    A = repeated(block, times := times_for(block), gpu)
    y = dualk.empty(len(A), A.dtype, device=gpu)
    ((wanted, allowed),) = expected("multi_gemv", A=block, x=x)
    for _ in each_variant("multi_gemv", y, A=A, x=x, y=y):
        assert_repeats(y, wanted, allowed)
    # The transposed product sums over all the blocks.
    x, y, scale = x[: len(block)], y[: shape[1]], 2.0**-14
    ((_, allowed),) = expected("multi_gemv", A=block.T, x=x)
    wanted = (times * scale * (x.astype(float) @ block)).astype(A.dtype)
    for _ in each_variant("multi_gemv", y, A=A.T, x=repeated(x, times, gpu), y=y, alpha=scale):
        assert_close(y.numpy(), wanted, 2 * times * scale * allowed)


def test_matmul(gpu):
    block, b = random("f2", 45, 1000), random("f2", 1000, 12)
    a = repeated(block, times_for(block), gpu)
    out = dualk.empty((len(a), 12), a.dtype, device=gpu)
    ((wanted, allowed),) = expected("matmul", a=block, b=b)
    for _ in each_variant("matmul", out, np.nan, a=a, b=b, out=out):
        assert_repeats(out, wanted, allowed)


def convolution(direction, x, w, out, scale=1, **options):
    """The op and arguments for a layer that keeps its shape. `x` is its own upstream gradient."""
    options["padding"] = "same"
    if direction == "forward":
        return "conv2d", {"x": x, "w": w, "out": out, **options}
    if direction == "x":
        options |= {"x": x.shape, "w": w, "out": (out, None, None)}
    else:
        options |= {"x": x, "w": w.shape, "out": (None, out, None), "alpha": scale}
    return "conv2d_backward", {"grad_y": x, "wrt": direction, **options}


@pytest.mark.parametrize("direction", ["forward", "x", "w"])
@pytest.mark.parametrize(("in_group", "groups"), [(1, 2048), (64, 16)])
def test_convolution(gpu, in_group, groups, direction):
    """With one tile size of each method. Many groups keep the plans' tables small."""
    channels = in_group * groups
    block, w = random("f2", 1, channels, 30, 30), random("f2", channels, in_group, 3, 3)
    x, scale = repeated(block, times := times_for(block), gpu), 2.0**-11
    op, arguments = convolution(direction, block, w, None, times * scale, groups=groups)
    ((wanted, allowed),) = expected(op, **arguments)
    out = dualk.empty(w.shape if direction == "w" else x.shape, x.dtype, device=gpu)
    op, arguments = convolution(direction, x, w, out, scale, groups=groups)
    methods = {name.split("_")[0]: name for name in ops.variants(op, **arguments)[::-1]}
    # These would take many seconds.
    methods.pop("gemm" if in_group == 1 else "simple")
    for _ in each_variant(op, out, np.nan, methods.values(), **arguments):
        assert_repeats(out, wanted, 2 * allowed)


@pytest.mark.parametrize("direction", ["forward", "x", "w"])
def test_convolution_of_images_that_lie_far_apart(gpu, direction):
    values, w = random("f2", 9, 72, 14, 14), random("f2", 72, 72, 3, 3)
    op, arguments = convolution(direction, values, w, None)
    ((wanted, allowed),) = expected(op, **arguments)
    spaced = dualk.empty((9, ELEMENTS // 8), "f2", device=gpu)[:, : 2 * values[0].size]
    x, out = spaced.reshape(9, 2, *values.shape[1:]).transpose(1, 0, 2, 3, 4)
    x[...] = values
    out = dualk.empty(w.shape, w.dtype, device=gpu) if direction == "w" else out
    op, arguments = convolution(direction, x, w, out)
    for _ in each_variant(op, out, np.nan, **arguments):
        assert_close(out.numpy(), wanted, allowed)


@pytest.mark.parametrize("step", [1, -1])
def test_random_past_2_to_the_32_elements(gpu, step):
    size = 2**32 + 1001
    if gpu.max_allocation < 2 * size:
        pytest.skip("needs a GPU that can allocate 9 GB")
    out = ops.random(dualk.empty(size, "float16", device=gpu)[::step], seed=1)
    expected, _ = random_values(range(size - 2000, size), out.dtype, False, 1, 0)
    assert out[-2000:].numpy().tolist() == expected.tolist()
