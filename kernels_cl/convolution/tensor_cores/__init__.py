"""The OpenCL kernels for NVIDIA's tensor cores, which follow CUDA's file for file.

docs/tensor_cores.md draws the tiles.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dualk.ops.convolution.planning.product import Column, Entry, Row
from dualk.ops.convolution.planning.tensor_cores.arrangements import CHUNKS, PIXELS, ImageLayout
from dualk.ops.convolution.planning.tensor_cores.config import (
    BATCH,
    Arithmetic,
    RightLayout,
    TensorConfig,
)
from dualk.ops.convolution.planning.tensor_cores.tables import PackTask, Task
from dualk.ops.sizes import MOST_REGISTERS, REGISTER_FILE
from kernels_cl.compiler import Kernel
from kernels_cl.convolution.kernels import kernel, parameters

_FOLDER = "convolution/tensor_cores"
_NUMBERS = "stages tile_words entries row_gap row_run column_run deals_copies exchanges_sums"


def product_kernel(dtype: np.dtype, activation: str | None, config: TensorConfig) -> Kernel:
    """The kernel that a config names, with a cap on its registers."""
    numbers = {name: getattr(config, name) for name in _NUMBERS.split()} | config.tile._asdict()
    macros: dict[str, Any] = {name.upper(): value for name, value in numbers.items()}
    # Inline PTX names each of a band's sums, which no loop can do.
    sums = range(config.tile.columns // 2)
    macros |= {
        "SUM_NAMES": '"{' + ", ".join(f"%{i}" for i in sums) + '}"',
        "SUMS_AS(constraint)": ", ".join(f"constraint(sums[{i}])" for i in sums),
        "READS": f"ALONG_{config.reads}".upper(),
        "COPIES": f"ALONG_{config.copies}".upper(),
        "IS_SPACED": config.writes == "spaced",
        "IS_HOPPERS": config.kernel != "mma",
        "ARITHMETIC": config.arithmetic.upper(),
        "ARGUMENTS": parameters(RightLayout),
        "BATCH": BATCH,
    }
    name = "piped" if config.kernel == "piped" else "gathered"
    schemas = Task, Row, Column, Entry, RightLayout
    made = kernel(name, dtype, activation, *schemas, OUT=config.out, INDEX="int", **macros)
    registers = min(REGISTER_FILE // (config.resident * config.threads) // 8 * 8, MOST_REGISTERS)
    return made._replace(
        file=f"{_FOLDER}/{name}.cl",
        options=(f"-cl-nv-maxrregcount={registers}",),
        is_specific=config.kernel != "mma",
    )


def pack_kernel(arithmetic: Arithmetic, columns: int, has_lookup: bool) -> Kernel:
    return Kernel.of(
        f"{_FOLDER}/pack.cl",
        "pack",
        PackTask,
        Column,
        ARITHMETIC=arithmetic.upper(),
        COLUMNS=columns,
        HAS_LOOKUP=has_lookup,
    )


def interleave_kernel(arithmetic: Arithmetic) -> Kernel:
    return Kernel.of(
        f"{_FOLDER}/interleave.cl",
        "interleave",
        ARITHMETIC=arithmetic.upper(),
        PIXELS=PIXELS,
        CHUNKS=CHUNKS,
        INDEX="int",
        ARGUMENTS=parameters(ImageLayout),
    )
