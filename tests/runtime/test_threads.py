"""Threads and devices side by side."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import dualk
from dualk import dispatch, ops
from tests.helpers.devices import new_stream, users_queue

THREADS, TURNS = 4, 25


@pytest.fixture(autouse=True)
def quick_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def sums(device, seed, stream=None):
    """New, repeated and host calls of one problem, which needs scratch space on a GPU."""
    size = 1 << 18
    x, total = dualk.empty(size, device=device), dualk.empty((), device=device)
    with nullcontext() if stream is None else device.stream(stream):
        for value in range(seed, seed + TURNS):
            ops.reset(x, value % 32)
            ops.reduce(x, out=total)
            fresh = ops.reduce(x)
            hosted = ops.reduce(np.full(size, value % 32, "f4"), device=device)
            assert float(total) == float(fresh) == hosted == value % 32 * size


def test_threads_share_plans_on_their_own_streams(accelerator):
    dispatch.forget_plans()
    streams = [None, None, new_stream(accelerator), new_stream(accelerator)]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(sums, [accelerator] * THREADS, range(0, 8 * THREADS, 8), streams))


def test_threads_add_to_one_array(device):
    total, one = dualk.zeros(100, device=device), dualk.asarray(np.ones(100, "f4"), device=device)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda _: ops.copy(one, total, inc=True), range(200)))
    assert set(total.numpy()) == {200}


def test_all_devices_work_at_once(opencl):
    second = dualk.device(users_queue(opencl))
    devices = [second, *(each for each in dualk.devices() if each.kind != "simulator")]
    with ThreadPoolExecutor(len(devices)) as pool:
        list(pool.map(sums, devices, range(0, 8 * len(devices), 8)))
    array = dualk.asarray(np.arange(5, dtype="f4"), device=opencl)
    for device in devices:
        array = dualk.asarray(array[::-1], device=device)[::-1]
    assert array.numpy().tolist() == [0, 1, 2, 3, 4]
