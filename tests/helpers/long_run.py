"""Calls of every op on ever new shapes, which must not make memory or the kernels grow for ever.

python -m tests.helpers.long_run DEVICE [CALLS]
"""

import gc
import resource
import sys
import time
from typing import NamedTuple
from unittest import mock

import numpy as np

import dualk
from dualk import ops

MIB = 1 << 20


class Usage(NamedTuple):
    host_bytes: int
    """The most that the process has had resident."""
    device_bytes: int
    objects: int
    kernels: int


def moves(rng, zeros):
    rows, columns = rng.integers(1, 300, 2)
    target = zeros(rows, columns)
    ops.reset(target[:, ::2], rng.random())
    ops.copy(np.ones((columns, rows), "f4").T, target)
    ops.elementwise_inc(zeros(rows, 1), zeros(columns), target, alpha=rng.random())
    return 3


def reductions(rng, zeros):
    ops.reduce(zeros(*rng.integers(1, 300, 2)), axis=(None, 0, 1)[rng.integers(3)])
    return 1


def products(rng, zeros):
    shapes = rng.integers(1, 100, (rng.integers(1, 6), 2))
    ops.multi_gemv([zeros(m, n) for m, n in shapes], [zeros(n) for _, n in shapes])
    return 1


def convolutions(rng, zeros):
    batch, channels, filters, height, width = rng.integers(3, 20, 5)
    x, w = zeros(batch, channels, height, width), zeros(filters, channels, 3, 3)
    ops.conv2d_backward(ops.conv2d(x, w), x, w)
    return 2


def run(device, calls, stages, workloads=(moves, reductions, products, convolutions)):
    """The usage after each of some stages of equal length."""
    rng, kernels, load, made = np.random.default_rng(0), set(), device.load, 0

    def counted_load(kernel, signature, grid, threads, arguments):
        kernels.add((kernel, signature, threads))
        return load(kernel, signature, grid, threads, arguments)

    def zeros(*shape):
        return dualk.zeros(shape, device=device)

    with mock.patch.object(device, "load", counted_load):
        for stage in range(1, stages + 1):
            while made < calls * stage // stages:
                made += sum(workload(rng, zeros) for workload in workloads)
            device.synchronize()
            gc.collect()
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            yield Usage(resident, device.pool.reserved, len(gc.get_objects()), len(kernels))


def main(name, calls=100_000):
    usages, start = [], time.perf_counter()
    for usage in run(dualk.device(name), int(calls), stages=10):
        usages.append(usage)
        print(
            f"{len(usages) * int(calls) // 10:>7} calls, {time.perf_counter() - start:4.0f} s: "
            f"host {usage.host_bytes / MIB:.0f} MiB, device {usage.device_bytes / MIB:.0f} MiB, "
            f"{usage.objects} objects, {usage.kernels} kernels",
            flush=True,
        )
    for field, halfway, last in zip(Usage._fields, usages[4], usages[-1], strict=True):
        if last > 1.1 * halfway:
            sys.exit(f"{field} grew by more than a tenth in the second half")


if __name__ == "__main__":
    main(*sys.argv[1:])
