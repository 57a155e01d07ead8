"""One loop builder for ONNX's Loop, Scan and recurrent ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....codegen.ir.index import Size
from ....dsl import tensor as T
from ....dsl.primitives import Pick
from ....dsl.primitives.windows import cropped
from ....dsl.scan.step import Step
from ....dsl.variable import TensorVariable as Tensor
from ..errors import Unsupported
from ..sizes import FreeSizes


class StepResult(NamedTuple):
    states: Sequence[Tensor]
    outputs: Sequence[Tensor]
    stop: Tensor | None = None


class ChangingState(Unsupported):
    """A loop whose steps differ in their shapes, which only unrolling can express."""


def run_loop(
    sizes: FreeSizes,
    count: Size,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    body: Callable[[list[Tensor], list[Tensor]], StepResult],
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states and the stacked outputs of `body(states, rows)`. There may be no steps."""
    step = Step(sizes.scalar(count))
    states = [step.add_state(each) for each in initial]
    rows = [step.add_sequence(each) for each in sequences]
    for state, first in zip(states, initial, strict=True):
        sizes.declare(state, sizes.shape(first))
    for row, sequence in zip(rows, sequences, strict=True):
        sizes.declare(row, sizes.shape(sequence)[1:])
    result = body([sizes.settled(each) for each in states], [sizes.settled(each) for each in rows])
    for state, new in zip(states, result.states, strict=True):
        shapes = zip(sizes.shape(state), sizes.shape(new), strict=False)
        if (new.dtype, new.ndim) != (state.dtype, state.ndim) or not all(sizes.equal(*pair) for pair in shapes):
            raise ChangingState("a value that is carried from step to step must keep its shape")
        step.next_states[state] = T.patternbroadcast(new, state.broadcastable)
    step.outputs, step.stop = list(result.outputs), result.stop
    step.stabilise()
    step.lift_lengths()
    try:
        step.check_sizes()
    except NotImplementedError:
        raise ChangingState("no size or slice bound in a loop's body can change from step to step") from None
    handle = step.close()
    stacks = [Pick("stack", index)(handle) for index in range(len(result.outputs))]
    if result.stop is not None:
        stacks = [cropped(stack, 0, 0, Pick("count")(handle)) for stack in stacks]
    return [step.final(state)(handle) for state in states], stacks
