"""The rewrites of loops, in order. None of them knows any particular cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .. import tensor as T
from ..graph import postorder, substitute, toposort
from ..origin import attributed_to
from ..primitives import Broadcast, Extent, Loop, Pick
from ..primitives.loop import loop_of
from ..variable import TensorVariable
from .after import move_after
from .all_steps import for_all_steps
from .before import move_before
from .duplicates import merge_loops
from .last_rows import without_last_rows
from .lengths import result_lengths
from .products import merge_products
from .step import Step, has_loops

Variables = Sequence[TensorVariable]


def optimise_loops(roots: Variables) -> list[TensorVariable]:
    """Copies of `roots` with the same values and faster loops. They are for compiling, and no longer for `grad`."""
    if not has_loops(roots):
        return list(roots)
    roots = merge_loops(without_last_rows(roots))
    # Later loops go first, so that each loop knows which of its results are still read.
    for handle in reversed([node for node in toposort(roots) if isinstance(node.op, Loop)]):
        with attributed_to(handle.origin):
            roots = _optimise(handle, roots)
    return roots


def _optimise(handle: TensorVariable, roots: Variables) -> list[TensorVariable]:
    handle, roots = _pruned(handle, roots)
    step = Step.of(_with_inner_loops_optimised(handle))
    step.lift_lengths()
    _check_sizes(step)
    # Work outside takes memory for every step, even for those after a stop. A loop that needed none keeps it that way.
    if step.stop is None and (step.outputs or any(map(_is_stack, toposort(step.sequences.values())))):
        move_before(step)
        handle, roots = _pruned(*_replaced(handle, roots, *move_after(step)))
        step = Step.of(handle)
    merge_products(step)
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


def _pruned(handle: TensorVariable, roots: Variables) -> tuple[TensorVariable, list[TensorVariable]]:
    """The loop with just the states, outputs and sequences on whose elements `roots` depend."""
    old, states = Step.of(handle), loop_of(handle).states
    read = _picks(handle, postorder(roots, lambda node: () if isinstance(node.op, Extent) else node.inputs))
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
    step = Step(old.steps, sequences, initial, next_states, [], old.stop)
    picks = {op: step.add_output(output) for op, output in outputs.items()}
    picks |= {op: step.final(state) for op, state in finals.items()}
    new = step.close()

    rows = for_all_steps(old, copied.values())
    moved = {op: pick(new) for op, pick in picks.items()} | {op: rows[row] for op, row in copied.items()}
    for node, op in _picks(handle, toposort(roots)).items():
        if op not in moved and op.kind != "count":  # only its shape is read
            moved[op] = Broadcast(node.broadcastable)(T.zeros((1,) * node.ndim, node.dtype), *result_lengths(node))
    return _replaced(handle, roots, new, moved)


def _with_inner_loops_optimised(handle: TensorVariable) -> TensorVariable:
    loop = loop_of(handle)
    roots, count = tuple(optimise_loops(loop.roots)), len(loop.states)
    outputs, stop = roots[count : count + len(loop.outputs)], None if loop.stop is None else roots[-1]
    return replace(loop, next_states=roots[:count], outputs=outputs, stop=stop)(*handle.inputs)


def _check_sizes(step: Step) -> None:
    varying = step.varying()
    for node in varying:
        if any(size in varying for size in _sizes_of(node)):
            raise NotImplementedError(
                f"{node.origin}: within a compiled loop, no length or slice bound can change from step to step. "
                "Index with integers, as in x[i + arange(3)], or multiply by a mask."
            )


def _sizes_of(node: TensorVariable) -> list[TensorVariable]:
    """The inputs whose values set a length or a slice bound of `node`, or of any node in its body."""
    sizes = list(node.op.size_inputs(node.inputs))
    if isinstance(node.op, Loop):
        inner = set(toposort(size for each in toposort(node.op.roots) for size in _sizes_of(each)))
        sizes += [outer for each, outer in zip(node.op.placeholders, node.inputs, strict=False) if each in inner]
    return sizes
