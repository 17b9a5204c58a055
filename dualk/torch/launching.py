"""Running calls of dualk's ops on PyTorch's tensors.

On CUDA they are checked and planned once for their layouts. From then on their plan is bound
straight to the tensors' pointers, to scratch space from PyTorch's allocator and to PyTorch's
current stream. Nothing waits, so PyTorch can capture it in a graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import starmap
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor

# Inductor's allocation, which skips the dispatcher. It is on the current device.
from torch._C._dynamo.guards import _empty_strided_cuda as _empty  # type: ignore[attr-defined]

from dualk.arrays.layout import VECTOR_BYTES
from dualk.dispatch import Plan
from dualk.dispatch.op import plan_caches
from dualk.runtime import kernel_cache, pool, recorder
from dualk.runtime.lru import LruCache
from dualk.runtime.memory import NULL, Block, DevicePointer
from dualk.torch.steps import Steps, joined_plan

Addresses = tuple[int, ...]
"""Of a call's inputs, outputs and scratch space."""
Runner = Callable[[Sequence[Tensor]], list[Tensor]]
"""From the inputs of some steps to their outputs."""

_RUNS_BEFORE_A_GRAPH = 3
_MOST_GRAPHS = 256
"""For one set of layouts, which many of a network's layers may share."""

_is_on_gpu = attrgetter("is_cuda")
_address_of = Tensor.data_ptr


class Launcher:
    """The plan of some steps, for any tensors like those that it was made for.

    A loop's tensors lie where those of its last pass did. So the launches on memory that comes
    again become a CUDA graph, which the host starts with one call.
    """

    def __init__(self, describe: Callable[..., Steps], options: Hashable, inputs: Sequence[Tensor]):
        self._run_otherwise = partial(run, describe, options)
        self._gpu = inputs[0].get_device()
        self._misalignments = [_address_of(each) % VECTOR_BYTES for each in inputs]
        steps = describe(options, *inputs)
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
        self._graphs: dict[Addresses, Callable[[int], None]] = {}

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs. A slow host spends a µs on each call here, so there are few."""
        if torch._C._cuda_getDevice() != self._gpu:
            with torch.cuda.device(self._gpu):
                return self.run(inputs)
        # The scratch space is dropped at once: only later work on this stream can get its memory.
        tensors = [*starmap(_empty, self._layouts)]
        addresses = *map(_address_of, inputs), *map(_address_of, tensors)
        stream = torch._C._cuda_getCurrentRawStream(self._gpu)
        is_captured = stream != 0 and torch.cuda.is_current_stream_capturing()
        if not is_captured and (start := self._graphs.get(addresses)):
            start(stream)
        elif [each % VECTOR_BYTES for each in addresses[: len(inputs)]] == self._misalignments:
            self._run_on_new_memory(addresses, stream, is_captured)
        else:
            return self._run_otherwise(*inputs)
        return tensors[self._outputs]

    def _run_on_new_memory(self, addresses: Addresses, stream: int, is_captured: bool) -> None:
        plan, buffer = self.plan, NULL.buffer
        pointers = [DevicePointer(buffer, addresses[number]) for number in self._operands]
        workspace = Block(DevicePointer(buffer, addresses[-1]), plan.scratch_bytes)
        if is_captured:
            _captured.add(plan)
            plan.device.submit_unordered(plan.bind_for_a_graph(pointers, workspace), stream, True)
            return
        for cache in self._runs, self._graphs:
            if len(cache) > _MOST_GRAPHS:
                cache.clear()
        runs = self._runs[addresses] = self._runs.get(addresses, 0) + 1
        command = plan.bind(pointers, workspace)
        if runs >= _RUNS_BEFORE_A_GRAPH:
            self._graphs[addresses] = plan.device.capture_unordered(command)
        plan.device.submit_unordered(command, stream, False)


_launchers: LruCache[Launcher] = LruCache(max_entries=4096, max_bytes=2 << 30)
"""A training step comes round to each of its layers in turn, so all of them must fit."""
shortcuts: dict[int, Any] = {}
"""What holds launchers to skip their lookup. It is emptied whenever one may have been dropped."""
_captured: set[Plan] = set()
"""PyTorch's graphs read their tables at each replay, and nothing says when those are gone."""

plan_caches.extend([_launchers, shortcuts])
pool.cache_clearers.append(torch.cuda.empty_cache)


def run(describe: Callable[..., Steps], options: Hashable, *inputs: Tensor) -> list[Tensor]:
    """The outputs of `describe(options, *inputs)`, which may depend on the layouts alone."""
    return runner(describe, options, inputs)(inputs)


def runner(
    describe: Callable[..., Steps],
    options: Hashable,
    inputs: Sequence[Tensor],
    when_cold: Callable[..., None] | None = None,
) -> Runner:
    """The function that `run`s it on tensors of these shapes, strides, dtypes and devices.

    If that takes a new plan in a process that has compiled, `when_cold` is called next. It gets
    the same arguments, and whether this plan had to compile.
    """
    if not _is_on_gpu(inputs[0]):
        return partial(_run_by_calls, describe, options)
    key: tuple[Any, ...] = describe, options
    for each in inputs:
        misalignment = _address_of(each) % VECTOR_BYTES
        key += each.shape, each.stride(), each.dtype, each.get_device(), misalignment
    launcher = _launchers.get(key)
    if launcher is None:
        with torch.cuda.device(inputs[0].get_device()), recorder.paused():
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(
                    "dualk cannot plan a convolution while a CUDA graph is captured; "
                    "run the step once first, on tensors of the same shapes and strides"
                )
            compiled_before = kernel_cache.compilations.count
            # One tensor may be given twice, and next time it may not.
            launcher = Launcher(describe, options, [each.detach() for each in inputs])
            if when_cold and (compiled := kernel_cache.compilations.count):
                when_cold(describe, options, inputs, compiled > compiled_before)
        _launchers.put(key, launcher, launcher.plan.table_bytes)
        shortcuts.clear()
    return launcher.run


def _run_by_calls(
    describe: Callable[..., Steps], options: Hashable, inputs: Sequence[Tensor]
) -> list[Tensor]:
    with recorder.paused(), torch.no_grad():
        return describe(options, *inputs).run()
