"""The OpenCL kernels of convolution: for each, its source file, its macros and its records."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.arrays.dtypes import accumulator
from dualk.ops.convolution.planning import gemm, panels
from dualk.ops.convolution.planning.butterflies import fourier_program
from dualk.ops.convolution.planning.depthwise import DepthwiseArguments, DepthwiseConfig
from dualk.ops.convolution.planning.gemm import Tile
from dualk.ops.convolution.planning.methods import SlopeAxis
from dualk.ops.convolution.planning.parts import LONGEST_CHAIN, TotalAxis
from dualk.ops.convolution.planning.product import Column, Entry, Row
from dualk.ops.convolution.planning.simple import OutputAxis, Walk
from dualk.ops.convolution.planning.spectra import FftConfig, Plane
from dualk.ops.convolution.planning.strips.config import StripsConfig
from dualk.ops.convolution.planning.strips.grid import Origin, StripsArguments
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


def parameters(schema: Any) -> str:
    """The declarations of a kernel's parameters: an INDEX for each field of a NamedTuple."""
    return ", ".join(f"INDEX {field}" for field in schema._fields)


def simple_kernel(dtype: np.dtype, activation: str | None) -> Kernel:
    return kernel("simple", dtype, activation, OutputAxis, Walk)


def slope_kernel(dtype: np.dtype, activation: str) -> Kernel:
    return kernel("slope", dtype, activation, SlopeAxis)


def total_kernel(
    dtype: np.dtype, part: np.dtype, activation: str | None, run: int, is_compensated: bool
) -> Kernel:
    macros: dict[str, Any] = {"PART": part, "RUN": run, "IS_COMPENSATED": is_compensated}
    return kernel("total", dtype, activation, TotalAxis, **macros)


def gemm_kernel(
    dtype: np.dtype,
    out: np.dtype,
    activation: str | None,
    index: np.dtype,
    tile: Tile,
    has_subtotals: bool,
) -> Kernel:
    sizes = {name.upper(): getattr(tile, name) for name in tile._fields[:5]}
    sizes |= {"HAS_SUBTOTALS": has_subtotals, "CHAIN": LONGEST_CHAIN}
    schemas = gemm.Task, Row, Column, Entry
    return kernel("gemm", dtype, activation, *schemas, OUT=out, INDEX=index, **sizes)


def strips_kernel(
    dtype: np.dtype, out: np.dtype, activation: str | None, index: np.dtype, config: StripsConfig
) -> Kernel:
    sizes = {name.upper(): value for name, value in config._asdict().items()}
    sizes["ARGUMENTS"] = parameters(StripsArguments)
    return kernel(
        "strips", dtype, activation, Origin, OUT=out, CHAIN=LONGEST_CHAIN, INDEX=index, **sizes
    )


def depthwise_kernel(
    dtype: np.dtype, activation: str | None, config: DepthwiseConfig, converts_pairs: bool
) -> Kernel:
    down, across = config.down, config.across
    macros = {
        name.upper(): getattr(config, name)
        for name in ("is_gradient", "lanes", "is_ragged", "words")
    }
    macros |= {
        name.upper(): getattr(down, name)
        for name in ("taps", "stride", "spread", "advance", "lag", "slots")
    }
    macros |= {f"{name.upper()}_ACROSS": getattr(across, name) for name in across._fields[:3]}
    macros |= {"ROWS": down.outputs, "COLUMNS": across.outputs, "PHASE": across.phase}
    macros |= {"OUT": accumulator(dtype) if config.is_gradient else dtype, "INDEX": "int"}
    macros |= {"CONVERTS_PAIRS": converts_pairs, "ARGUMENTS": parameters(DepthwiseArguments)}
    return kernel("depthwise", dtype, activation, **macros)


def panels_kernel(
    dtype: np.dtype, index: np.dtype, by_group: bool, name: str, activation: str | None = None
) -> Kernel:
    """One of the three kernels in panels.cl. A macro leaves the others out of the build."""
    sizes = {
        size: getattr(panels, size)
        for size in ("BLOCK_ROWS", "TASK_ROWS", "TASK_PANELS", "CHAIN", "CHAINS_IN_A_SUBTOTAL")
    }
    macros = {f"KERNEL_{name}": 1, "BY_GROUP": by_group and name != "pack", **sizes}
    schemas = panels.PanelHead, Column, panels.RowAxis, panels.PadAxis
    return kernel("panels", dtype, activation, *schemas, INDEX=index, **macros)._replace(name=name)


def transform_kernel(dtype: np.dtype, config: FftConfig) -> Kernel:
    return _fourier_kernel("transform", dtype, None, config)


def inverse_kernel(dtype: np.dtype, activation: str | None, config: FftConfig) -> Kernel:
    return _fourier_kernel("inverse", dtype, activation, config)


def _fourier_kernel(
    name: str, dtype: np.dtype, activation: str | None, config: FftConfig
) -> Kernel:
    """A transform, with its butterflies spelled out in two macros."""
    steps, results = fourier_program(config.size)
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
    sizes = {"SIZE": config.size, "PLANES": config.planes, "VALUES": first + len(steps)}
    return kernel(name, dtype, activation, Plane, **sizes, **macros)
