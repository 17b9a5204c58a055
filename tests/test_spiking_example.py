"""examples/spiking_network.py against the same network in NumPy."""

import numpy as np

from dualk import ops
from examples import spiking_network as example

NEURONS, STEPS = 300, 60


def spikes_in_numpy():
    weights = example.connections(NEURONS).tocsr()
    current, voltage, spikes = np.zeros((3, NEURONS))
    last_spike = np.full(NEURONS, -STEPS)
    for step in range(STEPS):
        current = weights @ spikes + current * (1 - example.DT / example.TAU_SYNAPSE)
        noise = ops.random(np.empty(NEURONS, "f4"), "normal", seed=1, counter=step, device="numpy")
        drive = example.BIAS + example.NOISE * noise + current
        voltage += (drive - voltage) * example.DT / example.TAU_MEMBRANE
        voltage[step - last_spike <= example.REFRACTORY_STEPS] = 0
        spikes = voltage > 1
        voltage[spikes], last_spike[spikes] = 0, step
        yield spikes


def test_the_spikes_are_numpys_and_the_step_stays_on_the_device(device):
    network = example.Network(NEURONS, STEPS, device)
    network.step(times=STEPS)
    expected = np.array([*spikes_in_numpy()])
    assert expected.sum() > NEURONS / 2
    np.testing.assert_array_equal(network.raster.numpy(), expected[:, :100])
    np.testing.assert_allclose(network.activity.numpy(), expected.mean(axis=1), rtol=1e-6)
    assert network.step.round_trips == 0 and network.step.launches <= 7
