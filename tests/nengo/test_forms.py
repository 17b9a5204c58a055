"""Each built-in part runs on the device, and gives Nengo's values."""

import itertools

import nengo
import numpy as np
import pytest
import scipy.stats
from nengo import dists
from nengo.builder import Model, Signal
from nengo.builder.operator import BsrDotInc, Copy, DotInc, ElementwiseInc
from nengo.exceptions import BuildError

import dualk
from asv_bench.benchmarks.nengo_models import MODELS
from dualk.nengo import Simulator
from tests.nengo.comparing import assert_same_probes, compare, reference, stimulus
from tests.nengo.parts import (
    RNG,
    convolutions,
    inputs,
    learning,
    network_of,
    neurons,
    probed_learning,
    routes,
    synapses,
)

PARTS = [neurons, synapses, inputs, routes, convolutions, learning, probed_learning]


@pytest.mark.parametrize("minibatch_size", [None, 3])
@pytest.mark.parametrize("part", PARTS)
def test_probes_match_nengo(part, minibatch_size):
    compare(network_of(part), "numpy", minibatch_size)


@pytest.mark.parametrize(
    ("part", "minibatch_size"),
    [
        pytest.param(*case, marks=() if case == (learning, None) else pytest.mark.thorough)
        for case in itertools.product(PARTS, [None, 3])
    ],
)
def test_probes_match_nengo_on_a_device(accelerator, part, minibatch_size):
    compare(network_of(part), accelerator, minibatch_size)


def test_every_kind_of_convolution():
    compare(network_of(lambda: convolutions(everything=True)), "numpy")


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("model", MODELS)
def test_the_benchmarks_models(accelerator, model, dtype):
    network = MODELS[model](small=True)
    with reference(network) as theirs, Simulator(network, device=accelerator, dtype=dtype) as ours:
        theirs.run_steps(60)
        ours.run_steps(60)
        assert ours.recording.round_trips == 0
    for probe in network.all_probes:
        assert ours.data[probe].dtype == dtype
        error = np.linalg.norm(ours.data[probe] - theirs.data[probe])
        assert error < (1e-9 if dtype == "float64" else 0.02) * np.linalg.norm(theirs.data[probe])


@pytest.mark.parametrize("minibatch_size", [None, 2])
def test_a_model_that_nengo_has_optimized(accelerator, minibatch_size):
    with nengo.Simulator(MODELS["circular_convolution_64"](small=True)) as theirs:
        theirs.run_steps(60)
    assert BsrDotInc in map(type, theirs.step_order)
    options = {"device": accelerator, "minibatch_size": minibatch_size}
    with Simulator(None, model=theirs.model, **options) as ours:
        ours.run_steps(60)
    (probe,) = theirs.model.probes
    assert abs(ours.data[probe] - theirs.data[probe]).max() < 1e-9
    assert not ours.host_operators


@pytest.mark.parametrize("minibatch_size", [None, 2])
@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        (DotInc, [(3,), (3,), ()]),
        (DotInc, [(3,), (3,), (4,)]),
        (DotInc, [(), (3,), (3,)]),
        (DotInc, [(3,), (), (3,)]),
        (DotInc, [(2, 1), (), (2, 1)]),
        (DotInc, [(2, 3), (3, 1), (2, 1)]),
        (ElementwiseInc, [(2, 1), (3,), (2, 3)]),
    ],
)
def test_products_of_odd_shapes(kind, shapes, minibatch_size):
    A, x, y = (Signal(np.array(RNG.random(shape))) for shape in shapes)
    model = Model()
    model.add_op(kind(A, x, y))
    options = {"device": "numpy", "minibatch_size": minibatch_size}
    with reference(None, model=model) as theirs, Simulator(None, model=model, **options) as ours:
        theirs.step()
        ours.step()
        assert not ours.host_operators
        assert abs(ours.signals[y] - theirs.signals[y]).max() < 1e-15


def test_wrong_operators_are_build_errors():
    a, b = Signal(shape=(2,)), Signal(shape=(3,))
    for op in Copy(a, b, dst_slice=[1, -2]), ElementwiseInc(a, a, b), ElementwiseInc(b, b, b[:1]):
        model = Model()
        model.add_op(op)
        with pytest.raises(BuildError):
            Simulator(None, model=model, device="numpy")


@pytest.mark.thorough
def test_poisson_counts_have_their_distribution(device):
    means = [0, 0.1, 3, 11.9, 12.1, 400]
    with nengo.Network(seed=0) as network:
        tuning = {"gain": np.ones(600), "bias": np.repeat(means, 100) * 1000}
        poisson = nengo.PoissonSpiking(nengo.RectifiedLinear(), amplitude=0.001)
        probe = nengo.Probe(nengo.Ensemble(600, 1, neuron_type=poisson, **tuning).neurons)
    with Simulator(network, device=device, dtype="float32") as sim:
        sim.run_steps(1000)
    assert not sim.host_operators
    for mean, counts in zip(means, np.split(sim.data[probe], len(means), axis=1), strict=True):
        found = np.cumsum(np.bincount(counts.ravel().astype(int))) / counts.size
        assert abs(found - scipy.stats.poisson.cdf(np.arange(len(found)), mean)).max() < 0.006


class Leaky(nengo.RectifiedLinear):
    state = {"trace": dists.Choice([0]), "unused": dists.Choice([1])}  # noqa: RUF012
    tau = 0.01

    def step(self, dt, J, output, trace, unused):
        trace += dt / self.tau * (J - trace)
        output[...] = 0.5 * output + np.maximum(trace, 0)


class LeakyOnDevice(Leaky):
    @dualk.elementwise
    def device_step(trace, J, output, dt, tau):
        trace = trace + dt / tau * (J - trace)
        return 0.5 * output + np.maximum(trace, 0), trace


class Changed(LeakyOnDevice):
    def step(self, dt, J, output, trace, unused):
        super().step(dt, 2 * J, output, trace, unused)


def network_with(neuron_type):
    with nengo.Network(seed=0) as network:
        ensemble = nengo.Ensemble(5, 1, neuron_type=neuron_type)
        nengo.Connection(stimulus(1), ensemble)
        nengo.Probe(ensemble.neurons)
        nengo.Probe(ensemble.neurons, "trace")
    return network


@pytest.mark.parametrize("minibatch_size", [None, 2])
@pytest.mark.parametrize(("kind", "on_host"), [(Leaky, 2), (LeakyOnDevice, 0), (Changed, 2)])
def test_a_users_neurons(kind, on_host, minibatch_size):
    compare(network_with(kind()), "numpy", minibatch_size, on_host)


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda J: J, "dualk.elementwise"), (dualk.elementwise(lambda J, tua: J), "takes 'tua'")],
)
def test_a_wrong_device_step_is_refused(function, message):
    kind = type("Wrong", (Leaky,), {"device_step": function})
    with pytest.raises(BuildError, match=message):
        Simulator(network_with(kind()), device="numpy")


def test_each_item_has_the_noise_of_a_seed():
    network = network_of(inputs)
    with Simulator(network, device="numpy", seed=5, minibatch_size=3) as ours:
        ours.run_steps(20)
    with reference(network, seed=7) as theirs:
        theirs.run_steps(20)
    assert_same_probes(ours, theirs, 2)
