import os
import threading
from functools import lru_cache
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

import dualk
from dualk import dispatch, ops
from dualk.arrays import overlap, strided
from dualk.dispatch import op, outputs
from dualk.dispatch.plans import Plan
from dualk.runtime import pool
from dualk.runtime.host import NumpyDevice
from dualk.runtime.lru import LruCache
from tests.helpers import long_run
from tests.helpers.devices import keep_busy
from tests.helpers.memory import traced_memory

MIB = 1 << 20


@pytest.fixture
def fresh():
    return NumpyDevice()


def test_small_arrays_share_a_slab_and_no_bytes(fresh):
    arrays = [dualk.empty(size, device=fresh) for size in range(1, 2000)]
    assert len({array.pointer.buffer for array in arrays}) == 1
    bounds = sorted(array.bounds for array in arrays)
    assert all(end <= start for (_, end), (start, _) in pairwise(bounds))


def test_memory_is_reused_only_when_its_last_view_is_gone(fresh):
    array = dualk.empty(1000, device=fresh)
    address, view = array.pointer.address, array[10:]
    del array
    other = dualk.empty(1000, device=fresh)
    assert other.pointer.address != address
    del view
    assert dualk.empty(990, device=fresh).pointer.address == address


def test_idle_memory_stays_bounded_as_sizes_change(fresh):
    for size in range(5, 200):
        dualk.empty(size * MIB, "u1", device=fresh)
        assert fresh.pool.reserved <= pool.IDLE_ALLOWANCE + 2 * size * MIB
    fresh.pool.release()
    assert fresh.pool.reserved == 0


@pytest.fixture
def scarce(device, monkeypatch):
    """The device, with 100 MiB left."""
    # This frees all that earlier tests have left, as running out would.
    device.pool.with_room(mock.Mock(side_effect=[MemoryError, None]))
    allocate, limit = device.allocate, device.pool.reserved + 100 * MIB

    def allocate_within_limit(nbytes):
        if device.pool.reserved + nbytes > limit:
            raise MemoryError
        return allocate(nbytes)

    monkeypatch.setattr(device, "allocate", allocate_within_limit)
    return device


def test_out_of_memory_frees_idle_buffers_and_tries_again(scarce):
    dualk.empty(60 * MIB, "u1", device=scarce)
    kept = dualk.empty(80 * MIB, "u1", device=scarce)
    with pytest.raises(MemoryError, match=f"{scarce.name} has no room for 31,457,280 more bytes"):
        dualk.empty(30 * MIB, "u1", device=scarce)
    del kept
    assert not dualk.zeros(30 * MIB, "u1", device=scarce).numpy().any()


def test_out_of_memory_drops_plans_and_cycles(scarce):
    plan = Plan(scarce)
    plan.call(None, plan.table(np.zeros(30 * MIB, "u1")))
    op._plans.put("a plan with a table", plan, plan.table_bytes)
    cycle = [dualk.empty(30 * MIB, "u1", device=scarce)]
    cycle.append(cycle)
    del plan, cycle
    assert dualk.empty(80 * MIB, "u1", device=scarce).size == 80 * MIB


def test_a_call_that_runs_out_writes_nothing(scarce):
    array = dualk.zeros(15 * MIB, device=scarce)
    scarce.upload(array.pointer, np.float32([1]))
    with pytest.raises(MemoryError):
        ops.copy(array[::-1], array)
    assert (float(array[0]), float(array[-1])) == (1, 0)
    assert float(ops.copy(array[:1], array[-1:])[0]) == 1


def test_a_gpu_that_is_really_full(accelerator):
    if accelerator.kind != "gpu" or not os.environ.get("DUALK_TEST_FILL_GPU"):
        pytest.skip("it takes all of a GPU's memory: set DUALK_TEST_FILL_GPU=1, and run it alone")
    arrays = []
    with pytest.raises(MemoryError):
        for _ in range(1000):
            arrays.append(dualk.zeros(accelerator.max_allocation // 8, "u1", device=accelerator))
            accelerator.synchronize()
    size = arrays[0].size
    arrays.clear()
    assert int(dualk.zeros(2 * size, "u1", device=accelerator)[-1]) == 0
    accelerator.pool.release()


def test_arrays_may_be_dropped_while_launches_use_them(device):
    results = []
    keep_busy(device)
    for value in range(20):
        source = ops.reset(dualk.empty(2 * MIB, device=device), value)
        results.append(ops.copy(source[-100:], dualk.empty(100, device=device)))
        del source
        if value == 10:
            device.pool.release()
    assert [set(result.numpy()) for result in results] == [{value} for value in range(20)]


def test_a_cached_call_keeps_no_host_memory_that_the_pool_has_released(device):
    device.pool.release()
    with traced_memory() as used:
        ops.reset(dualk.empty(64 * MIB, "u1", device=device), 1)
        device.pool.release()
    assert used.kept < 32 * MIB


def test_changing_shapes_leave_memory_and_kernels_bounded(accelerator, monkeypatch):
    """With small caches, which fill at once. `tests.helpers.long_run` does it at length."""
    for cache in (
        op._plans,
        op._checked_calls,
        op._bound_calls,
        outputs._duplicates,
        overlap._verdicts,
    ):
        monkeypatch.setattr(cache, "_max_entries", 20)
    monkeypatch.setattr(strided, "_layout_key", lru_cache(20)(strided.LayoutKey))
    dispatch.forget_plans()
    workloads = long_run.moves, long_run.reductions
    halfway, last = long_run.run(accelerator, 1600, stages=2, workloads=workloads)
    assert last.device_bytes <= halfway.device_bytes + pool.SLAB_BYTES
    assert last.objects < halfway.objects + 500
    assert last.kernels <= min(halfway.kernels + 3, 30)


def test_the_host_does_not_run_far_ahead_of_opencl(opencl):
    import pyopencl as cl

    gate = cl.UserEvent(opencl.queue.context)
    opencl.submit(lambda queue: cl.enqueue_barrier(queue, [gate]))
    threading.Timer(0.3, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    for _ in range(3000):
        opencl.submit(lambda queue: None)
    assert gate.command_execution_status == cl.command_execution_status.COMPLETE


def test_bounded_cache_drops_its_oldest():
    cache = LruCache(max_entries=3, max_bytes=100)
    for key in "abcd":
        cache.put(key, key, 10)
    assert [cache.get(key) for key in "abcd"] == [None, "b", "c", "d"]
    cache.put("e", "e", 85)
    assert [cache.get(key) for key in "bcde"] == [None, None, "d", "e"]
    cache.put("f", "f", 1000)
    assert [cache.get(key) for key in "def"] == [None, None, "f"]


def test_scratch_space_of_many_sizes_shares_a_buffer():
    take = NumpyDevice().pool.workspace
    sizes = [megabytes << 20 for megabytes in (300, 100, 200, 5)]
    buffers = {take(size).pointer.buffer for size in 2 * sizes}
    assert len(buffers) == 1


def test_the_cache_keeps_what_was_used_last():
    cache = LruCache(max_entries=2, max_bytes=100)
    for key in "abcd":
        cache.put(key, key, 10)
        assert cache.get("a") == "a"
    assert [cache.get(key) for key in "abcd"] == ["a", None, None, "d"]


def test_small_blocks_and_tables_pin_no_other_slabs(fresh):
    scalars, plans = [], []
    for size in range(MIB // 2, 4 * MIB, MIB // 8):
        arrays = []
        for _ in range(126 * MIB // size):
            arrays.append(dualk.empty(size, "u1", device=fresh))
            plans.append(Plan(fresh).table(np.zeros(3)))
        scalars.append(dualk.empty((), device=fresh))
        assert fresh.pool.reserved <= (126 + 64) * MIB
    del arrays
    fresh.pool.release()
    assert fresh.pool.reserved == pool.SLAB_BYTES + pool.PLAN_SLAB_BYTES
    scalars.clear()
    fresh.pool.release()
    assert fresh.pool.reserved == pool.PLAN_SLAB_BYTES


def test_blocks_of_any_sizes_never_share_a_byte(fresh):
    rng, live = np.random.default_rng(0), {}
    for turn in range(3000):
        live[rng.integers(150)] = fresh.pool.take(int(2 ** rng.uniform(0, 22.5)))
        if turn % 100 == 0:
            fresh.pool.release()
        spans = sorted(block.bounds for block in live.values())
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    for block in live.values():
        assert 0 <= block.pointer.offset <= block.pointer.buffer.nbytes - block.nbytes
    del block
    live.clear()
    fresh.pool.release()
    assert fresh.pool.reserved == 0
