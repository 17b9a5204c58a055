"""multi_gemv on a dask.distributed cluster: each worker keeps a share of the matrices.

    python examples/dask_cluster.py [scheduler's address]

Without an address it starts two workers on this machine. Dask starts them with 'spawn', which
dualk needs, and moves a Ragged between them by pickling it.
"""

import sys
from contextlib import ExitStack

import numpy as np
from distributed import Client, LocalCluster

import dualk
from dualk import ops

SHARES = 4
ITEMS = 50
STEPS = 3


def matrices_of(share: int) -> list[np.ndarray]:
    rng = np.random.default_rng(share)
    sizes = rng.integers(8, 64, ITEMS)
    return [(rng.standard_normal((n, n)) / np.sqrt(n)).astype(np.float32) for n in sizes]


def load(share: int) -> dualk.Ragged:
    """Runs on a worker, and so uses that worker's default device."""
    return dualk.ragged(matrices_of(share))


def ones_for(matrices: dualk.Ragged) -> dualk.Ragged:
    return dualk.ragged([np.ones(matrix.shape[1], np.float32) for matrix in matrices])


def run(client: Client) -> float:
    """Multiply every vector by its matrix a few times, and return the largest relative error."""
    matrices = client.map(load, range(SHARES))
    vectors = client.map(ones_for, matrices)
    for _ in range(STEPS):
        vectors = client.map(ops.multi_gemv, matrices, vectors)
    errors = []
    for share, results in enumerate(client.gather(vectors)):
        for matrix, result in zip(matrices_of(share), results.numpy(), strict=True):
            expected = np.linalg.matrix_power(matrix.astype(np.float64), STEPS).sum(axis=1)
            errors.append(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


def main(address: str | None = None) -> None:
    with ExitStack() as stack:
        cluster = address or stack.enter_context(
            LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
        )
        error = run(stack.enter_context(Client(cluster)))
    print(f"{SHARES * ITEMS} products, {STEPS} times over: largest relative error {error:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
