"""A convolutional network that learns scikit-learn's digits with dualk alone, on any device.

python examples/digits_network.py --device opencl
"""

import argparse
from typing import Any

import numpy as np

import dualk
from dualk import ops

BATCH, BATCHES = 64, 23  # The other 325 images are the test.
FILTERS, CLASSES = 32, 10
RATE, BETA1, BETA2, EPSILON = 0.01, 0.9, 0.999, 1e-8

shifted_exp = dualk.elementwise(lambda score, top: np.exp(score - top))
cross_entropy = dualk.elementwise(lambda z, top, total, hot: hot * (np.log(total) + top - z))
softmax_error = dualk.elementwise(
    lambda z, top, total, hot: (np.exp(z - top) / total - hot) / BATCH
)
is_equal = dualk.elementwise(lambda a, b: (a == b).astype(np.float32))
unpool = dualk.elementwise(lambda pixel, top, grad, ties: np.where(pixel == top, grad / ties, 0))


@dualk.elementwise
def adam(weight: Any, grad: Any, mean: Any, square: Any, step: Any) -> Any:
    mean = BETA1 * mean + (1 - BETA1) * grad
    square = BETA2 * square + (1 - BETA2) * grad**2
    count = (step + 1).astype(np.float32)
    spread = np.sqrt(square / (1 - BETA2**count)) + EPSILON
    return weight - RATE * mean / (1 - BETA1**count) / spread, mean, square


def digits() -> tuple[np.ndarray, np.ndarray]:
    """The images, (1797, 1, 8, 8), and their labels, shuffled."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (pixels[order] / 8 - 1).astype(np.float32).reshape(-1, 1, 8, 8), labels[order]


def first_weights() -> list[np.ndarray]:
    """The filters and their bias, and the dense layer's matrix and bias."""
    rng = np.random.default_rng(1)
    shapes = (FILTERS, 1, 3, 3), (FILTERS,), (4 * 4 * FILTERS, CLASSES), (CLASSES,)
    return [0.1 * rng.standard_normal(shape, np.float32) for shape in shapes]


def windows(maps: dualk.Array) -> dualk.Array:
    """The 2×2 blocks of (N, C, H, W) maps, as a view of shape (N, H / 2, W / 2, 2, 2, C)."""
    return maps.sliding_window_view((2, 2), (2, 3))[:, :, ::2, ::2].transpose(0, 2, 3, 4, 5, 1)


def new_maps(x: dualk.Array) -> dualk.Array:
    """Room for some images' feature maps. With the channels last, pooling moves whole vectors."""
    return dualk.empty((len(x), 8, 8, FILTERS), device=x.device).transpose(0, 3, 1, 2)


class Network:
    """`step()` trains on the next batch, and leaves its summed loss in a row of `losses`."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, device: Any = None):
        def in_batches(data: np.ndarray) -> dualk.Array:
            stacked = data[: BATCHES * BATCH].reshape(BATCHES, BATCH, *data.shape[1:])
            return dualk.asarray(stacked, device=device)

        data = [in_batches(images), in_batches(np.eye(CLASSES, dtype=np.float32)[labels])]
        self.weights = dualk.ragged(first_weights(), device=device)
        zeros = [np.zeros_like(each) for each in first_weights()]
        grads, means, squares = (dualk.ragged(zeros, device=device) for _ in range(3))
        self.losses, now = dualk.zeros(BATCHES, device=device), dualk.zeros((), "i4", device=device)
        x, hot = (dualk.empty(each.shape[1:], device=device) for each in data)

        with dualk.record(device) as self.step:
            ops.copy(data, [x, hot], src_index=now)
            maps, pooled, scores = self.forward(x)
            top = scores.max(axis=1, keepdims=True)
            total = shifted_exp.reduce(scores, top, op="sum", axis=1, keepdims=True)
            loss = cross_entropy.reduce(scores, top, total, hot, op="sum")
            ops.copy(loss, self.losses, dst_index=now)
            self.backward(x, maps, pooled, softmax_error(scores, top, total, hot), grads)
            adam(self.weights, grads, means, squares, now, out=(self.weights, means, squares))
            now += 1

    def forward(self, x: dualk.Array) -> tuple[dualk.Array, dualk.Array, dualk.Array]:
        filters, filter_bias, dense, dense_bias = self.weights
        maps = ops.conv2d(x, filters, filter_bias, padding=1, activation="relu", out=new_maps(x))
        pooled = windows(maps).max(axis=(3, 4), keepdims=True)
        return maps, pooled, pooled.reshape(len(x), -1) @ dense + dense_bias

    def backward(self, x: Any, maps: Any, pooled: Any, grad_scores: Any, grads: Any) -> None:
        filters, _, dense, _ = self.weights
        ops.matmul(pooled.reshape(BATCH, -1).T, grad_scores, out=grads[2])
        grad_scores.sum(axis=0, out=grads[3])
        grad_pooled = (grad_scores @ dense.T).reshape(pooled.shape)
        # The pixels that tie for a window's maximum share its gradient.
        ties = is_equal.reduce(windows(maps), pooled, op="sum", axis=(3, 4), keepdims=True)
        grad_maps = new_maps(x)
        unpool(windows(maps), pooled, grad_pooled, ties, out=windows(grad_maps))
        layer = {"padding": 1, "activation": "relu", "y": maps, "wrt": ("w", "bias")}
        ops.conv2d_backward(grad_maps, x, filters, out=(None, grads[0], grads[1]), **layer)

    def accuracy(self, images: np.ndarray, labels: np.ndarray) -> float:
        *_, scores = self.forward(dualk.asarray(images, device=self.losses.device))
        return float(np.mean(ops.reduce(scores, "argmax", axis=1).numpy() == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--device", type=dualk.device)
    epochs, device = vars(parser.parse_args()).values()

    images, labels = digits()
    network = Network(images, labels, device)
    for epoch in range(1, epochs + 1):
        network.step(times=BATCHES)
        print(f"epoch {epoch:<3} loss {network.losses.mean().item() / BATCH:.4f}")
    accuracy = network.accuracy(images[BATCHES * BATCH :], labels[BATCHES * BATCH :])
    print(
        f"{accuracy:.1%} of the test images are right; a step is {network.step.launches} launches"
    )


if __name__ == "__main__":
    main()
