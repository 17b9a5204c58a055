"""A program that builds and runs one kernel as dualk would, and fails if the runtime is broken.

python trial.py PLATFORM DEVICE NUMBER, where a new NUMBER gets past the runtime's own cache.
"""

import sys
import warnings

import numpy as np
import pyopencl as cl

_THREADS = 4
_SOURCE = """
__kernel void trial(__global int *values) {
    __local int mirror[THREADS];
    const int item = get_local_id(0);
    mirror[item] = values[item];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[item] = mirror[THREADS - 1 - item] + NUMBER;
}
"""


def main(platform: int, index: int, number: int) -> None:
    device = cl.get_platforms()[platform].get_devices()[index]
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    threads = min(_THREADS, device.max_work_group_size)
    source = f"#define THREADS {threads}\n#define NUMBER {number}\n{_SOURCE}"
    options = ["-cl-std=CL1.2"]
    binaries = cl.Program(context, source).build(options).binaries
    program = cl.Program(context, [device], binaries).build(options)
    values = np.arange(threads, dtype=np.int32)
    expected = values[::-1] + number
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    program.trial(queue, (threads,), (threads,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    if not np.array_equal(values, expected):
        sys.exit("its results are wrong")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        main(*map(int, sys.argv[1:]))
    except cl.Error as error:
        sys.exit(str(error))
