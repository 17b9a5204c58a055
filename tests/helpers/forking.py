"""A program that forks at awkward moments, and prints what each child made of a call.

python -m tests.helpers.forking DEVICE
"""

import ctypes
import os
import signal
import sys
import threading
import warnings

import numpy as np

import dualk
from dualk import dispatch, ops
from dualk.runtime import discovery

NAME = sys.argv[1]


def in_child(label, call):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            call()
            print(label, "works", flush=True)
        except dualk.DeviceError as error:
            print(label, "refuses" if "'spawn'" in str(error) else error, flush=True)
        # Not os._exit, which would skip the exit handlers.
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, f"{label} crashed or hung"


def fill(device):
    assert ops.reset(np.zeros(5, "f4"), 2, device=device).tolist() == [2] * 5


def fill_impatiently():
    if NAME.startswith("opencl"):
        from kernels_cl import runtime

        runtime._PATIENCE_SECONDS = 0.5
    fill(NAME)


def start_driver_without_dualk():
    if NAME.startswith("cuda"):
        from cuda.bindings import driver

        return driver.cuInit(0)
    import pyopencl as cl

    listed = (platform.get_devices() for platform in cl.get_platforms())
    contexts = [cl.Context(devices[:1]) for devices in listed if devices]
    # Never released: NVIDIA's driver crashes if a child releases them at its exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(contexts))
    return contexts


def hold_locks(device, held, finished):
    host = dualk.device("numpy")
    with device._lock, device.pool._lock, host._lock, discovery._lock, dispatch.op._plans._lock:
        held.set()
        finished.wait()


warnings.simplefilter("ignore", DeprecationWarning)
in_child("unstarted", lambda: fill(NAME))
started = start_driver_without_dualk()
in_child("started by another", fill_impatiently)

array = dualk.empty(1 << 22, device=NAME)
for value in range(10):
    array[...] = value
held, finished = threading.Event(), threading.Event()
threading.Thread(target=hold_locks, args=(array.device, held, finished), daemon=True).start()
held.wait()
in_child("a new call", lambda: fill(NAME))
in_child("an old array", array.numpy)
in_child("numpy", lambda: fill("numpy"))
finished.set()
assert float(array[-1]) == 9
