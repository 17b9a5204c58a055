"""Ctrl-C, and the end of the process."""

import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import dualk
from dualk import ops
from dualk.recording import replay
from dualk.runtime import markers
from tests.helpers.subprocesses import attempt_python


class ImaginedQueue:
    """A device with a clock of its own, which moves only when the host works or waits."""

    def __init__(self, kind):
        self.kind = kind
        self.now = self.busy_until = 0.0

    def mark(self, stream):
        return self.busy_until

    def has_passed(self, marker, wait):
        self.now = max(self.now, marker) if wait else self.now
        return marker <= self.now


@pytest.mark.parametrize(("rate", "kind"), [(5e9, "cpu"), (5e10, "gpu"), (3e12, "gpu")])
def test_little_work_is_queued_and_the_device_never_idles(monkeypatch, rate, kind):
    queue = ImaginedQueue(kind)
    monkeypatch.setattr(markers, "time", SimpleNamespace(perf_counter=lambda: queue.now))
    pacer = markers.Pacer(queue)
    for seconds, calls in (1e-6, 20_000), (0.017, 500), (1e-4, 5000), (0.017, 500):
        for call in range(calls):
            queue.now += 1e-5
            assert seconds < 1e-5 or not call or queue.busy_until >= queue.now
            queue.busy_until = max(queue.busy_until, queue.now) + seconds
            if pacer.is_full_after(int(seconds * rate)):
                pacer.close_window(None)
            assert queue.busy_until - queue.now < 0.7


@pytest.mark.parametrize("recorded", [False, True])
def test_calls_and_replays_tell_the_pacer_their_size(device, monkeypatch, recorded):
    array, seen = dualk.zeros(1000, device=device), []

    def call():
        ops.reset(array, 1, inc=True)

    if recorded:
        with dualk.record(device) as step:
            call()
    monkeypatch.setattr(device._pacer, "is_full_after", seen.append)
    for _ in range(20):
        step() if recorded else call()
    assert sum(seen) >= 20 * 2 * array.nbytes


def test_dropping_things_runs_no_python_code(device):
    """Python would swallow a KeyboardInterrupt that came in a finalizer."""
    host = np.zeros(9, np.float32)
    things = [dualk.zeros(9, device=device), dualk.ragged([host], device=device)]
    things.append(dualk.asarray(host, device=device, copy=False if device.shares_host else None))
    if device.backend == "opencl":
        things.append(dualk.asarray(things[0].to_pyopencl()))
    for each in things * 10:
        ops.reset(each, 1)
    things.append(device.capture(dualk.Op.of(ops.reset).prepare_call(things[0]).start().command))
    del each
    device.synchronize()
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        things.clear()
    finally:
        sys.setprofile(None)
    assert not called


def test_an_interrupted_recording_leaves_the_collector_on(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(replay, "plan_entries", interrupt)
    with pytest.raises(KeyboardInterrupt), dualk.record("numpy"):
        pass
    assert gc.isenabled()


PROGRAMS = {
    "a daemon thread": """
import threading, time, dualk
def work():
    while True:
        a = dualk.ops.reset(dualk.empty(1 << 22, device=sys.argv[1]), 1)
        a[:9].numpy(), started.set()
started = threading.Event()
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
started.wait(), time.sleep(0.05), print(1.0)
""",
    "an earlier handler": """
import atexit
def last():
    print(float(array[0]))
    for _ in range(10):
        array[...] = 2
atexit.register(last)
import dualk
array = dualk.ops.reset(dualk.empty(1 << 25, device=sys.argv[1]), 1)
""",
    "first use in a handler": """
import atexit, scipy  # Numba imports it, and some of its releases cannot be imported in a handler.
@atexit.register
def last():
    import dualk
    last.array = dualk.ops.reset(dualk.empty(1 << 25, device=sys.argv[1]), 1)
    print(float(last.array[0]))
    last.array[...] = 2
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_clean_exit(accelerator, name):
    run = attempt_python("-c", "import sys" + PROGRAMS[name], accelerator.name)
    assert (run.returncode, run.stdout, run.stderr) == (0, "1.0\n", ""), run.stderr
