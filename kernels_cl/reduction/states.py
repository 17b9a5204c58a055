"""The macros that states.cl needs."""

import numpy as np

from dualk.arrays import dtypes
from dualk.ops.reduction.planning.contract import Fold
from dualk.runtime.device import Device


def macros_of(fold: Fold, device: Device, vector: int | None) -> dict[str, np.dtype | int | str]:
    """The macros for single states, or for vectors of some length."""
    far, shift = fold.scaling
    suffix = "" if fold.value == np.float64 else "f"
    powers = {"LARGE": far, "SMALL": -far, "UP": shift, "DOWN": -shift}
    return {
        "OP": fold.op.upper(),
        "ELEMENT": fold.element,
        "LOADED": dtypes.accumulator(fold.element),
        "VALUE": fold.value,
        "MASK": np.dtype(f"i{fold.value.itemsize}"),
        "INTEGER": fold.integer,
        "RESULT": fold.result,
        "PRECISE": "double" if device.has_float64 else "float",
        "AS_TRUTH": fold.as_truth,
        "SCALED": fold.scaled,
        "TAGGED": fold.tagged,
        "PADDED": fold.value.itemsize != fold.integer.itemsize,
        "VECTOR": vector or "",
        **{macro: f"0x1p{exponent}{suffix}" for macro, exponent in powers.items()},
    }
