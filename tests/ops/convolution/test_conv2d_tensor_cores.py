"""Convolution on tensor cores: on a GPU that has them, in the simulator, and compiled for each."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dualk import ops
from dualk.arrays.dtypes import BFLOAT16
from dualk.dispatch.plans import Operand
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor, Window
from dualk.ops.convolution.planning.tensor_cores import arrangements, schedule
from dualk.ops.convolution.planning.tensor_cores.architectures import HOPPER
from dualk.testing.sampler import Sampler
from tests.helpers.convolutions import check_variant, noise_like, random_layer, relative_error
from tests.helpers.devices import Imagined
from tests.helpers.subprocesses import run_in_cuda_simulator
from tests.helpers.tensor_cores import MODES, Path, variants_of
from tests.ops.convolution.samples import Case, channels_first, channels_last, scattered

PADDED = Case("", (1, 9, 8, 8), (16, 9, 3, 3), padding=1, activation="relu")
POINTWISE = Case("", (1, 36, 8, 8), (16, 36, 1, 1))
LAST = Case("", (1, 8, 8, 8), (16, 8, 2, 2), padding="same", layout=channels_last)
WEIGHTS = Case("", (3, 8, 6, 4), (16, 8, 3, 3), padding=1, layout=channels_last)
TWO_TASKS = Case("", (3, 16, 7, 7), (32, 16, 2, 2), layout=channels_last)
TWO_PARTS = WEIGHTS._replace(x=(5, 8, 8, 8))
AS_THEY_LIE = Case("", (1, 32, 7, 6), (64, 32, 1, 1), layout=channels_last)
TURNED = Case("", (1, 32, 6, 6), (64, 32, 1, 2), layout=channels_last)
STRIDED = Case("", (1, 16, 8, 8), (8, 16, 3, 3), 2, 1, layout=scattered)
SKIPPING = Case("", (2, 16, 5, 8), (32, 16, 1, 1), 2)
PATHS = [
    Path("wgmma", "split", "y", PADDED, (None, None, None)),
    Path(
        "piped",
        "f16",
        "x",
        TWO_TASKS._replace(x=(3, 32, 7, 7), w=(16, 32, 2, 2)),
        ("terms", None, "columns"),
        (1, 1, 32),
    ),
    Path("piped", "bf16", "w", TWO_PARTS, ("rows", "columns", None), (2, 1, 32)),
    Path(
        "piped",
        "f16",
        "x",
        AS_THEY_LIE._replace(stride=2),
        ("terms", "columns", "columns"),
        (1, 1, 32),
    ),
    Path("piped", "bf16", "y", TWO_TASKS, ("terms", "terms", "columns"), (1, 1, 32)),
    Path("piped", "f16", "x", TURNED, ("terms", "columns", "columns"), (1, 1, 32)),
    Path("wgmma", "tf32", "w", WEIGHTS._replace(layout=channels_first), (None, "terms", None)),
    Path("wgmma", "tf32", "y", POINTWISE, ("rows", "terms", "rows")),
    Path("wgmma", "split", "x", SKIPPING, (None, None, "spaced")),
    Path("piped", "tf32", "x", SKIPPING, ("terms", None, "spaced"), (1, 1, 32), "interleaved"),
    Path(
        "piped",
        "bf16",
        "y",
        PADDED._replace(x=(2, 8, 5, 7), w=(16, 8, 3, 3)),
        ("terms", None, None),
        (1, 1, 32),
        "interleaved",
    ),
    Path(
        "wgmma",
        "split",
        "w",
        Case("", (2, 16, 4, 5), (16, 8, 3, 3), padding=1, groups=2),
        ("rows", None, None),
        form="interleaved",
    ),
    Path(
        "piped",
        "f16",
        "w",
        AS_THEY_LIE._replace(x=(7, 32, 7, 6)),
        ("rows", "columns", "pairs"),
        (1, 1, 32),
        "exchanged",
    ),
    Path("mma", "split", "y", POINTWISE, ("rows", None, "rows")),
    Path("mma", "tf32", "y", LAST, ("terms", None, "columns")),
    Path("mma", "f16", "w", WEIGHTS, ("rows", "columns", "rows"), (1, 2, 16)),
    Path("mma", "bf16", "x", STRIDED, (None, None, "pairs")),
]
LIBCLC = "/usr/lib/clc/nvptx64--nvidiacl.bc"
CAPABILITIES = [(8, 0), (8, 9), (9, 0), (12, 0)]


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_path(accelerator, path, monkeypatch):
    if path.variant not in variants_of(accelerator, monkeypatch):
        pytest.skip("needs Hopper")
    with path.forced():
        check_variant(*path.call(), accelerator, path.variant)


def test_paths_in_the_simulator():
    run_in_cuda_simulator(f"{__file__}::test_path", f"{__file__}::test_special_values_are_kept")


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_cuda_compiles(path):
    pytest.importorskip("numba_cuda")
    from kernels_cuda.compiler import compile_kernel

    # Each path for `mma` is compiled for another GPU.
    capability = (9, 0) if path.variant == "wgmma" else CAPABILITIES[PATHS.index(path) % 4]
    kernels = path.kernels(Imagined("cuda", capability))
    (config,) = (each[0].constants[-1] for each in kernels if each[0].shared_bytes)
    assert (config.reads, config.copies, config.writes) == path.axes
    for recipe in kernels:
        assert compile_kernel(*recipe, capability).cubin.startswith(b"\x7fELF")


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_opencl_compiles(path):
    """Only NVIDIA's driver builds it for real. PoCL brings a Clang that can stand in for it."""
    pytest.importorskip("numba_cuda")
    from kernels_cl.compiler import rewritten, source_of
    from kernels_cuda.compiler import assemble

    clang = next(filter(shutil.which, ["clang", *(f"clang-{n}" for n in range(23, 13, -1))]), None)
    if clang is None or not os.path.exists(LIBCLC):
        pytest.skip("needs clang and libclc")
    options = "-x cl -cl-std=CL1.2 --target=nvptx64-nvidia-nvcl -march=sm_80 -Dasm=__asm__ -w -O2"
    command = [clang, *options.split(), "-Xclang", "-mlink-builtin-bitcode", "-Xclang", LIBCLC]
    capability = (9, 0) if path.variant == "wgmma" else (8, 0)
    header = b".version 8.0\n.target sm_%d%d" % capability
    for kernel, _, threads in path.kernels(Imagined("opencl", capability)):
        source = source_of(kernel, threads).encode()
        ptx = subprocess.check_output([*command, "-S", "-o", "-", "-"], input=source)
        ptx = re.sub(rb"\.version .*\n\.target sm_80", header, ptx)
        ptx = rewritten(ptx, kernel)
        assert bool(re.search(rb"(?m)^\s*wgmma", ptx)) == kernel.is_specific
        assert assemble(ptx.decode(), capability).startswith(b"\x7fELF")


LAYERS = {
    "ragged": Case("", (3, 40, 19, 23), (72, 40, 3, 3), padding=1),
    "deep": Case("", (16, 128, 14, 14), (256, 128, 3, 3), padding=1, activation="tanh"),
    "strided": Case("", (8, 64, 29, 28), (128, 64, 3, 3), 2, 1),
    "pointwise": Case("", (8, 128, 56, 56), (64, 128, 1, 1), activation="relu"),
    "skipping": Case("", (4, 64, 16, 16), (128, 32, 1, 1), 2, groups=2),
    "stem": Case("", (4, 3, 64, 64), (64, 3, 7, 7), 2, 3),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("mode", "layout"), [("split", channels_first), ("f16", channels_last)])
def test_layer(accelerator, layer, mode, layout):
    variant = variants_of(accelerator)[-1]
    for direction in "yxw":
        path = Path(variant, mode, direction, LAYERS[layer]._replace(layout=layout))
        check_variant(*path.call(), accelerator, variant)


EVERY_TILE = [(kernel, tile) for kernel in ("wgmma", "piped") for tile in HOPPER[kernel].tiles]


@pytest.mark.parametrize(("kernel", "tile"), EVERY_TILE, ids=str)
def test_every_tile_of_hoppers(accelerator, kernel, tile):
    if "wgmma" not in variants_of(accelerator):
        pytest.skip("needs Hopper")
    form = "interleaved" if kernel == "piped" else "as given"
    path = Path(kernel, "tf32", "x", LAYERS["ragged"], tile=tile, form=form)
    with path.forced(longest_part=schedule.LONGEST_PART):
        check_variant(*path.call(), accelerator, "wgmma")


def test_the_largest_tile_keeps_its_sums_in_registers():
    """With single stores of a narrow float, it has the longest loop to unroll."""
    pytest.importorskip("numba_cuda")
    from kernels_cuda.compiler import to_ptx

    case = Case("", (2, 256, 7, 7), (256, 256, 3, 3), padding=1, layout=channels_last)
    path = Path("piped", "bf16", "w", case, tile=(2, 1, 256))
    (recipe,) = (
        each for each in path.kernels(Imagined("cuda", (9, 0)), 4096) if each[0].shared_bytes
    )
    assert (recipe[0].constants[-1].writes, recipe[0].constants[-1].out) == (None, BFLOAT16)
    assert ".local" not in to_ptx(*recipe, (9, 0))


ODD = Case("", (7, 64, 7, 6), (80, 32, 3, 2), (1, 2), 1, (2, 1), 2, layout=scattered)
FORMS = [
    *(Path("wgmma", "split", each, ODD, form="interleaved") for each in "yxw"),
    *(Path("piped", "f16", each, ODD, tile=(1, 1, 32), form="interleaved") for each in "yxw"),
    *(
        Path("wgmma", mode, "w", ODD._replace(w=(80, 32, 1, 1), padding=0), form=form)
        for mode, form in [("split", "exchanged"), ("f16", "exchanged"), ("split", "interleaved")]
    ),
]


@pytest.mark.parametrize("path", FORMS, ids=str)
def test_other_forms_of_a_scattered_layer(accelerator, path):
    if "wgmma" not in variants_of(accelerator):
        pytest.skip("needs Hopper")
    with path.forced():
        check_variant(*path.call(), accelerator, "wgmma")


@pytest.mark.parametrize("mode", ["split", "bf16"])
def test_blanks_get_their_bias_and_activation(accelerator, mode):
    for variant in variants_of(accelerator):
        sampler = Sampler(np.dtype(MODES[mode][0]))
        arguments = SKIPPING._replace(activation="sigmoid").transposed(sampler)
        check_variant("conv2d_transpose", sampler, arguments, accelerator, variant)


@pytest.mark.parametrize(("batch", "is_copied"), [(16, True), (1 << 17, False)])
def test_a_broadcast_image_is_not_copied_past_32_bits(batch, is_copied):
    def tensor(*strides):
        return Tensor(Operand("", np.dtype(np.float32)), (0, *strides))

    window = Window(8, 1, 8, 1, 1, 0)
    tensors = tensor(0, 64, 8, 1), tensor(256, 1, 1, 1), tensor(256, 64, 8, 1)
    job = Correlation("y", 1, batch, 4, 256, window, window, *tensors, Epilogue(), "tf32", 1 << 40)
    assert job.index_type == np.int32
    assert (arrangements.interleaved(job) is not None) == is_copied


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize(
    ("x", "w"), [((2, 3000, 8, 8), (64, 3000, 3, 3)), ((48, 64, 56, 56), (64, 64, 1, 1))]
)
def test_long_sums_do_not_drift(accelerator, x, w, mean):
    """Tensor cores round toward zero, which adds up where all the terms are positive."""
    variants = variants_of(accelerator)
    x, w = (mean + array for array in random_layer(x, w, np.float32)[:2])
    y = ops.conv2d(x.astype(float), w.astype(float), device="numpy")
    grad_y = mean + noise_like(y).astype(np.float32)
    grad_w = ops.conv2d_backward(
        grad_y.astype(float), x.astype(float), w.shape, wrt="w", device="numpy"
    ).w
    for variant in variants:
        where = {"device": accelerator, "variant": variant}
        assert relative_error(ops.conv2d(x, w, **where), y) <= 1.5e-6
        assert (
            relative_error(ops.conv2d_backward(grad_y, x, w, wrt="w", **where).w, grad_w) <= 1.5e-6
        )


@pytest.mark.parametrize("precision", ["full", "tf32"])
def test_special_values_are_kept(accelerator, precision, monkeypatch):
    variants = variants_of(accelerator, monkeypatch)
    x, w = np.zeros(POINTWISE.x, np.float32), np.zeros(POINTWISE.w, np.float32)
    # 1/3 has a negative low part and 1 none, so an infinity times either must not give NaN.
    w[:, 0] = np.resize([1, 1 / 3, -1 / 3, 0, 1e10, np.inf, np.nan, 1024.5], (16, 1, 1))
    x[0, 0, 0] = 1, np.inf, -np.inf, np.nan, 0, 1 / 3, np.finfo(np.float32).max / 2, 1024.5
    x[0, 0, 1, :2] = np.uint32([0x7FFFFFFF, 0xFF800001]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = x[:, :1] * w[None, :, 0]
    for variant in variants[-1:] if accelerator.kind == "simulator" else variants:
        actual = ops.conv2d(x, w, precision=precision, device=accelerator, variant=variant)
        np.testing.assert_allclose(actual, expected, rtol=2e-3 if precision == "tf32" else 6e-6)
        if precision == "full":
            assert_array_equal([actual[0, 7, 0, 0], actual[0, 0, 0, 7]], 1024.5)
