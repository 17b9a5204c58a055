"""The shape that a call's operands broadcast to: one, or one for each item."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from dualk.arrays.layout import ArrayLayout, Layout, Shape, as_items, padded


def common_shape(inputs: dict[str, Shape], outputs: dict[str, Shape]) -> Shape:
    """The shape of the results, which outputs must have. Errors use the names."""
    try:
        shape = np.broadcast_shapes(*inputs.values(), *outputs.values())
    except ValueError:
        shapes = ", ".join(f"{name} {each}" for name, each in (inputs | outputs).items())
        raise ValueError(f"these do not broadcast together: {shapes}") from None
    for name, given in outputs.items():
        if given != shape:
            raise ValueError(f"{name} has shape {given}, and the results have {shape}")
    return shape


@lru_cache(maxsize=32)
def common_shapes(
    names: tuple[str, ...], layouts: tuple[ArrayLayout | Layout, ...], outputs: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`common_shape` for `count` items, as ranks and shapes. The last layouts are `outputs`."""
    items = [as_items(layout, count) for layout in layouts]
    width = max(each.shapes.shape[1] for each in items)
    shapes = np.stack([padded(each.shapes, width, 1) for each in items])
    ranks, inputs = np.stack([each.ranks for each in items]), len(items) - outputs
    common = np.where(shapes.all(axis=0), shapes.max(axis=0), 0)
    is_wrong = ((shapes != common) & (shapes != 1)).any(axis=(0, 2))
    is_wrong |= (shapes[inputs:] != common).any(axis=(0, 2))
    is_wrong |= (ranks[inputs:] != ranks.max(axis=0)).any(axis=0)
    for item in np.flatnonzero(is_wrong)[:1].tolist():
        named = [
            (name + f"[{item}]" * isinstance(layout, Layout), each.shape(item))
            for name, layout, each in zip(names, layouts, items, strict=True)
        ]
        common_shape(dict(named[:inputs]), dict(named[inputs:]))
    return ranks.max(axis=0), common
