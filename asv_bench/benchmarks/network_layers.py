"""Sixty convolutional layers of real networks, each at two batch sizes.

They are from torchvision's models on their usual images, and from a U-Net on 256 × 256. Each
network gives its commonest kinds of layer, spread over its depth. The rows alternate between two
halves.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .common import SMALL

_BATCHES = 8, 64


def _layers() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each case's name, and its layer as workloads.json would have it."""
    for row in csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()):
        layer = {name: int(text) if text.isdigit() else text for name, text in row.items()}
        layer["filter_size"] = layer["filter_rows"], layer["filter_columns"]
        layer["padding"] = layer["padding_rows"], layer["padding_columns"]
        name = "{network}_{filter_rows}x{filter_columns}_s{stride}_g{groups}_{channels}to{filters}"
        for batch in _BATCHES:
            yield f"{name.format(**layer)}_at{layer['size']}_n{batch}", layer | {"batch": batch}


NETWORK_LAYERS = dict(_layers())


def half(which: str) -> list[str]:
    """The cases of "fit" or of "held_out". The small run takes the one with the fewest pixels."""
    names = [name for name, layer in NETWORK_LAYERS.items() if layer["half"] == which]
    return [min(names, key=lambda name: NETWORK_LAYERS[name]["size"])] if SMALL else names
