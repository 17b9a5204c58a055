"""A sweep over a Nengo model's seeds, on a dask.distributed cluster.

    python examples/nengo_sweep.py [scheduler's address]

Without an address it starts two workers on this machine. Each uses its own default device, and
they share compiled kernels through the cache on disk.
"""

import sys
from contextlib import ExitStack

import nengo
import numpy as np
from distributed import Client, LocalCluster

from dualk.nengo import Simulator

SEEDS = range(4)


def squaring_error(seed: int) -> float:
    """How well 100 neurons square a sine, as the root mean square of their error."""
    with nengo.Network(seed=seed) as network:
        sine = nengo.Node(lambda t: np.sin(2 * np.pi * t))
        ensemble, square = nengo.Ensemble(100, 1), nengo.Node(size_in=1)
        nengo.Connection(sine, ensemble, synapse=None)
        nengo.Connection(ensemble, square, function=np.square, synapse=None)
        probe = nengo.Probe(square, synapse=0.01)
    with Simulator(network, dtype="float32", progress_bar=False) as sim:
        sim.run(0.5)
    ideal = nengo.Lowpass(0.01).filt(np.sin(2 * np.pi * sim.trange()[:, None]) ** 2)
    return float(np.sqrt(np.mean((sim.data[probe] - ideal) ** 2)))


def main(address: str | None = None) -> None:
    with ExitStack() as stack:
        cluster = address or stack.enter_context(
            LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
        )
        client = stack.enter_context(Client(cluster))
        errors = client.gather(client.map(squaring_error, SEEDS))
    for seed, error in zip(SEEDS, errors, strict=True):
        print(f"seed {seed}: error {error:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
