"""examples/digits_network.py against the same network in PyTorch."""

import numpy as np
import pytest

from asv_bench.benchmarks.digits import torch_step
from examples import digits_network as example
from tests.helpers.devices import skip_simulators

pytest.importorskip("sklearn")
torch = pytest.importorskip("torch")


def test_the_losses_are_pytorchs_and_the_step_stays_on_the_device(accelerator):
    skip_simulators(accelerator)
    images, labels = example.digits()
    network, their_step = example.Network(images, labels, accelerator), torch_step(torch, "cpu")
    # Rounding decides some maxima, so the two runs part little by little.
    for tolerance in 5e-3, 2e-2, 5e-2:
        network.step(times=example.BATCHES)
        expected = [their_step().item() for _ in range(example.BATCHES)]
        np.testing.assert_allclose(network.losses.numpy() / example.BATCH, expected, tolerance)
    assert network.step.round_trips == 0
    unseen = slice(example.BATCHES * example.BATCH, None)
    assert network.accuracy(images[unseen], labels[unseen]) > 0.93
