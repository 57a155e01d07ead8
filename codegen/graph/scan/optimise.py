"""The pipeline of scan rewrites. None of them is specific to a kind of recurrent layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

from ....dsl import tensor as T
from ....dsl.graph import postorder, substitute, toposort
from ....dsl.primitives import Broadcast, Extent, Pick
from ....dsl.primitives.scan import loop_of
from ....dsl.scan.last_rows import without_last_rows
from ....dsl.scan.lengths import result_lengths
from ....dsl.scan.needs import Need, needs
from ....dsl.scan.step import Nodes, Replacements, Step, depending, has_loops, isolated
from ....dsl.tensor.operands import as_size
from ....dsl.variable import TensorVariable
from ....runtime.values.origin import attributed_to, demanding
from .after import move_after
from .all_steps import for_all_steps
from .before import move_before
from .duplicates import merge_loops
from .matmuls import merge_matmuls

Variables = Sequence[TensorVariable]
Rewritten = tuple[Replacements, Replacements]  # the replacement of each result, and the node behind each placeholder


def optimise_loops(roots: Variables) -> list[TensorVariable]:
    """Copies of `roots` with the same values and faster loops. They can be compiled, but not differentiated."""
    if not has_loops(roots):
        return list(roots)
    roots = merge_loops(without_last_rows(roots))
    order = toposort(roots)
    loops, needed = _optimise_each(order, roots)
    new: Replacements = {}
    for node in order:
        if node in loops:
            results, outer = loops[node]
            joined = substitute(list(results.values()), {each: new[old] for each, old in outer.items() if old in new})
            new.update(zip(results, joined, strict=True))
        elif node in needed and node not in new:
            new[node] = node.with_inputs([new[each] for each in node.inputs])
    return [new[root] for root in roots]


def _optimise_each(order: Variables, roots: Variables) -> tuple[dict[TensorVariable, Rewritten], set[TensorVariable]]:
    """Each loop rewritten, and the nodes that are then still needed.

    Later loops go first, so that each loop knows which of its results are still read.
    """
    after_stacks = depending(roots, set(filter(_is_stack, order)))
    needed = {Need(root, True) for root in roots}
    picks: dict[TensorVariable, list[Need]] = defaultdict(list)
    loops: dict[TensorVariable, Rewritten] = {}
    for node in reversed(order):
        if node in picks:
            with attributed_to(node.origin):
                results, outer = loops[node] = _optimise_isolated(node, picks[node], after_stacks)
            asked = needs(Need(results[pick], elements) for pick, elements in picks[node])
            needed.update(Need(outer[each], elements) for each, elements in asked if each in outer)
        elif (need := Need(node, Need(node, True) in needed)) in needed:
            if isinstance(node.op, Pick):
                picks[node.inputs[0]].append(need)
            else:
                needed.update(need.causes())
    return loops, {node for node, _ in needed}


def _optimise_isolated(handle: TensorVariable, picks: Sequence[Need], after_stacks: Nodes) -> Rewritten:
    alone, outer = isolated(handle)
    read = [pick for pick, elements in picks if elements]
    results = {pick: _zeros_of_shape(pick.with_inputs([alone])) for pick, elements in picks if not elements}
    if read:
        late = {each for each, old in outer.items() if old in after_stacks}
        results.update(zip(read, _optimise(alone, [pick.with_inputs([alone]) for pick in read], late), strict=True))
    else:
        results = {pick: T.switch(_checked_zero(Step.of(alone)), zeros, zeros) for pick, zeros in results.items()}
    return results, outer


def _checked_zero(step: Step) -> TensorVariable:
    """A scalar zero whose shape rule checks the constraints of a loop that has been eliminated."""
    holds = reduce(and_, _constraints_of_unread(step, ()), step.steps >= 0)
    with demanding("a loop needs a row of each sequence for each step, and states that keep their shapes"):
        return T.zeros((T.switch(holds, 0, -1),)).sum()


def _optimise(handle: TensorVariable, roots: Variables, after_stacks: set[TensorVariable]) -> list[TensorVariable]:
    handle, roots = _pruned(handle, roots, check_unread=True)
    step = Step.of(_with_inner_loops_optimised(handle))
    step.lift_lengths()
    step.check_sizes()
    # Hoisted work takes memory for every step, even after a stop. So a loop that stores nothing per step is left alone.
    if step.stop is None and (step.outputs or depending(step.sequences.values(), after_stacks)):
        move_before(step)
        handle, roots = _pruned(*_replaced(handle, roots, *move_after(step)))
        step = Step.of(handle)
    merge_matmuls(step)
    return _replaced(handle, roots, step.close(), {})[1]


def _is_stack(node: TensorVariable) -> bool:
    return isinstance(node.op, Pick) and node.op.kind == "stack"


def _picks(handle: TensorVariable, nodes: Variables) -> dict[TensorVariable, Pick]:
    return {node: node.op for node in nodes if isinstance(node.op, Pick) and node.inputs[0] is handle}


def _replaced(
    old: TensorVariable, roots: Variables, new: TensorVariable, moved: Mapping[Pick, TensorVariable]
) -> tuple[TensorVariable, list[TensorVariable]]:
    """`new`, and `roots` with its results, or those that have `moved`, in the place of the results of `old`."""
    picks = _picks(old, toposort(roots)).items()
    return new, substitute(roots, {node: moved[op] if op in moved else node.with_inputs([new]) for node, op in picks})


def _pruned(
    handle: TensorVariable, roots: Variables, check_unread: bool = False
) -> tuple[TensorVariable, list[TensorVariable]]:
    """The loop with just the states, outputs and sequences on whose elements `roots` depend."""
    old, states = Step.of(handle), loop_of(handle).states
    read = _picks(handle, [node for node, elements in needs(Need(root, True) for root in roots) if elements])
    outputs = {op: old.outputs[op.index] for op in read.values() if op.kind == "stack"}
    copied = {op: row for op, row in outputs.items() if row in old.sequences and old.stop is None}
    outputs = {op: output for op, output in outputs.items() if op not in copied}
    finals = {op: states[op.index] for op in read.values() if op.kind == "final"}
    wanted = [*outputs.values(), *finals.values(), *([] if old.stop is None else [old.stop])]
    live = set(postorder(wanted, lambda node: [old.next_states[node]] if node in old.initial else node.inputs))
    sequences, initial, next_states = (
        {inner: value for inner, value in table.items() if inner in live}
        for table in (old.sequences, old.initial, old.next_states)
    )
    for constraint in _constraints_of_unread(old, live) if check_unread else ():
        old.steps = T.switch(constraint, old.steps, -1)  # which no loop or axis accepts
    step = Step(old.steps, sequences, initial, next_states, [], old.stop)
    picks = {op: step.add_output(output) for op, output in outputs.items()}
    picks |= {op: step.final(state) for op, state in finals.items()}
    new = step.close()

    rows = for_all_steps(old, copied.values())
    moved = {op: pick(new) for op, pick in picks.items()} | {op: rows[row] for op, row in copied.items()}
    for node, op in _picks(handle, toposort(roots)).items():
        if op not in moved and op.kind != "count":
            moved[op] = _zeros_of_shape(node)
    return _replaced(handle, roots, new, moved)


def _constraints_of_unread(step: Step, live: Collection[TensorVariable]) -> Iterator[TensorVariable]:
    """A sequence that is dropped must still be long enough, and a state must still keep its shape."""
    yield from (step.steps <= Extent(0)(sequence) for row, sequence in step.sequences.items() if row not in live)
    if unread := [state for state in step.initial if state not in live]:
        lengths, varying = step.lengths(), step.varying()
        for state in unread:
            for old, new in zip(lengths.shape(state), lengths.shape(step.next_states[state]), strict=True):
                if old is not new and not depending([as_size(new)], varying):
                    yield T.eq(old, new)


def _zeros_of_shape(pick: TensorVariable) -> TensorVariable:
    """Zeros in the place of a result of which only the shape is read."""
    return Broadcast(pick.broadcastable)(T.zeros((1,) * pick.ndim, pick.dtype), *result_lengths(pick))


def _with_inner_loops_optimised(handle: TensorVariable) -> TensorVariable:
    loop = loop_of(handle)
    roots, count = tuple(optimise_loops(loop.roots)), len(loop.states)
    outputs, stop = roots[count : count + len(loop.outputs)], None if loop.stop is None else roots[-1]
    return replace(loop, next_states=roots[:count], outputs=outputs, stop=stop)(*handle.inputs)
