"""Running a call of dualk's on PyTorch's tensors.

On CUDA a call is checked and planned once for its layouts. From then on its plan is bound straight
to the tensors' pointers, to scratch space from PyTorch's allocator and to PyTorch's current stream.
Nothing waits, so PyTorch can capture it in a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dualk.arrays.layout import VECTOR_BYTES
from dualk.dispatch import Op, Plan
from dualk.dispatch.op import plan_caches
from dualk.dispatch.plans import Scalar, WholeCall
from dualk.runtime import pool, recorder
from dualk.runtime.lru import LruCache
from dualk.runtime.memory import NULL, Block, DevicePointer


class OpCall(NamedTuple):
    """A call of one of dualk's ops, with its outputs allocated."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    inputs: Sequence[str]
    """The names by which its plan knows the input tensors, in their order."""
    outputs: dict[str, Tensor]
    """By such names."""


class _PlannedCall:
    """A call's plan, for any tensors of the same layouts."""

    def __init__(self, call: OpCall, inputs: Sequence[Tensor]):
        with recorder.paused(), torch.no_grad():
            prepared = Op.call_of(call.function, **call.arguments)
            self.plan = plan = prepared.plan()
            prepared.stage.write_back()
        for table in plan.tables:
            # dualk does not see PyTorch's streams, so it must wait before it reuses the memory.
            plan.device.pool.export(table, None)
        names = [*call.inputs[: len(inputs)], *call.outputs]
        self._values = plan.values_for(prepared.call.arguments)
        self._sources = [
            (position, names.index(each[0]))
            for position, each in enumerate(plan.inputs)
            if not isinstance(each, Scalar | WholeCall)
        ]
        """Which of the plan's inputs is the pointer of which tensor."""
        self._outputs = [(each.shape, each.stride()) for each in call.outputs.values()]
        self._scratch_length = -(-plan.scratch_bytes // inputs[0].itemsize)

    def run(self, like: Tensor, addresses: list[int]) -> list[Tensor]:
        """The outputs, for inputs at these addresses. `like` is one of those."""
        plan, values, workspace = self.plan, self._values.copy(), None
        outputs = [like.new_empty_strided(*layout) for layout in self._outputs]
        addresses += map(Tensor.data_ptr, outputs)
        for position, tensor in self._sources:
            values[position] = DevicePointer(NULL.buffer, addresses[tensor])
        if self._scratch_length:
            # Once this is dropped, only later work on the same stream gets its memory.
            scratch = like.new_empty(self._scratch_length)
            workspace = Block(DevicePointer(NULL.buffer, scratch.data_ptr()), plan.scratch_bytes)
        stream, is_captured = _stream_of(like)
        if is_captured:
            _captured_plans.add(plan)
        plan.device.submit_unordered(plan.bind(values, workspace), stream, is_captured)
        return outputs


_planned_calls: LruCache[_PlannedCall] = LruCache(max_entries=4096, max_bytes=2 << 30)
"""A training step comes round to each of its layers in turn, so all of them must fit."""
_captured_plans: set[Plan] = set()
"""A graph reads their tables at each replay, and nothing says when it is gone."""

plan_caches.append(_planned_calls)
pool.cache_clearers.append(torch.cuda.empty_cache)


def run(
    describe: Callable[..., OpCall], options: Hashable, inputs: Sequence[Tensor]
) -> list[Tensor]:
    """The outputs of the call `describe(options, *inputs)`, which may depend on layouts alone."""
    first = inputs[0]
    if not _is_on_gpu(first):
        with recorder.paused(), torch.no_grad():
            call = describe(options, *inputs)
            call.function(**call.arguments)
        return [*call.outputs.values()]
    key: tuple[Hashable, ...] = (options,)
    addresses = []
    for each in inputs:
        addresses.append(address := each.data_ptr())
        key += each.shape, each.stride(), each.dtype, each.get_device(), address % VECTOR_BYTES
    planned = _planned_calls.get(key)
    if planned is None:
        if _stream_of(first)[1]:
            raise RuntimeError(
                "dualk cannot plan a convolution while a CUDA graph is captured; "
                "run the step once first, on tensors of the same shapes and strides"
            )
        planned = _PlannedCall(describe(options, *inputs), inputs)
        _planned_calls.put(key, planned, planned.plan.table_bytes)
    return planned.run(first, addresses)


_is_on_gpu = attrgetter("is_cuda")


def _stream_of(tensor: Tensor) -> tuple[int, bool]:
    """The handle of PyTorch's current stream on a tensor's GPU, and whether that is captured."""
    stream = torch._C._cuda_getCurrentRawStream(tensor.get_device())
    # The default stream cannot be captured.
    return stream, stream != 0 and torch.cuda.is_current_stream_capturing()
