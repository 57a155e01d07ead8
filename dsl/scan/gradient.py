"""The gradient of a loop: a second loop, which runs backwards and reads what the first has stored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from ...runtime.values.dtypes import is_float
from .. import tensor as T
from ..branches import branches_in, only_in
from ..graph import Pattern, postorder
from ..masks import MaskedGradient, has_padding_cleared, read_where, rows_read, stretched, union
from ..primitives import Extent, Pick, Scan, Slice, Unslice
from ..primitives.rules import broadcast_pattern
from ..primitives.scan import loop_of
from ..tensor.operands import as_size
from ..types import TensorType
from ..variable import TensorVariable
from .last_rows import is_last_position
from .step import Replacements, Step, depending
from .storing import choose_stored

Pair = tuple[TensorVariable, MaskedGradient]
MaskedGradients = dict[TensorVariable, MaskedGradient]
Backpropagate = Callable[[Sequence[Pair], Sequence[TensorVariable]], MaskedGradients]


def loop_gradients(
    handle: TensorVariable, picked: Sequence[Pair], wanted: Collection[TensorVariable], backpropagate: Backpropagate
) -> list[Pair]:
    """The gradients of the `wanted` inputs of a loop, given those of its results. An input may occur several times.

    `backpropagate(seeds, wrt)` differentiates the body, which may hold loops of its own.
    """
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
        return back.add_sequence(Slice(0, (False,))(sequence, *last_to_first, back.steps))

    def put_back(stack: TensorVariable, inner: TensorVariable) -> TensorVariable:
        return Unslice(0, 1, sources[inner].broadcastable[0])(stack, *last_to_first, Extent(0)(sources[inner]))

    carried = {
        state: back.add_state(finals[state].value if state in finals else T.zeros_like(sources[state]))
        for state in loop.states
        if state in active
    }
    # Masks cross the loop's boundary as bool sequences and states. The recurrent layers' cleared input needs none.
    needs_masks = not any(has_padding_cleared(sources[inner], wanted) for inner in loop.sequences)
    has_mask = needs_masks and any(rows_read(g.mask) is not None for g in (*finals.values(), *stacks.values()))
    seeds = []
    for output, g in stacks.items():
        rows = rows_read(g.mask) if has_mask else None
        mask = () if rows is None else read_where(backwards(stretched(rows, g.value, [0])))
        seeds.append((output, MaskedGradient(backwards(g.value), mask, selected=True)))
    # A state with no gradient of its own starts unread. One whose gradient has no mask is read throughout.
    first_read = {
        state: rows_read(finals[state].mask) if state in finals else T.zeros((1,) * state.ndim, "bool")
        for state in (carried if has_mask else ())
    }
    found, read = _step_gradients(back, next_states, carried, seeds, active, first_read, sources, backpropagate)
    values = {inner: T.cast(found[inner].value, inner.dtype) for inner in active if inner in found}
    back.next_states |= {seed: values.get(state) or T.zeros_like(seed) for state, seed in carried.items()}
    totals = {inner: back.add_state(T.zeros_like(sources[inner])) for inner in loop.invariants if inner in found}
    back.next_states |= {total: total + values[inner] for inner, total in totals.items()}
    for inner in totals if has_mask else ():
        if (rows := rows_read(found[inner].mask)) is not None and not all(rows.broadcastable):
            read[inner] = back.add_state(_along(T.zeros((1,) * inner.ndim, "bool"), sources[inner], rows.broadcastable))
            back.next_states[read[inner]] = read[inner] | rows
    picks = {inner: back.add_output(values[inner]) for inner in loop.sequences if inner in found}
    read_picks = {
        inner: back.add_output(T.cast(rows, inner.dtype))
        for inner in picks
        if needs_masks and (rows := rows_read(found[inner].mask)) is not None
    }
    Step.of(handle).check_sizes()
    history = _history(back, handle)
    back.substitute({node: backwards(sequence) for node, sequence in history.items()})
    result = back.close()

    gradients = {inner: back.final(total)(result) for inner, total in totals.items()}
    gradients |= {inner: put_back(pick(result), inner) for inner, pick in picks.items()}
    for state, seed in carried.items():
        if sources[state] in wanted:
            last = back.final(seed)(result)
            gradients[state] = last if back.steps is count else T.switch(T.eq(back.steps, count), last, 0)
    masks = {inner: read_where(back.final(state)(result)) for inner, state in read.items()}
    masks |= {inner: read_where(put_back(pick(result), inner) > 0) for inner, pick in read_picks.items()}
    return [(sources[inner], MaskedGradient(g, masks.get(inner, ()), selected=True)) for inner, g in gradients.items()]


def _step_gradients(
    back: Step,
    next_states: Replacements,
    carried: Replacements,
    seeds: Sequence[Pair],
    active: Sequence[TensorVariable],
    first_read: Mapping[TensorVariable, TensorVariable | None],
    sources: Replacements,
    backpropagate: Backpropagate,
) -> tuple[MaskedGradients, Replacements]:
    """The gradients of one step, and the bool states of `back` that say which rows of each state later steps read.

    Such a state's type is fixed, so the step is differentiated again until the axes along which they vary settle.
    """
    starts = {state: rows for state, rows in first_read.items() if rows is not None}
    patterns = {state: rows.broadcastable for state, rows in starts.items()}
    while True:
        read = {state: TensorType("bool", pattern)() for state, pattern in patterns.items()}
        later = [
            (next_states[state], MaskedGradient(g, read_where(read[state]) if state in read else (), selected=True))
            for state, g in carried.items()
        ]
        found = backpropagate([*later, *seeds], active)
        earlier = {state: rows_read(found[state].mask) if state in found else None for state in read}
        wider = {state: broadcast_pattern([rows, read[state]]) for state, rows in earlier.items() if rows is not None}
        if wider == patterns:
            break
        patterns = wider
    for state, rows in earlier.items():
        assert rows is not None
        back.initial[read[state]] = _along(starts[state], sources[state], patterns[state])
        back.next_states[read[state]] = _along(rows, state, patterns[state])
    return found, read


def _along(rows: TensorVariable, model: TensorVariable, pattern: Pattern) -> TensorVariable:
    """`rows` with the sizes of `model` along the axes that do not broadcast in `pattern`."""
    return stretched(rows, model, [axis for axis, single in enumerate(pattern) if not single])


def _seeds(loop: Scan, picked: Sequence[Pair]) -> tuple[MaskedGradients, MaskedGradients]:
    """The gradient of each state's final value, and of each output's stack."""
    finals: MaskedGradients = {}
    stacks: MaskedGradients = {}
    for pick, g in picked:
        assert isinstance(pick.op, Pick)
        if pick.op.kind == "final":
            table, key = finals, loop.states[pick.op.index]
        elif (
            (key := loop.outputs[pick.op.index]) in loop.next_states
            and loop.stop is None
            and _fills_last_row(g.value, pick)
        ):
            without_steps = [None, *range(key.ndim)]
            mask = tuple(condition.anywhere([0]).moved(without_steps, key.ndim) for condition in g.mask)
            table, key, g = (
                finals,
                loop.states[loop.next_states.index(key)],
                MaskedGradient(g.value.inputs[0], mask, True),
            )
        else:
            table = stacks
        if (other := table.get(key)) is not None:
            g = MaskedGradient(other.value + g.value, union([other.mask, g.mask], g.value), selected=True)
        table[key] = g
    return finals, stacks


def _fills_last_row(g: TensorVariable, stack: TensorVariable) -> bool:
    """Whether `g` is the gradient that `stack[-1]` passes back."""
    return g.op == Unslice(0, 0, False) and is_last_position(g.inputs[1], stack, 0)


def _active(loop: Scan, wanted: set[TensorVariable], seeded: Sequence[TensorVariable]) -> list[TensorVariable]:
    """The placeholders that lie on a path, through any number of steps, from one of `wanted` to one of `seeded`."""
    next_states = dict(zip(loop.states, loop.next_states, strict=True))

    def causes(node: TensorVariable) -> Sequence[TensorVariable]:
        if node in next_states:
            return (next_states[node],)
        return [each for each in node.inputs if is_float(each.dtype)] if node.op.connects else ()

    effects: dict[TensorVariable, list[TensorVariable]] = {node: [] for node in postorder(seeded, causes)}
    for node in effects:
        for cause in causes(node):
            effects[cause].append(node)
    between = set(postorder(wanted & effects.keys(), effects.__getitem__))
    return [inner for inner in loop.placeholders if inner in between]


def _history(back: Step, handle: TensorVariable) -> Replacements:
    """For each forward node that the backward step `back` reads, its values at all steps. This also rewrites `back`."""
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
    stored, branches = choose_stored(needed, varying, forward.sequences), branches_in(both.outputs)
    # The forward step cannot know a predicate that the backward step computes.
    known = {node: tuple(x for x in branches.get(node, ()) if x.predicate not in own) for node in stored}
    picks = {node: forward.add_output(only_in(node, known[node])) for node in stored}
    storing = forward.close()
    history = forward.sequences | {node: pick(storing) for node, pick in picks.items()}
    read = postorder(back.roots, lambda node: () if node in history else node.inputs)
    return {node: history[node] for node in read if node in history}
