"""The simulator's behaviour: Python nodes, signals, pickles, inputs, probes and Ctrl-C."""

import gc
import pickle
import signal
import tracemalloc
import weakref

import nengo
import numpy as np
import pytest
from nengo.builder import Model, Operator, Signal
from nengo.builder.operator import Copy
from nengo.exceptions import SimulationError, SimulatorClosed, ValidationError

import dualk
from dualk.nengo import Simulator, feed
from tests.nengo import test_forms as parts
from tests.nengo.comparing import assert_same_probes, compare, reference, stimulus
from tests.nengo.test_forms import network_of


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


@pytest.mark.parametrize("minibatch_size", [None, 2])
def test_python_parts_run_on_the_host(accelerator, minibatch_size):
    compare(network_of(python_parts), accelerator, minibatch_size, on_host=4)


def test_a_users_operator_may_write_views_and_keep_any_dtype():
    class Swap(Operator):
        def __init__(self, first, second, phase):
            super().__init__()
            self.reads, self.sets, self.incs, self.updates = [], [], [first, second], [phase]

        def make_step(self, signals, dt, rng):
            def step():
                signals[self.updates[0]] *= 1j
                for each in self.incs:
                    signals[each] += signals[self.updates[0]].imag + rng.rand()

            return step

    network, sims = network_of(lambda: nengo.Probe(nengo.Node(size_in=4))), []
    for simulator in reference, lambda *args, **kw: Simulator(*args, device="numpy", **kw):
        model = Model()
        model.build(network)
        target = model.sig[network.nodes[0]]["in"]
        model.add_op(Swap(target[:3], target[::2], Signal(np.ones(1, complex))))
        with simulator(None, model=model, seed=0) as sim:
            sim.run_steps(5)
        sims.append(sim)
    assert_same_probes(*reversed(sims))


@pytest.mark.parametrize("precompute", [True, False])
def test_functions_of_time_are_called_in_turn_and_no_further_than_asked(precompute):
    calls = []
    with nengo.Network() as network:
        for name in "ab":
            nengo.Node(lambda t, name=name: calls.append((name, t)) or len(calls), size_out=1)
    with reference(network) as theirs:
        theirs.run_steps(50)
    expected, calls[:] = calls[:], []
    with Simulator(network, device="numpy", dtype="float32", precompute=precompute) as sim:
        sim.run_steps(37)
        assert calls == expected[:74]
        sim.run_steps(13)
    assert calls == expected
    assert len(sim.host_operators) == (0 if precompute else 2)


def test_a_function_of_time_sees_what_another_node_shares():
    def network():
        shared = [0.0]
        with nengo.Network() as network:
            source = nengo.Node(lambda t: shared[0] + 1)
            sink = nengo.Node(lambda t, x: shared.__setitem__(0, x[0]), size_in=1, size_out=0)
            nengo.Connection(source, sink, synapse=None)
            network.probe = nengo.Probe(source)
        shared[0] = 0.0
        return network

    with Simulator(built := network(), device="numpy") as sim:
        sim.run_steps(20)
    assert sim.data[built.probe].ravel().tolist() == [*range(1, 21)]


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("wrong", [np.nan, None, "one", [1, 2], ZeroDivisionError])
def test_the_steps_before_an_error_are_kept_and_the_run_goes_on(wrong, precompute):
    def output(t):
        if round(t * 1000) == 12 and is_broken:
            return 1 / 0 if wrong is ZeroDivisionError else wrong
        return t

    with nengo.Network() as network:
        probe = nengo.Probe(nengo.Node(output, size_out=1))
    with Simulator(network, device="numpy", precompute=precompute) as sim:
        is_broken = True
        with pytest.raises(wrong if wrong is ZeroDivisionError else SimulationError):
            sim.run_steps(30)
        assert sim.n_steps == len(sim.data[probe]) == 11
        is_broken = False
        sim.run_steps(9)
    np.testing.assert_array_equal(sim.data[probe].ravel(), sim.trange())


@pytest.mark.parametrize("precompute", [True, False])
def test_ctrl_c_ends_a_run_after_a_whole_step(accelerator, precompute):
    def interrupting(t):
        if round(t * 1000) == 20 and is_armed:
            signal.raise_signal(signal.SIGINT)
        return t

    with nengo.Network() as network:
        nengo.Probe(nengo.Node(interrupting, size_out=1), synapse=0.01)
    with Simulator(network, device=accelerator, precompute=precompute) as ours:
        is_armed = True
        with pytest.raises(KeyboardInterrupt):
            ours.run_steps(10**9)
        is_armed = False
        assert 20 <= ours.n_steps < 60
        ours.run_steps(60 - ours.n_steps)
    with reference(network) as theirs:
        theirs.run_steps(60)
    assert_same_probes(ours, theirs)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_node_sees_the_simulator_as_it_was_after_the_last_step():
    seen = []
    with nengo.Network() as network:
        probe = nengo.Probe(nengo.Node(lambda t: t))
        nengo.Node(lambda t: seen.append((sim.n_steps, len(sim.data[probe]))), size_out=0)
    with Simulator(network, device="numpy") as sim:
        sim.run_steps(9)
    assert seen == [(step, step) for step in range(9)]
    np.testing.assert_array_equal(sim.data[probe].ravel(), sim.trange())


def test_every_signal_has_nengos_values(accelerator):
    network = network_of(parts.learning, parts.synapses, parts.routes)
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
    network = network_of(parts.learning, parts.routes)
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
        tracemalloc.start()
        sim.run_steps(10_000)
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 10_000 * 20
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


def test_a_probe_of_sparse_weights_has_a_matrix_for_each_sample():
    with nengo.Network() as network:
        transform = nengo.Sparse((2, 2), [(0, 1)], init=3)
        connection = nengo.Connection(stimulus(2), nengo.Node(size_in=2), transform=transform)
        probe = nengo.Probe(connection, "weights", sample_every=0.002)
    with Simulator(network, device="numpy") as sim:
        sim.run_steps(5)
    assert [matrix.toarray().tolist() for matrix in sim.data[probe]] == [[[0, 3], [0, 0]]] * 2
