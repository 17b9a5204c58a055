"""What a run takes in and keeps: fed arrays, probes, and memory."""

import gc
import weakref

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulatorClosed, ValidationError

import dualk
from dualk.nengo import Simulator, feed
from tests.helpers.memory import traced_memory
from tests.nengo.comparing import compare, stimulus
from tests.nengo.parts import network_of, python_parts, wave


@pytest.mark.parametrize("output", [[1, 2], wave, nengo.processes.WhiteNoise(default_size_out=2)])
@pytest.mark.parametrize("precompute", [True, False])
def test_arrays_feed_a_node_for_one_run(accelerator, output, precompute):
    with nengo.Network(seed=0) as network:
        node, doubled = nengo.Node(output), nengo.Node(size_in=2)
        nengo.Connection(node, doubled, transform=2, synapse=None)
        probe = nengo.Probe(doubled)
    values = np.random.default_rng(0).random((3, 40, 2))
    with Simulator(network, device=accelerator, minibatch_size=3, precompute=precompute) as sim:
        sim.run(0.04, data={node: values})
        sim.run_steps(2)
    np.testing.assert_array_equal(sim.data[probe][:, :40], 2 * values)
    assert sim.data[probe].shape == (3, 42, 2)
    if not isinstance(output, nengo.Process):
        expected = wave(0.042) if output is wave else output
        np.testing.assert_allclose(sim.data[probe][:, -1] / 2, [expected] * 3)


def test_bad_input_is_refused_before_any_step():
    with nengo.Network() as network:
        node, passing = nengo.Node([0]), nengo.Node(size_in=1)
    for options in {"dtype": "int32"}, {"minibatch_size": 0}:
        with pytest.raises(ValidationError):
            Simulator(network, device="numpy", **options)
    good, stranger = np.ones((5, 1)), nengo.Node([0], add_to_container=False)
    with Simulator(network, device="numpy") as sim:
        for key, values in [
            *((node, each) for each in (good[1:], good * np.nan, good * 1j, np.ones((2, 5, 1)))),
            *((each, good) for each in (passing, stranger, "node")),
        ]:
            with pytest.raises(ValidationError):
                sim.run_steps(5, data={key: values})
        assert sim.n_steps == 0
        sim.run_steps(5, data={node: good})
    with pytest.raises(SimulatorClosed):
        sim.run_steps(5, data={node: good})


def test_probes_outlast_their_buffers(accelerator, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_ROWS", 7)
    with nengo.Network() as network:
        for period in None, 0.0005, 0.003, 0.0107:
            nengo.Probe(stimulus(2), sample_every=period)
        nengo.Probe(stimulus(9000), sample_every=0.0075)
    compare(network, accelerator)


def test_clear_probes_keeps_the_clock():
    with nengo.Network() as network:
        probe = nengo.Probe(nengo.Node(lambda t: t), sample_every=0.002)
    with Simulator(network, device="numpy") as sim:
        sim.step()
        sim.step()
        sim.clear_probes()
        assert sim.data[probe].shape == (0, 1)
        sim.run_steps(3)
    assert sim.data[probe].tolist() == [[0.004]]


def test_a_long_run_keeps_only_the_samples(accelerator):
    with nengo.Network() as network:
        probe = nengo.Probe(nengo.Node(np.ones(20)), sample_every=1)
    with Simulator(network, device=accelerator) as sim:
        sim.run_steps(5000)
        with traced_memory() as used:
            sim.run_steps(10_000)
    assert used.kept < 10_000 * 20
    assert sim.data[probe].shape == (15, 20)


def test_signals_are_spread_over_allocations(monkeypatch):
    with nengo.Network(seed=0) as network:
        for _ in range(4):
            nengo.Probe(nengo.Ensemble(60, 2, n_eval_points=20), sample_every=0.03)
    monkeypatch.setattr(feed, "_MOST_ROWS", 7)
    monkeypatch.setattr(dualk.device("numpy"), "max_allocation", 2048)
    compare(network, "numpy", minibatch_size=2)


def test_closing_frees_the_device_at_once():
    gc.disable()
    try:
        with Simulator(network_of(python_parts), device="numpy") as sim:
            sim.step()
            recording = weakref.ref(sim.recording)
        assert recording() is None
    finally:
        gc.enable()


def test_data_that_was_read_keeps_its_values():
    with nengo.Network() as network:
        probes = [nengo.Probe(nengo.Node(lambda t, sign=sign: sign * t)) for sign in (1, -1)]
    with Simulator(network, device="numpy") as sim:
        reads = [sim.step() or sim.data[probes[step % 2]] for step in range(12)]
        sim.reset()
        sim.run_steps(20, data={network.nodes[0]: np.ones((20, 1))})
    for step, values in enumerate(reads):
        assert not values.flags.writeable
        np.testing.assert_array_equal(values.ravel(), (-1) ** step * sim.trange()[: step + 1])


def test_a_probe_of_sparse_weights_has_a_matrix_for_each_sample():
    with nengo.Network() as network:
        transform = nengo.Sparse((2, 2), [(0, 1)], init=3)
        connection = nengo.Connection(stimulus(2), nengo.Node(size_in=2), transform=transform)
        probe = nengo.Probe(connection, "weights", sample_every=0.002)
    with Simulator(network, device="numpy") as sim:
        sim.run_steps(5)
    assert [matrix.toarray().tolist() for matrix in sim.data[probe]] == [[[0, 3], [0, 0]]] * 2
