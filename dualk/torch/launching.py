"""Running calls of dualk's ops on PyTorch's tensors.

On CUDA they are checked and planned once for their layouts. From then on their plan is bound
straight to the tensors' pointers, to scratch space from PyTorch's allocator and to PyTorch's
current stream. Nothing waits, so PyTorch can capture it in a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor

# Inductor's allocation, which skips the dispatcher. It is on the current device.
from torch._C._dynamo.guards import _empty_strided_cuda as _empty  # type: ignore[attr-defined]

from dualk.arrays.layout import VECTOR_BYTES
from dualk.dispatch import Plan
from dualk.dispatch.op import plan_caches
from dualk.runtime import pool, recorder
from dualk.runtime.device import Command
from dualk.runtime.lru import LruCache
from dualk.runtime.memory import NULL, Block, DevicePointer
from dualk.torch.steps import Steps, joined_plan

Addresses = tuple[int, ...]
"""Of a call's inputs, outputs and scratch space."""

_RUNS_BEFORE_A_GRAPH = 3
_MOST_GRAPHS = 256
"""For one set of layouts, which many of a network's layers may share."""

_is_on_gpu = attrgetter("is_cuda")


class _Launcher:
    """The plan of some steps, for any tensors of the layouts that it was made for.

    A loop's tensors lie where those of its last pass did. So the launches on memory that comes
    again become a CUDA graph, which the host starts with one call.
    """

    def __init__(self, steps: Steps, inputs: Sequence[Tensor]):
        self.plan = plan = joined_plan(steps, inputs)
        for table in plan.tables:
            # dualk does not see PyTorch's streams, so it must wait before it reuses this memory.
            plan.device.pool.export(table, None)
        self._operands = [int(each[0]) for each in cast(list[tuple[str, int]], plan.inputs)]
        self._layouts = [(tuple(each.shape), each.stride(), each.dtype) for each in steps.outputs]
        """Of the outputs, and then of the scratch space."""
        self._outputs = slice(len(self._layouts))
        if plan.scratch_bytes:
            self._layouts.append(((plan.scratch_bytes,), (1,), torch.uint8))
        self._runs: dict[Addresses, int] = {}
        self._graphs: dict[Addresses, Command] = {}

    def run(self, known: list[int], stream: int, is_captured: bool) -> list[Tensor]:
        """The outputs, for inputs at the `known` addresses."""
        # The scratch space is dropped at once: only later work on this stream can get its memory.
        tensors = []
        for layout in self._layouts:
            tensors.append(tensor := _empty(*layout))
            known.append(tensor.data_ptr())
        addresses = tuple(known)
        if is_captured:
            _captured.add(self.plan)
            command = self._bind(addresses)
        else:
            command = self._graphs.get(addresses) or self._command_for(addresses)
        self.plan.device.submit_unordered(command, stream, is_captured)
        return tensors[self._outputs]

    def _command_for(self, addresses: Addresses) -> Command:
        for cache in self._runs, self._graphs:
            if len(cache) > _MOST_GRAPHS:
                cache.clear()
        runs = self._runs[addresses] = self._runs.get(addresses, 0) + 1
        command = self._bind(addresses)
        if runs >= _RUNS_BEFORE_A_GRAPH:
            command = self._graphs[addresses] = self.plan.device.capture(command)
        return command

    def _bind(self, addresses: Addresses) -> Command:
        buffer = NULL.buffer
        pointers = [DevicePointer(buffer, addresses[number]) for number in self._operands]
        workspace = Block(DevicePointer(buffer, addresses[-1]), self.plan.scratch_bytes)
        return self.plan.bind(pointers, workspace)


_launchers: LruCache[_Launcher] = LruCache(max_entries=4096, max_bytes=2 << 30)
"""A training step comes round to each of its layers in turn, so all of them must fit."""
_captured: set[Plan] = set()
"""PyTorch's graphs read their tables at each replay, and nothing says when those are gone."""

plan_caches.append(_launchers)
pool.cache_clearers.append(torch.cuda.empty_cache)


def run(describe: Callable[..., Steps], options: Hashable, *inputs: Tensor) -> list[Tensor]:
    """The outputs of `describe(options, *inputs)`, which may depend on the layouts alone."""
    if not _is_on_gpu(inputs[0]):
        with recorder.paused(), torch.no_grad():
            return describe(options, *inputs).run()
    gpu = inputs[0].get_device()
    if gpu != torch._C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return run(describe, options, *inputs)
    stream = torch._C._cuda_getCurrentRawStream(gpu)
    # The default stream cannot be captured.
    is_captured = stream != 0 and torch.cuda.is_current_stream_capturing()
    key: tuple[Any, ...] = describe, options
    addresses = []
    for each in inputs:
        addresses.append(address := each.data_ptr())
        key += each.shape, each.stride(), each.dtype, each.get_device(), address % VECTOR_BYTES
    launcher = _launchers.get(key)
    if launcher is None:
        if is_captured:
            raise RuntimeError(
                "dualk cannot plan a convolution while a CUDA graph is captured; "
                "run the step once first, on tensors of the same shapes and strides"
            )
        # One tensor may be given twice, and next time it may not.
        distinct = [each.detach() for each in inputs]
        with recorder.paused():
            launcher = _Launcher(describe(options, *distinct), distinct)
        _launchers.put(key, launcher, launcher.plan.table_bytes)
    return launcher.run(addresses, stream, is_captured)
