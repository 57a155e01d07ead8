"""stack[-1] -> the final value of a state, so that a loop takes constant memory if only its last row is read."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.values.origin import attributed_to
from .. import tensor as T
from ..graph import rewrite
from ..primitives import Broadcast, Elementwise, Extent, Pick, Shuffle, Slice
from ..primitives.scan import loop_of
from ..tensor.operands import literal
from ..variable import TensorVariable
from .lengths import result_lengths
from .step import Step


def is_last_position(position: TensorVariable, x: TensorVariable, axis: int) -> bool:
    """Whether `position` is what the index -1 becomes on this axis of `x`."""
    if position.op != Elementwise("add"):
        return False
    length, offset = position.inputs
    # Within another loop's step, a slice's size has been replaced by the slice's own input.
    is_own = x.op == Slice(axis, (False,)) and length is x.inputs[-1]
    return (is_own or (length.op == Extent(axis) and length.inputs[0] is x)) and literal(offset) == -1


def without_last_rows(roots: Sequence[TensorVariable]) -> list[TensorVariable]:
    return rewrite(roots, _from_final_state)


def _from_final_state(node: TensorVariable) -> TensorVariable | None:
    if not isinstance(node.op, Slice) or node.op.pattern:
        return None
    stack, axis = node.inputs[0], node.op.axis
    if not is_last_position(node.inputs[1], stack, axis):
        return None
    order: list[int | None] = list(range(stack.ndim))
    while isinstance(view := stack.op, Shuffle):
        stack, order = stack.inputs[0], [each if each is None else view.order[each] for each in order]
    if order.pop(axis) != 0 or (pick := _whole_stack(stack)) is None:
        return None
    assert isinstance(pick.op, Pick)
    with attributed_to(pick.origin):
        step, (steps, *shape) = Step.of(pick.inputs[0]), result_lengths(pick)
        output, handle = step.outputs[pick.op.index], pick.inputs[0]
        state = next((state for state, new in step.next_states.items() if new is output), None)
        if state is None:
            zero = T.zeros((1,) * output.ndim, output.dtype)
            state = step.add_state(Broadcast(output.broadcastable)(zero, *shape))
            step.next_states[state] = output
            handle = step.close()
        final = step.final(state)(handle)
    with attributed_to(node.origin):  # a view with a row for each step keeps the error for a loop of zero steps
        rows = Broadcast(pick.broadcastable)(T.shape_padleft(final), steps, *shape)
        return T.dimshuffle(Slice(0, ())(rows, steps - 1), [each if each is None else each - 1 for each in order])


def _whole_stack(x: TensorVariable) -> TensorVariable | None:
    """The pick of a stack, if `x` holds its rows for just the steps that were taken."""
    if isinstance(x.op, Pick):
        return x if x.op.kind == "stack" and loop_of(x.inputs[0]).stop is None else None
    if x.op != Slice(0, (False,)):
        return None
    pick, start, stride, length = x.inputs
    is_count = (
        length.op == Pick("count") and length.inputs == pick.inputs and (literal(start), literal(stride)) == (0, 1)
    )
    return pick if is_count and isinstance(pick.op, Pick) and pick.op.kind == "stack" else None
