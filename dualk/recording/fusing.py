"""Which of a recording's calls fuse, and the launches that they become."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualk.arrays.array import Array
from dualk.arrays.layout import VECTOR_BYTES
from dualk.arrays.ragged import Ragged
from dualk.dispatch.calls import Call, Cost
from dualk.dispatch.merging import Part
from dualk.expressions.program import Program
from dualk.fusion.clusters import LONGEST, MOST_BUFFERS, Cluster, Clustering, buffers_of
from dualk.fusion.costs import Costs, work_of
from dualk.fusion.interpreters import Config, Interpreter, interpreter_of
from dualk.fusion.launches import Launches
from dualk.fusion.rewriting import Item, Opaque, rewritten
from dualk.fusion.statements import FEW_TERMS, Form, Statement, View
from dualk.recording.entries import Entry, Step
from dualk.recording.schedule import Order, batches
from dualk.runtime.device import Device

_MOST_PROGRAMS = 32
"""In one interpreter, which bounds the time to compile it."""
_MOST_ADDENDS = 16
"""Calls into one view. A group adds them one by one, where a merged call shares them out."""
_HEAVY_IN_LAUNCHES = 8
"""A merged call that takes as long as this may gain more from its own kernel than from fusion."""
_LONGEST_LOOP = 10_000
"""The µs of a launch that runs many replays, which Ctrl-C and a display's watchdog wait for."""


class FusedCalls(NamedTuple):
    """What a report says of a fused step, in the place of an op."""

    name: str
    statements: Sequence[Statement]

    def cost(self, problem: object) -> Cost:
        reads = {view for statement in self.statements for view in statement.reads}
        writes = {view for statement in self.statements for view in statement.outputs}
        return Cost(sum(view.nbytes for views in (reads, writes) for view in views), 0)


class Fusion(NamedTuple):
    """A recording's entries and their order, in which some batches have become steps."""

    entries: Sequence[Entry]
    batches: list[tuple[int, list[int] | Step]]


def fused(
    entries: Sequence[Entry], merged: Order, device: Device, temporaries: Sequence[Array | Ragged]
) -> Fusion | None:
    """None if fusion would save nothing over the batches that are `merged`."""
    if (interpreter := interpreter_of(device)) is None:
        return None
    costs = Costs.of(device)
    lowered = _lowered(entries, merged, costs)
    if not lowered:
        return None
    pairs = [*_items(entries, lowered)]
    items = _rewritten([item for _, item in pairs], temporaries)
    kept = [(entry, item) for (entry, _), item in zip(pairs, items, strict=True) if item]
    fuser = _Fuser(kept, device, interpreter, costs)
    is_shorter = len(fuser.order) < len(merged)
    if not (is_shorter or fuser.gains_from_a_loop or (temporaries and len(kept) < len(pairs))):
        return None
    return Fusion([entry for entry, _ in kept], fuser.batches())


def _lowered(entries: Sequence[Entry], merged: Order, costs: Costs) -> dict[int, list[Statement]]:
    """The statements of those entries that should fuse, by their position."""
    chosen: dict[int, list[Statement]] = {}
    for _, positions in merged:
        if not hasattr(entries[positions[0]].part.kind, "statements"):
            continue
        addends = Counter(each.view_key for p in positions for each in entries[p].part.writes)
        batch = {}
        for position in positions:
            entry = entries[position]
            if entry.tuned or any(addends[e.view_key] > _MOST_ADDENDS for e in entry.part.writes):
                continue
            if statements := _statements(entry.part):
                batch[position] = statements
        together = [each for statements in batch.values() for each in statements]
        time = costs.on_all_units(sum(map(work_of, together)))
        if time < _HEAVY_IN_LAUNCHES * costs.launch or all(map(_streams, together)):
            chosen |= batch
    programs: set[Any] = set()
    for position, statements in sorted(chosen.items()):
        needed = {each.action for each in statements} - programs
        if len(programs) + len(needed) > _MOST_PROGRAMS:
            del chosen[position]
        else:
            programs |= needed
    return chosen


def _statements(part: Part) -> list[Statement] | None:
    """None unless all its items have them, and one after another they do what the call does."""
    kind: Any = part.kind
    lists = [kind.statements(item) for item in part.items]
    if not all(lists):
        return None
    statements: list[Statement] = [each for statements in lists for each in statements]
    if any(each is None or len(buffers_of(each)) > MOST_BUFFERS for each in statements):
        return None
    written: list[View] = []
    for statement in statements if len(statements) > 1 else ():
        reads = statement.reads
        if statement.adds:
            reads.remove(statement.outputs[0])
        if any(view.meets(output) for view in reads for output in written):
            return None
        written += statement.outputs
    return statements


def _streams(statement: Statement) -> bool:
    """Whether the interpreter moves its bytes about as fast as its op's own kernel would."""
    if statement.action is Form.PRODUCT:
        is_wide = statement.minibatch_width > 1 and statement.inputs[0].shape[1] <= FEW_TERMS
        return is_wide or statement.is_shallow
    return all(
        view.dtype.itemsize >= 4 and (not any(view.strides) or not view.address % VECTOR_BYTES)
        for view in (*statement.reads, *statement.outputs)
    )


def _items(
    entries: Sequence[Entry], lowered: dict[int, list[Statement]]
) -> Iterator[tuple[Entry, Item]]:
    for position, entry in enumerate(entries):
        if position in lowered:
            yield from ((entry, statement) for statement in lowered[position])
        else:
            operands = entry.part.reads, entry.part.writes
            yield entry, Opaque(*([each.bounds for each in some] for some in operands))


def _rewritten(items: list[Item], temporaries: Sequence[Array | Ragged]) -> list[Item | None]:
    arrays = (each for given in temporaries for each in _arrays(given))
    solid = [each.bounds for each in arrays if each.bounds[1] - each.bounds[0] == each.nbytes]
    result = rewritten(items, solid, compose=True)
    if solid:
        actions = {each.action for each in result if isinstance(each, Statement)}
        if sum(isinstance(action, Program) for action in actions) > _MOST_PROGRAMS:
            return rewritten(items, solid, compose=False)
    return result


def _arrays(operand: Array | Ragged) -> Sequence[Array]:
    return [operand] if isinstance(operand, Array) else [*operand]


class _Fuser:
    """The order of a recording whose statements fuse, and the steps that those become."""

    def __init__(
        self, kept: list[tuple[Entry, Item]], device: Device, interpreter: Interpreter, costs: Costs
    ):
        self._device, self._interpreter, self._costs = device, interpreter, costs
        self._entries = [entry for entry, _ in kept]
        statements = {p: item for p, (_, item) in enumerate(kept) if isinstance(item, Statement)}
        self._clustering = Clustering(statements, costs, not interpreter.takes_addresses)
        seen = [*self._entries]
        for position, statement in statements.items():
            seen[position] = Entry(None, Part(None, (), statement.reads, statement.outputs))
        self.order: list[tuple[int, list[int], Launches | None]] = [
            (level, positions, self._launches() if positions[0] in statements else None)
            for level, positions in batches(seen, self._clustering)
        ]
        self._loops = len(statements) == len(kept) and self._make_one_batch()

    @property
    def gains_from_a_loop(self) -> bool:
        """A lone product has kernels that are tuned for it, and keeps them."""
        actions = [each.action for each in self._clustering.statements.values()]
        is_short = self._time() < 2 * self._costs.launch
        return self._loops and is_short and actions != [Form.PRODUCT]

    def batches(self) -> list[tuple[int, list[int] | Step]]:
        config = Config.of(self._clustering.statements.values())
        return [
            (level, self._step(positions, launches, config) if launches else positions)
            for level, positions, launches in self.order
        ]

    def _launches(self, clusters: Sequence[Cluster] = ()) -> Launches:
        return Launches(self._clustering, clusters or self._clustering.clusters(), self._device)

    def _time(self) -> float:
        return sum(self._costs.launch + launches.time for *_, launches in self.order if launches)

    def _make_one_batch(self) -> bool:
        """Put all the statements in one group if that is no slower. Whether one batch is left.

        Its groups then never meet, so each can run many replays without waiting for another.
        """
        if len(self.order) > 1:
            whole = self._clustering.whole()
            time = whole.time + whole.depth * self._costs.round
            if time <= min(self._time(), LONGEST) and len(whole.buffers) <= MOST_BUFFERS:
                self.order = [(0, whole.members, self._launches([whole]))]
        return len(self.order) == 1

    def _step(self, positions: list[int], launches: Launches, config: Config) -> Step:
        plan, buffers = launches.plan(self._interpreter, config)
        entries = {id(entry): entry for entry in map(self._entries.__getitem__, positions)}
        names = dict.fromkeys(entry.op.name for entry in entries.values() if entry.op)
        calls = FusedCalls("+".join(names), [self._clustering.statements[p] for p in positions])
        outputs = {each.view_key: each for entry in entries.values() for each in entry.part.writes}
        call = Call(None, {"buffers": buffers, "turns": np.int32(1)}, tuple(outputs.values()))
        most_turns = max(int(_LONGEST_LOOP / launches.time), 1) if self._loops else 1
        return Step(calls, plan, call, len(entries), most_turns=most_turns)
