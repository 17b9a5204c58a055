"""The programs that fusion makes itself: those of sums, and of one function inside another."""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np

from dualk.expressions.program import Node, Program
from dualk.fusion.statements import MOST_TERMS, Form, Statement


@cache
def sum_programs(dtype: np.dtype) -> dict[int, Program]:
    """By their number of inputs: a copy, and sums of 1, 2 and 4 products."""
    programs = {1: Program((dtype,), (Node("input", dtype),), (0,))}
    nodes: list[Node] = []
    for term in range(MOST_TERMS):
        first = len(nodes)
        nodes += [Node("input", dtype, number=2 * term + each) for each in (0, 1)]
        nodes.append(Node("multiply", dtype, (first, first + 1)))
        if term:
            nodes.append(Node("add", dtype, (first - 1, first + 2)))
        if not term & (term + 1):
            inputs = (dtype,) * (2 * term + 2)
            programs[len(inputs)] = Program(inputs, tuple(nodes), (len(nodes) - 1,))
    return programs


def as_program(statement: Statement) -> Statement:
    """A sum as the same statement with a program. Others stay as they are."""
    if statement.action is not Form.SUM:
        return statement
    inputs, dtype = statement.inputs, statement.outputs[0].dtype
    if len(inputs) == 2 and inputs[0] is None:
        inputs = inputs[1:]
    else:
        one, nothing = _neutral_term(dtype)
        inputs = [one if each is None else each for each in inputs]
        while len(inputs) not in sum_programs(dtype):
            inputs += one, nothing
    return Statement(sum_programs(dtype)[len(inputs)], statement.shape, inputs, statement.outputs)


@cache
def _neutral_term(dtype: np.dtype) -> tuple[np.generic, np.generic]:
    """Adding -0.0 changes no value, where 0.0 would change -0.0."""
    return dtype.type(1), dtype.type(-0.0)


@lru_cache(maxsize=1024)
def composed(outer: Program, inner: Program, fed: tuple[int | None, ...]) -> Program:
    """`outer`, whose i-th input is the result `fed[i]` of `inner`, unless that is None.

    Its inputs are those of `inner`, and then the ones that `outer` has left.
    """
    inputs, nodes = [*inner.inputs], [*inner.nodes]
    numbers = {}
    for number, (dtype, result) in enumerate(zip(outer.inputs, fed, strict=True)):
        if result is None:
            numbers[number] = len(inputs)
            inputs.append(dtype)
    places: list[int] = []
    for node in outer.nodes:
        if node.op == "input" and (result := fed[node.number]) is not None:
            places.append(inner.outputs[result])
            continue
        number = numbers[node.number] if node.op == "input" else node.number
        places.append(len(nodes))
        nodes.append(node._replace(args=tuple(places[arg] for arg in node.args), number=number))
    return Program.pruned(inputs, nodes, [places[each] for each in outer.outputs])


@lru_cache(maxsize=1024)
def with_outputs(program: Program, kept: tuple[int, ...]) -> Program:
    """The program that gives only some of its results."""
    return Program.pruned(program.inputs, program.nodes, [program.outputs[each] for each in kept])
