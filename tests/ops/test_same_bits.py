"""Each variant gives the same bits on 100 runs."""

from collections import Counter

import numpy as np
import pytest

from dualk import Op
from dualk.testing.guards import guarded_pool
from dualk.testing.mirror import Mirror
from dualk.testing.sampler import Sampler
from dualk.testing.trials import Trial
from tests.helpers.devices import skip_simulators
from tests.helpers.suites import SUITES

RUNS = 100
_MOST_BYTES = 8 << 20


def largest_first(op, with_large):
    drawn = []
    for sample in SUITES[op].samples:
        if with_large or not sample.large:
            dtypes = sample.dtypes or SUITES[op].dtypes
            sampler = Sampler(np.dtype(np.float32 if np.float32 in dtypes else dtypes[0]))
            arguments = sample.arguments(sampler)
            if (nbytes := sum(arena.nbytes for arena in sampler.arenas)) <= _MOST_BYTES:
                drawn.append((nbytes, sampler, arguments))
    return (each[1:] for each in sorted(drawn, key=lambda each: -each[0]))


@pytest.mark.parametrize("op", SUITES)
def test_on_the_largest_samples_that_it_supports(accelerator, op):
    skip_simulators(accelerator)
    is_gpu, samples_run = accelerator.kind == "gpu", Counter()
    for sampler, arguments in largest_first(op, with_large=is_gpu):
        trial = Trial(op, sampler, arguments)
        for variant in trial.variants(accelerator) if trial.has_work else ():
            if samples_run[variant] < (2 if is_gpu else 1):
                samples_run[variant] += 1
                with guarded_pool(accelerator):
                    trial.run(Mirror(sampler, accelerator), accelerator, variant, times=RUNS)
    assert samples_run
    # OpenCL also has variants for other kinds of device.
    if accelerator.backend == "cuda":
        assert set(samples_run) == {variant.name for variant in Op.named(op).variants(accelerator)}
