"""The method "diagonal": small groups of channels, several to a product on tensor cores.

A *block* of neighbouring groups passes for one large group, whose weights are zero off the
diagonal. That wastes arithmetic, of which there is plenty, and lets every copy take a whole line.
The zeros are put in as the weights are packed. Of their gradient, only the diagonal is kept.

A 1×1 layer of few channels gains in the same way. Its neighbouring pixels are *folded* into groups
that all have the same weights.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dualk.arrays.layout import dense_strides
from dualk.dispatch.plans import Operand, Plan
from dualk.ops.convolution.planning import gemm, parts, strips, tensor_cores
from dualk.ops.convolution.planning.correlation import Correlation, Epilogue, Tensor
from dualk.ops.convolution.planning.methods import MakeKernel, Method
from dualk.ops.convolution.planning.tensor_cores import Kernels, schedule
from dualk.ops.convolution.planning.tensor_cores.config import NOTHING
from dualk.ops.sizes import power_of_two_up_to
from dualk.runtime.device import Device
from dualk.runtime.memory import ALIGNMENT

_WIDTH = 64
"""The most channels or filters in a block."""
_MOST_FOLDED = 8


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
    found = _schedules(job, device)
    own = sum(chosen.cost for _, chosen in found) + (len(found) - 1) * gemm.launch_cost(device)
    plain = (each.cost for each in schedule.best(job, device).values())
    return own < min(gemm.cost(job, device), strips.cost(job, device), *plain)


def _folded(job: Correlation) -> Correlation:
    """A narrow 1×1 layer with some neighbouring pixels for its groups. Others stay as they are."""
    is_gradient, across = job.direction == "w", job.across
    pixels, outputs = (across.taps, job.weights) if is_gradient else (across.outputs, job.out)
    is_pointwise = all(
        (each.outputs if is_gradient else each.taps) == 1 for each in (job.down, across)
    )
    is_dense = (
        (across.size, across.start, across.stride, abs(across.dilation), across.spread)
        == (pixels, 0, 1, 1, 1)
        and job.image.strides[4] == job.image_channels
        and (outputs.strides[4], outputs.strides[2 - is_gradient]) == (job.filters, 1)
    )
    if job.groups > 1 or job.epilogue.bias or not (is_pointwise and is_dense):
        return job
    most = min(_WIDTH // min(job.image_channels, job.filters), _MOST_FOLDED)
    size = math.gcd(pixels, power_of_two_up_to(max(most, 1)))

    def folded(tensor: Tensor) -> Tensor:
        _, *middle, step = tensor.strides
        return tensor._replace(strides=(step, *middle, size * step))

    def shared(tensor: Tensor) -> Tensor:
        return tensor._replace(strides=(0, *tensor.strides[1:]))

    job = job._replace(groups=size, image=folded(job.image))
    if is_gradient:
        across = across._replace(size=pixels // size, taps=pixels // size)
        return job._replace(across=across, weights=folded(job.weights), out=shared(job.out))
    across = across._replace(size=pixels // size, outputs=pixels // size)
    return job._replace(across=across, weights=shared(job.weights), out=folded(job.out))


@lru_cache(maxsize=16)
def _schedules(job: Correlation, device: Device) -> list[tuple[_Blocks, schedule.Schedule]]:
    """For the whole blocks, and for one of the groups that are left; or none at all."""
    if job.direction not in ("y", "x", "w") or job.is_empty or job.dtype.itemsize != 2:
        return []
    if not job.has_neighbouring_channels:
        return []
    allowance, most = job.scratch_allowance, _WIDTH // max(job.image_channels, job.filters)
    if job.groups == 1:
        job = _folded(job)
        most = job.groups
    if (most := min(most, job.groups)) < 2:
        return []
    size = next((n for n in range(most, most // 2, -1) if job.groups % n == 0), most)
    count, left = divmod(job.groups, size)
    kinds = [_blocks(job, 0, count, size)]
    if left:
        kinds.append(_blocks(job, count * size, 1, left))
    found, scratch = [], 0
    for blocks in kinds:
        if not (able := schedule.best(blocks.merged, device, is_of_blocks=True)):
            return []
        found.append((blocks, chosen := able.get("wgmma") or able["mma"]))
        is_cut = job.direction == "w" or chosen.parts > 1
        scratch += (
            is_cut * 4 * chosen.parts * (math.prod(blocks.merged.out_shape) + blocks.merged.filters)
        )
        scratch += chosen.packed_bytes + 2 * ALIGNMENT
    return found if scratch <= allowance else []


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
    strides = whole.weights.strides[0], *dense_strides(whole.weights_shape[1:], (0, 2, 3, 1))
    return _Blocks(job, whole._replace(weights=whole.weights._replace(strides=strides)), size)


def _lookup(blocks: _Blocks) -> np.ndarray:
    """For each place in a dense block of weights, the offset of what is there, or NOTHING."""
    job, size = blocks.job, blocks.size
    lengths = size, job.filters, *job.weights_shape[3:], size, job.channels
    group, f, r, s, other, c = np.indices(lengths, sparse=True)
    offsets = sum(map(np.multiply, (group, f, c, r, s), job.weights.strides))
    return np.where(group == other, offsets, NOTHING).astype(np.int32)


def _add(kernels: Kernels, plan: Plan, job: Correlation) -> None:
    for blocks, chosen in _schedules(job, plan.device):
        if job.direction == "w":
            _add_gradient(kernels, plan, job, blocks, chosen)
        else:
            tensor_cores.add_sums(kernels, plan, chosen, blocks.merged, _lookup(blocks))


def _add_gradient(
    kernels: Kernels, plan: Plan, job: Correlation, blocks: _Blocks, chosen: schedule.Schedule
) -> None:
    """The whole blocks go to scratch space, even in one part, and `total` takes their diagonals."""
    merged, is_folded = blocks.merged, job.groups == 1
    block, *strides = merged.out.strides
    diagonal = job.batch * strides[0] + job.filters * strides[1]
    # Folded pixels are further parts of one sum, so the next part's diagonal follows on evenly.
    step = blocks.size * diagonal if is_folded else math.prod(merged.out_shape)
    space = plan.scratch(chosen.parts * step, np.float32)
    dense = merged._replace(out=Tensor(space, merged.out.strides), epilogue=Epilogue())
    tensor_cores.add_product(kernels, plan, chosen, parts.Parts(dense, chosen.parts, step))
    if is_folded:
        kept = job._replace(out=Tensor(space, (0, *strides)))
        partials = parts.Parts(kept, chosen.parts * blocks.size, diagonal)
    else:
        job = blocks.job
        kept = job._replace(out=Tensor(space, (diagonal, *strides), 0, (block,)))
        partials = parts.Parts(kept, chosen.parts, step)
    parts.add_total(kernels.total, plan, job, partials)
