"""Trains one small CNN on scikit-learn's digits twice: with PyTorch's convolutions and dualk's.

python examples/digits.py
"""

import copy
from typing import NamedTuple

import torch
from torch import nn

import dualk.torch

BATCH = 64
TRAINING_IMAGES = 23 * BATCH


class Training(NamedTuple):
    losses: list[float]
    """The mean of each epoch."""
    accuracy: float
    """On the images that it did not train on."""


def shuffled_digits(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images / 8 - 1, dtype=torch.float32)[:, None]
    return images[order].to(device), torch.tensor(digits.target)[order].to(device)


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> Training:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    batches = torch.arange(TRAINING_IMAGES).split(BATCH)
    losses = []
    for _ in range(epochs):
        total = 0.0
        for batch in batches:
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        losses.append(total / len(batches))
    is_right = model(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]
    return Training(losses, is_right.float().mean().item())


def compare(epochs: int, device: torch.device) -> tuple[Training, Training]:
    """PyTorch's run and dualk's, from the same weights."""
    torch.manual_seed(0)
    images, labels = shuffled_digits(device)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.SiLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.SiLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    ).to(device)
    converted = dualk.torch.convert(copy.deepcopy(model))
    return train(model, images, labels, epochs), train(converted, images, labels, epochs)


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False
    theirs, ours = compare(8, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    print(f"{'':10}{'PyTorch':>10}{'dualk':>10}")
    for epoch, losses in enumerate(zip(theirs.losses, ours.losses, strict=True), 1):
        print(f"epoch {epoch:<4}" + "".join(f"{loss:10.5f}" for loss in losses))
    print(f"{'accuracy':10}{theirs.accuracy:10.1%}{ours.accuracy:10.1%}")
