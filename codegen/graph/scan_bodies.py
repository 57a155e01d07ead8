"""Translates a `scan` to terms. Its body joins the enclosing graph, which hoists loop-invariant terms for free."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ...dsl import primitives as ops
from ...dsl.graph import postorder
from ...dsl.primitives.scan import loop_of
from ...dsl.variable import TensorVariable
from ..ir.terms import CarriedState, Iterate, Term, data_inputs
from .shapes import SymbolicSizes
from .simplify import TermBuilder

Translate = Callable[[Sequence[TensorVariable], dict[TensorVariable, Term], SymbolicSizes], list[Term]]


def loop_term(
    node: TensorVariable,
    outer: Term,
    picks: Collection[ops.Pick],
    sizes: SymbolicSizes,
    builder: TermBuilder,
    translate: Translate,
) -> Term:
    """The term of a Scan node, with only the states and outputs that `picks` need. `outer` holds its operands."""
    loop, counter = loop_of(node), builder.new_counter()
    sequences, initial, invariants = loop.split(outer.inputs)
    given = dict(zip(loop.invariants, invariants, strict=True))
    for inner, whole in zip(loop.sequences, sequences, strict=True):
        row = Term(ops.Slice(0, ()), (whole,), whole.dtype, whole.shape[1:], (counter.index,), None, outer.origin)
        given[inner] = builder.add(row)
    for number, (inner, first) in enumerate(zip(loop.states, initial, strict=True)):
        state = Term(CarriedState(counter, number), (), first.dtype, first.shape, (), inner.name, outer.origin)
        given[inner] = builder.add(state)

    stacks = tuple(sorted({pick.index for pick in picks if pick.kind == "stack"}))
    results = [loop.outputs[number] for number in stacks] + ([] if loop.stop is None else [loop.stop])
    following = dict(zip(loop.states, loop.next_states, strict=True))
    finals = [loop.states[pick.index] for pick in picks if pick.kind == "final"]
    live = set(postorder([*results, *finals], lambda x: [following[x]] if x in following else data_inputs(x)))
    kept = [number for number, state in enumerate(loop.states) if state in live]

    roots = [*(loop.states[number] for number in kept), *(loop.next_states[number] for number in kept), *results]
    body = translate(roots, given, sizes.bodies[node])
    inputs = (*(initial[number] for number in kept), *body)
    op = Iterate(counter, len(kept), stacks, loop.stop is not None)
    return builder.add(replace(outer, op=op, inputs=inputs, shape=()))
