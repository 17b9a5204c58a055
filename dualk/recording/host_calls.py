"""Python functions in a recording."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualk import operators
from dualk.arrays.array import Array
from dualk.arrays.hints import ArraysLike
from dualk.arrays.overlap import is_nested
from dualk.arrays.ragged import Ragged
from dualk.dispatch.checking import flatten
from dualk.dispatch.merging import Part
from dualk.dispatch.staging import Stage
from dualk.recording.collecting import Collector
from dualk.recording.entries import Entry
from dualk.recording.replay import record
from dualk.recording.round_trips import HostFunction, Operand
from dualk.runtime import recorder
from dualk.runtime.memory import Block


def call_on_host(
    function: Callable[..., Any],
    inputs: ArraysLike = (),
    outputs: ArraysLike = (),
    *,
    ordered: bool = True,
) -> None:
    """`outputs = function(*inputs)`, on NumPy copies: now or, in a recording, at each replay.

    Parameters
    ----------
    function : callable
        It gets a copy of each input, and a list of copies for a Ragged. It returns the value of
        its one output, or a sequence with a value for each.
    inputs, outputs : Array or Ragged, or a list of them
        The outputs must not overlap each other.
    ordered : bool, default True
        Whether it keeps its order among the other host functions. If not, it may move to share
        their trip to the host.

    Examples
    --------
    >>> x, y = dualk.zeros(3), dualk.empty(3)
    >>> dualk.call_on_host(np.cos, inputs=[x], outputs=[y])
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    into = recorder.active.recorder
    stage = Stage({"inputs": _listed(inputs), "outputs": _listed(outputs)}, None, into)
    reads, writes = (_named(*each) for each in stage.arguments.items())
    if not isinstance(into, Collector):
        with record(stage.device) as step:
            call_on_host(function, *stage.arguments.values())
        step()
        stage.write_back()
        return
    for name, output in writes.items():
        (stage.output if isinstance(output, Array) else stage.outputs)(name, output)
    stage.check_outputs_apart()

    sources, targets = _as_dense([*reads.values()]), _as_dense([*writes.values()])
    _copy_where_distinct([*reads.values()], sources)
    part = Part(
        None, (HostFunction(function, sources, targets),), flatten(sources), flatten(targets)
    )
    into.entries.append(Entry(None, part, is_ordered=bool(ordered)))
    _copy_where_distinct(targets, [*writes.values()])


def _listed(operands: Any) -> Sequence[Any]:
    return operands if isinstance(operands, list | tuple) else [operands]


def _named(name: str, operands: Sequence[Any]) -> dict[str, Any]:
    """Each Array by its name, and the items of each Ragged as a list."""
    named = {f"{name}[{index}]": operand for index, operand in enumerate(operands)}
    for label, operand in named.items():
        if not isinstance(operand, Array | Ragged):
            raise TypeError(f"{label} must be an Array or a Ragged, not {type(operand).__name__}")
    return {label: each if isinstance(each, Array) else [*each] for label, each in named.items()}


def _as_dense(operands: list[Operand]) -> list[Operand]:
    """The operands, or dense stand-ins for all if any is not dense: they travel as plain bytes."""

    def stand_in(operand: Any) -> Any:
        if isinstance(operand, list):
            return [*map(stand_in, operand)]
        return Array.allocate(operand.device, operand.shape, operand.dtype)

    return operands if all(map(_is_dense, flatten(operands))) else stand_in(operands)


def _is_dense(array: Array) -> bool:
    """Whether it has no gaps, and is not borrowed: those may overlap in different buffers."""
    low, high = array.bounds
    return high - low == array.nbytes and is_nested(array) and type(array.block) is Block


def _copy_where_distinct(sources: list[Operand], targets: list[Operand]) -> None:
    for source, target in zip(flatten(sources), flatten(targets), strict=True):
        if source is not target:
            operators.get().copy(source, target)
