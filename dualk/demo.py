"""One time step of a simulator's matrix-vector products, beside NumPy."""

import numpy as np

from dualk import ops
from dualk.arrays.creation import ragged
from dualk.recording import record
from dualk.runtime.device import Device
from dualk.timing import Run, back_to_back, seconds_per_call

SHAPES = {
    (1, 100): 1000,
    (100, 1): 500,
    (16, 800): 192,
    (800, 16): 192,
    (100, 512): 6,
    (512, 100): 6,
    (512, 512): 6,
}
"""How many matrices of each shape: about those of a spiking model of action selection."""
TOLERANCE = 2e-6


def run(device: Device) -> None:
    rng = np.random.default_rng(0)
    stacks = [
        (
            rng.standard_normal((count, m, n), np.float32),
            rng.standard_normal((count, n), np.float32),
        )
        for (m, n), count in SHAPES.items()
    ]
    pairs = [pair for stack in stacks for pair in zip(*stack, strict=True)]
    A, x = (ragged(items, device=device) for items in zip(*pairs, strict=True))
    print(f"{len(A):,} products of {len(SHAPES)} shapes on {device.name}: {device.hardware}")

    y = ops.multi_gemv(A, x)
    exact = np.concatenate([matrix @ vector.astype(np.float64) for matrix, vector in pairs])
    error = np.linalg.norm(np.concatenate(y.numpy()) - exact) / np.linalg.norm(exact)
    if not error <= TOLERANCE:
        raise ArithmeticError(f"{device!r} gave a wrong result: its relative error is {error:.1e}")
    print(f"relative error against float64: {error:.1e}")

    def recorded(calls: int) -> Run:
        # Fusion would leave out all the calls but the last.
        with record(device, merge=False) as steps:
            for _ in range(calls):
                ops.multi_gemv(A, x, y)
        return back_to_back(steps, device.synchronize)(1)

    contenders = {
        "dualk": recorded,
        "NumPy, a batch for each shape": back_to_back(
            lambda: [m @ v[..., None] for m, v in stacks]
        ),
        "NumPy, a call for each product": back_to_back(lambda: [m @ v for m, v in pairs]),
    }
    nbytes = 4 * sum((m * n + m + n) * count for (m, n), count in SHAPES.items())
    for name, prepare in contenders.items():
        seconds = seconds_per_call(prepare, runs=9)
        print(f"{name:<32}{seconds * 1e6:>10,.0f} µs{nbytes / seconds / 1e9:>10,.1f} GB/s")
