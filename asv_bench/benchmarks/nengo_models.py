"""The Nengo models of the benchmarks. Each function builds a network, or a small one like it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def _unit_vectors(count: int, dimensions: int) -> np.ndarray:
    vectors = np.random.default_rng(0).standard_normal((count, dimensions))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def recurrent_ensemble(small: bool = False) -> Any:
    """An oscillator of 1,000 neurons, which a function of time sets going."""
    import nengo

    with nengo.Network(seed=0) as network:
        kick = nengo.Node(lambda t: (1.0 if t < 0.1 else 0.0, 0.0))
        oscillator = nengo.Ensemble(50 if small else 1000, 2)
        nengo.Connection(kick, oscillator)
        nengo.Connection(oscillator, oscillator, transform=[[1, 1], [-1, 1]], synapse=0.1)
        nengo.Probe(oscillator, synapse=0.01)
    return network


def circular_convolution(dimensions: int, small: bool = False) -> Any:
    """Binds two vectors, with four ensembles of 100 neurons for each dimension."""
    import nengo

    dimensions = 1 + dimensions // 128 if small else dimensions
    a, b = _unit_vectors(2, dimensions)
    with nengo.Network(seed=0) as network:
        binding = nengo.networks.CircularConvolution(40 if small else 200, dimensions)
        nengo.Connection(nengo.Node(a), binding.input_a)
        nengo.Connection(nengo.Node(b), binding.input_b)
        nengo.Probe(binding.output, synapse=0.02)
    return network


def basal_ganglia(small: bool = False) -> Any:
    """Six states of 512 dimensions. A basal ganglia and a thalamus step them through a sequence."""
    import nengo

    count, dimensions, width, neurons = (2, 8, 4, 40) if small else (6, 512, 16, 800)
    symbols = _unit_vectors(count, dimensions)
    with nengo.Network(seed=0) as network:
        selection = nengo.networks.BasalGanglia(count, 20 if small else 100)
        thalamus = nengo.networks.Thalamus(count)
        nengo.Connection(selection.output, thalamus.input, synapse=None)
        states = [
            nengo.networks.EnsembleArray(neurons, dimensions // width, width, radius=0.3)
            for _ in range(count)
        ]
        cue = nengo.Node(nengo.processes.Piecewise({0: symbols[0], 0.1: 0 * symbols[0]}))
        nengo.Connection(cue, states[0].input)
        for action, state in enumerate(states):
            following = (action + 1) % count
            nengo.Connection(state.output, state.input, transform=0.8, synapse=0.1)
            nengo.Connection(state.output, selection.input[action], transform=symbols[[action]])
            effect = symbols[[following]].T
            nengo.Connection(thalamus.output[action], states[following].input, transform=effect)
        nengo.Probe(states[0].output, synapse=0.03)
        nengo.Probe(thalamus.output, synapse=0.03)
    return network


def learning(small: bool = False) -> Any:
    """PES and BCM both change the 4 million weights between two ensembles."""
    import nengo

    neurons, dimensions = (40, 2) if small else (2000, 4)
    with nengo.Network(seed=0) as network:
        stimulus = nengo.Node(nengo.processes.WhiteSignal(10, 5, 0.3, seed=0), size_out=dimensions)
        pre, post = (nengo.Ensemble(neurons, dimensions, n_eval_points=1000) for _ in range(2))
        error = nengo.Ensemble(neurons // 4, dimensions)
        learned = nengo.Connection(
            pre,
            post,
            function=np.zeros_like,
            solver=nengo.solvers.LstsqL2(weights=True),
            learning_rule_type=[nengo.PES(), nengo.BCM(learning_rate=1e-10)],
        )
        nengo.Connection(stimulus, pre)
        nengo.Connection(post, error)
        nengo.Connection(stimulus, error, transform=-1)
        nengo.Connection(error, learned.learning_rule[0])
        nengo.Probe(post, synapse=0.01)
    return network


def _neurons(count: int, bias: Any, neuron_type: Any) -> Any:
    """Neurons that nothing is decoded from."""
    import nengo

    options = {"gain": np.ones(count), "bias": bias * np.ones(count), "eval_points": [[0]]}
    return nengo.Ensemble(count, 1, neuron_type=neuron_type, **options).neurons


def sparse_recurrent(small: bool = False) -> Any:
    """100,000 neurons, each of which hears 100 others. A fifth of them inhibit."""
    import nengo

    count, inputs = (200, 10) if small else (100_000, 100)
    rng = np.random.default_rng(0)
    targets, sources = np.repeat(np.arange(count), inputs), rng.integers(0, count, count * inputs)
    weights = np.where(sources < 0.8 * count, 4e-4, -2e-3)
    transform = nengo.Sparse((count, count), np.column_stack([targets, sources]), weights)
    with nengo.Network(seed=0) as network:
        neurons = _neurons(count, rng.uniform(1, 3, count), nengo.LIF())
        nengo.Connection(neurons, neurons, transform=transform)
        nengo.Probe(neurons[:100], synapse=0.01)
    return network


def convolutional(small: bool = False) -> Any:
    """Three spiking layers of 32, 64 and 128 filters, which see images of 28 × 28."""
    import nengo

    side, layers = (8, [(2, 1), (4, 2)]) if small else (28, [(32, 1), (64, 2), (128, 2)])
    rng = np.random.default_rng(0)
    images, shape = rng.uniform(0, 1, (100, side, side, 1)), (side, side, 1)
    with nengo.Network(seed=0) as network:
        last = nengo.Node(nengo.processes.PresentInput(images, 0.05))
        for filters, stride in layers:
            weights = rng.normal(0, 3 / np.sqrt(9 * shape[-1]), (3, 3, shape[-1], filters))
            layer = nengo.Convolution(filters, shape, strides=(stride, stride), init=weights)
            neurons = _neurons(layer.size_out, 1, nengo.LIF(amplitude=0.01))
            nengo.Connection(last, neurons, transform=layer)
            last, shape = neurons, layer.output_shape.shape
        scores = nengo.Node(size_in=10)
        nengo.Connection(last, scores, transform=rng.normal(0, 0.02, (10, last.size_out)))
        nengo.Probe(scores, synapse=0.01)
    return network


MODELS: dict[str, Callable[..., Any]] = {
    "recurrent_ensemble": recurrent_ensemble,
    "circular_convolution_64": partial(circular_convolution, 64),
    "circular_convolution_512": partial(circular_convolution, 512),
    "basal_ganglia": basal_ganglia,
    "learning": learning,
    "sparse_recurrent": sparse_recurrent,
    "convolutional": convolutional,
}
