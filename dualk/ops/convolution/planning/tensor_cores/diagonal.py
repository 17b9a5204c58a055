"""The method "diagonal": small groups of channels, several to a product on tensor cores.

A *block* of neighbouring groups passes for one large group, whose weights are zero off the
diagonal. That wastes arithmetic, of which there is plenty, and lets every copy take a whole line.
The zeros are put in as the weights are packed. Of their gradient, only the diagonal is kept.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import dense_strides
from dualk.dispatch.plans import Operand, Plan
from dualk.ops.convolution.planning import parts, tensor_cores
from dualk.ops.convolution.planning.correlation import Correlation, Tensor
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.tensor_cores import Kernels, schedule
from dualk.ops.convolution.planning.tensor_cores.config import NOTHING
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

_WIDTH = 64
"""The most channels or filters in a block."""
_MOST_PREFERRED = 16
"""In a group."""


class _Blocks(NamedTuple):
    """Like blocks, of `size` groups each."""

    job: Correlation
    """Of their groups, with the blocks for its stack."""
    merged: Correlation
    """Of the blocks as groups. The strides of the layer's weights are those of a dense block."""
    size: int


def method(*kernels: MakeKernel) -> Method:
    """The method "diagonal", from the makers of `Kernels`."""
    return Method("diagonal", partial(_add, Kernels(*kernels)), _supports, _prefers)


def _supports(job: Correlation, device: Device) -> bool:
    return bool(_schedules(job, device))


def _prefers(job: Correlation, device: Device) -> bool:
    return max(_channels(job), job.filters) <= _MOST_PREFERRED and _channels(job) > 1


def _channels(job: Correlation) -> int:
    """Those of a group of its image."""
    return job.batch if job.direction == "w" else job.channels


@lru_cache(maxsize=16)
def _schedules(job: Correlation, device: Device) -> list[tuple[_Blocks, schedule.Schedule]]:
    """For the whole blocks, and for one of the groups that are left; or none at all."""
    if job.direction not in ("y", "x", "w") or job.is_empty or job.dtype.itemsize != 2:
        return []
    is_channels_last = job.image.strides[1 if job.direction == "w" else 2] == 1
    most = min(_WIDTH // max(_channels(job), job.filters), job.groups)
    if most < 2 or not is_channels_last:
        return []
    size = next((n for n in range(most, most // 2, -1) if job.groups % n == 0), most)
    count, left = divmod(job.groups, size)
    kinds = [_blocks(job, 0, count, size)]
    if left:
        kinds.append(_blocks(job, count * size, 1, left))
    found, scratch = [], 0
    for blocks in kinds:
        if not (able := schedule.best(blocks.merged, device, must_pack=job.direction != "w")):
            return []
        found.append((blocks, chosen := able.get("wgmma") or able["mma"]))
        is_cut = job.direction == "w" or chosen.parts > 1
        scratch += is_cut * 4 * chosen.parts * math.prod(blocks.merged.out_shape)
        scratch += chosen.packed_bytes + 2 * ALIGNMENT
    return found if scratch <= job.scratch_allowance else []


def _blocks(job: Correlation, first: int, count: int, size: int) -> _Blocks:
    """`count` blocks, from the group `first` on."""

    def stacked(tensor: Tensor) -> Tensor:
        step = tensor.strides[0]
        return tensor.moved(first * step)._replace(stack_strides=(size * step,))

    def merged(tensor: Tensor) -> Tensor:
        return tensor._replace(
            strides=(*tensor.stack_strides, *tensor.strides[1:]), stack_strides=()
        )

    epilogue = job.epilogue
    if isinstance(bias := epilogue.bias, Operand):
        offset = first * job.filters * epilogue.bias_stride * bias.dtype.itemsize
        epilogue = epilogue._replace(bias=bias._replace(offset=bias.offset + offset))
    image, weights, out = map(stacked, (job.image, job.weights, job.out))
    job = job._replace(
        groups=count * size,
        stack=(count,),
        image=image,
        weights=weights,
        out=out,
        epilogue=epilogue,
    )
    whole = job._replace(
        groups=count,
        stack=(),
        filters=size * job.filters,
        image=merged(image),
        weights=merged(weights),
        out=merged(out),
    )
    if job.direction == "w":
        whole = whole._replace(batch=size * job.batch)
        dense = dense_strides(whole.out_shape, (0, 3, 4, 1, 2))
        return _Blocks(job, whole._replace(out=whole.out._replace(strides=dense)), size)
    whole = whole._replace(channels=size * job.channels)
    strides = whole.weights.strides[0], *dense_strides(whole.weights_shape[1:])
    return _Blocks(job, whole._replace(weights=whole.weights._replace(strides=strides)), size)


def _lookup(blocks: _Blocks) -> np.ndarray:
    """For each place in a dense block of weights, the offset of what is there, or NOTHING."""
    job, size = blocks.job, blocks.size
    lengths = size, job.filters, size, *job.weights_shape[2:]
    group, f, other, c, r, s = np.indices(lengths, sparse=True)
    offsets = sum(map(np.multiply, (group, f, c, r, s), job.weights.strides))
    return np.where(group == other, offsets, NOTHING).astype(np.int32)


def _add(kernels: Kernels, plan: Plan, job: Correlation) -> None:
    for blocks, chosen in _schedules(job, plan.device):
        merged = blocks.merged
        if job.direction == "w":
            partials = parts.reserve(plan, merged, chosen.parts)
            tensor_cores.add_product(kernels, plan, chosen, partials)
            block, *strides = partials.job.out.strides
            diagonal = job.batch * strides[0] + job.filters * strides[1]
            kept = Tensor(partials.job.out.pointer, (diagonal, *strides), 0, (block,))
            partials = partials._replace(job=blocks.job._replace(out=kept))
            parts.add_total(kernels.total, plan, blocks.job, partials)
        elif chosen.parts > 1:
            partials = parts.reserve(plan, merged, chosen.parts)
            tensor_cores.add_product(kernels, plan, chosen, partials, _lookup(blocks))
            parts.add_total(kernels.total, plan, merged, partials)
        else:
            tensor_cores.add_product(kernels, plan, chosen, parts.Parts(merged), _lookup(blocks))
