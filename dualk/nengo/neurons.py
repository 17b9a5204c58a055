"""The device forms of neuron types.

Each is one elementwise function. Its parameters name what it needs: `dt`, the current `J`, the last
`output`, state variables, and attributes of the neuron type. It returns the output, and then the
new value of each state variable that it took. A user's type gives its own as `device_step`.
"""

from __future__ import annotations

import inspect
import math
from functools import cache, partial
from typing import Any

import nengo
import numpy as np
from nengo.builder import Operator
from nengo.builder.neurons import SimNeurons
from nengo.exceptions import BuildError

import dualk
from dualk import Array, Elementwise, ops
from dualk.nengo.feed import Draw, Source
from dualk.nengo.forms import Context, Form, inherited

_POISSON_TERMS = 40
_MOST_SUMMED_MEAN = 12
"""Up to this mean, a Poisson count is over 40 less than once in 10^10 draws."""


@dualk.elementwise
def _rectified_linear(J: Any, amplitude: Any) -> Any:
    return amplitude * np.maximum(J, 0)


@dualk.elementwise
def _sigmoid(J: Any, tau_ref: Any) -> Any:
    return 1 / tau_ref / (1 + np.exp(-J))


@dualk.elementwise
def _tanh(J: Any, tau_ref: Any) -> Any:
    return 1 / tau_ref * np.tanh(J)


@dualk.elementwise
def _lif_rate(J: Any, tau_rc: Any, tau_ref: Any, amplitude: Any) -> Any:
    interval = tau_ref + tau_rc * np.log1p(1 / (J - 1))
    return np.where(J > 1, amplitude / interval, 0)


@dualk.elementwise
def _lif(
    dt: Any,
    J: Any,
    voltage: Any,
    refractory_time: Any,
    tau_rc: Any,
    tau_ref: Any,
    min_voltage: Any,
    amplitude: Any,
) -> Any:
    """The membrane's equation is solved exactly, for the part of the step that is not rest."""
    rest = refractory_time - dt
    charged = voltage - (J - voltage) * np.expm1(np.clip(dt - rest, 0, dt) * (-1 / tau_rc))
    fired = charged > 1
    crossing = dt + tau_rc * np.log1p((1 - charged) / (J - 1))
    return (
        fired.astype(J.dtype) * (amplitude / dt),
        np.where(fired, 0, np.maximum(charged, min_voltage)),
        np.where(fired, tau_ref + crossing, rest),
    )


def _adapted(adaptation: Any, output: Any, dt: Any, tau_n: Any, inc_n: Any) -> Any:
    return adaptation + dt / tau_n * (inc_n * output - adaptation)


@dualk.elementwise
def _adaptive_lif_rate(
    dt: Any,
    J: Any,
    adaptation: Any,
    tau_rc: Any,
    tau_ref: Any,
    amplitude: Any,
    tau_n: Any,
    inc_n: Any,
) -> Any:
    rate = _lif_rate(J - adaptation, tau_rc, tau_ref, amplitude)
    return rate, _adapted(adaptation, rate, dt, tau_n, inc_n)


@dualk.elementwise
def _adaptive_lif(
    dt: Any,
    J: Any,
    voltage: Any,
    refractory_time: Any,
    adaptation: Any,
    tau_rc: Any,
    tau_ref: Any,
    min_voltage: Any,
    amplitude: Any,
    tau_n: Any,
    inc_n: Any,
) -> Any:
    constants = tau_rc, tau_ref, min_voltage, amplitude
    spikes, *membrane = _lif(dt, J - adaptation, voltage, refractory_time, *constants)
    return spikes, *membrane, _adapted(adaptation, spikes, dt, tau_n, inc_n)


@dualk.elementwise
def _izhikevich(
    dt: Any,
    J: Any,
    voltage: Any,
    recovery: Any,
    tau_recovery: Any,
    coupling: Any,
    reset_voltage: Any,
    reset_recovery: Any,
) -> Any:
    """Euler's method, in milliseconds. As in Nengo, a floor under the current keeps it stable."""
    slope = 0.04 * voltage**2 + 5 * voltage + 140 - recovery + np.maximum(J, -30)
    voltage = voltage + slope * 1000 * dt
    fired = voltage >= 30
    voltage = np.where(fired, reset_voltage, voltage)
    recovery = recovery + tau_recovery * (coupling * voltage - recovery) * 1000 * dt
    spikes = fired.astype(J.dtype)
    return spikes * (1 / dt), voltage, recovery + spikes * reset_recovery


@dualk.elementwise
def _regular_spiking(dt: Any, J: Any, voltage: Any, amplitude: Any) -> Any:
    charge = voltage + dt * J
    count = np.floor(charge)
    return amplitude / dt * count, charge - count


@dualk.elementwise
def _spiking_rectified_linear(dt: Any, J: Any, voltage: Any, amplitude: Any) -> Any:
    return _regular_spiking(dt, np.maximum(J, 0), voltage, amplitude)


@dualk.elementwise
def _stochastic_spiking(dt: Any, J: Any, uniform: Any, amplitude: Any) -> Any:
    mean = dt * abs(J)
    whole = np.floor(mean)
    return amplitude / dt * (whole + (uniform < mean - whole)) * np.sign(J)


@dualk.elementwise
def _poisson_spiking(dt: Any, J: Any, uniform: Any, angle: Any, amplitude: Any) -> Any:
    """Inverts the distribution: term by term, or for a large mean by its normal expansion."""
    mean = dt * abs(J).astype(uniform.dtype)
    term = np.exp(-mean)
    left, count = uniform - term, 0 * mean
    for k in range(1, _POISSON_TERMS + 1):
        # Rounding may leave a little of `uniform` that the falling terms could never use up.
        count = count + ((left >= 0) & ((mean > k - 1) | (left < 1e4 * term)))
        term = term * mean * (1 / k)
        left = left - term
    z, spread = np.sqrt(-2 * np.log1p(-uniform)) * np.cos(2 * math.pi * angle), np.sqrt(mean)
    quantile = mean + spread * z + (2 + z * z) / 6 - z * (2 + z * z) / (72 * spread)
    count = np.where(mean > _MOST_SUMMED_MEAN, np.maximum(np.floor(quantile), 0), count)
    return amplitude / dt * count * np.sign(J)


_BUILT_IN = {
    nengo.RectifiedLinear: _rectified_linear,
    nengo.SpikingRectifiedLinear: _spiking_rectified_linear,
    nengo.Sigmoid: _sigmoid,
    nengo.Tanh: _tanh,
    nengo.LIFRate: _lif_rate,
    nengo.LIF: _lif,
    nengo.AdaptiveLIFRate: _adaptive_lif_rate,
    nengo.AdaptiveLIF: _adaptive_lif,
    nengo.Izhikevich: _izhikevich,
    nengo.RegularSpiking: _regular_spiking,
    nengo.StochasticSpiking: _stochastic_spiking,
    nengo.PoissonSpiking: _poisson_spiking,
}


@cache
def _parameters(function: Elementwise) -> tuple[str, ...]:
    return tuple(inspect.signature(function.function).parameters)


def _update(function: Elementwise, op: Operator, context: Context, **random: Array) -> None:
    memory, names = context.memory, _parameters(function)
    state = {name: memory[signal] for name, signal in op.state.items()}
    known: dict[str, Any] = {"dt": context.dt, "J": memory[op.J], "output": memory[op.output]}
    known |= state | random
    operands = [known[n] if n in known else _attribute(op.neurons, n, context) for n in names]
    results = [state[name] for name in names if name in state]
    function(*operands, out=(known["output"], *results) if results else known["output"])


def _attribute(neurons: Any, name: str, context: Context) -> Any:
    if not hasattr(neurons, name):
        raise BuildError(
            f"the device_step of {neurons} takes {name!r}, which is not dt, J, output, "
            "a state variable or an attribute"
        )
    value = getattr(neurons, name)
    return context.memory.constant(value) if np.ndim(value) else float(value)


def _stochastic(op: Operator, context: Context) -> None:
    uniform = context.memory.scratch(op.J.shape)
    context.feed.record_read(op, uniform)
    _update(_stochastic_spiking, op, context, uniform=uniform)


def _uniform_source(shape: tuple[int, ...]) -> Source:
    def start(rng: np.random.RandomState, dt: float) -> Draw:
        return lambda times: rng.random_sample((len(times), *shape))

    return Source(shape, start, is_shared=False)


def _poisson(op: Operator, context: Context) -> None:
    """How many values NumPy's sampler uses depends on the rates, so none can be drawn ahead."""
    memory = context.memory
    counter = memory.state((op, "counter"), (), "int64")
    dtype = np.promote_types(memory.dtype, np.float32)
    values = dualk.empty((2, *op.J.shape, *memory.batch), dtype, device=memory.device)
    high, low = op.state_extra["rng"].get_state()[1][1:3].tolist()
    ops.random(values, seed=high << 32 | low, counter=counter)
    ops.reset(counter, 1, inc=True)
    _update(_poisson_spiking, op, context, uniform=values[0], angle=values[1])


def _form(op: Operator) -> Form | None:
    classes = type(op.neurons).__mro__
    own = {each: vars(each)["device_step"] for each in classes if "device_step" in vars(each)}
    function = inherited(op.neurons, "step", _BUILT_IN | own)
    if function is _stochastic_spiking:
        return Form(_stochastic, _uniform_source(op.J.shape))
    if function is _poisson_spiking:
        return Form(_poisson)
    if function is not None and not isinstance(function, Elementwise):
        raise BuildError(f"the device_step of {op.neurons} must be made by dualk.elementwise")
    return None if function is None else Form(partial(_update, function))


FORMS = {SimNeurons: _form}
