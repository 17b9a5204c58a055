"""The device forms of learning rules.

Each rule's change is `delta = outer(post, pre) + decay[:, None] * weights`, with or without the
decay. Its form works out those three vectors, and `delta` itself only if something needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder import learning_rules as rules
from nengo.builder.operator import Copy

import dualk
from dualk import Array, ops
from dualk.nengo.forms import Context, Form, scaled
from dualk.nengo.memory import Memory


class _Factors(NamedTuple):
    post: Array
    pre: Array
    decay: Array


def _factors(rule: Operator, memory: Memory) -> _Factors:
    rows, columns = rule.delta.shape
    sizes = zip(_Factors._fields, (rows, columns, rows), strict=True)
    return _Factors(*(memory.state((rule, name), (size, *memory.batch)) for name, size in sizes))


def _decays(rule: Operator) -> bool:
    return isinstance(rule, rules.SimOja | rules.SimVoja)


def _pes(op: Operator, context: Context, factors: _Factors) -> None:
    memory = context.memory
    rate = -op.learning_rate * context.dt / op.pre_filtered.size
    scaled(memory[op.error], float(rate), out=factors.post)
    ops.copy(memory[op.pre_filtered], factors.pre)


@dualk.elementwise
def _bcm_post(post: Any, theta: Any, rate: Any) -> Any:
    return rate * post * (post - theta)


def _bcm(op: Operator, context: Context, factors: _Factors) -> None:
    memory, rate = context.memory, float(op.learning_rate * context.dt)
    _bcm_post(memory[op.post_filtered], memory[op.theta], rate, out=factors.post)
    ops.copy(memory[op.pre_filtered], factors.pre)


@dualk.elementwise
def _oja_post(post: Any, rate: Any, beta: Any) -> Any:
    return rate * post, -beta * (rate * post * post)


def _oja(op: Operator, context: Context, factors: _Factors) -> None:
    memory, rate = context.memory, float(op.learning_rate * context.dt)
    _oja_post(memory[op.post_filtered], rate, float(op.beta), out=(factors.post, factors.decay))
    ops.copy(memory[op.pre_filtered], factors.pre)


@dualk.elementwise
def _voja_post(post: Any, gate: Any, scale: Any, rate: Any) -> Any:
    pull = rate * gate * post
    return pull * scale, -pull


def _voja(op: Operator, context: Context, factors: _Factors) -> None:
    memory, rate = context.memory, float(op.learning_rate * context.dt)
    operands = memory[op.post_filtered], memory[op.learning_signal], memory.constant(op.scale)
    _voja_post(*operands, rate, out=(factors.post, factors.decay))
    ops.copy(memory[op.pre_decoded], factors.pre)


@dualk.elementwise
def _rls_pre(gain: Any, power: Any) -> Any:
    return -gain / (1 + power)


def _rls(op: Operator, context: Context, factors: _Factors) -> None:
    """The inverse correlation matrix is kept up by the Sherman-Morrison formula."""
    memory = context.memory
    inverse, rates = memory[op.inv_gamma], memory[op.pre_filtered]
    gain, power = memory.scratch(op.pre_filtered.shape), memory.scratch((1,))
    ops.multi_gemv([inverse], [rates], [gain])
    ops.multi_gemv([gain[None]], [rates], [power])
    _rls_pre(gain, power, out=factors.pre)
    ops.elementwise_inc(gain[:, None], factors.pre[None], inverse)
    ops.copy(memory[op.error], factors.post)


@dualk.elementwise
def _decaying_outer(post: Any, pre: Any, decay: Any, weights: Any) -> Any:
    return post * pre + decay * weights


@dualk.elementwise
def _outer_products(*posts_and_pres: Any) -> Any:
    return reduce(add, map(mul, posts_and_pres[::2], posts_and_pres[1::2]))


def _delta(
    learners: Sequence[Operator], memory: Memory, out: Array | None = None, inc: bool = False
) -> Any:
    """The sum of some rules' changes. A rule that decays comes alone."""
    factors = [_factors(rule, memory) for rule in learners]
    operands = [each for post, pre, _ in factors for each in (post[:, None], pre[None])]
    if _decays(learners[0]):
        operands += factors[0].decay[:, None], memory[learners[0].weights]
        return _decaying_outer(*operands, out=out, inc=inc)
    return _outer_products(*operands, out=out, inc=inc)


_Rule = Callable[[Operator, Context, _Factors], None]
_RULES: dict[type, _Rule] = {
    rules.SimPES: _pes,
    rules.SimBCM: _bcm,
    rules.SimOja: _oja,
    rules.SimVoja: _voja,
    rules.SimRLS: _rls,
}


def _record(rule: _Rule, op: Operator, context: Context, stores_delta: bool = True) -> None:
    rule(op, context, _factors(op, context.memory))
    if stores_delta:
        _delta([op], context.memory, out=context.memory[op.delta])


FORMS = {kind: lambda op, rule=rule: Form(partial(_record, rule)) for kind, rule in _RULES.items()}


class FactoredDelta:
    """A rule's `delta` that is never stored: its factors are added straight to the weights."""

    def __init__(self, rule: Operator, addition: Operator):
        self.rule = rule
        self.addition = addition
        self.weights: Signal = addition.dst
        self.forms = {
            rule: Form(partial(_record, _RULES[type(rule)], stores_delta=False)),
            addition: Form(self._record_addition),
        }
        self.added = [rule]
        """The rules whose deltas its addition adds, in one pass over the weights."""
        self.written: np.ndarray | None = None
        """The value that stands in for the factors until the next step."""

    def read(self, memory: Memory) -> np.ndarray:
        if self.written is not None:
            return self.written
        values: np.ndarray = _delta([self.rule], memory).numpy()
        return np.moveaxis(values, -1, 0) if memory.batch else values

    def write(self, memory: Memory, values: np.ndarray) -> None:
        self.written = values.copy()
        for factor in _factors(self.rule, memory):
            ops.reset(factor)

    def before_writing(self, memory: Memory, base: Signal) -> None:
        """Keep its value, though a signal that it is computed from is about to change."""
        if _decays(self.rule) and base is self.weights.base:
            self.write(memory, self.read(memory))

    def add_written(self, memory: Memory) -> None:
        """Before a step, add what was written, as the step would."""
        if self.written is not None:
            values = np.moveaxis(self.written, 0, -1) if memory.batch else self.written
            ops.copy(values, memory[self.weights], inc=True)
            self.written = None

    def _record_addition(self, op: Operator, context: Context) -> None:
        if self.added:
            _delta(self.added, context.memory, out=context.memory[self.weights], inc=True)


def factored_deltas(operators: Iterable[Operator]) -> dict[Signal, FactoredDelta]:
    """The deltas that nothing uses but their rule, and the copy that adds them to the weights."""
    operators = [*operators]
    learners = [op for op in operators if type(op) in _RULES]
    users, writers = defaultdict(list), defaultdict(list)
    for op in operators if learners else ():
        for signal in op.all_signals:
            users[signal.base].append(op)
        for signal in op.sets + op.incs + op.updates:
            writers[signal.base].append(op)

    def only_adds(op: Operator, delta: Signal) -> bool:
        is_whole = type(op) is Copy and op.src_slice is None and op.dst_slice is None
        return is_whole and op.inc and op.src is delta and op.dst.shape == delta.shape

    found = {}
    for rule in learners:
        addition, *others = [op for op in users[rule.delta] if op is not rule] or [None]
        if others or not only_adds(addition, rule.delta) or rule.delta.initial_value.any():
            continue
        rivals = [op for op in writers[addition.dst.base] if op is not addition]
        if _decays(rule) and (rivals or rule.weights is not addition.dst):
            continue
        if not any(op.sets or op.updates for op in rivals):
            found[rule.delta] = FactoredDelta(rule, addition)
    return found


def add_together(deltas: Iterable[FactoredDelta], order: Iterable[Operator]) -> None:
    """Let the first addition to some weights do the work of the later ones too."""
    by_addition = {each.addition: each for each in deltas if not _decays(each.rule)}
    firsts: dict[Signal, FactoredDelta] = {}
    for delta in filter(None, map(by_addition.get, order)):
        if (first := firsts.setdefault(delta.weights, delta)) is not delta:
            first.added.append(delta.added.pop())
