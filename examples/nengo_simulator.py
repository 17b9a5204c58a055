"""A Nengo simulator whose time step is one dualk recording.

Nengo builds a model into small operators on signals. Each linear operator becomes one dualk call,
and the recording merges them. The others (neurons, synapses, nodes and learning rules) keep Nengo's
own code, and run as host functions.

    pip install nengo scipy
    python examples/nengo_simulator.py
"""

import time
from collections import defaultdict
from functools import cache

import nengo
import numpy as np
from nengo.builder.operator import BsrDotInc, Copy, DotInc, ElementwiseInc, Reset

import dualk
from dualk import ops


def reset(op, view):
    ops.reset(view(op.dst), op.value)


def copy(op, view):
    indices = {"src_index": op.src_slice, "dst_index": op.dst_slice}
    ops.copy(view(op.src), view(op.dst), inc=op.inc, **indices)


def elementwise_inc(op, view):
    ops.elementwise_inc(view(op.A), view(op.X), view(op.Y))


def dot_inc(op, view):
    x, y = view(op.X).reshape(-1), view(op.Y).reshape(-1)
    ops.multi_gemv(view(op.A).reshape(len(y), len(x)), x, y, beta=1)


def bsr_dot_inc(op, view):
    """Each block of the sparse matrix is a term of the sum for its row of blocks."""
    blocks, rows, columns = op.A.shape
    block_rows = np.repeat(np.arange(len(op.indptr) - 1), np.diff(op.indptr))
    terms = np.column_stack([block_rows, np.arange(blocks), op.indices])
    x, y = view(op.X).reshape(-1, columns), view(op.Y).reshape(-1, rows)
    ops.multi_gemv(view(op.A), x, y, terms=terms, beta=1)


ON_DEVICE = {
    Reset: reset,
    Copy: copy,
    ElementwiseInc: elementwise_inc,
    DotInc: dot_inc,
    BsrDotInc: bsr_dot_inc,
}


class Simulator(nengo.Simulator):
    """Stands in for `nengo.Simulator`. `recording` is its time step."""

    def __init__(self, network, *, device=None, **options):
        self.device = dualk.device(device)
        super().__init__(network, **options)

    def reset(self, seed=None):
        super().reset(seed)
        host_steps = dict(zip(self.step_order, self._steps, strict=True))
        device_ops = [op for op in self.step_order if type(op) in ON_DEVICE]
        self._used = {signal.base for op in device_ops for signal in op.all_signals}
        self._changed = {signal.base for op in device_ops for signal in written(op)}

        @cache
        def view(signal):
            if signal.is_view:
                return view(signal.base).restrided(signal.shape, signal.strides, signal.offset)
            return dualk.asarray(signal.initial_value, device=self.device)

        with dualk.record(self.device) as self.recording:
            for on_device, on_host in rounds(self.step_order, self.dg):
                for op in on_device:
                    ON_DEVICE[type(op)](op, view)
                self._record_on_host({op: host_steps[op] for op in on_host}, view)
        self._steps = [self.recording]

    def _record_on_host(self, steps, view):
        """Only the signals that pass between the host and the device travel."""
        inputs = [*{s: None for op in steps for s in op.all_signals if s.base in self._changed}]
        outputs = [*{s: None for op in steps for s in written(op) if s.base in self._used}]
        arrivals, results = ([self.signals[s] for s in each] for each in (inputs, outputs))

        def nengo_operators(*values):
            for arrival, value in zip(arrivals, values, strict=True):
                arrival[...] = value
            for step in steps.values():
                step()
            return results

        dualk.call_on_host(nengo_operators, [*map(view, inputs)], [*map(view, outputs)])


def written(op):
    return op.sets + op.incs + op.updates


def rounds(operators, followers):
    """Pairs of operators for the device and then for the host, as few as the dependences allow."""
    earliest = defaultdict(int)
    found = defaultdict(lambda: ([], []))
    for op in operators:
        is_on_host = type(op) not in ON_DEVICE
        found[earliest[op]][is_on_host].append(op)
        for later in followers[op]:
            goes_back = is_on_host and type(later) in ON_DEVICE
            earliest[later] = max(earliest[later], earliest[op] + goes_back)
    return [found[number] for number in sorted(found)]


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
