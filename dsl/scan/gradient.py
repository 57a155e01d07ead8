"""The gradient of a loop: a second loop, which runs backwards and reads what the first has stored."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .. import tensor as T
from ..graph import postorder
from ..primitives import Extent, Loop, Pick, Slice, Unslice
from ..primitives.loop import loop_of
from ..tensor.operands import as_size
from ..types import KINDS
from ..variable import TensorVariable
from .last_rows import is_last_position
from .step import Replacements, Step, depending
from .storing import choose_stored

Pair = tuple[TensorVariable, TensorVariable]


def loop_gradients(handle: TensorVariable, picked: Sequence[Pair], wanted: Collection[TensorVariable]) -> list[Pair]:
    """The gradients of the `wanted` inputs of a loop, given those of its results. An input may occur several times."""
    from ..backward import backpropagate

    loop = loop_of(handle)
    sources = dict(zip(loop.placeholders, handle.inputs, strict=False))
    next_states = dict(zip(loop.states, loop.next_states, strict=True))
    finals, stacks = _seeds(loop, picked)
    active = _active(loop, {inner for inner in sources if sources[inner] in wanted}, [*finals, *stacks])
    if not active:
        return []

    count = handle.inputs[-1] if loop.stop is None else Pick("count")(handle)
    back = Step(count if loop.gradient_steps is None else T.minimum(count, loop.gradient_steps))
    last_to_first = count - 1, as_size(-1)

    def backwards(sequence: TensorVariable) -> TensorVariable:
        return Slice(0, (False,))(sequence, *last_to_first, back.steps)

    carried = {
        state: back.add_state(finals.get(state) or T.zeros_like(sources[state]))
        for state in loop.states
        if state in active
    }
    seeds = [(next_states[state], seed) for state, seed in carried.items()]
    seeds += [(output, back.add_sequence(backwards(g))) for output, g in stacks.items()]
    found = {inner: T.cast(g, inner.dtype) for inner, g in zip(active, backpropagate(seeds, active), strict=True) if g}
    back.next_states |= {seed: found.get(state) or T.zeros_like(seed) for state, seed in carried.items()}
    totals = {inner: back.add_state(T.zeros_like(sources[inner])) for inner in loop.invariants if inner in found}
    back.next_states |= {total: total + found[inner] for inner, total in totals.items()}
    rows = {inner: back.add_output(found[inner]) for inner in loop.sequences if inner in found}
    Step.of(handle).check_sizes()
    history = _history(back, handle)
    back.substitute({node: back.add_sequence(backwards(sequence)) for node, sequence in history.items()})
    result = back.close()

    gradients = [(sources[inner], back.final(total)(result)) for inner, total in totals.items()]
    for inner, pick in rows.items():
        put_back = Unslice(0, 1, sources[inner].broadcastable[0])
        gradients.append((sources[inner], put_back(pick(result), *last_to_first, Extent(0)(sources[inner]))))
    for state, seed in carried.items():
        if sources[state] in wanted:
            g = back.final(seed)(result)
            gradients.append((sources[state], g if back.steps is count else T.switch(T.eq(back.steps, count), g, 0)))
    return gradients


def _seeds(loop: Loop, picked: Sequence[Pair]) -> tuple[Replacements, Replacements]:
    """The gradient of each state's final value, and of each output's stack."""
    finals: Replacements = {}
    stacks: Replacements = {}
    for pick, g in picked:
        assert isinstance(pick.op, Pick)
        if pick.op.kind == "final":
            table, key = finals, loop.states[pick.op.index]
        elif (
            (key := loop.outputs[pick.op.index]) in loop.next_states and loop.stop is None and _fills_last_row(g, pick)
        ):
            table, key, g = finals, loop.states[loop.next_states.index(key)], g.inputs[0]
        else:
            table = stacks
        table[key] = table[key] + g if key in table else g
    return finals, stacks


def _fills_last_row(g: TensorVariable, stack: TensorVariable) -> bool:
    """Whether `g` is the gradient that `stack[-1]` passes back."""
    return g.op == Unslice(0, 0, False) and is_last_position(g.inputs[1], stack, 0)


def _active(loop: Loop, wanted: set[TensorVariable], seeded: Sequence[TensorVariable]) -> list[TensorVariable]:
    """The placeholders that lie on a path, through any number of steps, from one of `wanted` to one of `seeded`."""
    next_states = dict(zip(loop.states, loop.next_states, strict=True))

    def causes(node: TensorVariable) -> Sequence[TensorVariable]:
        if node in next_states:
            return (next_states[node],)
        return [each for each in node.inputs if KINDS[each.dtype] == "f"] if node.op.connects else ()

    effects: dict[TensorVariable, list[TensorVariable]] = {node: [] for node in postorder(seeded, causes)}
    for node in effects:
        for cause in causes(node):
            effects[cause].append(node)
    between = set(postorder(wanted & effects.keys(), effects.__getitem__))
    return [inner for inner in loop.placeholders if inner in between]


def _history(back: Step, handle: TensorVariable) -> Replacements:
    """Opens `back`, which reads the forward body. Gives the sequence of values for each forward node that it needs."""
    loop, forward = loop_of(handle), Step.of(handle)
    # As one step, the two keep the nodes that they share.
    both = Step(forward.steps, forward.sequences | back.sequences, forward.initial | back.initial)
    both.outputs = [*loop.roots, *back.roots]
    both.substitute(dict(zip(loop.invariants, loop.split(handle.inputs)[2], strict=True)))
    both.stabilise()
    both.lift_lengths()
    forward.roots, back.roots = both.outputs[: len(loop.roots)], both.outputs[len(loop.roots) :]

    own = back.varying()
    varying = depending(back.roots, {*forward.sequences, *forward.initial})
    varying = {node: None for node in varying if node not in own}
    needed = {source for node in own for source in node.inputs}.union(back.roots) & varying.keys()
    picks = {node: forward.add_output(node) for node in choose_stored(needed, varying, forward.sequences)}
    storing = forward.close()
    history = forward.sequences | {node: pick(storing) for node, pick in picks.items()}
    read = postorder(back.roots, lambda node: () if node in history else node.inputs)
    return {node: history[node] for node in read if node in history}
