"""The kernels that the shared plans launch."""

from __future__ import annotations

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning import panels
from dualk.ops.convolution.planning.butterflies import fourier_program
from dualk.ops.convolution.planning.gemm import Tile
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN
from dualk.ops.convolution.planning.simple import Walk
from dualk.ops.convolution.planning.spectra import Transform
from dualk.ops.convolution.planning.strips import Strip
from dualk.ops.convolution.planning.tensor_cores.design import Arithmetic, Design
from kernels_cl.compiler import Kernel


def kernel(
    name: str,
    dtype: np.dtype,
    activation: str | None,
    *schemas: type,
    **macros: np.dtype | int | str,
) -> Kernel:
    """The kernel `name` in `name`.cl, with the macros that epilogue.cl needs."""
    types = {"T": dtype, "REAL": accumulator(dtype), "OUT": dtype}
    constants = {**types, "ACTIVATION": str(activation).upper(), **macros}
    return Kernel.of(f"convolution/{name}.cl", name, *schemas, **constants)


def simple_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return kernel("simple", dtype, activation, Walk)


def slope_kernel(dtype: np.dtype, activation: str) -> Kernel:
    return kernel("slope", dtype, activation)


def total_kernel(dtype: np.dtype, activation: str | None, run: int, is_compensated: bool) -> Kernel:
    return kernel("total", dtype, activation, RUN=run, IS_COMPENSATED=is_compensated)


def gemm_kernel(
    dtype: np.dtype,
    out: np.dtype,
    activation: str | None,
    index: np.dtype,
    tile: Tile,
    is_blocked: bool,
) -> Kernel:
    sizes = {name.upper(): getattr(tile, name) for name in tile._fields[:5]}
    sizes |= {"IS_BLOCKED": is_blocked, "CHAIN": LONGEST_CHAIN}
    return kernel("gemm", dtype, activation, OUT=out, INDEX=index, **sizes)


def tensor_kernel(dtype: np.dtype, activation: str | None, design: Design) -> Kernel:
    sizes = "stages", "tile_words", "entries", "row_gap", "row_run", "column_run"
    macros = {name.upper(): getattr(design, name) for name in sizes}
    macros |= {"SLABS": design.tile.slabs, "COLUMNS": design.tile.columns, "OUT": design.out}
    macros["RUN"] = design.row_run * design.column_run
    macros |= {
        name.upper(): f"ALONG_{getattr(design, name)}".upper() for name in ("reads", "copies")
    }
    made = kernel("tensor_cores", dtype, activation, ARITHMETIC=design.arithmetic.upper(), **macros)
    registers = min(65536 // (design.resident * design.threads) // 8 * 8, 255)
    return made._replace(options=(f"-cl-nv-maxrregcount={registers}",))


def pack_kernel(arithmetic: Arithmetic, columns: int) -> Kernel:
    return Kernel.of("convolution/pack.cl", "pack", ARITHMETIC=arithmetic.upper(), COLUMNS=columns)


def strips_kernel(
    dtype: np.dtype, out: np.dtype, activation: str | None, index: np.dtype, strip: Strip
) -> Kernel:
    sizes = {name.upper(): value for name, value in strip._asdict().items()}
    return kernel("strips", dtype, activation, OUT=out, CHAIN=LONGEST_CHAIN, INDEX=index, **sizes)


def panels_kernel(
    dtype: np.dtype, index: np.dtype, by_group: bool, name: str, activation: str | None = None
) -> Kernel:
    """One of the three in panels.cl; a macro leaves the others out of the build."""
    sizes = {
        size: getattr(panels, size)
        for size in ("BLOCK_ROWS", "TASK_ROWS", "CHUNK", "CHUNKS_IN_A_SUBTOTAL")
    }
    macros = {f"KERNEL_{name}": 1, "BY_GROUP": by_group and name != "pack", **sizes}
    return kernel("panels", dtype, activation, INDEX=index, **macros)._replace(name=name)


def transform_kernel(dtype: np.dtype, transform: Transform) -> Kernel:
    return _fourier_kernel("transform", dtype, None, transform)


def inverse_kernel(dtype: np.dtype, activation: str | None, transform: Transform) -> Kernel:
    return _fourier_kernel("inverse", dtype, activation, transform)


def _fourier_kernel(
    name: str, dtype: np.dtype, activation: str | None, transform: Transform
) -> Kernel:
    steps, results = fourier_program(transform.size)
    real, first = accumulator(dtype).type, len(results)
    suffix = "" if dtype == np.float64 else "f"
    macros = {
        "STEPS": " ".join(
            f"STEP({first + i}, {base}, {real(factor)}{suffix}, {other})"
            for i, (base, factor, other) in enumerate(steps)
        ),
        "RESULTS": " ".join(
            f"RESULT({i}, {real(scale)}{suffix}, {place})"
            for i, (place, scale) in enumerate(results)
        ),
    }
    sizes = {"SIZE": transform.size, "PLANES": transform.planes, "VALUES": first + len(steps)}
    return kernel(name, dtype, activation, **sizes, **macros)
