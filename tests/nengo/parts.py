"""Functions that add parts to the network that is open."""

import itertools

import nengo
import numpy as np
from nengo import dists, processes

from tests.nengo.comparing import stimulus

RNG = np.random.default_rng(0)


def network_of(*parts):
    with nengo.Network(seed=1) as network:
        for part in parts:
            part()
    return network


def neurons():
    types = [
        *(nengo.LIF(0.03, 0.001, -1, 0.5), nengo.LIFRate(amplitude=2), nengo.Izhikevich()),
        *(nengo.AdaptiveLIF(0.05, 0.1), nengo.AdaptiveLIFRate(0.05, 0.1)),
        *(nengo.RectifiedLinear(3), nengo.SpikingRectifiedLinear(3), nengo.Sigmoid()),
        *(nengo.RegularSpiking(nengo.Tanh(), 2), nengo.StochasticSpiking(nengo.Tanh(), 2)),
        nengo.StochasticSpiking(nengo.RectifiedLinear(10)),
    ]
    x = stimulus(1)
    for each in types:
        tuning = {"gain": np.full(7, 3), "bias": np.linspace(-4, 30, 7)}
        ensemble = nengo.Ensemble(7, 1, neuron_type=each, **tuning)
        nengo.Connection(x, ensemble, synapse=None)
        for attribute in each.probeable:
            nengo.Probe(ensemble.neurons, attribute)


def synapses():
    x = stimulus(3)
    filters = [
        *(nengo.Lowpass(0), nengo.Lowpass(0.01), nengo.Alpha(0.01)),
        *(nengo.synapses.Triangle(0.005), nengo.synapses.Triangle(0)),
        *(nengo.LinearFilter([1, 2], [0.1, 1]), nengo.LinearFilter([1, 0, 3], [1, 9, 20])),
        nengo.LinearFilter([1, 2, 3, 2, 1, 1], [2, 0.1, 0, 0.2, 0, 0.1], analog=False),
        nengo.LinearFilter([1], np.poly([0.1, 0.2, 0.3, -0.4, 0.5, 0.6]), analog=False),
    ]
    for synapse in filters:
        nengo.Probe(x, synapse=synapse)
    filtering = nengo.Node(nengo.Lowpass(0.02), size_in=3, size_out=3)
    nengo.Connection(x, filtering, synapse=None)
    nengo.Probe(filtering)


def inputs():
    pieces = {0.005: [1, 2], 0.02: [-1, 0], 0.03: [3, 3], 0.05: [0, 1]}
    noises = [
        *(processes.WhiteNoise(), processes.WhiteNoise(dists.Uniform(0, 1), False, seed=3)),
        *(processes.WhiteNoise(dists.UniformHypersphere()), processes.BrownNoise()),
        processes.FilteredNoise(nengo.Alpha(0.01)),
        processes.FilteredNoise(nengo.synapses.Triangle(0.003)),
        processes.WhiteSignal(0.04, 100, y0=0),
        *(processes.Piecewise(pieces), processes.Piecewise(pieces, "quadratic")),
        processes.Piecewise({0.01: lambda t: [t, 1], 0.03: [2, 3]}),
        processes.PresentInput(RNG.random((3, 2)), 0.007),
    ]
    for noise in noises:
        nengo.Probe(nengo.Node(noise, size_out=2))
        nengo.Probe(nengo.Ensemble(2, 1, noise=noise).neurons, "input")
    nengo.Probe(nengo.Node(processes.PresentInput(RNG.random((4, 20, 20)), 0.003)))


def routes():
    x, y = stimulus(6), nengo.Node(size_in=6)
    nengo.Connection(x[[2, 0, 1]], y[[0, 0, 2]], synapse=None)
    nengo.Connection(x[::-2], y[[5, 3, 1]], transform=[0.5, -1, 2])
    nengo.Connection(x[[-1]], y[[4]], transform=3)
    nengo.Connection(x[np.arange(6) % 5 == 0], y[1:3])
    nengo.Connection(x, y, transform=nengo.Sparse((6, 6), [(0, 1), (2, 2), (2, 2)], [1, 2, 3]))
    nengo.Connection(nengo.Node(RNG.random(2)), y, transform=RNG.random((6, 2)))
    direct = nengo.Ensemble(1, 6, neuron_type=nengo.Direct())
    nengo.Connection(y, direct)
    nengo.Probe(y[[3, 3, 0]])
    nengo.Probe(direct, sample_every=0.0025)
    nengo.Probe(nengo.Node([1, 2]), sample_every=0.01)


def convolutions(everything=False):
    kinds = nengo.Convolution, nengo.ConvolutionTranspose
    cases = [*itertools.product(kinds, [(7,), (5, 6)], ["same", "valid"], [True, False], [1, 2, 3])]
    for kind, space, padding, last, stride in cases if everything else cases[1::13]:
        shape = nengo.transforms.ChannelShape.from_space_and_channels(space, 2, last)
        sizes = {"kernel_size": (4, 2)[: len(space)], "strides": (stride, 2)[: len(space)]}
        groups = {"groups": 1 + last} if kind is nengo.Convolution else {}
        layer = kind(4, shape, padding=padding, channels_last=last, **sizes, **groups)
        y = nengo.Node(size_in=layer.size_out)
        nengo.Connection(stimulus(shape.size), y, transform=layer, synapse=None)
        nengo.Probe(y)


def learning(probed=False):
    x = stimulus(2)
    rules = [nengo.PES(1e-2), nengo.RLS(), nengo.Voja(0.1), nengo.BCM(1e-7), nengo.Oja(1e-5)]
    for chosen in [*([rule] for rule in rules), [rules[0], *rules[3:]]]:
        pre, post = (nengo.Ensemble(n, 2, n_eval_points=50) for n in (9, 7))
        solver = nengo.solvers.LstsqL2(weights=chosen[-1].modifies == "weights")
        learned = nengo.Connection(pre, post, solver=solver, learning_rule_type=chosen)
        nengo.Connection(x, pre, synapse=None)
        for rule in learned.learning_rule:
            if rule.size_in == 2:
                nengo.Connection(x, rule)
            if probed:
                nengo.Probe(rule, "delta")
        nengo.Probe(learned, "weights", sample_every=0.004)
        nengo.Probe(post, "scaled_encoders")


def probed_learning():
    learning(probed=True)


class Wander(nengo.Process):
    """It has an input, state and noise, and so runs on the host."""

    def make_state(self, shape_in, shape_out, dt, dtype=None):
        return {"place": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["place"] += x + t * rng.normal(size=shape_out)
            return state["place"]

        return step


def wave(t):
    return np.sin(40 * t), np.cos(30 * t)


def squared(t, x):
    return t + x**2


def python_parts():
    x, y = nengo.Node(wave), nengo.Node(squared, size_in=2)
    z = nengo.Node(Wander(), size_in=2, size_out=2)
    nengo.Connection(x, y, synapse=None)
    nengo.Connection(y, z, function=np.negative)
    nengo.Probe(z, synapse=0.01)
