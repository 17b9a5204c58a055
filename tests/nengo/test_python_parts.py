"""Nodes and operators that run in Python: their order, their errors, and Ctrl-C."""

import signal

import nengo
import numpy as np
import pytest
from nengo.builder import Model, Operator, Signal
from nengo.exceptions import SimulationError

from dualk.nengo import Simulator
from tests.nengo.comparing import assert_same_probes, compare, reference
from tests.nengo.parts import network_of, python_parts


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
    shared = [0.0]
    with nengo.Network() as network:
        source = nengo.Node(lambda t: shared[0] + 1)
        sink = nengo.Node(lambda t, x: shared.__setitem__(0, x[0]), size_in=1, size_out=0)
        nengo.Connection(source, sink, synapse=None)
        probe = nengo.Probe(source)
    with Simulator(network, device="numpy") as sim:
        sim.run_steps(20)
    assert sim.data[probe].ravel().tolist() == [*range(1, 21)]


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
