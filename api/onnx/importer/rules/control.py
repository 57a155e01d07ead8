"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....codegen.graph.shapes import LARGEST_EXTENT
from ....dsl import tensor as T
from ....dsl.ifelse import ifelse
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported
from ..graphs import Graph
from .loops import ChangingState, StepResult, run_loop
from .shaping import cropped, padded

MOST_UNROLLED_STEPS = 256  # each step is a copy of the body in the graph


def _scalar(x: Tensor) -> Tensor:
    return T.reshape(x, ()) if x.ndim else x


def _truth(context: Context, condition: Tensor | None) -> bool | None:
    """A condition's value, if it is known at import. One that is left out holds."""
    value = np.array(True) if condition is None else context.sizes.known(condition, 1)
    return None if value is None else bool(value.item())


def if_(context: Context, condition: Tensor, *, then_branch: Graph, else_branch: Graph) -> tuple[Any, ...]:
    if (truth := _truth(context, condition)) is not None:
        return tuple(context.run(then_branch if truth else else_branch, [], False))
    pairs = zip(context.run(then_branch, [], False), context.run(else_branch, [], False), strict=True)
    return tuple(_chosen(context, condition, first, second) for first, second in pairs)


def _chosen(context: Context, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Where the branches' sizes differ, both are padded to the larger, and the choice is cut to its own."""
    sizes = context.sizes
    if not isinstance(first, Tensor) or not isinstance(second, Tensor) or first.ndim != second.ndim:
        raise Unsupported(
            "its branches must give tensors of one rank, or its condition be known at import",
            sizes.inputs_of(condition),
        )
    pairs = list(zip(sizes.shape(first), sizes.shape(second), strict=True))
    joint = [sizes.apply("maximum", *pair) for pair in pairs]
    if_true, if_false = (
        sizes.settled(padded(sizes, x, [(0, size - own) for size, own in zip(joint, sizes.shape(x), strict=True)]))
        for x in (first, second)
    )
    result: Tensor = ifelse(_scalar(condition), if_true, if_false)
    for axis, (one, other) in enumerate(pairs):
        if one != other:
            result = cropped(sizes, result, axis, 0, sizes.apply("where", sizes.value(condition), one, other))
    return result


def loop(
    context: Context, limit: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Graph
) -> tuple[Any, ...]:
    sizes, count = context.sizes, len(initial)
    steps = LARGEST_EXTENT if limit is None else sizes.apply("minimum", sizes.value(limit), LARGEST_EXTENT)
    if steps == LARGEST_EXTENT and (condition is None or len(body.outputs) > 1 + count):
        raise Unsupported("a loop with no condition, or one that stacks outputs, needs a trip count")
    steps = sizes.apply("maximum", steps, 0)
    if condition is not None:
        steps = sizes.apply("where", sizes.value(condition), steps, 0)
    true = T.constant(np.array(True))  # the condition, as any step that runs sees it

    def step(states: list[Tensor], _: list[Tensor]) -> StepResult:
        goes_on, *results = context.run(body, [states[0], true, *states[1:]], True)
        if not all(isinstance(each, Tensor) for each in results):
            raise ChangingState("a loop over sequences needs a trip count that is known at import")
        stop = None if condition is None or _truth(context, goes_on) else ~_scalar(goes_on)
        return StepResult([states[0] + 1, *results[:count]], results[count:], stop)

    try:
        if not all(isinstance(each, Tensor) for each in initial):
            raise ChangingState("a loop over sequences needs a trip count that is known at import")
        (_, *finals), stacks = run_loop(sizes, steps, [T.constant(0, dtype="int64"), *initial], [], step)
    except ChangingState as error:
        if not isinstance(steps, int) or not 0 < steps <= MOST_UNROLLED_STEPS:
            raise Unsupported(str(error), sizes.inputs_of(sizes.scalar(steps))) from None
        return _unrolled(context, body, steps, initial, is_conditional=condition is not None)
    return *finals, *stacks


def _unrolled(
    context: Context, body: Graph, steps: int, states: Sequence[Any], is_conditional: bool
) -> tuple[Any, ...]:
    """A copy of the body for each step, so that shapes may change."""
    rows, count = [], len(states)
    for number in range(steps):
        counters = T.constant(number, dtype="int64"), T.constant(np.array(True))
        goes_on, *results = context.run(body, [*counters, *states], False)
        states = results[:count]
        rows.append(results[count:])
        if is_conditional and (truth := _truth(context, goes_on)) is not True:
            if truth is None:
                raise Unsupported("a loop whose values change shape cannot end by a condition on data")
            break
    return *states, *(T.stack(list(column)) for column in zip(*rows, strict=True))


def scan(
    context: Context,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    count = len(inputs) - num_scan_inputs

    def setting(values: Sequence[int], place: int) -> int:
        return values[place] if values else 0

    def step(states: list[Tensor], rows: list[Tensor]) -> StepResult:
        results = context.run(body, [*states, *rows], True)
        return StepResult(results[:count], results[count:])

    sequences = [T.moveaxis(x, setting(scan_input_axes, place), 0) for place, x in enumerate(inputs[count:])]
    length = T.extents(sequences[0])[0]
    sequences = [
        T.specify_shape(x[::-1] if setting(scan_input_directions, place) else x, [length, *[None] * (x.ndim - 1)])
        for place, x in enumerate(sequences)
    ]
    finals, stacks = run_loop(context.sizes, context.sizes.value(length), inputs[:count], sequences, step)
    stacks = [x[::-1] if setting(scan_output_directions, place) else x for place, x in enumerate(stacks)]
    return *finals, *(T.moveaxis(x, 0, setting(scan_output_axes, place)) for place, x in enumerate(stacks))


RULES: dict[str, Rule] = {"If": if_, "Loop": loop, "Scan": scan}
