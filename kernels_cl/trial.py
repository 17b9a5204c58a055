"""The trial of an OpenCL device: a few kernels whose results are known.

`python trial.py HARDWARE DRIVER_VERSION NUMBER` fails if that device is broken.
"""

import sys
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from dualk import ops
from dualk.runtime import discovery
from dualk.runtime.device import DeviceError
from kernels_cl.compiler import Kernel, build

_THREADS = 4
_SOURCE = """
KERNEL trial(__global int *values) {
    __local int mirror[THREADS];
    const int item = get_local_id(0);
    mirror[item] = values[item];
    barrier(CLK_LOCAL_MEM_FENCE);
    int turns = 0;
    for (int turn = 0; turn < TURNS; turn++)
        turns += mirror[turn % THREADS] >= 0;
    values[item] = turns + mirror[THREADS - 1 - item] + NUMBER;
}
"""


def fault_of(device: Any, number: int) -> str:
    """What went wrong, if anything. A new `number` gets past the runtime's own cache."""
    try:
        if not _runs_a_kernel(device, number):
            return "its results are wrong"
        return "" if _reduces(device) else "its reductions are wrong"
    except (cl.Error, DeviceError) as error:
        return str(error)


def _runs_a_kernel(device: Any, number: int) -> bool:
    queue, threads = device.queue, min(_THREADS, device.max_threads)
    # The kernels for CPUs have long loops, and llvmpipe ends a loop after 65,535 turns.
    turns = 100_000 if device.kind == "cpu" else 1
    kernel = Kernel.from_source(_SOURCE, "trial", NUMBER=number, TURNS=turns)
    program = build(queue.context, kernel, threads, queue.device)
    values = np.arange(threads, dtype=np.int32)
    expected = turns + values[::-1] + number
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    cl.Kernel(program, "trial")(queue, (threads,), (threads,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    return np.array_equal(values, expected)


def _reduces(device: Any) -> bool:
    """Whether dualk's own argmax is right. It has structs, vectors, 64-bit values and barriers."""
    values = np.arange(3 * 1001, dtype=np.int64).reshape(3, -1) * 7919 % 2003 - 2**40
    found = ops.reduce(values, "argmax", axis=1, device=device)
    return np.array_equal(found, values.argmax(axis=1))


def main(hardware: str, driver_version: str, number: str) -> str:
    # By name, since this process may have runtimes that were too late for its parent's loader.
    listed: list[Any] = discovery.survey("opencl").devices
    for device in listed:
        if (device.hardware, device.handle.driver_version) == (hardware, driver_version):
            return fault_of(device, int(number))
    return "a new process does not find the device"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main(*sys.argv[1:]) or 0)
