"""Every ufunc, and random expressions, against NumPy itself on the edge values of every dtype."""

import numpy as np
import pytest

import dualk
from dualk.arrays import dtypes
from dualk.dispatch.checking import wrong_elements
from dualk.expressions.accuracy import ULPS, allowed_errors
from dualk.expressions.evaluation import evaluate
from dualk.expressions.lowering import lower
from dualk.expressions.tracing import trace
from dualk.testing.trials import with_one_nan
from tests.expressions.edges import UFUNCS, applications, edge_pairs, edge_values
from tests.expressions.trees import random_tree
from tests.helpers.subprocesses import run_in_cuda_simulator

IN_ONE_KERNEL = 56
MIXED = [("int64", "uint64"), ("uint64", "int8"), ("float16", "int64"), ("bfloat16", "int8")]
PAIRS = [(each.name, each.name) for each in dtypes.ALL] + MIXED
QUICK = [("float32", "float32"), ("int8", "int8")]
ZEROS_OF_EITHER_SIGN = "fmax", "fmin", "maximum", "minimum", "clip"
"""Of two zeros, NumPy takes the one that the processor does."""

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_as_numpy(name, function, operands, got):
    expected, x = function(*operands), operands[0]
    assert got.dtype == expected.dtype, name
    traced = trace(function, [v.dtype if isinstance(v, np.ndarray) else v for v in operands])
    (allowed,) = allowed_errors(traced.program, traced.arguments(operands))
    got, expected = with_one_nan(np.array(got)), with_one_nan(np.array(expected))
    if name in ZEROS_OF_EITHER_SIGN or (name in ULPS and got.dtype in dtypes.FLOATS):
        wrong = wrong_elements(got, expected, allowed)
        wrong |= (name in ULPS) & (x == 0) & (expected == 0) & wrong_elements(got, expected)
    else:
        wrong = wrong_elements(got, expected)
    if name.startswith("astype") and x.dtype in dtypes.FLOATS and got.dtype.kind in "iu":
        wide, limits = x.astype(np.float64), np.iinfo(got.dtype)
        wrong &= (wide > limits.min - 1) & (wide < limits.max + 1)
    given = [each[wrong][:3] if isinstance(each, np.ndarray) else each for each in operands]
    assert not wrong.any(), f"{name} of {given} is {got[wrong][:3]}, not {expected[wrong][:3]}"


def assert_all_as_numpy(functions, operands, device):
    """Many functions share a kernel, since compiling takes the time."""
    if not device.has_float64:
        types = [v.dtype if isinstance(v, np.ndarray) else v for v in operands]
        functions = {
            n: f for n, f in functions.items() if not trace(f, types).program.needs_float64
        }
    for first in range(0, len(functions), IN_ONE_KERNEL):
        some = dict([*functions.items()][first : first + IN_ONE_KERNEL])
        together = dualk.elementwise(lambda *xs, some=some: tuple(f(*xs) for f in some.values()))
        for (name, function), got in zip(
            some.items(), together(*operands, device=device), strict=True
        ):
            assert_as_numpy(name, function, operands, got)


def skip_without_float64(device, *kinds):
    if "float64" in kinds and not device.has_float64:
        pytest.skip("the device lacks float64")


def test_every_real_ufunc_is_tried():
    tried = {name.partition("[")[0] for kind in ("f4", "i4") for name in applications(kind, kind)}
    assert tried >= {ufunc.__name__ for ufunc in UFUNCS}
    assert len(UFUNCS) > 80


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_every_ufunc_in_primitives(first, second):
    """This needs no compiler, so it takes every dtype."""
    operands = edge_pairs(first, second)
    for name, function in applications(first, second).items():
        traced = trace(function, [each.dtype for each in operands])
        lowered = lower(traced.program)
        inputs = [*map(np.astype, traced.arguments(operands), lowered.inputs)]
        (got,), (dtype,) = evaluate(lowered, inputs), traced.program.output_dtypes
        # A narrow float must come out rounded.
        assert np.array_equal(got, got.astype(dtype).astype(got.dtype), equal_nan=True), name
        assert_as_numpy(name, function, operands, np.resize(got.astype(dtype), len(operands[0])))


@pytest.mark.parametrize(
    ("first", "second"),
    [pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.thorough) for pair in PAIRS],
)
def test_every_ufunc(device, first, second):
    if device.kind == "simulator" and device.backend == "cuda":
        pytest.skip("it runs the primitives with NumPy, as the test above does")
    skip_without_float64(device, first)
    assert_all_as_numpy(applications(first, second), edge_pairs(first, second), device)


def random_case(seed, count, size):
    """Three arrays, whose dtypes go round with the seed, two scalars, and functions of them all."""
    rng = np.random.default_rng(seed)
    kinds = [dtypes.ALL[(3 * seed + place) * 5 % len(dtypes.ALL)] for place in range(3)]
    operands = [*(rng.choice(edge_values(kind), size) for kind in kinds), 3, -0.3]
    examples = [each[:1] if isinstance(each, np.ndarray) else each for each in operands]
    return {f"tree {n}": random_tree(rng, examples, 1 + n % 4) for n in range(count)}, operands


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=() if seed < 3 else pytest.mark.thorough) for seed in range(39)],
)
def test_random_trees(device, seed):
    functions, operands = random_case(seed, 24, 24 if device.kind == "simulator" else 2000)
    skip_without_float64(device, *(each.dtype.name for each in operands[:3]))
    assert_all_as_numpy(functions, operands, device)


def test_random_trees_in_the_simulator():
    run_in_cuda_simulator(f"{__file__}::test_random_trees")


def test_no_product_is_fused_with_a_sum(device):
    x, y, z = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    functions = {"sum": lambda x, y, z: x * y + z, "difference": lambda x, y, z: z - x * y}
    assert (x * y + z != (x.astype(float) * y + z).astype(np.float32)).any()
    assert_all_as_numpy(functions, (x, y, z), device)


def test_what_numpy_leaves_open_is_the_same_everywhere(device):
    @dualk.elementwise
    def loose(x, base, exponent):
        return x.astype(np.int32), x.astype(np.uint8), base**exponent

    x, base = np.array([np.nan, np.inf, 3e9, -1], "f4"), np.array([1, -1, -1, 2], "i1")
    results = loose(x, base, np.array([-2, -2, -3, -1], "i1"), device=device)
    assert [each.tolist() for each in results] == [
        [-(2**31)] * 3 + [-1],
        [0, 0, 0, 255],
        [1, 1, -1, 0],
    ]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float16", "float64"])
def test_every_primitive_compiles_for_cuda(dtype):
    pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")
    from dualk.runtime.device import Parameter
    from kernels_cuda.compiler import Kernel, compile_kernel

    functions = applications(dtype, dtype).values()

    def total(x, y):
        return sum(function(x, y).astype(np.float32) for function in functions)

    program = trace(total, [np.dtype(dtype)] * 2).program
    signature = Parameter(np.dtype(dtype), True), Parameter(np.dtype("f4"), True)
    binary = compile_kernel(Kernel(_kernel_of_two, (program,)), signature, 32, (7, 5))
    assert binary.cubin.startswith(b"\x7fELF")


def _kernel_of_two(program):
    from kernels_cuda.primitives import program_function

    compute = program_function(program)

    def kernel(source, target):
        target[0] = compute((source[0], source[1]))[0]

    return kernel
