"""A balanced network of spiking neurons, whose whole step stays on the device.

python examples/spiking_network.py --neurons 100000 --device cuda
"""

import argparse
import time
from typing import Any

import numpy as np
import scipy.sparse

import dualk
from dualk import ops

DT, TAU_MEMBRANE, TAU_SYNAPSE = 1e-3, 0.02, 0.005  # seconds
REFRACTORY_STEPS = 2
BIAS, NOISE = 1.1, 2.0  # in units of the threshold
EXCITATION, INHIBITION, INPUTS = 0.1, -0.5, 100


@dualk.elementwise
def lif(current: Any, noise: Any, voltage: Any, rest: Any) -> Any:
    """One step of a leaky integrate-and-fire neuron: its spike, voltage and steps of rest."""
    drive = BIAS + NOISE * noise + current
    voltage = np.where(rest > 0, 0, voltage + (drive - voltage) * (DT / TAU_MEMBRANE))
    fired = voltage > 1
    return fired, np.where(fired, 0, voltage), np.where(fired, REFRACTORY_STEPS, rest - (rest > 0))


def connections(neurons: int) -> scipy.sparse.coo_array:
    """Each neuron hears INPUTS others at random. The last fifth of the neurons inhibit."""
    targets = np.repeat(np.arange(neurons), INPUTS)
    sources = np.random.default_rng(0).integers(0, neurons, len(targets))
    weights = np.where(sources < 0.8 * neurons, EXCITATION, INHIBITION)
    return scipy.sparse.coo_array((weights, (targets, sources)), (neurons, neurons))


class Network:
    """`step(times=n)` runs it. `raster` and `activity` keep the last `history` steps."""

    def __init__(self, neurons: int, history: int, device: Any = None):
        def zeros(shape: Any, dtype: str = "float32") -> dualk.Array:
            return dualk.zeros(shape, dtype, device=device)

        weights = dualk.sparse(connections(neurons), "float32", device=device)
        current, noise, voltage, spikes = (zeros(neurons) for _ in range(4))
        rest, now, share = zeros(neurons, "int8"), zeros((), "int32"), zeros(())
        self.raster, self.activity = zeros((history, min(neurons, 100))), zeros(history)

        with dualk.record(device) as self.step:
            ops.multi_gemv(weights, spikes, current, beta=1 - DT / TAU_SYNAPSE)
            ops.random(noise, "normal", seed=1, counter=now)
            lif(current, noise, voltage, rest, out=(spikes, voltage, rest))
            ops.reduce(spikes, "mean", out=share)
            ops.copy(spikes[:100], self.raster, dst_index=now)
            ops.copy(share, self.activity, dst_index=now)
            now += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", type=dualk.device)
    neurons, steps, device = vars(parser.parse_args()).values()

    network = Network(neurons, steps, device)
    network.step(times=steps)  # The network settles.
    network.activity.device.synchronize()
    start = time.perf_counter()
    network.step(times=steps)
    rate = network.activity.numpy().mean() / DT
    seconds = (time.perf_counter() - start) / steps

    for spikes in network.raster.numpy()[:100, :10].T:
        print("".join("|" if spike else "." for spike in spikes))
    print(f"{neurons:,} neurons fire at {rate:.1f} Hz on {network.activity.device.name}")
    print(f"a step takes {seconds * 1e6:,.1f} µs, in {network.step.launches} launches")


if __name__ == "__main__":
    main()
