"""The device forms of synapses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

import nengo
import numpy as np

import dualk
from dualk import Array, Elementwise, ops
from dualk.nengo.forms import Context, inherited, scaled

_MOST_ELEMENTWISE_ORDER = 4
"""A filter of a higher order has too many coefficients for one function, and is a product."""
Filter = Callable[[Any, Array, Array, Mapping[str, Array], Context], None]
"""Takes the synapse, its input, its output and its state."""


@dualk.elementwise
def _lowpass(x: Any, state: Any, decay: Any, gain: Any) -> Any:
    state = decay * state + gain * x
    return state, state


@cache
def _state_space(order: int) -> Elementwise:
    """Takes the state variables, the input, and a matrix by rows that gives those for the next."""

    def linear_filter(*operands: Any) -> Any:
        vector, matrix = operands[: order + 1], iter(operands[order + 1 :])
        rows = [[next(matrix) * value for value in vector] for _ in vector]
        return tuple(sum(terms[1:], terms[0]) for terms in rows)

    return dualk.elementwise(linear_filter)


@lru_cache(maxsize=256)
def _system(synapse: Any, dt: float) -> tuple[np.ndarray, bool]:
    """The matrix that takes (state, input) to (state, output), and whether the input has a delay.

    Nengo takes the delay of one step out of filters that have it, by reading their new state.
    """
    state = synapse.make_state((1,), (1,), dt, dtype=np.float64)
    step = synapse.make_step((1,), (1,), dt, None, state)
    order = len(state["X"])
    update = np.column_stack([step.A.reshape(order, order), step.B.reshape(order)])
    has_delay = order > 0 and not step.D.any()
    output = step.C @ update if has_delay else np.append(step.C, step.D)
    if has_delay and order == 1:
        # Nengo keeps the output itself as such a filter's state.
        output = update = update * [1, step.C.item()]
    return np.vstack([update, output]), has_delay


def _linear(synapse: Any, x: Array, y: Array, state: Mapping[str, Array], context: Context) -> None:
    system, has_delay = _system(synapse, context.dt)
    order, variables = len(system) - 1, state["X"]
    if order == 0:
        scaled(x, system.item(), out=y)
    elif order == 1 and has_delay:
        variable = variables[0]
        _lowpass(x, variable, *system[0].tolist(), out=(variable, y))
    elif order <= _MOST_ELEMENTWISE_ORDER:
        _state_space(order)(*variables, x, *system.ravel().tolist(), out=(*variables, y))
    else:
        memory = context.memory
        old = dualk.empty((order + 1, *x.shape), memory.dtype, device=memory.device)
        old[:order], old[order] = variables, x
        matrix = memory.constant(system).reshape(system.shape)
        new = ops.multi_gemv(matrix, old.reshape(order + 1, -1)).reshape(old.shape)
        variables[...], y[...] = new[:order], new[order]


@dualk.elementwise
def _triangle_sum(x: Any, total: Any, history: Any, peak: Any, slope: Any) -> Any:
    total = total + peak * x - history
    return total, total, slope * x


@dualk.elementwise
def _next_tap(tap: Any, taps: Any) -> Any:
    return (tap.astype(np.int32) + 1) % taps


def _triangle(_: Any, x: Array, y: Array, state: Mapping[str, Array], context: Context) -> None:
    """The weights fall by `slope` at each tap, so the output falls by that share of the history."""
    history, total, tap = state["X"], state["Y"], state["Xi"]
    taps = len(history)
    slope = 2 / (taps * (taps + 1))
    summed = ops.reduce(history, "sum", axis=0)
    *_, newest = _triangle_sum(x, total, summed, taps * slope, slope, out=(total, y, None))
    row = _next_tap(tap[(0,) * tap.ndim], taps)
    ops.copy(row, tap)
    ops.copy(newest, history, dst_index=row)


def filter_for(synapse: Any) -> Filter | None:
    found: Filter | None = inherited(
        synapse, "make_step", {nengo.LinearFilter: _linear, nengo.synapses.Triangle: _triangle}
    )
    return found
