"""Two small Nengo models, on `dualk.nengo.Simulator` and on Nengo's own.

pip install ".[nengo]"
python examples/nengo_simulator.py
"""

import time

import nengo
import numpy as np

from dualk.nengo import Simulator


def circular_convolution(dimensions=16):
    """Binds two vectors together."""
    a, b = nengo.dists.UniformHypersphere().sample(2, dimensions, rng=np.random.RandomState(0))
    with nengo.Network(seed=0) as network:
        binding = nengo.networks.CircularConvolution(100, dimensions)
        nengo.Connection(nengo.Node(a), binding.input_a)
        nengo.Connection(nengo.Node(b), binding.input_b)
        nengo.Probe(binding.output, synapse=0.02)
    return network


def learned_channel(dimensions=4):
    """Learns by the PES rule to pass its input on."""
    with nengo.Network(seed=0) as network:
        stimulus = nengo.Node(lambda t: np.sin(20 * t + np.arange(dimensions)) / dimensions)
        pre, post, error = (nengo.Ensemble(100 * dimensions, dimensions) for _ in range(3))
        rule = nengo.PES(learning_rate=1e-3)
        learned = nengo.Connection(pre, post, function=np.zeros_like, learning_rule_type=rule)
        nengo.Connection(stimulus, pre)
        nengo.Connection(post, error)
        nengo.Connection(stimulus, error, transform=-1)
        nengo.Connection(error, learned.learning_rule)
        nengo.Probe(post, synapse=0.02)
        nengo.Probe(learned, "weights", sample_every=0.01)
    return network


def steps_per_second(simulator, steps=500):
    start = time.perf_counter()
    simulator.run_steps(steps)
    return steps / (time.perf_counter() - start)


def main():
    for model in circular_convolution, learned_channel:
        network = model()
        with (
            Simulator(network, progress_bar=False) as ours,
            nengo.Simulator(network, progress_bar=False) as nengos,
        ):
            print(f"\n{model.__name__}: {ours.recording}")
            print(f"{steps_per_second(ours):.0f} steps a second", end=", ")
            print(f"and {steps_per_second(nengos):.0f} in nengo.Simulator")
            error = max(abs(ours.data[p] - nengos.data[p]).max() for p in network.all_probes)
            print(f"The probes differ by at most {error:.1e}")


if __name__ == "__main__":
    main()
