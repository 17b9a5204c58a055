"""Devices, real and imagined, and their streams."""

from functools import cache

import pytest

import dualk
from dualk.runtime.host import HostMemoryDevice


class Imagined(HostMemoryDevice):
    """Plans as a large GPU would, notes the kernels, and runs nothing."""

    name = hardware = "imagined"
    kind = "gpu"
    compute_units, max_threads, local_memory = 132, 1024, 48 << 10

    def __init__(self, backend="opencl", capability=(0, 0)):
        super().__init__()
        self.backend, self.capability = backend, capability
        self.package = {"cuda": "kernels_cuda", "opencl": "kernels_cl"}[backend]
        self.kernels = []

    def load(self, kernel, signature, groups, threads, arguments):
        self.kernels.append((kernel, signature, threads))
        return lambda *arguments: lambda stream: None


def skip_simulators(device):
    if device.kind == "simulator":
        pytest.skip("too slow for a simulator")


def keep_busy(device):
    """Queue enough work that what follows has not started when the host goes on."""
    ballast = dualk.empty(1 << (28 if device.kind == "gpu" else 22), device=device)
    for value in range(20):
        ballast[...] = value


def launches(device, op, *arguments, **options):
    with dualk.record(device) as step:
        op(*arguments, **options)
    return step.launches


def new_stream(device):
    if device.backend == "opencl":
        import pyopencl

        return pyopencl.CommandQueue(device.queue.context)
    if device.kind == "simulator":
        pytest.skip("the simulator has no streams")
    from cuda.bindings import driver

    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    return device.submit(lambda _: driver.cuStreamCreate(flags)[1])


@cache
def users_queue(device):
    """A queue in an OpenCL context that is not dualk's."""
    import pyopencl

    return pyopencl.CommandQueue(pyopencl.Context([device.handle]))
