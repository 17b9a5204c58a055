"""A model of the time of a 16-bit convolution on Hopper's tensor cores, fitted on an H200.

It counts what `timing` does, at rates of its own. So quick a product also feels the L2 cache, the
way that its sums are stored, and its longest task.
"""

from __future__ import annotations

import math

import numpy as np

from dualk.ops.convolution.planning.correlation import Correlation
from dualk.ops.convolution.planning.tensor_cores import architectures, timing
from dualk.ops.convolution.planning.tensor_cores.config import LINE, TensorConfig
from dualk.ops.convolution.planning.tensor_cores.timing import Work
from dualk.runtime.device import Device

_SINGLE_STORES, _EXCHANGE = 4.4, 2.5
"""The cycles to store 64 sums one by one, and to trade them for runs."""
_SHARE_OF_MEMORY_TIME, _LINE = 1.3, 1.65
"""The second is the cycles to bring a line from L2."""
_PACKING, _BYTE_TO_PACK, _ADDING, _SUM_TO_ADD = 1400, 0.14, 4100, 0.18
"""The cycles of the kernels before and after."""


def costs(
    config: TensorConfig, job: Correlation, device: Device, work: Work, parts: np.ndarray
) -> np.ndarray:
    """The time for each number of parts, in the unit of `gemm`'s model."""
    units, tile, data = device.compute_units, config.tile, architectures.of(device)[config.kernel]
    if data.narrow_rates is None:
        return timing.costs(config, job, device, work, parts)
    busiest = work._replace(steps=max(work.steps, work.longest / -(-work.tiles // units)))
    busy = np.dot(data.narrow_rates, timing.amounts(config, job, units, busiest, parts))
    stores = -(-work.tiles * parts // units) * tile.rows * tile.columns / 64
    busy += stores * _EXCHANGE * config.exchanges_sums * (parts == 1)
    busy += stores * _SINGLE_STORES * (config.writes is None and config.kernel != "piped")
    memory = _SHARE_OF_MEMORY_TIME * timing.memory_cycles(job, units, work, parts)
    lines = tile.rows * (config.kernel == "piped") + config.tile_words // LINE
    cache = _LINE * lines * work.tiles * work.steps / units
    cycles = (busy**4 + memory**4 + cache**4) ** 0.25
    if work.packed_bytes:
        packed = math.prod(job.weights_shape) * job.dtype.itemsize + work.packed_bytes
        cycles += _PACKING + _BYTE_TO_PACK * packed / units
    adding = _ADDING + _SUM_TO_ADD * (parts + 1) * math.prod(job.out_shape) / units
    return np.asarray((cycles + (parts > 1) * adding) * timing.CYCLE)
