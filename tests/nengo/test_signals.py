"""A simulator's state: reading and writing its signals, and its pickles."""

import pickle

import nengo
import numpy as np
import pytest
from nengo.builder import Model
from nengo.builder.operator import Copy

import dualk
from dualk.nengo import Simulator
from tests.nengo.comparing import assert_same_probes, reference
from tests.nengo.parts import learning, network_of, python_parts, routes, synapses


def test_every_signal_has_nengos_values(accelerator):
    network = network_of(learning, synapses, routes)
    with Simulator(network, device=accelerator) as ours:
        ours.run_steps(30)
        with reference(None, model=ours.model) as theirs:
            theirs.run_steps(30)
            assert set(ours.signals) == set(theirs.signals)
            for key, values in ours.signals.items():
                expected = theirs.signals[key]
                assert values.shape == expected.shape
                assert not key.size or abs(values - expected).max() < 1e-9


def zero_decoders(sim, network):
    decoders = sim.signals[sim.model.sig[network.connections[0]]["weights"]]
    decoders[:, ::2] = 0


def ablate_encoders(sim, network):
    encoders = sim.signals[sim.model.sig[network.ensembles[0]]["encoders"]]
    with pytest.raises(ValueError, match="read-only"):
        encoders[0] = 0
    encoders.setflags(write=True)
    encoders[:4] = 0


def scale_sparse_weights(sim, network):
    sparse = next(c for c in network.connections if isinstance(c.transform, nengo.Sparse))
    matrix = sim.signals[sim.model.sig[sparse]["weights"]]
    matrix.data.setflags(write=True)
    matrix.data *= 3


def change_all(sim, network):
    """Also the deltas that are not stored, and the weights that they are computed from."""
    for key in [*sim.signals]:
        if not (key.readonly or key.is_view) and key.ndim:
            sim.signals[key] = sim.signals[key] * 0.5


def change_weights(sim, network):
    for connection in network.connections:
        weights = sim.model.sig[connection]["weights"]
        if weights is not None and not weights.readonly:
            sim.signals[weights] *= 0.5


@pytest.mark.parametrize(
    "change", [zero_decoders, ablate_encoders, scale_sparse_weights, change_all, change_weights]
)
def test_writing_signals_does_what_it_does_in_nengo(accelerator, change):
    network = network_of(learning, routes)
    with Simulator(network, device=accelerator) as ours, reference(network) as theirs:
        for sim in ours, theirs:
            sim.run_steps(20)
        # The two share the network's sparse matrix, which ours changes at its next step.
        for sim in ours, theirs:
            change(sim, network)
        for sim in theirs, ours:
            sim.run_steps(20)
    assert_same_probes(ours, theirs)


def test_a_view_that_is_held_follows_the_device_and_others_cost_nothing(monkeypatch):
    with nengo.Network() as network:
        node = nengo.Node(size_in=2)
        nengo.Connection(node, node, synapse=0)
        nengo.Connection(constant := nengo.Node([1, 2]), node, synapse=None)
    with Simulator(network, device="numpy", minibatch_size=3) as sim:
        held = sim.signals[sim.model.sig[node]["out"]][:, 1]
        sim.signals[sim.model.sig[constant]["out"]][2] = 10
        sim.run_steps(4)
        assert held.tolist() == [8, 8, 40]
        sim.reset()
        sim.step()
        assert held.tolist() == [2, 2, 2]
        del held
        monkeypatch.setattr(dualk.Array, "numpy", None)
        sim.run_steps(3)


def noisy_parts():
    noise = nengo.Node(nengo.processes.FilteredNoise(nengo.synapses.Triangle(0.004)))
    for spiking in nengo.StochasticSpiking, nengo.PoissonSpiking:
        pre = nengo.Ensemble(9, 1, neuron_type=spiking(nengo.LIFRate()))
        post, weights = nengo.Ensemble(7, 1), np.full((7, 9), 1e-3)
        nengo.Connection(noise, pre, transform=0.1)
        rule = nengo.Oja(1e-5)
        learned = nengo.Connection(
            pre.neurons, post.neurons, 0.01, None, weights, nengo.Default, rule
        )
        nengo.Probe(learned, "weights", sample_every=0.003)
        nengo.Probe(post.neurons, "voltage")


@pytest.mark.parametrize(
    ("part", "minibatch_size"),
    [
        (noisy_parts, None),
        (python_parts, 2),
        pytest.param(noisy_parts, 2, marks=pytest.mark.thorough),
    ],
)
def test_a_pickle_resumes_exactly(accelerator, part, minibatch_size):
    with Simulator(network_of(part), device=accelerator, minibatch_size=minibatch_size) as sim:
        sim.run_steps(25)
        if part is noisy_parts:
            ablate_encoders(sim, sim.model.toplevel)
        stored = pickle.dumps(sim)
        sim.run_steps(25)
    with pickle.loads(stored) as resumed:
        assert (resumed.device, resumed.n_steps) == (accelerator, 25)
        resumed.run_steps(25)
    closed = pickle.loads(pickle.dumps(resumed))
    assert closed.closed
    assert closed.time == sim.time
    for old, new in zip(sim.model.probes, closed.model.probes, strict=True):
        np.testing.assert_array_equal(closed.data[new], sim.data[old], strict=True)


@pytest.mark.parametrize("minibatch_size", [None, 2])
def test_operators_on_the_device_may_read_the_clock(accelerator, minibatch_size):
    network, model = network_of(lambda: nengo.Probe(nengo.Node(size_in=2))), Model()
    model.build(network)
    target = model.sig[network.nodes[0]]["in"]
    model.add_op(Copy(model.time, target[:1], inc=True))
    model.add_op(Copy(model.step, target[1:], inc=True))
    with Simulator(None, model=model, device=accelerator, minibatch_size=minibatch_size) as sim:
        sim.run_steps(3)
        sim.signals[model.step] = 10
        sim.step()
    assert (sim.n_steps, sim.host_operators) == (11, [])
    expected = [[step * sim.dt, step] for step in (1, 2, 3, 11)]
    assert (sim.data[network.probes[0]] == expected).all()
