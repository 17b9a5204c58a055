"""What runs inside Oclgrind or compute-sanitizer: the samples, with every variant that serves them.

oclgrind --data-races python -m tests.helpers.under_checker opencl:simulator reduce
compute-sanitizer python -m tests.helpers.under_checker cuda --exact --only padded conv2d
"""

import argparse
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np

import dualk
from dualk import Op
from dualk.testing.guards import guarded_pool, no_fence
from dualk.testing.mirror import Mirror
from dualk.testing.sampler import Sampler
from dualk.testing.trials import Trial
from tests.helpers.harness import exact_pool, trimmed
from tests.helpers.suites import case_id, every_sample


@contextmanager
def map_for_writing(queue, place, nbytes):
    """A fence: Oclgrind knows nothing of arrays in a buffer, but reports access to mapped bytes."""
    import pyopencl as cl

    # Its check ignores a map's offset, and takes in the byte before the map.
    region = place.buffer.handle.get_sub_region(place.offset + 1, nbytes - 1)
    mapped, _ = cl.enqueue_map_buffer(queue, region, cl.map_flags.WRITE, 0, nbytes - 1, np.uint8)
    try:
        yield
    finally:
        mapped.base.release(queue).wait()


def run_sample(device, op, sample, dtype, exact):
    """Returns the variants that ran. Each is named first, where the checker's reports go."""
    sampler = Sampler(dtype)
    arguments = sample.arguments(sampler)
    trial = Trial(op, trimmed(sampler, arguments) if exact else sampler, arguments)
    fence = no_fence if exact else partial(map_for_writing, device.queue)
    variants = trial.variants(device) if trial.has_work else []
    for variant in variants:
        print(f"sample {case_id(op, sample, dtype)} {variant}", file=sys.stderr, flush=True)
        with exact_pool(device) if exact else guarded_pool(device, fence):
            trial.run(Mirror(trial.sampler, device), device, variant, fence=fence)
    return variants


def leave_out(names):
    """Not even a call's own copies of overlapping operands will use these variants."""
    variants_of = Op.variants
    Op.variants = lambda *given: [each for each in variants_of(*given) if each.name not in names]


def main(arguments=None):
    parser = argparse.ArgumentParser(description="Prints the variants that no sample ran.")
    parser.add_argument("device", type=dualk.device)
    parser.add_argument("ops", nargs="+")
    parser.add_argument("--only", default="", help="samples with this in their names")
    parser.add_argument("--without", default="", help="variants to leave out, with commas between")
    parser.add_argument("--large", action="store_true", help="the large samples too")
    parser.add_argument(
        "--exact",
        action="store_true",
        help="give each array, table and scratch space an allocation of its very size",
    )
    options = parser.parse_args(arguments)
    device = options.device
    leave_out(options.without.split(","))
    for op in options.ops:
        idle = {variant.name for variant in Op.named(op).variants(device)}
        for owner, sample, dtype in every_sample():
            is_chosen = owner == op and options.only in case_id(op, sample, dtype)
            if is_chosen and (options.large or not sample.large):
                idle -= set(run_sample(device, op, sample, dtype, options.exact))
        if idle:
            print(f"no sample of {op} ran the variants:", *sorted(idle))


if __name__ == "__main__":
    main()
