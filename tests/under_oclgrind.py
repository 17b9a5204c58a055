"""What runs inside Oclgrind: an op's samples, with every variant that serves them.

oclgrind --data-races python -m tests.under_oclgrind reduce [part of a sample's name]
"""

import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyopencl as cl

import dualk
from tests.harness import case_id, check, every_sample


@contextmanager
def map_for_writing(queue, place, nbytes):
    """A fence: Oclgrind knows nothing of arrays in a buffer, but reports access to mapped bytes."""
    # Its check ignores a map's offset, and takes in the byte before the map.
    region = place.buffer.handle.get_sub_region(place.offset + 1, nbytes - 1)
    mapped, _ = cl.enqueue_map_buffer(queue, region, cl.map_flags.WRITE, 0, nbytes - 1, np.uint8)
    try:
        yield
    finally:
        mapped.base.release(queue).wait()


def run_samples(op, wanted=""):
    """Name each sample where Oclgrind's reports go, and print the variants that never ran."""
    device = dualk.device("opencl:simulator")
    fence = partial(map_for_writing, device.queue)
    idle = {variant.name for variant in device.variants(op)}
    for owner, sample, dtype in every_sample():
        name = case_id(owner, sample, dtype)
        if owner == op and wanted in name and not sample.large:
            print(f"sample {name}", file=sys.stderr, flush=True)
            idle -= set(check(op, sample.arguments, dtype, device, fence=fence))
    print(*sorted(idle))


if __name__ == "__main__":
    run_samples(*sys.argv[1:])
